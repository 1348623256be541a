"""The definition of `sizes`, written plainly: rebuild both byte streams whole, then read them."""

from tests.flows.wire import SYN


def tls_sizes(packets, client):
    """The client's and the server's application records, from a capture that misses nothing."""
    sent = {}
    for from_client in (True, False):
        own = [packet for packet in packets if (packet.source == client) == from_client]
        origin = next(packet.sequence + 1 for packet in own if packet.flags & SYN)
        stream = bytearray(
            max((each.sequence - origin) % 2**32 + len(each.payload) for each in own if each.payload)
        )
        for packet in own:
            at = (packet.sequence - origin) % 2**32
            stream[at : at + len(packet.payload)] = packet.payload
        sent[from_client] = list(records(stream))
    sizes = {side: [size for content, size in found if content == 23] for side, found in sent.items()}
    if [content for content, _ in sent[True]].count(22) > 1:  # TLS 1.2, whose Finished is not disguised
        return sizes[True], sizes[False]
    return sizes[True][1:], sizes[False][3:]  # Finished; and extensions, certificate and Finished


def records(stream):
    at = 0
    while at < len(stream):
        size = 5 + int.from_bytes(stream[at + 3 : at + 5])
        yield stream[at], size
        at += size

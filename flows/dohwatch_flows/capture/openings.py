"""Telling the parts of one recording from captures that only happen to overlap in time, by how flows open."""

from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import Bytes, Rows, Struct, compiled, kernel, new
from dohwatch_common.native.octets import mix
from dohwatch_common.streams import Named
from dohwatch_flows.capture.reader import read_packets
from dohwatch_flows.decode.embedded import Proof, search
from dohwatch_flows.decode.headers import TCP, Headers, Layer
from dohwatch_flows.decode.network import Protocol
from dohwatch_flows.decode.walk import first_layer, walk
from dohwatch_flows.packets import Packet

SAMPLED_PACKETS = 4096
SYN = 0x02
NO_SEQUENCE = -1
# Two files that share out one stream's segments start within this many bytes of each other.
NEAR_BYTES = 1 << 24

# For each direction of a flow, as a sender and a receiver: the first sequence number that it was seen to use.
Openings = dict[tuple[int, int], int]


class Sent(Struct):
    sender: int  # a hash of the address, port and protocol
    receiver: int
    sequence: int


@kernel
def list_sent(headers: Headers, data: Bytes, packets: Rows[Packet], sent: Rows[Sent]) -> int:
    """List the packets that carry data or a SYN, and return how many."""
    count = 0
    for index in range(len(packets)):
        if _innermost(data, headers, packets[index]) != Layer.PAYLOAD:
            continue
        tcp = headers.protocol == TCP
        if headers.at < headers.wire_end or (tcp and headers.tcp_flags & SYN):
            row = sent[count]
            row.sender = mix(mix(headers.source_port << 1 | tcp, headers.source_high), headers.source_low)
            row.receiver = mix(
                mix(headers.destination_port << 1 | tcp, headers.destination_high), headers.destination_low
            )
            row.sequence = headers.sequence if tcp else NO_SEQUENCE
            count += 1
    return count


@compiled
def _innermost(data: Bytes, headers: Headers, packet: Packet) -> Layer:
    """Through any wrapper: two halves of a mirror may come in the same outer flow."""
    layer = first_layer(data, headers, packet)
    while True:
        layer = walk(data, headers, layer)
        if layer == Layer.FRAGMENT or headers.protocol in (TCP, Protocol.ICMP.value, Protocol.ICMPV6.value):
            return layer
        at, proof = search(data, headers, headers.payload_at)
        if proof != Proof.WHOLE:
            return layer
        headers.at, headers.payload_at, layer = at, at + 1, Layer.IP


def openings_of(file: Named) -> Openings:
    """Of the file's first packets."""
    openings: Openings = {}
    left = SAMPLED_PACKETS
    sent: NDArray[np.void] = np.empty(left, Sent.dtype)
    with closing(read_packets(file, [])) as chunks:
        for buffer, packets in chunks:
            count = list_sent(new(Headers), buffer, packets[:left], sent)
            for sender, receiver, sequence in sent[:count].tolist():
                openings.setdefault((sender, receiver), sequence)
            if (left := left - len(packets)) <= 0:
                break
    return openings


def are_rivals(one: Openings, other: Openings) -> bool:
    """Whether more flows speak against merging the two than for it.

    A flow speaks against it if both hold the same direction, as in a copy or where ports were reused. It
    speaks for it if each holds one direction, or some of the segments of one TCP stream.
    """
    against = 0
    for ends, sequence in one.items():
        if ends in other:
            apart = (sequence - other[ends]) % 2**32
            against += -1 if 0 < min(apart, 2**32 - apart) < NEAR_BYTES else 1
        elif ends[::-1] in other and ends[::-1] not in one:
            against -= 1
    return against > 0

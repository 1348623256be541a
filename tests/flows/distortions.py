"""Ways of saving a capture that lose no record. Each takes and gives a list of (µs, Ethernet frame)."""

import io
import struct

from dohwatch_flows.capture.reader import read_packets
from dohwatch_flows.packets import Link
from tests.flows.wire import ACK, TCP, UDP, Frame, ethernet

LINK_BYTES = {Link.ETHERNET: 14, Link.RAW: 0, Link.LINUX_COOKED: 16}
SERVER_PORTS = (53, 443, 853, 8443)
YEAR_1970_US, YEAR_2099_US = 0, 4_070_908_800 * 10**6


def frames_of(capture):
    """Of a capture, given as bytes or a path, with Ethernet in the place of its own link header."""
    source = io.BytesIO(capture) if isinstance(capture, bytes) else capture
    return [
        Frame(ts_us, ethernet(buffer[start + LINK_BYTES[link] : start + captured].tobytes()))
        for buffer, packets in read_packets(source, [])
        for ts_us, start, captured, link in packets[["ts_us", "start", "captured", "link"]].tolist()
    ]


def transport_of(frame):
    """The protocol and where its header starts, or (None, None) unless that is TCP or UDP."""
    protocol, at = None, None
    if frame[12:14] == b"\x08\x00":
        protocol, at = frame[23], 14 + 4 * (frame[14] & 0xF)
    elif frame[12:14] == b"\x86\xdd":
        protocol, at = frame[20], 54
    return (protocol, at) if protocol in (TCP, UDP) else (None, None)


def is_from_client(frame):
    protocol, at = transport_of(frame)
    if protocol is None:
        return False
    source, destination = struct.unpack_from("!HH", frame, at)
    return (source not in SERVER_PORTS, source) > (destination not in SERVER_PORTS, destination)


def stored_late(frames, lag_us):
    """The clients' packets are stored this late, with true timestamps. If negative, the servers' are."""
    return sorted(frames, key=lambda each: each[0] + lag_us * is_from_client(each[1]))


def skewed(frames, skew_us):
    """The clock that stamps the clients' packets is this far ahead, and the file is sorted by timestamp."""
    stamped = [Frame(ts_us + skew_us * is_from_client(data), data) for ts_us, data in frames]
    return sorted(stamped, key=lambda each: each.ts_us)


def coarse(frames, tick_us):
    return [Frame(ts_us - ts_us % tick_us, data) for ts_us, data in frames]


def without_times(frames):
    return [Frame(0, data) for _, data in frames]


def with_strays(frames, places, stray_us):
    """The packets at these places in the list are dated `stray_us`."""
    places = {place % len(frames) for place in places}
    return [Frame(stray_us if at in places else ts_us, data) for at, (ts_us, data) in enumerate(frames)]


def doubled(frames):
    """As from a switch that mirrors both the port by which a packet enters and that by which it leaves."""
    return [Frame(*each) for each in frames for _ in range(2)]


def on_both_sides_of_a_firewall(frames, client_shift, server_shift, transit_us=50):
    """Each packet is seen again once a firewall has shifted the sequence numbers of its connection."""
    both = []
    for ts_us, inside in frames:
        (protocol, at), outside, up = transport_of(inside), bytearray(inside), is_from_client(inside)
        if protocol == TCP:
            own, other = (client_shift, -server_shift) if up else (-server_shift, client_shift)
            sequence, acknowledged = struct.unpack_from("!II", inside, at + 4)
            acknowledged += other if inside[at + 13] & ACK else 0
            struct.pack_into("!II", outside, at + 4, (sequence + own) % 2**32, acknowledged % 2**32)
        first, second = (inside, bytes(outside)) if up else (bytes(outside), inside)
        both += Frame(ts_us, first), Frame(ts_us + transit_us, second)
    return both


def at_random(frames, chance):
    """Each way with some chance, in the order that packets meet them: the network, the clock, the file."""

    def shift_us():
        return chance.choice([-1, 1]) * chance.choice([5000, 50_000, 10**6, chance.randrange(3 * 10**6)])

    if chance.random() < 0.3:
        frames = on_both_sides_of_a_firewall(
            frames, chance.getrandbits(32), chance.choice([0, chance.getrandbits(32)])
        )
    if chance.random() < 0.5:
        frames = skewed(frames, shift_us())
    if chance.random() < 0.5:
        frames = stored_late(frames, shift_us())
    if chance.random() < 0.3:
        frames = coarse(frames, chance.choice([1000, 10_000, 15_625, 10**6]))
    if chance.random() < 0.1:
        frames = without_times(frames)
    if chance.random() < 0.5:
        places = [0, -1, *chance.sample(range(len(frames)), len(frames) // 100)]
        frames = with_strays(frames, places, chance.choice([YEAR_1970_US, YEAR_2099_US]))
    return doubled(frames) if chance.random() < 0.2 else frames

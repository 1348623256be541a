"""Packets as bytes, and bytes as capture files."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import ip_address
from typing import NamedTuple

TCP, UDP = 6, 17
FIN, SYN, RST, ACK = 0x01, 0x02, 0x04, 0x10
MACS = bytes.fromhex("020000000002020000000001")


def ethertype_of(ip):
    return b"\x08\x00" if ip[0] >> 4 == 4 else b"\x86\xdd"


def ethernet(ip):
    return MACS + ethertype_of(ip) + ip


def tagged(*vlans):
    """A `wrap` for Ethernet with these VLAN tags, outermost first."""
    tags = b"".join(struct.pack("!HH", 0x8100, vlan) for vlan in vlans)
    return lambda ip: MACS + tags + ethertype_of(ip) + ip


def ip_packet(source, destination, protocol, payload, *, ident=0, offset=0, more=False, hops=64):
    source, destination = ip_address(source).packed, ip_address(destination).packed
    if len(source) == 4:
        fields = (0x45, 20 + len(payload), ident, offset // 8 | more << 13, hops, protocol)
        return struct.pack("!BxHHHBBxx", *fields) + source + destination + payload
    if offset or more:
        protocol, payload = 44, struct.pack("!BxHI", protocol, offset | more, ident) + payload
    return struct.pack("!IHBB", 6 << 28, len(payload), protocol, hops) + source + destination + payload


def udp(source_port, destination_port, payload):
    return struct.pack("!HHHxx", source_port, destination_port, 8 + len(payload)) + payload


class Frame(NamedTuple):
    ts_us: int
    data: bytes


@dataclass(frozen=True)
class Packet:
    """One TCP segment or UDP datagram. Change it with `dataclasses.replace`."""

    ts_us: int
    source: tuple[str, int]
    destination: tuple[str, int]
    payload: bytes = b""
    protocol: int = UDP
    sequence: int = 0
    acknowledged: int = 0
    flags: int = ACK
    wrap: Callable[[bytes], bytes] = ethernet  # from the IP packet to the frame
    hops: int = 64
    summed: bool = False  # whether TCP's checksum is right; offload leaves it unset
    options: bytes = b""

    @property
    def transport(self):
        ports = self.source[1], self.destination[1]
        if self.protocol == UDP:
            return udp(*ports, self.payload)
        numbers = self.sequence % 2**32, self.acknowledged % 2**32
        start = struct.pack("!HHIIBBH", *ports, *numbers, 20 + len(self.options) << 2, self.flags, 65535)
        rest, checksum = bytes(2) + self.options + self.payload, 0
        if self.summed:
            ends = ip_address(self.source[0]).packed + ip_address(self.destination[0]).packed
            summed = int.from_bytes(ends + start + rest + bytes(len(rest) % 2)) + TCP + 18 + len(rest)
            checksum = -summed % 0xFFFF
        return start + checksum.to_bytes(2) + rest

    @property
    def data(self):
        ends = self.source[0], self.destination[0]
        return self.wrap(ip_packet(*ends, self.protocol, self.transport, hops=self.hops))

    def fragments(self, size, ident):
        whole, ends = self.transport, (self.source[0], self.destination[0], self.protocol)
        parts = [
            ip_packet(*ends, whole[at : at + size], ident=ident, offset=at, more=at + size < len(whole))
            for at in range(0, len(whole), size)
        ]
        return [Frame(self.ts_us, self.wrap(part)) for part in parts]


def merged(*connections):
    return sorted((packet for packets in connections for packet in packets), key=lambda packet: packet.ts_us)


def pcap(packets, *, link=1, snap=262144, order="<", nanoseconds=False):
    """A pcap file of `Packet`s or `Frame`s, in the order given."""
    parts = [struct.pack(order + "IHH8xII", 0xA1B23C4D if nanoseconds else 0xA1B2C3D4, 2, 4, snap, link)]
    for packet in packets:
        data, (seconds, fraction) = packet.data, divmod(packet.ts_us, 10**6)
        fraction *= 1000 if nanoseconds else 1
        parts += struct.pack(order + "4I", seconds, fraction, len(data[:snap]), len(data)), data[:snap]
    return b"".join(parts)


def block(kind, body, order="<"):
    body += bytes(-len(body) % 4)
    size = struct.pack(order + "I", 12 + len(body))
    return struct.pack(order + "I", kind) + size + body + size


def pcapng(packets, *, link=1, order="<", resolution=6, offset_s=0):
    """One pcapng section. `resolution` is the format's byte: a power of ten, or 0x80 plus a power of two."""
    options = struct.pack(order + "HHB3xHHq4x", 9, 1, resolution, 14, 8, offset_s)
    parts = [
        block(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1), order),
        block(1, struct.pack(order + "HxxI", link, 0) + options, order),
    ]
    ticks_a_second = 2 ** (resolution & 0x7F) if resolution & 0x80 else 10**resolution
    for packet in packets:
        data, ticks = packet.data, -(-(packet.ts_us - offset_s * 10**6) * ticks_a_second // 10**6)
        header = struct.pack(order + "5I", 0, *divmod(ticks, 2**32), len(data), len(data))
        parts.append(block(6, header + data, order))
    return b"".join(parts)

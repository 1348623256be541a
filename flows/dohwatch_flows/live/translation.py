"""Leaves out the second copy of a connection whose addresses this machine translates.

On the interface `any`, a container's packet shows once as it arrives and again as it leaves, and after NAT
the two look like different connections. A packet is such a copy if one with the same contents and other
addresses has just arrived. Its replies are then left out as they arrive, and kept as they leave with their
addresses restored. What remains is the connection as its client knows it.
"""

import secrets
import socket
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import Bytes, Rows, Struct, compiled, kernel, new
from dohwatch_common.native.octets import be16, be32, mix, u8
from dohwatch_flows.live.bpf import ARPHRD_LOOPBACK
from dohwatch_flows.packets import SECOND_US, Packet

# Linux's cooked header, version 2, and its fields.
COOKED_BYTES, COOKED_INTERFACE, COOKED_DEVICE_TYPE, COOKED_PACKET_TYPE = 20, 4, 8, 10

_OUTGOING, _TCP, _UDP, _IPV4, _IPV6 = int(socket.PACKET_OUTGOING), 6, 17, 0x0800, 0x86DD
_FORWARDED_WITHIN_US = SECOND_US  # a packet may wait in the queue of the link by which it leaves
_COMPARED_BYTES = 32  # of a payload
_ARRIVALS, _BUCKETS, _BUCKET_SIZE = 1 << 16, 1 << 16, 4


class _Digest(Struct):
    """Hashes of one packet."""

    route: int  # protocol, addresses and ports
    route_back: int
    contents: int  # what translation leaves alone


class _Arrival(Struct):
    contents: int
    route: int
    interface: int
    ts_us: int


class _Translated(Struct):
    route: int
    copied_us: int  # when its last copy was seen


class _Tables(Struct):
    seed: int  # secret, so that no sender can choose a hash
    digest: _Digest
    arrivals: Annotated[Rows[_Arrival], _ARRIVALS]
    translated: Annotated[Rows[_Translated], _BUCKETS * _BUCKET_SIZE]


@compiled
def _hash(digest: int, memory: Bytes, start: int, end: int) -> int:
    for at in range(start, end - 3, 4):
        digest = mix(digest, be32(memory, at))
    return digest


@compiled
def _read(memory: Bytes, packet: Packet, seed: int, digest: _Digest) -> bool:
    """Returns False unless the packet starts a TCP segment or a UDP datagram."""
    ip, end, kind = packet.start + COOKED_BYTES, packet.start + packet.captured, be16(memory, packet.start)
    if kind == _IPV4 and ip + 20 <= end and be16(memory, ip + 6) & 0x1FFF == 0:
        protocol, label, source, size = u8(memory, ip + 9), be16(memory, ip + 4), ip + 12, 4
        ports, length = ip + 4 * (u8(memory, ip) & 15), be16(memory, ip + 2)
    elif kind == _IPV6 and ip + 40 <= end:
        protocol, label, source, size = u8(memory, ip + 6), be32(memory, ip) & 0xFFFFF, ip + 8, 16
        ports, length = ip + 40, 40 + be16(memory, ip + 4)
    else:
        return False
    if protocol == _TCP and ports + 20 <= end:
        numbers = _hash(seed, memory, ports + 4, ports + 12)
        payload = ports + 4 * (u8(memory, ports + 12) >> 4)
    elif protocol == _UDP and ports + 8 <= end:
        numbers, payload = seed, ports + 8
    else:
        return False
    # A short frame arrives with padding, and leaves without.
    compared = min(end, ip + length, payload + _COMPARED_BYTES)
    digest.contents = _hash(mix(numbers, label), memory, payload, compared)
    sender = mix(_hash(seed + protocol, memory, source, source + size), be16(memory, ports))
    receiver = mix(_hash(seed + protocol, memory, source + size, source + 2 * size), be16(memory, ports + 2))
    digest.route, digest.route_back = mix(mix(seed, sender), receiver), mix(mix(seed, receiver), sender)
    return True


@compiled
def _slot(tables: _Tables, route: int) -> _Translated:
    """The route's own, or else the one to give up for it."""
    first = oldest = (route & (_BUCKETS - 1)) * _BUCKET_SIZE
    for at in range(first, first + _BUCKET_SIZE):
        if tables.translated[at].route == route:
            return tables.translated[at]
        if tables.translated[at].copied_us < tables.translated[oldest].copied_us:
            oldest = at
    return tables.translated[oldest]


@compiled
def _is_copy(tables: _Tables, memory: Bytes, packet: Packet) -> bool:
    digest = tables.digest
    if be16(memory, packet.start + COOKED_DEVICE_TYPE) == ARPHRD_LOOPBACK:
        return False
    if not _read(memory, packet, tables.seed, digest):
        return False
    leaving = u8(memory, packet.start + COOKED_PACKET_TYPE) == _OUTGOING
    interface = be32(memory, packet.start + COOKED_INTERFACE)
    arrival, slot = tables.arrivals[digest.contents & (_ARRIVALS - 1)], _slot(tables, digest.route)
    # Two packets that arrive by one interface were both sent, however alike they are.
    passed_on = (
        arrival.contents == digest.contents
        and abs(packet.ts_us - arrival.ts_us) < _FORWARDED_WITHIN_US
        and (leaving or interface != arrival.interface)
    )
    if passed_on and arrival.route != digest.route:
        slot.route, slot.copied_us = digest.route, packet.ts_us
        return True
    if slot.route == digest.route:
        if leaving and not passed_on and abs(packet.ts_us - slot.copied_us) < _FORWARDED_WITHIN_US:
            return True  # a later segment of a large packet, which was cut up on its way out
        slot.route, slot.copied_us = 0, 0  # a connection that is not translated has these ports now
    if leaving or passed_on:
        return False
    if _slot(tables, digest.route_back).route == digest.route_back:
        return True
    arrival.contents, arrival.route = digest.contents, digest.route
    arrival.interface, arrival.ts_us = interface, packet.ts_us
    return False


@kernel
def _drop_copies(tables: _Tables, memory: Bytes, packets: Rows[Packet]) -> int:
    """Moves the others to the front, and returns how many they are."""
    kept = 0
    for row in range(len(packets)):
        if not _is_copy(tables, memory, packets[row]):
            packets[kept] = packets[row]
            kept += 1
    return kept


class TranslationFilter:
    """For packets with cooked headers, in the order in which the kernel saw them."""

    def __init__(self) -> None:
        tables = new(_Tables)
        tables.seed = secrets.randbits(62)
        self._drop_copies = _drop_copies.bind(tables)

    def originals(self, memory: Bytes, packets: NDArray[np.void]) -> NDArray[np.void]:
        """Overwrites `packets`."""
        return packets[: self._drop_copies(memory, packets)]

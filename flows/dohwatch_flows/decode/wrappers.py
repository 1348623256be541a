"""Opening wrappers that no decoder knows: mirrors, Wi-Fi controllers, switch tags and the like.

A carrier is a link type, an IP protocol between two hosts, or a UDP port between two hosts. Its frames that
hold an IP packet wait, as copies, until several of them hold different packets at the same offset. From then
on the carrier is trusted, and the frames that waited are opened first.
"""

from enum import IntEnum
from typing import Annotated

from dohwatch_common.native import Bytes, Rows, Struct, compiled
from dohwatch_common.native.octets import be16, be32, copy, mix, u8
from dohwatch_flows.counting import Counts, count_undecoded
from dohwatch_flows.coverage import Kind
from dohwatch_flows.decode.embedded import (
    MAX_TRAILER_BYTES,
    Proof,
    may_hold_packet,
    packet_end,
    proof_at,
    search,
)
from dohwatch_flows.decode.headers import UDP, Headers, enter_tunnel, enter_vlan
from dohwatch_flows.decode.link import EtherType
from dohwatch_flows.decode.network import Protocol

AGREEING_FRAMES = 3
FRAMES = 256
MAX_FRAME_BYTES = (1 << 16) + 512
CARRIERS = 1 << 16
MAX_DEPTH = 4
NO_FRAME = -1
DIGEST_BYTES = 80
SFLOW_VERSION, IPFIX_VERSION = 5, 10


class Status(IntEnum):
    FREE = 0
    WAITING = 1  # for its carrier to be trusted
    READY = 2


class Carrier(Struct):
    key: int
    offset: int  # of the packets that proved it


class Frame(Struct):
    status: int
    serial: int
    source_key: int
    destination_key: int
    offset: int
    digest: int
    ts_us: int
    headers: Headers  # `at` is the next packet in it, and `packets` and `bytes` are what is still to count


class Copy(Struct):
    data: Annotated[Bytes, MAX_FRAME_BYTES]


class Wrappers(Struct):
    ready: int  # how many frames are
    trusts_any: bool
    generation: int  # part of every key, so that raising it forgets all carriers
    serial: int
    used: int  # no frame beyond this many is in use
    reading: int  # the frame whose copy the meter is at
    frames: Annotated[Rows[Frame], FRAMES]
    carriers: Annotated[Rows[Carrier], CARRIERS]
    copies: Annotated[Rows[Copy], FRAMES]


@compiled
def take_frame(wrappers: Wrappers, counts: Counts, data: Bytes, headers: Headers, ts_us: int) -> bool:
    """Keep a frame that decoding could not follow, if it wraps a packet. Its count goes to what it wraps.

    A UDP flow that is examined in its own right keeps its count, and is opened only if it was trusted before.
    """
    start, examined = headers.payload_at, headers.kind <= Kind.DNSCRYPT
    if headers.protocol in (Protocol.ICMP, Protocol.ICMPV6) or headers.depth >= MAX_DEPTH:
        return False  # ICMP's errors quote packets
    offset = _trusted_offset(wrappers, headers) if wrappers.trusts_any else -1
    trusted = offset >= 0
    if not trusted and (examined or not may_hold_packet(data, headers, start)):
        return False
    if headers.protocol == UDP and _is_telemetry(data, headers):
        return False
    at, proof = search(data, headers, start)
    if trusted:
        # At the usual offset, less proof is enough. What was found may be only a quote in that packet.
        usual = proof_at(data, headers, start + offset)
        quoted = usual != Proof.NONE and start + offset < at < packet_end(data, headers, start + offset)
        if usual > proof or quoted:
            at, proof = start + offset, usual
    if proof == Proof.NONE:
        return False
    if not trusted and not _is_filled(data, headers, at):
        _give_up(wrappers, counts, _key(wrappers, headers, True), _key(wrappers, headers, False))
        return False
    index = _spare_frame(wrappers, counts)
    if index == NO_FRAME:
        return False
    frame = wrappers.frames[index]
    _fill(wrappers, index, data, headers, at)
    frame.ts_us = ts_us
    uncounted = frame.headers if examined else headers
    uncounted.packets = uncounted.bytes = 0
    if trusted:
        frame.status = Status.READY
        wrappers.ready += 1
    else:
        frame.status = Status.WAITING
        _trust_if_agreed(wrappers, frame.source_key, frame.offset)
        _trust_if_agreed(wrappers, frame.destination_key, frame.offset)
    return True


@compiled
def next_packet(wrappers: Wrappers, headers: Headers) -> int:
    """Point `headers` at the next wrapped IP packet, and return the index of its frame. One must be ready."""
    index = wrappers.reading = _oldest(wrappers, Status.READY)
    frame, data = wrappers.frames[index], wrappers.copies[index].data[:]
    outer = frame.headers
    at, end = outer.at, packet_end(data, outer, outer.at)
    headers.at, headers.end, headers.wire_end = at, outer.end, outer.wire_end
    headers.packets, headers.bytes = outer.packets, outer.bytes
    _inherit(headers, outer)
    if at >= 6 and be16(data, at - 6) == EtherType.VLAN:
        enter_vlan(headers, be16(data, at - 4))
    following, proof = search(data, outer, end)
    if proof == Proof.WHOLE:  # an aggregate, each of whose packets counts as one
        outer.at, outer.packets = following, min(outer.packets, 1)
        outer.bytes = min(outer.wire_end - end, outer.bytes)
        headers.bytes -= outer.bytes
    else:
        frame.status = Status.FREE
        wrappers.ready -= 1
        while wrappers.used and wrappers.frames[wrappers.used - 1].status == Status.FREE:
            wrappers.used -= 1
    return index


@compiled
def forget_carriers(wrappers: Wrappers, counts: Counts) -> None:
    """At the end of a capture. The frames that still wait are counted as what they seemed to be."""
    for index in range(wrappers.used):
        if wrappers.frames[index].status == Status.WAITING:
            _drop(wrappers.frames[index], counts)
    wrappers.generation += 1
    wrappers.trusts_any = False


@compiled
def _inherit(headers: Headers, outer: Headers) -> None:
    headers.link, headers.depth = outer.link, outer.depth + 1
    headers.vlan, headers.tunnel, headers.scope = outer.vlan, outer.tunnel, outer.scope
    headers.source_high, headers.source_low = outer.source_high, outer.source_low
    headers.destination_high, headers.destination_low = outer.destination_high, outer.destination_low
    headers.payload_at, headers.protocol, headers.ethertype = headers.at, 0, 0
    # After an unknown tag, any tunnel around it has been entered already.
    if outer.protocol and outer.kind < Kind.NON_IP:
        enter_tunnel(headers, 0)


@compiled
def _is_telemetry(data: Bytes, headers: Headers) -> bool:
    """sFlow and IPFIX carry samples of packets, and a small packet fits in its sample whole."""
    at = headers.payload_at
    if at + 8 > headers.end:
        return False
    if be16(data, at) == IPFIX_VERSION:
        return be16(data, at + 2) == headers.wire_end - at
    return be32(data, at) == SFLOW_VERSION and be32(data, at + 4) in (1, 2)  # the agent's type of address


@compiled
def _is_filled(data: Bytes, headers: Headers, at: int) -> bool:
    """Whether whole packets fill the frame from here on, as they do not in a quote, a sample or a file."""
    while True:
        end = packet_end(data, headers, at)
        if end > headers.wire_end:
            return False
        at, proof = search(data, headers, end)
        if proof == Proof.NONE:
            return headers.end < headers.wire_end or headers.wire_end - end <= MAX_TRAILER_BYTES


@compiled
def _key(wrappers: Wrappers, headers: Headers, by_source: bool) -> int:
    """Either port may be the steady one: many tunnels vary the other, to spread their load."""
    key = mix(mix(wrappers.generation + 1, headers.link), headers.protocol)
    key = mix(
        key, headers.source_high + headers.source_low + headers.destination_high + headers.destination_low
    )
    if headers.protocol != UDP or headers.kind >= Kind.NON_IP:
        return key
    return mix(key, 1 + (headers.source_port if by_source else headers.destination_port))


@compiled
def _trusted_offset(wrappers: Wrappers, headers: Headers) -> int:
    """Negative if the frame's carrier is not trusted."""
    for by_source in (False, True):
        key = _key(wrappers, headers, by_source)
        carrier = wrappers.carriers[key & (CARRIERS - 1)]
        if carrier.key == key:
            return carrier.offset
    return -1


@compiled
def _waits_for(frame: Frame, key: int) -> bool:
    return frame.status == Status.WAITING and key in (frame.source_key, frame.destination_key)


@compiled
def _trust_if_agreed(wrappers: Wrappers, key: int, offset: int) -> None:
    agreeing = 0
    for index in range(wrappers.used):
        frame = wrappers.frames[index]
        if _waits_for(frame, key) and frame.offset == offset:
            agreeing += not _repeats(wrappers, index, key)
            if agreeing == AGREEING_FRAMES:
                break
    if agreeing < AGREEING_FRAMES:
        return
    carrier = wrappers.carriers[key & (CARRIERS - 1)]
    carrier.key, carrier.offset, wrappers.trusts_any = key, offset, True
    for index in range(wrappers.used):
        if _waits_for(wrappers.frames[index], key):
            wrappers.frames[index].status = Status.READY
            wrappers.ready += 1


@compiled
def _repeats(wrappers: Wrappers, index: int, key: int) -> bool:
    """Copies are no evidence: a capture on `any` shows one packet on each interface that it passes."""
    for earlier in range(index):
        frame = wrappers.frames[earlier]
        if frame.digest == wrappers.frames[index].digest and _waits_for(frame, key):
            return True
    return False


@compiled
def _give_up(wrappers: Wrappers, counts: Counts, source_key: int, destination_key: int) -> None:
    for index in range(wrappers.used):
        frame = wrappers.frames[index]
        if _waits_for(frame, source_key) and _waits_for(frame, destination_key):
            _drop(frame, counts)


@compiled
def _drop(frame: Frame, counts: Counts) -> None:
    count_undecoded(counts, frame.headers)
    frame.status = Status.FREE


@compiled
def _oldest(wrappers: Wrappers, status: Status) -> int:
    found = NO_FRAME
    for index in range(wrappers.used):
        frame = wrappers.frames[index]
        if frame.status == status and (found == NO_FRAME or frame.serial < wrappers.frames[found].serial):
            found = index
    return found


@compiled
def _spare_frame(wrappers: Wrappers, counts: Counts) -> int:
    for index in range(FRAMES):
        if wrappers.frames[index].status == Status.FREE and index != wrappers.reading:
            wrappers.used = max(wrappers.used, index + 1)
            return index
    index = _oldest(wrappers, Status.WAITING)
    if index != NO_FRAME:
        _drop(wrappers.frames[index], counts)
    return index


@compiled
def _fill(wrappers: Wrappers, index: int, data: Bytes, headers: Headers, at: int) -> None:
    frame, start = wrappers.frames[index], headers.payload_at
    captured = min(headers.end - start, MAX_FRAME_BYTES)
    copy(wrappers.copies[index].data[:], 0, data, start, captured)
    frame.headers = headers
    own = frame.headers
    own.at, own.end, own.wire_end = at - start, captured, headers.wire_end - start
    wrappers.serial += 1
    frame.serial, frame.offset, frame.digest = wrappers.serial, at - start, 0
    frame.source_key, frame.destination_key = _key(wrappers, headers, True), _key(wrappers, headers, False)
    for byte in range(at, min(at + DIGEST_BYTES, headers.end, packet_end(data, headers, at))):
        frame.digest = frame.digest * 257 + u8(data, byte)

"""Putting IP fragments together, in a fixed number of buffers."""

from typing import Annotated

from dohwatch_common.native import Bytes, Rows, Struct, compiled
from dohwatch_common.native.octets import copy, mix
from dohwatch_flows.decode.headers import REASSEMBLED, Headers
from dohwatch_flows.packets import SECOND_US

DATAGRAMS = 128
MAX_DATAGRAM_BYTES = 1 << 16
UNIT_BYTES = 8  # fragments begin on multiples of this
TIMEOUT_US = 30 * SECOND_US
INCOMPLETE = -1


class Datagram(Struct):
    key: int
    ts_us: int
    packets: int  # 0 while the buffer is free
    bytes: int
    protocol: int
    length: int  # 0 until the last fragment comes
    captured: int  # where the snap length first cut it
    units: int


class Buffer(Struct):
    data: Annotated[Bytes, MAX_DATAGRAM_BYTES]
    filled: Annotated[Bytes, MAX_DATAGRAM_BYTES // UNIT_BYTES]


class Fragments(Struct):
    # Fragments that are not, or not yet, part of a whole datagram.
    lone_packets: int
    lone_bytes: int
    datagrams: Annotated[Rows[Datagram], DATAGRAMS]
    buffers: Annotated[Rows[Buffer], DATAGRAMS]


@compiled
def add_fragment(fragments: Fragments, data: Bytes, headers: Headers, ts_us: int) -> int:
    """Keep a fragment. If it completes a datagram, point `headers` at that and return its buffer's index."""
    fragments.lone_packets += headers.packets
    fragments.lone_bytes += headers.bytes
    start = headers.fragment_offset
    end = start + headers.wire_end - headers.at
    if not start < end <= MAX_DATAGRAM_BYTES:
        return INCOMPLETE
    index = datagram_of(fragments, headers, ts_us)
    datagram, buffer = fragments.datagrams[index], fragments.buffers[index]
    datagram.packets += headers.packets
    datagram.bytes += headers.bytes
    captured = max(headers.end - headers.at, 0)
    if captured:
        copy(buffer.data[:], start, data, headers.at, captured)
    if start + captured < end:
        datagram.captured = min(datagram.captured, start + captured)
    if start == 0:
        datagram.protocol = headers.protocol
    if not headers.more_fragments:
        datagram.length = end
        end += UNIT_BYTES - 1
    for unit in range(start // UNIT_BYTES, end // UNIT_BYTES):
        buffer.filled[unit] = 1
    while datagram.units < len(buffer.filled) and buffer.filled[datagram.units]:
        datagram.units += 1
    if not 0 < datagram.length <= datagram.units * UNIT_BYTES:
        return INCOMPLETE
    headers.at, headers.end, headers.wire_end = 0, min(datagram.captured, datagram.length), datagram.length
    headers.packets, headers.bytes, headers.protocol = datagram.packets, datagram.bytes, datagram.protocol
    headers.ip_at = REASSEMBLED
    fragments.lone_packets -= datagram.packets
    fragments.lone_bytes -= datagram.bytes
    datagram.packets = 0
    return index


@compiled
def datagram_of(fragments: Fragments, headers: Headers, ts_us: int) -> int:
    """The datagram that this fragment belongs to; or else a new one, in place of a free or the oldest one."""
    key = mix(mix(mix(headers.scope, headers.fragment_id), headers.source_high), headers.source_low)
    key = mix(mix(key, headers.destination_high), headers.destination_low)
    spare, spare_ts_us = 0, 1 << 62
    for index in range(DATAGRAMS):
        datagram = fragments.datagrams[index]
        waiting = datagram.packets > 0 and abs(ts_us - datagram.ts_us) < TIMEOUT_US
        if waiting and datagram.key == key:
            return index
        since_us = datagram.ts_us if waiting else -1
        if since_us < spare_ts_us:
            spare, spare_ts_us = index, since_us
    datagram, filled = fragments.datagrams[spare], fragments.buffers[spare].filled
    datagram.key, datagram.ts_us, datagram.captured = key, ts_us, MAX_DATAGRAM_BYTES
    datagram.packets = datagram.bytes = datagram.length = datagram.units = 0
    for unit in range(len(filled)):
        filled[unit] = 0
    return spare

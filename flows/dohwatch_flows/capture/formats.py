"""Finding the packets in a stretch of a pcap or pcapng file."""

from enum import IntEnum
from typing import Annotated

import numpy as np

from dohwatch_common.native import CACHE_LINE_BYTES, Bytes, Rows, Struct, compiled, kernel, prefetch
from dohwatch_common.native.octets import be16, be32, le16, le32, u8
from dohwatch_flows.packets import SECOND_US, Packet

MAX_PACKET_BYTES = 1 << 20
MAX_INTERFACES = 4096
MAX_SECONDS = 253_402_000_000  # late in the year 9999, where dates end
FINEST_TICKS_A_SECOND = 10**12  # beyond this, scaling a fraction of a second would overflow
# Each header says where the next is, so the wait for memory can be hidden only by guessing.
FETCH_FROM, FETCH_TO = 1536, 2048

SECTION_BLOCK = 0x0A0D0D0A
INTERFACE_BLOCK = 1
OLD_PACKET_BLOCK = 2
SIMPLE_PACKET_BLOCK = 3
PACKET_BLOCK = 6
BYTE_ORDER_MARK = 0x1A2B3C4D
MAJOR_VERSION = 1
EMPTY_BLOCK_BYTES = 12
END_OF_OPTIONS = 0
RESOLUTION_OPTION = 9
OFFSET_OPTION = 14


class Damage(IntEnum):
    NONE = 0
    LENGTH = 1
    BYTE_ORDER = 2
    INTERFACE = 3
    VERSION = 4


class Interface(Struct):
    link: int
    snap_length: int
    ticks_a_second: int
    coarsening: int  # timestamps are first divided by this
    offset_s: int


class Cursor(Struct):
    at: int  # the first unread byte, which lies beyond the buffer while a long block is skipped
    damage: int
    big_endian: bool
    record_header_bytes: int  # 0 in pcapng
    last_ts_us: int
    interface_count: int
    interfaces: Annotated[Rows[Interface], MAX_INTERFACES]


@kernel
def index_packets(cursor: Cursor, data: Bytes, packets: Rows[Packet]) -> int:
    """List the whole packets from the cursor on, and return how many."""
    count = 0
    while count < len(packets) and cursor.damage == Damage.NONE:
        before = cursor.at
        for ahead in range(FETCH_FROM, FETCH_TO, CACHE_LINE_BYTES):
            prefetch(data, before + ahead)
        if cursor.record_header_bytes:
            count += _pcap_record(cursor, data, packets[count])
        else:
            count += _pcapng_block(cursor, data, packets[count])
        if cursor.at == before:
            break
    return count


@compiled
def _u16(cursor: Cursor, data: Bytes, at: int) -> int:
    return be16(data, at) if cursor.big_endian else le16(data, at)


@compiled
def _u32(cursor: Cursor, data: Bytes, at: int) -> int:
    return be32(data, at) if cursor.big_endian else le32(data, at)


@compiled
def _pcap_record(cursor: Cursor, data: Bytes, packet: Packet) -> bool:
    at = cursor.at
    packet.start = at + cursor.record_header_bytes
    if packet.start > len(data):
        return False
    packet.captured = _u32(cursor, data, at + 8)
    packet.length = max(_u32(cursor, data, at + 12), packet.captured)
    # An empty packet has a time. Without one, this is the run of zeros that a crash leaves in a file.
    if packet.captured > MAX_PACKET_BYTES or (packet.length == 0 and _u32(cursor, data, at) == 0):
        cursor.damage = Damage.LENGTH
        return False
    if packet.start + packet.captured > len(data):
        return False
    interface = cursor.interfaces[0]
    fraction = _u32(cursor, data, at + 4)
    fraction_us = fraction if interface.ticks_a_second == SECOND_US else fraction // 1000
    packet.ts_us = _u32(cursor, data, at) * SECOND_US + fraction_us
    packet.link = interface.link
    cursor.at = packet.start + packet.captured
    return True


@compiled
def _pcapng_block(cursor: Cursor, data: Bytes, packet: Packet) -> bool:
    at = cursor.at
    if at + EMPTY_BLOCK_BYTES > len(data):
        return False
    block = _u32(cursor, data, at)
    if block == SECTION_BLOCK and not _open_section(cursor, data, at + 8):
        return False
    size = _u32(cursor, data, at + 4)
    wanted = INTERFACE_BLOCK <= block <= SIMPLE_PACKET_BLOCK or block == PACKET_BLOCK
    if size < EMPTY_BLOCK_BYTES or size % 4 or (wanted and size > MAX_PACKET_BYTES):
        cursor.damage = Damage.LENGTH
        return False
    if wanted:
        if at + size > len(data):
            return False
        start, end = at + 8, at + size - 4
        if _u32(cursor, data, end) != size:
            cursor.damage = Damage.LENGTH
        elif block == INTERFACE_BLOCK:
            cursor.damage = _add_interface(cursor, data, start, end)
        else:
            cursor.damage = _pcapng_packet(cursor, data, block, start, end, packet)
        if cursor.damage != Damage.NONE:
            return False
    cursor.at += size
    return wanted and block != INTERFACE_BLOCK


@compiled
def _open_section(cursor: Cursor, data: Bytes, at: int) -> bool:
    if at + 6 > len(data):
        return False
    cursor.big_endian = be32(data, at) == BYTE_ORDER_MARK
    cursor.interface_count = 0
    if _u32(cursor, data, at) != BYTE_ORDER_MARK:
        cursor.damage = Damage.BYTE_ORDER
    elif _u16(cursor, data, at + 4) != MAJOR_VERSION:
        cursor.damage = Damage.VERSION
    return cursor.damage == Damage.NONE


@compiled
def _add_interface(cursor: Cursor, data: Bytes, at: int, end: int) -> Damage:
    if cursor.interface_count == MAX_INTERFACES or at + 8 > end:
        return Damage.INTERFACE
    interface = cursor.interfaces[cursor.interface_count]
    cursor.interface_count += 1
    interface.link = _u16(cursor, data, at)
    interface.snap_length = _u32(cursor, data, at + 4) or MAX_PACKET_BYTES
    interface.offset_s = 0
    base, exponent = 10, 6
    at += 8
    while at + 4 < end and _u16(cursor, data, at) != END_OF_OPTIONS:
        option, size = _u16(cursor, data, at), _u16(cursor, data, at + 2)
        at += 4
        if option == RESOLUTION_OPTION and size == 1:
            base, exponent = 2 if u8(data, at) & 0x80 else 10, u8(data, at) & 0x7F
        elif option == OFFSET_OPTION and size == 8 and at + 8 <= end:
            first, second = _u32(cursor, data, at), _u32(cursor, data, at + 4)
            interface.offset_s = first << 32 | second if cursor.big_endian else second << 32 | first
        at += (size + 3) & ~3
    interface.ticks_a_second = interface.coarsening = 1
    for _ in range(exponent):
        if interface.ticks_a_second < FINEST_TICKS_A_SECOND:
            interface.ticks_a_second *= base
        elif interface.coarsening < FINEST_TICKS_A_SECOND:
            interface.coarsening *= base
    return Damage.NONE


@compiled
def _time_us(interface: Interface, bits: int) -> int:
    ticks = np.uint64(bits)  # at a fine resolution, today's times use the top bit
    if interface.coarsening > 1:
        ticks //= np.uint64(interface.coarsening)
    whole = np.int64(ticks // np.uint64(interface.ticks_a_second))
    fraction = np.int64(ticks) - whole * interface.ticks_a_second
    seconds = min(max(int(whole) + interface.offset_s, 0), MAX_SECONDS)
    return seconds * SECOND_US + int(fraction) * SECOND_US // interface.ticks_a_second


@compiled
def _pcapng_packet(cursor: Cursor, data: Bytes, block: int, at: int, end: int, packet: Packet) -> Damage:
    simple = block == SIMPLE_PACKET_BLOCK
    packet.start = at + (4 if simple else 20)
    if packet.start > end:
        return Damage.LENGTH
    number = 0
    if not simple:
        number = _u16(cursor, data, at) if block == OLD_PACKET_BLOCK else _u32(cursor, data, at)
    if number >= cursor.interface_count:
        return Damage.INTERFACE
    interface = cursor.interfaces[number]
    length = _u32(cursor, data, packet.start - 4)
    if simple:  # which carries no time of its own
        packet.captured = min(length, interface.snap_length, end - packet.start)
    else:
        packet.captured = _u32(cursor, data, at + 12)
        cursor.last_ts_us = _time_us(interface, _u32(cursor, data, at + 4) << 32 | _u32(cursor, data, at + 8))
    packet.ts_us = cursor.last_ts_us
    packet.length = max(length, packet.captured)
    packet.link = interface.link
    return Damage.LENGTH if packet.start + packet.captured > end else Damage.NONE

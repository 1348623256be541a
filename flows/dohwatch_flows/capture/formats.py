"""Finding the packets in a stretch of a pcap or pcapng file."""

from enum import IntEnum
from typing import Annotated

import numpy as np

from dohwatch_common.native import CACHE_LINE_BYTES, Bytes, Rows, Struct, compiled, kernel, prefetch
from dohwatch_common.native.octets import be16, be32, le16, le32, u8
from dohwatch_flows.packets import SECOND_US, Packet

SECOND_NS = 1000 * SECOND_US
MAX_PACKET_BYTES = 1 << 20
MAX_INTERFACES = 4096
MAX_SECONDS = 253_402_000_000  # late in the year 9999, where dates end
FINEST_TICKS_A_SECOND = 10**12  # beyond this, scaling a fraction of a second would overflow
# Each header says where the next is, so the wait for memory can be hidden only by guessing.
FETCH_FROM, FETCH_TO = 1536, 2048

MICROSECOND_PCAP, NANOSECOND_PCAP, MODIFIED_PCAP = PCAP_MAGICS = 0xA1B2C3D4, 0xA1B23C4D, 0xA1B2CD34
FILE_HEADER_BYTES = 24
PCAP_MAJOR_VERSION = 2
LINK_TYPE_BITS = 0xFFFF  # the bits above describe the frame check sequence

SECTION_BLOCK = 0x0A0D0D0A
INTERFACE_BLOCK = 1
OLD_PACKET_BLOCK = 2
SIMPLE_PACKET_BLOCK = 3
PACKET_BLOCK = 6
# Of the types that pcapng leaves for local use. `joined` writes it where an unrelated capture begins.
BOUNDARY_BLOCK = 0x80444F48
MAX_BOUNDARIES = 4096  # each costs the meter a pass over its whole table
BYTE_ORDER_MARK = 0x1A2B3C4D
MAJOR_VERSION = 1
EMPTY_BLOCK_BYTES = 12
END_OF_OPTIONS = 0
RESOLUTION_OPTION = 9
OFFSET_OPTION = 14


class Stop(IntEnum):
    """Why no more packets can be listed."""

    NONE = 0
    LENGTH = 1
    BYTE_ORDER = 2
    INTERFACE = 3
    VERSION = 4
    BOUNDARY = 5  # the only one that is no damage


class Interface(Struct):
    link: int
    snap_length: int
    ticks_a_second: int
    coarsening: int  # timestamps are first divided by this
    offset_s: int


class Cursor(Struct):
    at: int  # the first unread byte, which lies beyond the buffer while a long block is skipped
    stop: int
    big_endian: bool
    record_header_bytes: int  # 0 in pcapng, and before the first header
    last_ts_us: int
    last_extra_ns: int
    boundaries: int
    interface_count: int
    interfaces: Annotated[Rows[Interface], MAX_INTERFACES]


@kernel
def index_packets(cursor: Cursor, data: Bytes, packets: Rows[Packet]) -> int:
    """List the whole packets from the cursor on, and return how many."""
    count = 0
    while count < len(packets) and cursor.stop == Stop.NONE:
        before = cursor.at
        for ahead in range(FETCH_FROM, FETCH_TO, CACHE_LINE_BYTES):
            prefetch(data, before + ahead)
        if cursor.record_header_bytes:
            count += _pcap_record(cursor, data, packets[count])
        if not cursor.record_header_bytes:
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
def _opens_pcap(data: Bytes, at: int) -> bool:
    return le32(data, at) in PCAP_MAGICS or be32(data, at) in PCAP_MAGICS


@compiled
def _pcap_header(cursor: Cursor, data: Bytes) -> None:
    at = cursor.at
    if at + FILE_HEADER_BYTES > len(data):
        return
    cursor.big_endian = be32(data, at) in PCAP_MAGICS
    if _u16(cursor, data, at + 4) != PCAP_MAJOR_VERSION:
        cursor.stop = Stop.VERSION
        return
    magic, interface = _u32(cursor, data, at), cursor.interfaces[0]
    interface.link = _u32(cursor, data, at + 20) & LINK_TYPE_BITS
    interface.ticks_a_second = SECOND_NS if magic == NANOSECOND_PCAP else SECOND_US
    cursor.record_header_bytes = 24 if magic == MODIFIED_PCAP else 16
    cursor.at += FILE_HEADER_BYTES


@compiled
def _pcap_record(cursor: Cursor, data: Bytes, packet: Packet) -> bool:
    at = cursor.at
    packet.start = at + cursor.record_header_bytes
    if packet.start > len(data):
        return False
    packet.captured = _u32(cursor, data, at + 8)
    packet.length = max(_u32(cursor, data, at + 12), packet.captured)
    # Read as a packet, the header of a file that `cat` has joined on is empty or far too long.
    if packet.captured > MAX_PACKET_BYTES or packet.length == 0:
        if _opens_pcap(data, at):
            _pcap_header(cursor, data)
            return False
        if le32(data, at) == SECTION_BLOCK:
            cursor.record_header_bytes = 0
            return False
        # An empty packet has a time. Without one, this is the run of zeros that a crash leaves in a file.
        if packet.length or le32(data, at) == 0:
            cursor.stop = Stop.LENGTH
            return False
    if packet.start + packet.captured > len(data):
        return False
    interface = cursor.interfaces[0]
    fraction = _u32(cursor, data, at + 4)
    packet.extra_ns = 0
    if interface.ticks_a_second != SECOND_US:
        fraction, packet.extra_ns = fraction // 1000, fraction % 1000
    packet.ts_us = _u32(cursor, data, at) * SECOND_US + fraction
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
    if not wanted and _opens_pcap(data, at):
        _pcap_header(cursor, data)
        return False
    if size < EMPTY_BLOCK_BYTES or size % 4 or (wanted and size > MAX_PACKET_BYTES):
        cursor.stop = Stop.LENGTH
        return False
    if wanted:
        if at + size > len(data):
            return False
        start, end = at + 8, at + size - 4
        if _u32(cursor, data, end) != size:
            cursor.stop = Stop.LENGTH
        elif block == INTERFACE_BLOCK:
            cursor.stop = _add_interface(cursor, data, start, end)
        else:
            cursor.stop = _pcapng_packet(cursor, data, block, start, end, packet)
        if cursor.stop != Stop.NONE:
            return False
    if block == BOUNDARY_BLOCK and cursor.boundaries < MAX_BOUNDARIES:
        cursor.boundaries += 1
        cursor.stop = Stop.BOUNDARY
    cursor.at += size
    return wanted and block != INTERFACE_BLOCK


@compiled
def _open_section(cursor: Cursor, data: Bytes, at: int) -> bool:
    if at + 6 > len(data):
        return False
    cursor.big_endian = be32(data, at) == BYTE_ORDER_MARK
    cursor.interface_count = 0
    if _u32(cursor, data, at) != BYTE_ORDER_MARK:
        cursor.stop = Stop.BYTE_ORDER
    elif _u16(cursor, data, at + 4) != MAJOR_VERSION:
        cursor.stop = Stop.VERSION
    return cursor.stop == Stop.NONE


@compiled
def _add_interface(cursor: Cursor, data: Bytes, at: int, end: int) -> Stop:
    if cursor.interface_count == MAX_INTERFACES or at + 8 > end:
        return Stop.INTERFACE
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
    return Stop.NONE


@compiled
def _set_time(cursor: Cursor, interface: Interface, bits: int) -> None:
    ticks = np.uint64(bits)  # at a fine resolution, today's times use the top bit
    if interface.coarsening > 1:
        ticks //= np.uint64(interface.coarsening)
    whole = np.int64(ticks // np.uint64(interface.ticks_a_second))
    fraction = np.int64(ticks) - whole * interface.ticks_a_second
    seconds = min(max(int(whole) + interface.offset_s, 0), MAX_SECONDS)
    if interface.ticks_a_second <= SECOND_NS:
        fraction_ns = int(fraction) * SECOND_NS // interface.ticks_a_second
    else:  # in two steps, or it would overflow
        whole_us, rest = divmod(int(fraction) * SECOND_US, interface.ticks_a_second)
        fraction_ns = whole_us * 1000 + rest * 1000 // interface.ticks_a_second
    cursor.last_ts_us, cursor.last_extra_ns = seconds * SECOND_US + fraction_ns // 1000, fraction_ns % 1000


@compiled
def _pcapng_packet(cursor: Cursor, data: Bytes, block: int, at: int, end: int, packet: Packet) -> Stop:
    simple = block == SIMPLE_PACKET_BLOCK
    packet.start = at + (4 if simple else 20)
    if packet.start > end:
        return Stop.LENGTH
    number = 0
    if not simple:
        number = _u16(cursor, data, at) if block == OLD_PACKET_BLOCK else _u32(cursor, data, at)
    if number >= cursor.interface_count:
        return Stop.INTERFACE
    interface = cursor.interfaces[number]
    length = _u32(cursor, data, packet.start - 4)
    if simple:  # which carries no time of its own
        packet.captured = min(length, interface.snap_length, end - packet.start)
    else:
        packet.captured = _u32(cursor, data, at + 12)
        _set_time(cursor, interface, _u32(cursor, data, at + 4) << 32 | _u32(cursor, data, at + 8))
    packet.ts_us, packet.extra_ns = cursor.last_ts_us, cursor.last_extra_ns
    packet.length = max(length, packet.captured)
    packet.link = interface.link
    return Stop.LENGTH if packet.start + packet.captured > end else Stop.NONE

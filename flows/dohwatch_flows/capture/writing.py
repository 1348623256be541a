"""Packets as the bytes of a pcap or pcapng file."""

import struct

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import Bytes, Rows, compiled, kernel
from dohwatch_common.native.octets import copy
from dohwatch_flows.capture import formats
from dohwatch_flows.capture.formats import PACKET_BLOCK
from dohwatch_flows.packets import SECOND_US, Packet

PCAP_MINOR_VERSION = 4
USUAL_SNAP_LENGTH = 1 << 18
LAST_PCAP_US = (1 << 32) * SECOND_US - 1  # its seconds have 32 bits
RECORD_BYTES, PACKET_BLOCK_BYTES = 16, 32  # without the packet
NANOSECOND_OPTIONS = struct.pack("<HHB3x4x", formats.RESOLUTION_OPTION, 1, 9)


class PcapEncoder:
    """For packets of one link type. `longest` is the most bytes that one of them has."""

    def __init__(self, link: int, longest: int, *, nanoseconds: bool) -> None:
        magic = formats.NANOSECOND_PCAP if nanoseconds else formats.MICROSECOND_PCAP
        version = formats.PCAP_MAJOR_VERSION, PCAP_MINOR_VERSION
        self.header = struct.pack("<IHH8xII", magic, *version, max(longest, USUAL_SNAP_LENGTH), link)
        self._nanoseconds = nanoseconds

    def encode(self, data: Bytes, packets: NDArray[np.void]) -> bytes:
        records = np.empty(packets["captured"].sum() + len(packets) * RECORD_BYTES, np.uint8)
        write_records(records, data, packets, self._nanoseconds)
        return records.tobytes()


class PcapngEncoder:
    """One section, with an interface for each link type."""

    def __init__(self, *, nanoseconds: bool) -> None:
        section = struct.pack("<IHHq", formats.BYTE_ORDER_MARK, formats.MAJOR_VERSION, 0, -1)
        self.header = block(formats.SECTION_BLOCK, section)
        self._nanoseconds = nanoseconds
        self._interfaces = np.full(formats.LINK_TYPE_BITS + 1, -1, np.int64)  # by link type

    def encode(self, data: Bytes, packets: NDArray[np.void]) -> bytes:
        interfaces, head = self._interfaces, b""
        for link in np.unique(packets["link"][interfaces[packets["link"]] < 0]):
            interfaces[link] = interfaces.max() + 1
            description = struct.pack("<H6x", link) + NANOSECOND_OPTIONS * self._nanoseconds
            head += block(formats.INTERFACE_BLOCK, description)
        blocks = np.zeros(packets["captured"].sum() + len(packets) * (PACKET_BLOCK_BYTES + 3), np.uint8)
        return head + blocks[: write_blocks(blocks, data, packets, interfaces, self._nanoseconds)].tobytes()


def block(kind: int, body: bytes = b"") -> bytes:
    size = struct.pack("<I", formats.EMPTY_BLOCK_BYTES + len(body))
    return struct.pack("<I", kind) + size + body + size


@kernel
def write_records(records: Bytes, data: Bytes, packets: Rows[Packet], nanoseconds: int) -> int:
    """Returns how many bytes were written."""
    at = 0
    for index in range(len(packets)):
        packet = packets[index]
        seconds, fraction = divmod(packet.ts_us, SECOND_US)
        if nanoseconds:
            fraction = fraction * 1000 + packet.extra_ns
        for word in (seconds, fraction, packet.captured, packet.length):
            _put(records, at, word)
            at += 4
        copy(records, at, data, packet.start, packet.captured)
        at += packet.captured
    return at


@kernel
def write_blocks(
    blocks: Bytes, data: Bytes, packets: Rows[Packet], interfaces: NDArray[np.int64], nanoseconds: int
) -> int:
    """Returns how many bytes were written."""
    at = 0
    for index in range(len(packets)):
        packet = packets[index]
        size = PACKET_BLOCK_BYTES + ((packet.captured + 3) & ~3)
        ticks = packet.ts_us * 1000 + packet.extra_ns if nanoseconds else packet.ts_us
        words = PACKET_BLOCK, size, interfaces[packet.link], ticks >> 32, ticks
        _put(blocks, at + size - 4, size)
        for word in (*words, packet.captured, packet.length):
            _put(blocks, at, word)
            at += 4
        copy(blocks, at, data, packet.start, packet.captured)
        at += size - PACKET_BLOCK_BYTES + 4
    return at


@compiled
def _put(output: Bytes, at: int, word: int) -> None:
    for byte in range(4):
        output[at + byte] = word >> 8 * byte & 0xFF

"""Reading a capture through one small buffer."""

import struct
from collections.abc import Callable, Generator
from time import monotonic

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.errors import InputError
from dohwatch_common.native import Bytes, new
from dohwatch_common.streams import BrokenStream, Progress, Source, name_of, opened
from dohwatch_flows.capture.formats import MAX_PACKET_BYTES, SECTION_BLOCK, Cursor, Damage, index_packets
from dohwatch_flows.packets import PACKET, SECOND_US

# Small enough to be still in the processor's cache when the packets are decoded.
READ_BYTES = 1 << 20
PACKETS_AT_ONCE = 8192
# How long a slow pipe may take to fill the buffer before what has come is handed on.
PATIENCE_S = 0.1

FILE_HEADER_BYTES = 24
PCAP_MAJOR_VERSION = 2
LINK_TYPE_BITS = 0xFFFF  # the bits above describe the frame check sequence
# By magic number: ticks a second, and the size of each packet's header.
PCAP_VARIANTS = {0xA1B2C3D4: (SECOND_US, 16), 0xA1B23C4D: (10**9, 16), 0xA1B2CD34: (SECOND_US, 24)}
DAMAGE = {
    Damage.LENGTH: "an impossible length",
    Damage.BYTE_ORDER: "a section of no known byte order",
    Damage.INTERFACE: "a bad interface",
    Damage.VERSION: "a section of an unknown version",
}


class NotACapture(InputError):
    """The file is empty, or of some other format."""


class BrokenCapture(InputError):
    """It is cut or damaged before its first packet."""


class TooLarge(InputError):
    """The capture holds more bytes than the caller allows."""


def read_packets(
    source: Source, notices: list[str], progress: Progress | None = None, max_bytes: int | None = None
) -> Generator[tuple[Bytes, NDArray[np.void]]]:
    """Yield a buffer and the packets in it, both valid until the next step.

    A file that is cut or damaged gives its packets up to there, and a line in `notices`.
    """
    name, found = name_of(source), False
    with opened(source, progress) as read_into:
        window = _Window(read_into)
        window.fill(FILE_HEADER_BYTES)
        cursor = _open_cursor(window, name)
        index, packets = index_packets.bind(cursor), np.empty(PACKETS_AT_ONCE, PACKET)
        while True:
            if max_bytes is not None and window.offset + window.size > max_bytes:
                raise TooLarge(f"{name}: holds more than the limit of {max_bytes:,} bytes")
            data = window.data
            while count := index(data, packets):
                found = True
                yield data, packets[:count]
                if count < PACKETS_AT_ONCE:
                    break
            if cursor.damage or window.ended:
                break
            cursor.at -= window.drop(int(cursor.at))
            window.fill(1)
    if flaw := _flaw(cursor, window):
        if not found:  # or it would pass for a capture with nothing to report
            raise BrokenCapture(f"{name}: {flaw}; no packet could be read")
        notices.append(f"{name}: {flaw}; only the packets before that were read")


class _Window:
    """The part of a stream that is in memory."""

    def __init__(self, read_into: Callable[[memoryview], int]) -> None:
        self._read_into = read_into
        self._buffer = np.empty(MAX_PACKET_BYTES + 2 * READ_BYTES, np.uint8)
        self._view = self._buffer.data
        self.offset = self.size = 0
        self.ended = False
        self.failure = ""

    @property
    def data(self) -> Bytes:
        return self._buffer[: self.size]

    def drop(self, count: int) -> int:
        count = min(count, self.size)
        self._view[: self.size - count] = self._view[count : self.size]
        self.size -= count
        self.offset += count
        return count

    def fill(self, at_least: int) -> None:
        enough, full = self.size + at_least, self.size + READ_BYTES
        deadline = monotonic() + PATIENCE_S
        while not self.ended and self.size < (full if monotonic() < deadline else enough):
            try:
                count = self._read_into(self._view[self.size : full])
            except BrokenStream as error:
                count, self.failure = 0, str(error)
            self.size += count
            self.ended = not count


def _flaw(cursor: Cursor, window: _Window) -> str | None:
    if cursor.damage:
        return f"damaged ({DAMAGE[Damage(cursor.damage)]} at byte {window.offset + cursor.at:,})"
    if window.failure:
        return f"cut short or damaged ({window.failure})"
    return None if cursor.at == window.size else "cut short in the middle of a packet"


def _open_cursor(window: _Window, name: str) -> Cursor:
    header = window.data[:FILE_HEADER_BYTES].tobytes()
    if len(header) < FILE_HEADER_BYTES and window.failure:
        raise BrokenCapture(f"{name}: cannot be read ({window.failure})")
    if not header:
        raise NotACapture(f"{name}: is empty")
    cursor = new(Cursor)
    if len(header) == FILE_HEADER_BYTES:
        for order in "<>":
            magic, version, link = struct.unpack(order + "IH14xI", header)
            if magic == SECTION_BLOCK and header[8:12] in (b"\x1a\x2b\x3c\x4d", b"\x4d\x3c\x2b\x1a"):
                return cursor
            if magic in PCAP_VARIANTS:
                if version != PCAP_MAJOR_VERSION:
                    raise NotACapture(f"{name}: is a pcap file of the unknown version {version}")
                interface = cursor.interfaces[0]
                interface.link = link & LINK_TYPE_BITS
                interface.ticks_a_second, cursor.record_header_bytes = PCAP_VARIANTS[magic]
                cursor.big_endian = order == ">"
                cursor.at = FILE_HEADER_BYTES
                return cursor
    raise NotACapture(f"{name}: is not a pcap or pcapng capture")

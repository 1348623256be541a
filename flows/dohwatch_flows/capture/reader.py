"""Reading a capture through one small buffer."""

import struct
from collections.abc import Callable, Generator
from time import monotonic

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.errors import InputError
from dohwatch_common.native import Bytes, new
from dohwatch_common.streams import COMPRESSION_MAGICS, BrokenStream, Progress, Source, name_of, opened
from dohwatch_flows.capture.formats import (
    BYTE_ORDER_MARK,
    FILE_HEADER_BYTES,
    MAX_PACKET_BYTES,
    PCAP_MAGICS,
    PCAP_MAJOR_VERSION,
    SECTION_BLOCK,
    Cursor,
    Stop,
    index_packets,
)
from dohwatch_flows.capture.other_formats import SNIFFED_BYTES, other_format
from dohwatch_flows.packets import PACKET

# Small enough to be still in the processor's cache when the packets are decoded.
READ_BYTES = 1 << 20
BUFFER_BYTES = MAX_PACKET_BYTES + 2 * READ_BYTES
PACKETS_AT_ONCE = 8192
# How long a slow pipe may take to fill the buffer before what has come is handed on.
PATIENCE_S = 0.1

FORMAT_MAGICS = tuple(
    struct.pack(order + "I", magic) for magic in (*PCAP_MAGICS, SECTION_BLOCK) for order in "<>"
)
CAPTURE_MAGICS = (*FORMAT_MAGICS, *COMPRESSION_MAGICS)  # every capture starts with one of these
DAMAGE = {
    Stop.LENGTH: "an impossible length",
    Stop.BYTE_ORDER: "a section of no known byte order",
    Stop.INTERFACE: "a bad interface",
    Stop.VERSION: "a section of an unknown version",
}

# A buffer, and rows of `PACKET` that point into it.
Packets = tuple[Bytes, NDArray[np.void]]


class NotACapture(InputError):
    """The file is empty, or of some other format."""


class OtherFormat(NotACapture):
    """The file is of a format that the message names."""


class BrokenCapture(InputError):
    """It is cut or damaged before its first packet."""


class TooLarge(InputError):
    """The capture holds more bytes than the caller allows."""


def read_packets(
    source: Source,
    notices: list[str],
    progress: Progress | None = None,
    max_bytes: int | None = None,
    buffer: Bytes | None = None,
) -> Generator[Packets]:
    """Yield a buffer and the packets in it, both valid until the next step.

    A file that is cut or damaged gives its packets up to there, and a line in `notices`. A step without
    packets marks a boundary between unrelated captures. A `buffer` to read into must hold `BUFFER_BYTES`.
    """
    name, found = name_of(source), False
    with opened(source, progress) as read_into:
        window = _Window(read_into, np.empty(BUFFER_BYTES, np.uint8) if buffer is None else buffer)
        window.fill(FILE_HEADER_BYTES)
        if not _starts_as_capture(window):
            raise _refusal(window, name)
        cursor = new(Cursor)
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
            if (stop := int(cursor.stop)) == Stop.BOUNDARY:
                cursor.stop = Stop.NONE
                yield data, packets[:0]
                continue
            if stop or window.ended:
                break
            at = int(cursor.at)
            cursor.at = at - window.drop(at)
            window.fill(1)
    if flaw := _flaw(cursor, window):
        if not found:  # or it would pass for a capture with nothing to report
            raise BrokenCapture(f"{name}: {flaw}; no packet could be read")
        notices.append(f"{name}: {flaw}; only the packets before that were read")


class _Window:
    """The part of a stream that is in memory."""

    def __init__(self, read_into: Callable[[memoryview], int], buffer: Bytes) -> None:
        self._read_into = read_into
        self._buffer = buffer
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
    if cursor.stop in DAMAGE:
        return f"is damaged ({DAMAGE[Stop(cursor.stop)]} at byte {window.offset + cursor.at:,})"
    if window.failure:
        return f"is cut short or damaged ({window.failure})"
    return None if cursor.at == window.size else "is cut short in the middle of a packet"


def _starts_as_capture(window: _Window) -> bool:
    header = window.data[:FILE_HEADER_BYTES].tobytes()
    for order in "<>" if len(header) == FILE_HEADER_BYTES else "":
        magic, version, mark = struct.unpack_from(order + "IH2xI", header)
        if (magic, mark) == (SECTION_BLOCK, BYTE_ORDER_MARK):
            return True
        if magic in PCAP_MAGICS and version == PCAP_MAJOR_VERSION:
            return True
    return False


def _refusal(window: _Window, name: str) -> InputError:
    """Why a file does not start as a capture."""
    window.fill(SNIFFED_BYTES - window.size)
    start = window.data[:SNIFFED_BYTES].tobytes()
    if len(start) < FILE_HEADER_BYTES:
        if window.failure:
            return BrokenCapture(f"{name}: cannot be read ({window.failure})")
        if start.startswith(FORMAT_MAGICS):
            return BrokenCapture(f"{name}: is cut short in its header, so it is not a pcap or pcapng capture")
        if not start:
            return NotACapture(f"{name}: is empty")
    for order in "<>":
        magic, version = struct.unpack_from(order + "IH", start.ljust(FILE_HEADER_BYTES))
        if magic in PCAP_MAGICS:
            return BrokenCapture(f"{name}: is a pcap file of the unknown version {version}")
    if other := other_format(start):
        return OtherFormat(f"{name}: is not a pcap or pcapng capture, but {other}")
    return NotACapture(f"{name}: is not a pcap or pcapng capture")

"""Several captures as one pcapng stream, which gives the meter what the captures themselves give it."""

import io
import struct
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import Bytes, Rows, compiled, kernel
from dohwatch_common.native.octets import copy
from dohwatch_common.streams import Named, Progress
from dohwatch_flows.capture import formats
from dohwatch_flows.capture.series import Series
from dohwatch_flows.packets import Packet

PACKET_BLOCK = formats.PACKET_BLOCK
PACKET_BLOCK_BYTES = 32  # without the packet


class JoinedCapture(io.RawIOBase):
    """Bad sources are refused at the first read. `series` has the notices and the damage once all is read."""

    def __init__(self, sources: Iterable[Named], progress: Progress | None = None) -> None:
        self.series = Series()
        self._pieces = _pieces(self.series, sources, progress)
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        unread = self._unread or memoryview(next(self._pieces, b""))
        count = min(len(unread), len(buffer))
        buffer[:count], self._unread = unread[:count], unread[count:]
        return count


def _block(kind: int, body: bytes = b"") -> bytes:
    size = struct.pack("<I", formats.EMPTY_BLOCK_BYTES + len(body))
    return struct.pack("<I", kind) + size + body + size


def _pieces(series: Series, sources: Iterable[Named], progress: Progress | None) -> Iterator[bytes]:
    section = struct.pack("<IHHq", formats.BYTE_ORDER_MARK, formats.MAJOR_VERSION, 0, -1)
    head = _block(formats.SECTION_BLOCK, section)
    interfaces = np.full(formats.LINK_TYPE_BITS + 1, -1, np.int64)  # by link type
    for buffer, packets, unrelated in series.all_chunks(sources, progress):
        if unrelated and not head:
            head = _block(formats.BOUNDARY_BLOCK)
        for link in np.unique(packets["link"][interfaces[packets["link"]] < 0]):
            interfaces[link] = interfaces.max() + 1
            head += _block(formats.INTERFACE_BLOCK, struct.pack("<H6x", link))
        blocks = np.zeros(packets["captured"].sum() + len(packets) * (PACKET_BLOCK_BYTES + 3), np.uint8)
        yield head + blocks[: write_blocks(blocks, buffer, packets, interfaces)].tobytes()
        head = b""
    yield head


@kernel
def write_blocks(blocks: Bytes, data: Bytes, packets: Rows[Packet], interfaces: NDArray[np.int64]) -> int:
    """Returns how many bytes were written."""
    at = 0
    for index in range(len(packets)):
        packet = packets[index]
        size = PACKET_BLOCK_BYTES + ((packet.captured + 3) & ~3)
        words = PACKET_BLOCK, size, interfaces[packet.link], packet.ts_us >> 32, packet.ts_us
        _put(blocks, at + size - 4, size)
        for word in (*words, packet.captured, packet.length):
            _put(blocks, at, word)
            at += 4
        copy(blocks, at, data, packet.start, packet.captured)
        at += size - PACKET_BLOCK_BYTES + 4
    return at


@compiled
def _put(blocks: Bytes, at: int, word: int) -> None:
    for byte in range(4):
        blocks[at + byte] = word >> 8 * byte & 0xFF

"""Several captures as one pcapng stream, which gives the meter what the captures themselves give it."""

import io
from collections.abc import Iterable, Iterator
from typing import Any

from dohwatch_common.streams import Named, Progress
from dohwatch_flows.capture.formats import BOUNDARY_BLOCK
from dohwatch_flows.capture.series import Series
from dohwatch_flows.capture.writing import PcapngEncoder, block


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


def _pieces(series: Series, sources: Iterable[Named], progress: Progress | None) -> Iterator[bytes]:
    encoder = PcapngEncoder(nanoseconds=False)
    head = encoder.header
    for buffer, packets, unrelated in series.all_chunks(sources, progress):
        if unrelated and not head:
            head = block(BOUNDARY_BLOCK)
        yield head + encoder.encode(buffer, packets)
        head = b""
    yield head

"""Reading files that overlap in time as one stream of packets.

A file is opened when the reading reaches its start, so rotated files are open one at a time. One that is a
rival of an open file, such as a copy of it, is left for another round.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.errors import InputError
from dohwatch_common.native import Bytes
from dohwatch_common.streams import Named, Progress, name_of
from dohwatch_flows.capture.openings import Openings, are_rivals, openings_of
from dohwatch_flows.capture.reader import BUFFER_BYTES, Packets, read_packets
from dohwatch_flows.capture.times import rising_times
from dohwatch_flows.packets import PACKET, SECOND_US
from dohwatch_flows.sources import series_name

MAX_OPEN_FILES = 128
MAX_ROUNDS = 8  # each compares all the files that are left, and a data set may hold thousands of rivals
MAX_OVERLAP_US = SECOND_US  # of a rotated file with the one before
NEVER_US = 1 << 62
# NumPy joins and reorders plain bytes several times faster than rows with fields.
_ROW = np.dtype((np.void, PACKET.itemsize))


class _File:
    def __init__(self, path: Named, start_us: int) -> None:
        self.path, self.start_us = path, start_us
        self.due_us = start_us
        self.series = Path(path).parent, series_name(Path(path))

    @cached_property
    def openings(self) -> Openings:
        with suppress(InputError):  # which the reading itself will report
            return openings_of(self.path)
        return {}


class _Reading:
    """An open file, and those of its packets that are in memory and not yet handed on."""

    def __init__(self, file: _File, chunks: Iterator[Packets], offset: int) -> None:
        self.file, self.offset, self.chunks = file, offset, chunks
        self.packets: NDArray[np.void] = np.empty(0, PACKET)

    def refill(self) -> bool:
        """Returns False at the file's end."""
        if not len(self.packets):
            if (chunk := next(self.chunks, None)) is None:
                return False
            self.packets = chunk[1]
            if self.offset:
                self.packets["start"] += self.offset
            vars(self).pop("times_us", None)
        return True

    @cached_property
    def times_us(self) -> NDArray[np.int64]:
        return rising_times(self.packets)

    def take(self, until_us: int) -> tuple[NDArray[np.void], NDArray[np.int64]]:
        count = self.times_us.searchsorted(until_us, "right")
        taken = self.packets[:count], self.times_us[:count]
        self.packets, self.times_us = self.packets[count:], self.times_us[count:]
        return taken


class Merge:
    """`flaws` gets a line for each file that is cut, damaged or gone, and `notices` for anything else."""

    def __init__(
        self, starts_us: dict[Named, int], progress: Progress | None, flaws: list[str], notices: list[str]
    ) -> None:
        self._progress, self._flaws, self._notices = progress, flaws, notices
        self._later = [_File(path, start_us) for path, start_us in starts_us.items()]
        self._waiting: deque[_File] = deque()
        self._open: list[_Reading] = []
        # The files' buffers lie side by side, so that one list of packets can point into all of them.
        self._memory: Bytes = np.empty(min(len(starts_us), MAX_OPEN_FILES) * BUFFER_BYTES, np.uint8)
        self._series_read: set[object] = set()
        self._series_put_off: set[object] = set()

    def stretches(self) -> Iterator[tuple[object, Iterator[Packets]]]:
        """The packets of each group of files that overlap, which must be used up before the next.

        Each comes with a token of its round. The groups of one round follow each other in time.
        """
        for _ in range(MAX_ROUNDS):
            round_ = object()
            self._waiting.extend(sorted(self._later, key=lambda file: file.start_us))
            self._later = []
            while self._waiting:
                yield round_, self._stretch()
            self._series_read, self._series_put_off = set(), set()
        for file in sorted(self._later, key=lambda file: (file.series, file.start_us)):
            self._waiting.append(file)
            yield object(), self._stretch()

    def _stretch(self) -> Iterator[Packets]:
        self._admit()
        while self._refill():
            due_us = self._waiting[0].due_us if self._waiting else NEVER_US
            only = self._open[0]
            if len(self._open) == 1 and not self._waiting and not only.offset:  # nothing is left to merge
                yield self._memory, self._open.pop().packets
                yield from only.chunks
                return
            if not all(len(reading.packets) for reading in self._open):
                if len(self._open) == 1:  # a boundary, which means nothing among other files' packets
                    yield self._memory, only.packets
            elif len(self._open) == 1 and only.packets["ts_us"].max() <= due_us:
                packets, only.packets = only.packets, only.packets[:0]
                yield self._memory, packets
            elif min(reading.times_us[0] for reading in self._open) > due_us:
                self._admit()
            else:
                yield self._memory, self._merged(due_us)

    def _refill(self) -> bool:
        count, self._open = len(self._open), [reading for reading in self._open if reading.refill()]
        if self._waiting and len(self._open) < count:  # the next file may have waited for this one's end
            self._waiting[0].due_us = self._waiting[0].start_us
        return bool(self._open)

    def _merged(self, due_us: int) -> NDArray[np.void]:
        """As far as every open file is in memory. At equal times, the file opened first comes first."""
        until_us, parts = min(due_us, *(int(reading.times_us[-1]) for reading in self._open)), []
        for reading in self._open:
            more_may_come = reading.times_us[-1] == until_us
            parts.append(reading.take(until_us))
            until_us -= int(more_may_come)
        rows = np.concatenate([packets.view(_ROW) for packets, _ in parts])
        return rows[np.concatenate([times_us for _, times_us in parts]).argsort(kind="stable")].view(PACKET)

    def _admit(self) -> None:
        """Open the next file, or leave it for later."""
        file = self._waiting.popleft()
        others = (reading.file for reading in self._open)
        rival = next((other for other in others if are_rivals(file.openings, other.openings)), None)
        if file.series in self._series_put_off:
            self._put_off(file)
        elif rival and rival.start_us < file.start_us == file.due_us:
            file.due_us += MAX_OVERLAP_US  # it may yet turn out to follow that file
            self._waiting.appendleft(file)
        elif rival:
            self._put_off(file)
        elif len(self._open) == MAX_OPEN_FILES:
            self._notices.append(
                f"{name_of(file.path)}: was read apart, since over {MAX_OPEN_FILES} files overlap in time"
            )
            self._put_off(file)
        else:
            taken = {reading.offset for reading in self._open}
            offset = next(at for at in range(0, len(self._memory), BUFFER_BYTES) if at not in taken)
            self._open.append(_Reading(file, self._chunks(file, offset), offset))
            self._series_read.add(file.series)

    def _put_off(self, file: _File) -> None:
        """The rest of its series goes with it, unless the name is shared with files that are being read."""
        self._later.append(_File(file.path, file.start_us))
        if file.series not in self._series_read:
            self._series_put_off.add(file.series)

    def _chunks(self, file: _File, offset: int) -> Iterator[Packets]:
        buffer = self._memory[offset : offset + BUFFER_BYTES]
        try:
            yield from read_packets(file.path, self._flaws, self._progress, buffer=buffer)
        except InputError as error:
            # It was sound at the start, so a ring of files or a clean-up has overtaken the reading.
            self._flaws.append(str(error))

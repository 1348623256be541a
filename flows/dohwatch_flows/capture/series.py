"""Reading captures one after another, and telling a rotated file from an unrelated one."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import Bytes
from dohwatch_common.streams import Named, Progress, Source
from dohwatch_flows.capture.merging import MAX_OVERLAP_US, Merge
from dohwatch_flows.capture.reader import Packets, read_packets
from dohwatch_flows.capture.times import end_of, last_times, start_of
from dohwatch_flows.packets import SECOND_US
from dohwatch_flows.sources import in_order, is_pipe

MAX_PAUSE_US = 3600 * SECOND_US


class Chunk(NamedTuple):
    buffer: Bytes
    packets: NDArray[np.void]
    unrelated: bool  # to what came before, so no flow goes on into it


class Series:
    def __init__(self) -> None:
        self._notices: list[str] = []
        self._flaws: list[str] = []
        self._skipped_as_broken = 0
        self._began_us = 0
        self._round: object = None
        self._last_times_us: list[int] = []

    @property
    def notices(self) -> list[str]:
        return self._notices + self._flaws

    @property
    def damaged(self) -> int:
        """How many inputs were cut, damaged, broken or gone."""
        return self._skipped_as_broken + len(self._flaws)

    def all_chunks(self, sources: Iterable[Named], progress: Progress | None) -> Iterator[Chunk]:
        """Of files and folders, in the order in which their packets were recorded; then of pipes."""
        ordered = in_order(sources, self._notices)
        self._skipped_as_broken += ordered.damaged
        pipes = [source for source in ordered if is_pipe(source)]
        starts_us = {source: ordered.start_us(source) for source in ordered if source not in pipes}
        for round_, stretch in Merge(starts_us, progress, self._flaws, self._notices).stretches():
            yield from self._marked(stretch, round_)
        for pipe in pipes:
            yield from self.chunks(pipe, progress)

    def chunks(
        self, source: Source, progress: Progress | None, max_bytes: int | None = None
    ) -> Iterator[Chunk]:
        return self._marked(read_packets(source, self._flaws, progress, max_bytes), object())

    def _marked(self, chunks: Iterable[Packets], round_: object) -> Iterator[Chunk]:
        first, unrelated = True, False
        for buffer, packets in chunks:
            if not len(packets):
                unrelated = True
                continue
            if first:
                start_us = start_of(packets)
                pause_us = start_us - end_of(self._last_times_us)
                starts_over = pause_us < 0 and start_us <= self._began_us
                # Within a round, only a direction that is stored late can seem to go back.
                goes_back = (starts_over or pause_us < -MAX_OVERLAP_US) and round_ is not self._round
                unrelated |= goes_back or abs(pause_us) > MAX_PAUSE_US
                self._began_us, self._last_times_us, self._round = start_us, [], round_
            self._last_times_us = last_times(packets, self._last_times_us)
            yield Chunk(buffer, packets, unrelated)
            first = unrelated = False

"""Reading captures one after another, and telling a rotated file from an unrelated one."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.errors import InputError
from dohwatch_common.native import Bytes
from dohwatch_common.streams import Named, Progress, Source
from dohwatch_flows.capture.reader import read_packets
from dohwatch_flows.packets import SECOND_US
from dohwatch_flows.sources import in_order, is_pipe

MAX_OVERLAP_US = SECOND_US
MAX_PAUSE_US = 3600 * SECOND_US


class Chunk(NamedTuple):
    buffer: Bytes
    packets: NDArray[np.void]
    unrelated: bool  # to what came before, so no flow goes on into it


class Series:
    def __init__(self) -> None:
        self.notices: list[str] = []
        self.damaged = 0
        self._began_us = self._reached_us = 0

    def all_chunks(self, sources: Iterable[Named], progress: Progress | None) -> Iterator[Chunk]:
        """Of files, folders and pipes, in the order in which they were recorded."""
        ordered = in_order(sources, self.notices)
        self.damaged += ordered.damaged
        for source, piped in [(each, is_pipe(each)) for each in ordered]:
            try:
                yield from self.chunks(source, progress)
            except InputError as error:
                if piped:
                    raise
                # It was sound at the start, so a ring of files or a clean-up has overtaken the reading.
                self.notices.append(str(error))
                self.damaged += 1

    def chunks(
        self, source: Source, progress: Progress | None, max_bytes: int | None = None
    ) -> Iterator[Chunk]:
        flaws: list[str] = []
        for index, (buffer, packets) in enumerate(read_packets(source, flaws, progress, max_bytes)):
            times_us, unrelated = packets["ts_us"], False
            if index == 0:
                first_us = int(times_us[0])
                pause_us = first_us - self._reached_us
                starts_over = pause_us < 0 and first_us <= self._began_us
                unrelated = starts_over or not -MAX_OVERLAP_US <= pause_us <= MAX_PAUSE_US
                self._began_us = first_us
            self._reached_us = int(times_us[-1])
            yield Chunk(buffer, packets, unrelated)
        self.notices += flaws
        self.damaged += len(flaws)

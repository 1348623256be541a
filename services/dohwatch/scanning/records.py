"""Scores each connection's records with a split model."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from dohwatch.detect.scored import ScoredConnections
from dohwatch.inference.slices import Scorer, record_evidence, whole
from dohwatch.runtime.cpu import usable_cores
from dohwatch.scanning.scoring import Reading
from dohwatch_common.native import prepare
from dohwatch_flows.meter import KERNELS, Meter
from dohwatch_flows.slices import Slices
from dohwatch_models import assessment, evidence, pair_model
from dohwatch_models.evidence import Evidence
from dohwatch_models.exchanges import counting, counts
from dohwatch_models.split import SplitModel

MAX_THREADS = 4  # one meter cannot keep more busy
_SLICES_AT_ONCE = 2048  # whose windows are then still in the cache when the model reads them


class RecordScoring:
    """On other threads while the meter reads on, unless `score` is given to do it elsewhere."""

    passes = 1

    def __init__(self, model: SplitModel, score: Scorer | None, threads: int | None) -> None:
        # All at once, so that a first run compiles the model's kernels while the meter's take their time.
        prepare(*KERNELS, *model.kernels, evidence, counting, assessment, pair_model, counts)
        self.card = model.card
        self._model = model
        self._score = score
        self._threads = threads or min(usable_cores(), MAX_THREADS)

    def connections(self, meter: Meter, read: Reading, *, samples: bool) -> Iterator[ScoredConnections]:
        if self._score or self._threads == 1:
            return whole(
                ((slices, self._evidence(slices)) for slices in read(meter)), self.card, samples=samples
            )
        return whole(self._on_threads(read(meter)), self.card, samples=samples)

    @property
    def notices(self) -> list[str]:
        return []

    def _evidence(self, slices: Slices) -> Evidence:
        if self._score:
            return record_evidence(self._model, self._score, slices)
        starts = range(0, len(slices), _SLICES_AT_ONCE)
        parts = (slices.part(first, first + _SLICES_AT_ONCE) for first in starts)
        return np.concatenate([record_evidence(self._model, None, part) for part in parts])

    def _on_threads(self, batches: Iterable[Slices]) -> Iterator[tuple[Slices, Evidence]]:
        """In the meter's order, which is the order of the results."""
        waiting: deque[tuple[Slices, Future[Evidence]]] = deque()
        with ThreadPoolExecutor(self._threads, "scoring") as pool:
            for batch in batches:
                waiting.append((batch, pool.submit(self._evidence, batch)))
                while waiting and (len(waiting) > self._threads or waiting[0][1].done()):
                    slices, scored = waiting.popleft()
                    yield slices, scored.result()
            for slices, scored in waiting:
                yield slices, scored.result()

"""What a scan asks of either kind of model, and how slices become whole connections."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from dohwatch.detect.sample import sample_of
from dohwatch.detect.scored import ScoredConnections
from dohwatch_flows.meter import Meter
from dohwatch_flows.slices import Slices
from dohwatch_models.card import ModelCard
from dohwatch_models.evidence import Evidence, Scores, joined

Reading = Callable[[Any], Iterable[Any]]
"""Runs the scan's captures through a meter, and gives its batches."""


class Scoring(Protocol):
    passes: int  # how often it reads the captures
    card: ModelCard

    def connections(self, meter: Meter, read: Reading, *, samples: bool) -> Iterator[ScoredConnections]:
        """Batches of connections as they end, with the model's evidence."""

    @property
    def notices(self) -> list[str]: ...


def whole(batches: Iterable[tuple[Slices, Evidence]], *, samples: bool) -> Iterator[ScoredConnections]:
    """The connections that end in each batch, with the evidence of all their slices."""
    unfinished: dict[int, tuple[Scores, bytes | None]] = {}
    for slices, evidence in batches:
        rows, facts, flows = ScoredConnections.of(slices, evidence), slices.facts, slices.flows
        if samples:
            spans = pairwise(flows.offsets.tolist())
            rows.samples[:] = (sample_of(flows.sizes[a:b], flows.times_ms[a:b]) for a, b in spans)
        parts = np.flatnonzero((facts["slice"] > 0) | ~facts["last"])
        columns = (column[parts].tolist() for column in (facts["connection"], facts["last"], evidence))
        for at, connection, last, own in zip(parts.tolist(), *columns, strict=True):
            scores, sample = Scores._make(own), rows.samples[at]
            if connection in unfinished:
                earlier, earlier_sample = unfinished.pop(connection)
                scores = joined(earlier, scores)
                if scores.tunnel <= earlier.tunnel:  # the sample shows the slice that is most like a tunnel
                    sample = earlier_sample
            if last:
                evidence[at], rows.samples[at] = scores, sample
            else:
                unfinished[connection] = scores, sample
        yield rows.take(facts["last"])

"""Scores the meter's slices and joins them into connections, for scans, live capture and evaluation."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from dohwatch.detect.sample import samples_of
from dohwatch.detect.scored import EarlierSlices, ScoredConnections
from dohwatch_flows.slices import Slices
from dohwatch_models.card import ModelCard
from dohwatch_models.evidence import Evidence, weigh
from dohwatch_models.features import MIN_JUDGED, Floats, Ints, Windows
from dohwatch_models.split import SplitModel

Scorer = Callable[[Windows, Ints], Floats]
"""Scores windows, given also the id of each one's connection."""


def record_evidence(model: SplitModel, score: Scorer | None, slices: Slices) -> Evidence:
    """Without `score`, the whole model runs on the calling thread."""
    facts, windows = slices.facts, model.windows(slices.flows)
    scores = score(windows, facts["connection"][windows.owner]) if score else model.score(windows)
    return slice_evidence(slices, windows, scores)


def slice_evidence(slices: Slices, windows: Windows, scores: Floats) -> Evidence:
    """From the scores of the slices' windows."""
    weighed = weigh(windows, scores, len(slices))
    # As in one long flow, a few records left over at the end make no window of their own.
    weighed["records"][(slices.facts["slice"] > 0) & (slices.flows.lengths < MIN_JUDGED)] = 0
    return weighed


def whole(
    batches: Iterable[tuple[Slices, Evidence]], model: ModelCard, *, samples: bool
) -> Iterator[ScoredConnections]:
    """The connections that end in each batch, with the evidence of all their slices."""
    unfinished: dict[int, EarlierSlices] = {}
    for slices, evidence in batches:
        rows, facts, flows = ScoredConnections.of(slices, evidence, model), slices.facts, slices.flows
        if samples:
            rows.samples[:] = samples_of(flows)
        parts = np.flatnonzero((facts["slice"] > 0) | ~facts["last"])
        for at, (connection, last) in zip(
            parts.tolist(), facts[["connection", "last"]][parts].tolist(), strict=True
        ):
            so_far = rows.carry_on(at, unfinished.pop(connection, None))
            if not last:
                unfinished[connection] = so_far
        yield rows.take(facts["last"])

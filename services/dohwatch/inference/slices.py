"""Scores the meter's slices with a split model, for scans and live capture alike."""

from collections.abc import Callable

from dohwatch_flows.slices import Slices
from dohwatch_models.evidence import Evidence, weigh
from dohwatch_models.features import MIN_JUDGED, Floats, Ints, Windows
from dohwatch_models.split import SplitModel

Scorer = Callable[[Windows, Ints], Floats]
"""Scores windows, given also the id of each one's connection."""


def record_evidence(model: SplitModel, score: Scorer | None, slices: Slices) -> Evidence:
    """Without `score`, the whole model runs on the calling thread."""
    facts, windows = slices.facts, model.windows(slices.flows)
    scores = score(windows, facts["connection"][windows.owner]) if score else model.score(windows)
    weighed = weigh(windows, scores, len(slices))
    # As in one long flow, a few records left over at the end make no window of their own.
    weighed["records"][(facts["slice"] > 0) & (slices.flows.lengths < MIN_JUDGED)] = 0
    return weighed

"""Combines the scores of windows into evidence about a flow, and of slices about a connection."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from dohwatch_models.features import WINDOW, Floats, Ints, Windows
from dohwatch_models.split import DNS, HTTP, TUNNEL

# A connection is DNS or not throughout, so its windows are averaged. A tunnel may start late, so
# the most suspect stretch decides; stretches of several windows keep one odd burst from doing so.
STRETCH = 4 * WINDOW
_SURE = 12.0  # logits are clipped here, so that no single window outvotes many

EVIDENCE = np.dtype(
    [("records", np.int64), ("dns", np.float64), ("tunnel", np.float64), ("http", np.float64)]
)
"""Per flow: how many of its records were scored, and three logits, which mean nothing if none were."""

Evidence = NDArray[np.void]


def weigh(windows: Windows, scores: Floats, flows: int) -> Evidence:
    evidence = np.zeros(flows, EVIDENCE)
    _weigh(windows.owner, windows.start, windows.records, scores, evidence)
    return evidence


def sigmoid(logits: NDArray[np.floating]) -> NDArray[np.float64]:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * logits), np.float64)


def logit(probability: float) -> float:
    with np.errstate(divide="ignore"):
        return float(np.log(probability) - np.log1p(-probability))


@njit(cache=True)
def absorb(whole: np.void, records: int, dns: float, tunnel: float, http: float) -> None:
    """Add a later part of a connection to the evidence about the whole."""
    if records == 0:
        return
    if whole["records"] == 0:
        whole["tunnel"] = tunnel
    elif records >= WINDOW:
        whole["tunnel"] = max(whole["tunnel"], tunnel)
    whole["records"] += records
    whole["dns"] += (dns - whole["dns"]) * records / whole["records"]
    whole["http"] += (http - whole["http"]) * records / whole["records"]


@njit(cache=True, nogil=True)
def _weigh(owner: Ints, start: Ints, records: Ints, scores: Floats, evidence: Evidence) -> None:
    count, sums = 0, np.zeros(scores.shape[1])
    for row in range(len(owner)):
        count += records[row]
        for column in range(len(sums)):
            sums[column] += records[row] * min(max(scores[row, column], -_SURE), _SURE)
        if row + 1 == len(owner) or start[row + 1] % STRETCH == 0:
            absorb(evidence[owner[row]], count, sums[DNS] / count, sums[TUNNEL] / count, sums[HTTP] / count)
            count, sums[:] = 0, 0.0

"""Combines the scores of windows into evidence about a flow, and of slices about a connection."""

from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import Rows, Struct, compiled, kernel
from dohwatch_models.features import MIN_JUDGED, STRETCH, WINDOW, Floats, Ints, Windows
from dohwatch_models.features.sequence import Step, as_rows, volumes

# The columns of a model's scores, all logits. The last two suppose that the window is DNS.
DNS, TUNNEL, HTTP = range(3)
OUTPUTS = 3

SURE = 12.0  # logits are clipped here, so that no single window outvotes many
_MOST_PENALTY, _UNPENALISED = 0.8, 14  # logits at `MIN_JUDGED` records, and the records at which none is left


class Scores(NamedTuple):
    """How many of a flow's records were scored, and its logits, which mean nothing if none were."""

    records: int
    dns: float
    tunnel: float
    http: float
    # Bytes at its start, which are equal for connections that ask the same, or are answered the same.
    asked: int = 0
    answered: int = 0


class EvidenceRow(Struct):
    """`Scores` as an array holds them."""

    records: int
    dns: float
    tunnel: float
    http: float
    asked: int
    answered: int


EVIDENCE = EvidenceRow.dtype
Evidence = NDArray[np.void]  # `Scores` for many flows


def weigh(windows: Windows, scores: Floats, flows: int) -> Evidence:
    evidence = np.zeros(flows, EVIDENCE)
    rows = cast(Rows[EvidenceRow], evidence)
    _weigh(windows.owner, windows.start, windows.records, as_rows(windows.steps), scores.ravel(), rows)
    return evidence


def doubt(records: int) -> float:
    """Logits by which a flow must pass the threshold for DNS, since an exchange or two fit API calls too."""
    if records >= _UNPENALISED:
        return 0.0
    return _MOST_PENALTY * min((_UNPENALISED - records) / (_UNPENALISED - MIN_JUDGED), 1.0)


def sigmoid(logits: NDArray[np.floating]) -> NDArray[np.float64]:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * logits), np.float64)


def logit(probability: float) -> float:
    with np.errstate(divide="ignore"):
        return float(np.log(probability) - np.log1p(-probability))


@compiled
def joined(earlier: Scores, later: Scores) -> Scores:
    """The evidence of two parts of one connection.

    It is DNS or not throughout, so that is averaged. A tunnel may start late, so its worst part decides.
    """
    if earlier.records == 0:
        return later
    records = earlier.records + later.records
    share = later.records / records
    return Scores(
        records,
        earlier.dns + (later.dns - earlier.dns) * share,
        max(earlier.tunnel, later.tunnel) if later.records >= WINDOW else earlier.tunnel,
        earlier.http + (later.http - earlier.http) * share,
        earlier.asked,
        earlier.answered,
    )


@compiled
def _clipped(scores: Floats, row: int, column: int) -> float:
    return min(max(np.float64(scores[row * OUTPUTS + column]), -SURE), SURE)


@kernel
def _weigh(
    owner: Ints, start: Ints, records: Ints, steps: Rows[Step], scores: Floats, evidence: Rows[EvidenceRow]
) -> int:
    whole = Scores(0, 0.0, 0.0, 0.0, 0, 0)
    count, dns, tunnel, http, asked, answered = 0, 0.0, 0.0, 0.0, 0, 0
    for row in range(len(owner)):
        if start[row] == 0:
            asked, answered = volumes(steps[(row + 1) * WINDOW - records[row] : (row + 1) * WINDOW])
        count += records[row]
        dns += records[row] * _clipped(scores, row, DNS)
        tunnel += records[row] * _clipped(scores, row, TUNNEL)
        http += records[row] * _clipped(scores, row, HTTP)
        following = start[row + 1] if row + 1 < len(owner) else 0
        if following % STRETCH == 0:
            whole = joined(whole, Scores(count, dns / count, tunnel / count, http / count, asked, answered))
            count, dns, tunnel, http = 0, 0.0, 0.0, 0.0
        if following == 0:
            own = evidence[owner[row]]
            own.records, own.dns, own.tunnel, own.http, own.asked, own.answered = whole
            whole = Scores(0, 0.0, 0.0, 0.0, 0, 0)
    return 0

"""How a flow's evidence stands against a model's bars: the arithmetic of a verdict, for one flow or many."""

from math import exp, log
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import Rows, compiled, kernel
from dohwatch_models.evidence import Evidence, EvidenceRow, Scores, doubt
from dohwatch_models.features import MIN_JUDGED, STRETCH, Ints

# Logits by which outside evidence lowers the model's bar.
LEAN = 3.5
# Nearly all servers that are named like resolvers are such, so the model need only not object.
_OBJECTION = -2.5
UNRELATED = -4.0  # below this logit are page loads and downloads, whose tunnel score means nothing
# A longer connection has more stretches in which to look like a tunnel by chance, so its bar rises.
_CHANCE_FROM, _CHANCE_LOGITS = 2 * STRETCH, 0.5

# A standing is a sum of these.
SCORED = 1
JUDGED = 2  # it has enough records to stand on its own
REACHES = 4  # the bar for DNS
CLEARS = 8  # that bar, by the doubt that a short flow leaves
LEANS = 16  # it would clear, with outside evidence
TUNNELS = 32
OVER_HTTP = 64
PLAUSIBLE = 128  # it could be DNS, were its server named like a resolver

# The standing, then the probabilities of DNS, of a tunnel if the flow is DNS, and of both.
Assessment = tuple[int, float, float, float]
_CHANCES = 3

compiled(doubt)


@compiled
def assess(scores: Scores, dns_bar: float, tunnel_bar: float) -> Assessment:
    scored, judged = scores.records > 0, scores.records >= MIN_JUDGED
    margin = scores.dns - doubt(scores.records) - dns_bar
    standing = (
        SCORED * scored
        + JUDGED * judged
        + REACHES * (scores.dns >= dns_bar)
        + CLEARS * (judged and margin >= 0)
        + LEANS * (scored and margin + LEAN >= 0)
        + TUNNELS * (judged and looks_like_tunnel(scores, tunnel_bar, 0.0))
        + PLAUSIBLE * (scored and (scores.dns >= _OBJECTION or margin + LEAN >= 0))
        + OVER_HTTP * (scores.http >= 0)
    )
    p_dns, p_tunnel = 1 / (1 + exp(-scores.dns)), 1 / (1 + exp(-scores.tunnel))
    p_both = p_tunnel * p_dns
    return (
        standing,
        _rounded(p_dns),
        _rounded(p_both if scores.dns < UNRELATED else p_tunnel),
        _rounded(p_both),
    )


def assess_all(evidence: Evidence, dns_bar: float, tunnel_bar: float) -> list[list[Any]]:
    """The columns of each flow's `Assessment`."""
    standings, chances = np.empty(len(evidence), np.int64), np.empty((len(evidence), _CHANCES))
    bars = np.array([dns_bar, tunnel_bar])
    _assess_all(cast(Rows[EvidenceRow], evidence), bars, standings, chances.ravel())
    return [standings.tolist(), *chances.T.tolist()]


@compiled
def looks_like_tunnel(scores: Scores, tunnel_bar: float, lean: float) -> bool:
    bar = tunnel_bar + _CHANCE_LOGITS * log(max(scores.records / _CHANCE_FROM, 1))
    return scores.tunnel + lean >= bar and scores.dns >= UNRELATED


@compiled
def _rounded(chance: float) -> float:
    return int(chance * 1e6 + 0.5) / 1e6


@kernel
def _assess_all(
    evidence: Rows[EvidenceRow],
    bars: NDArray[np.float64],
    standings: Ints,
    chances: NDArray[np.float64],
) -> int:
    for flow in range(len(standings)):
        row, out = evidence[flow], flow * _CHANCES
        scores = Scores(row.records, row.dns, row.tunnel, row.http, row.asked, row.answered)
        standings[flow], chances[out], chances[out + 1], chances[out + 2] = assess(scores, bars[0], bars[1])
    return 0

"""How a flow's scores compare with a model's thresholds: the arithmetic of a verdict."""

from math import exp, log
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import Rows, compiled, kernel
from dohwatch_models.evidence import Evidence, EvidenceRow, doubt
from dohwatch_models.features import MIN_JUDGED, STRETCH, Ints

# Logits by which outside evidence lowers the model's threshold.
LEAN = 3.5
UNRELATED = -4.0  # below this logit are page loads and downloads, whose tunnel score means nothing
# A longer connection has more stretches in which to look like a tunnel by chance, so its threshold rises.
_CHANCE_FROM, _CHANCE_LOGITS = 2 * STRETCH, 0.5

# A flow's verdict flags are a sum of these.
SCORED = 1
JUDGED = 2  # it has enough records to stand on its own
REACHES = 4  # the threshold for DNS
CLEARS = 8  # that threshold, and the penalty of a short flow too
LEANS = 16  # it would clear them, with outside evidence
TUNNELS = 32
OVER_HTTP = 64
PAGE_LOAD = 128  # nothing about it is like DNS, and it fetched an object

_PROBABILITIES = 3
# The logit alone will not do: a connection to a resolver that has asked nothing yet scores as low.
_PAGE_LOAD_LOGIT, _PAGE_LOAD_BYTES = -6.0, 3000

compiled(doubt)


def assess(evidence: Evidence, dns: float, tunnel: float, prior_shift: float) -> list[list[Any]]:
    """Four columns: the verdict flags, and the probabilities of DNS, of a tunnel if DNS, and of both.

    `dns` and `tunnel` are the thresholds, as logits.
    """
    flags, probabilities = np.empty(len(evidence), np.int64), np.empty((len(evidence), _PROBABILITIES))
    settings = np.array([dns, tunnel, prior_shift])
    _assess(cast(Rows[EvidenceRow], evidence), settings, flags, probabilities.ravel())
    return [flags.tolist(), *probabilities.T.tolist()]


@compiled
def tunnel_margin(records: int, dns: float, tunnel: float, threshold: float) -> float:
    """Logits by which a flow passes the threshold for a tunnel."""
    if dns < UNRELATED:
        return -np.inf
    return tunnel - threshold - _CHANCE_LOGITS * log(max(records / _CHANCE_FROM, 1))


@compiled
def _rounded(probability: float) -> float:
    return int(probability * 1e6 + 0.5) / 1e6


@kernel
def _assess(
    evidence: Rows[EvidenceRow], settings: NDArray[np.float64], flags: Ints, out: NDArray[np.float64]
) -> int:
    dns_threshold, tunnel_threshold, prior_shift = settings[0], settings[1], settings[2]
    for flow in range(len(flags)):
        row, at = evidence[flow], flow * _PROBABILITIES
        scored, judged = row.records > 0, row.records >= MIN_JUDGED
        margin = row.dns - doubt(row.records) - dns_threshold
        flags[flow] = (
            SCORED * scored
            + JUDGED * judged
            + REACHES * (row.dns >= dns_threshold)
            + CLEARS * (judged and margin >= 0)
            + LEANS * (scored and margin + LEAN >= 0)
            + TUNNELS * (judged and tunnel_margin(row.records, row.dns, row.tunnel, tunnel_threshold) >= 0)
            + OVER_HTTP * (row.http >= 0)
            + PAGE_LOAD * (row.dns < _PAGE_LOAD_LOGIT and row.answered >= _PAGE_LOAD_BYTES)
        )
        p_dns, p_tunnel = 1 / (1 + exp(-row.dns - prior_shift)), 1 / (1 + exp(-row.tunnel))
        out[at], out[at + 2] = _rounded(p_dns), _rounded(p_tunnel * p_dns)
        out[at + 1] = out[at + 2] if row.dns < UNRELATED else _rounded(p_tunnel)
    return 0

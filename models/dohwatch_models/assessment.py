"""What the model's scores and a connection's exchanges say of it by themselves."""

from math import exp
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import Rows, compiled, kernel
from dohwatch_flows.batch import FlowBatch
from dohwatch_models.card import ModelCard
from dohwatch_models.evidence import Evidence, EvidenceRow, logit
from dohwatch_models.exchanges import count_exchanges
from dohwatch_models.exchanges.counts import Counts, as_counts
from dohwatch_models.exchanges.tunnels import FEWEST_QUERIES
from dohwatch_models.features import MIN_JUDGED, Floats, Ints

UNRELATED = -4.0  # below this DNS logit are page loads and downloads, whose tunnel score means nothing
# The logit alone does not show a page load: a connection to a resolver that has asked nothing scores as low.
_PAGE_LOAD_LOGIT, _PAGE_LOAD_BYTES = -6.0, 3000
# The network can say little of one exchange, so many of them must not drown one connection that it can judge.
_SHORT_WEIGHT = 1 / 8

# A flow's verdict flags are a sum of these.
SCORED = 1
JUDGED = 2  # it has enough records to stand on its own
CANDIDATE = 4  # its records could be those of DNS
PAGE_LOAD = 8  # nothing about it is like DNS, and it fetched an object
OVER_HTTP = 16
TUNNELS = 32  # its tunnel score passes the threshold
UNUSUAL = 64  # it has enough queries, and some that are odd enough, to be measured for a tunnel

_PROBABILITIES = 3


def are_candidates(evidence: Evidence) -> NDArray[np.bool_]:
    return np.asarray((evidence["records"] > 0) & (evidence["dns"] >= UNRELATED))


def are_page_loads(evidence: Evidence) -> NDArray[np.bool_]:
    return np.asarray(_is_page_load(evidence["dns"], evidence["answered"]))


def are_unusual(tallies: Floats) -> NDArray[np.bool_]:
    counts = as_counts(tallies)
    return np.asarray(_is_unusual(counts["queries"], counts["flagged"] + counts["long"] + counts["suspect"]))


def tallies_of(flows: FlowBatch, evidence: Evidence, model: ModelCard) -> Floats:
    """The exchanges of each slice that may matter, given its own evidence. See also `set_totals`."""
    unlike = (evidence["dns"] < _PAGE_LOAD_LOGIT) & (evidence["records"] < 2 * MIN_JUDGED)
    skipped = unlike | are_page_loads(evidence) | (evidence["records"] == 0) | (not model.reads_records)
    margins = np.where(skipped, np.nan, evidence["tunnel"] - logit(model.thresholds.tunnel))
    return count_exchanges(flows, evidence["http"] >= 0, margins)


def set_totals(tallies: Floats, evidence: Evidence) -> None:
    """Make each row that of one connection with this evidence."""
    counts = as_counts(tallies)
    counts["connections"], counts["records"] = 1, evidence["records"]
    counts["weight"] = evidence["records"] * np.where(evidence["records"] < MIN_JUDGED, _SHORT_WEIGHT, 1)
    counts["dns_logits"] = counts["weight"] * evidence["dns"]


def assess(evidence: Evidence, tallies: Floats, tunnel: float, prior_shift: float) -> list[list[Any]]:
    """Four columns: the verdict flags, and the probabilities of DNS, of a tunnel if DNS, and of both.

    `tunnel` is the threshold, as a logit.
    """
    flags, probabilities = np.empty(len(evidence), np.int64), np.empty((len(evidence), _PROBABILITIES))
    rows = cast(Rows[EvidenceRow], evidence), cast(Rows[Counts], as_counts(tallies))
    _assess(*rows, np.array([tunnel, prior_shift]), flags, probabilities.ravel())
    return [flags.tolist(), *probabilities.T.tolist()]


@compiled
def _is_page_load(dns: Any, answered: Any) -> Any:
    """For one flow, or for arrays of them, as is the next."""
    return (dns < _PAGE_LOAD_LOGIT) & (answered >= _PAGE_LOAD_BYTES)


@compiled
def _is_unusual(queries: Any, odd_queries: Any) -> Any:
    return (queries >= FEWEST_QUERIES) & (odd_queries > 0)


@compiled
def _rounded(probability: float) -> float:
    return int(probability * 1e6 + 0.5) / 1e6


@kernel
def _assess(
    evidence: Rows[EvidenceRow],
    tallies: Rows[Counts],
    settings: NDArray[np.float64],
    flags: Ints,
    out: NDArray[np.float64],
) -> int:
    tunnel_threshold, prior_shift = settings[0], settings[1]
    for flow in range(len(flags)):
        row, counts, at = evidence[flow], tallies[flow], flow * _PROBABILITIES
        judged, candidate = row.records >= MIN_JUDGED, row.records > 0 and row.dns >= UNRELATED
        flags[flow] = (
            SCORED * (row.records > 0)
            + JUDGED * judged
            + CANDIDATE * candidate
            + PAGE_LOAD * _is_page_load(row.dns, row.answered)
            + OVER_HTTP * (row.http >= 0)
            + TUNNELS * (judged and candidate and row.tunnel >= tunnel_threshold)
            + UNUSUAL * _is_unusual(counts.queries, counts.flagged + counts.long + counts.suspect)
        )
        p_dns, p_tunnel = 1 / (1 + exp(-row.dns - prior_shift)), 1 / (1 + exp(-row.tunnel))
        out[at], out[at + 2] = _rounded(p_dns), _rounded(p_tunnel * p_dns)
        out[at + 1] = _rounded(p_tunnel) if candidate else out[at + 2]
    return 0

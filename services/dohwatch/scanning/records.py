"""Meters captures and scores each connection's records with a split model."""

from collections.abc import Callable, Iterable, Iterator

from dohwatch.findings.seen import Seen
from dohwatch_flows.slices import Slices
from dohwatch_models.evidence import Evidence, Scores, joined, weigh
from dohwatch_models.features import MIN_JUDGED, Floats, Ints, Windows
from dohwatch_models.split import SplitModel

Scorer = Callable[[Windows, Ints], Floats]
"""Scores windows, given also the id of each one's connection."""

_FACTS = ("connection", "ts", "client_ip", "client_port", "server_ip", "server_port")
_TOTALS = ("packets", "bytes", "flags")
_VLAN_BITS = 12


def record_evidence(model: SplitModel, score: Scorer | None, slices: Slices) -> Evidence:
    facts, windows = slices.facts, model.windows(slices.flows)
    scores = score(windows, facts["connection"][windows.owner]) if score else model.score(windows)
    evidence = weigh(windows, scores, len(slices))
    # As in one long flow, a few records left over at the end make no window of their own.
    evidence["records"][(facts["slice"] > 0) & (slices.flows.lengths < MIN_JUDGED)] = 0
    return evidence


def scored(batches: Iterable[Slices], evidence_of: Callable[[Slices], Evidence]) -> Iterator[list[Seen]]:
    """The connections that end in each batch, with the evidence of all their slices."""
    unfinished: dict[int, Scores] = {}
    for slices in batches:
        facts, evidence = slices.facts, evidence_of(slices)
        rows = zip(
            *(facts[field].tolist() for field in _FACTS),
            (facts["tunnel"].astype(int) << _VLAN_BITS | facts["vlan"]).tolist(),
            *(facts[field].tolist() for field in _TOTALS),
            slices.flows.quic.tolist(),
            slices.names,
            map(Scores._make, evidence.tolist()),
            strict=True,
        )
        finished = []
        for seen, last in zip(map(Seen._make, rows), facts["last"].tolist(), strict=True):
            if earlier := unfinished.pop(seen.id, None):
                seen = seen._replace(scores=joined(earlier, seen.scores))
            if last:
                finished.append(seen)
            else:
                unfinished[seen.id] = seen.scores
        yield finished

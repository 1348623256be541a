"""The table of what a bundle does before and after it is adapted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from dohwatch.datasets.dataset import Dataset
from dohwatch.evaluate.gate import Gate, read_validation
from dohwatch.evaluate.outcomes import judged
from dohwatch.evaluate.scored import scored_captures
from dohwatch.inference.slices import record_evidence
from dohwatch_models.split import SplitModel

# The label of a client and server, and the verdicts of which one on any of their connections counts.
_CASES = {
    "false findings": ("other", {"dns", "tunnel"}),
    "DNS found": ("dns", {"dns", "tunnel"}),
    "DNS called a tunnel": ("dns", {"tunnel"}),
    "tunnels found": ("tunnel", {"tunnel"}),
}

_Verdicts = dict[tuple[str, str, str], set[str]]  # by label, client and server


def comparison(data: Dataset, before: SplitModel, after: SplitModel) -> Iterator[Sequence[str]]:
    """Names are hidden, since no model changes what they decide."""
    yield "", "Before", "After"
    verdicts = [_verdicts(data, model) for model in (before, after)]
    for case, (label, called) in _CASES.items():
        if pairs := [pair for pair in verdicts[0] if pair[0] == label]:
            counts = (sum(bool(own[pair] & called) for pair in pairs) for own in verdicts)
            yield f"Your examples: {case}", *(f"{count:,} of {len(pairs):,}" for count in counts)
    figures = list(map(Gate(read_validation(), before, 0).figures, (before, after)))
    yield "Validation: DNS found", *(f"{own['dns'].recall:.1%}" for own in figures)
    yield "Validation: tunnels found", *(f"{own['tunnel'].recall:.1%}" for own in figures)
    yield "Validation: false alarms", *(f"{own['dns'].false_alarms:.1%}" for own in figures)
    yield "Validation: DNS called a tunnel", *(f"{own['tunnel'].false_alarms:.1%}" for own in figures)


def _verdicts(data: Dataset, model: SplitModel) -> _Verdicts:
    found = judged(scored_captures(data, partial(record_evidence, model, None), model.card), model.card)
    verdicts: _Verdicts = defaultdict(set)
    for label, host, server, verdict in zip(found.label, found.host, found.server, found.pooled, strict=True):
        verdicts[label, host, server].add(verdict)
    return verdicts

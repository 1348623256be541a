"""Takes labelled captures through the code that a scan runs, as far as the detector's door."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from dohwatch.datasets.dataset import Dataset
from dohwatch.detect.scored import ScoredConnections
from dohwatch.inference.slices import whole
from dohwatch_flows.slices import Slices
from dohwatch_models.card import ModelCard
from dohwatch_models.evidence import Evidence
from dohwatch_models.examples import Examples, Mask, Texts
from dohwatch_models.features import Ints

EvidenceOf = Callable[[Slices], Evidence]
UNLABELLED = -1
# The shortest queries fill this, with their encryption. Acknowledgements and keep-alives do not.
LEAST_REQUEST_BYTES = 50


@dataclass(frozen=True)
class ScoredCapture:
    """One capture's whole connections. Each array has a row for each of them."""

    name: str
    connections: ScoredConnections
    example: Ints  # its row in `examples`, or UNLABELLED
    asks: Mask  # whether its client ever sent a request
    examples: Examples  # of the whole dataset

    @property
    def labelled(self) -> Mask:
        return np.asarray(self.example != UNLABELLED)

    @property
    def label(self) -> Texts:
        """Empty for a connection that has none, as are `source` and `tool`."""
        return self._texts(self.examples.label)

    @property
    def source(self) -> Texts:
        return self._texts(self.examples.source)

    @property
    def tool(self) -> Texts:
        return self._texts(self.examples.tool)

    def take(self, chosen: Mask) -> Self:
        connections = self.connections.take(chosen)
        return type(self)(self.name, connections, self.example[chosen], self.asks[chosen], self.examples)

    def _texts(self, column: Texts) -> Texts:
        return np.where(self.labelled, column[self.example], "")


def scored_captures(
    dataset: Dataset, evidence_of: EvidenceOf, model: ModelCard, only: Mask | None = None
) -> Iterator[ScoredCapture]:
    """With `only`, the other examples' connections are left out, and so are captures that then have none."""
    end = 0
    for capture in dataset.captures:
        first, end = end, end + len(capture.examples)
        if only is not None and not any(only[first + at] for at in capture.example_of.values()):
            continue
        ended = whole(((slices, evidence_of(slices)) for slices in capture.batches), model, samples=False)
        connections = ScoredConnections.joining(list(ended))
        ids = connections.facts["connection"]
        own = np.array([capture.example_of.get(each, UNLABELLED) for each in ids.tolist()], np.int64)
        asks = np.isin(ids, np.concatenate(list(map(_asking, capture.batches))))
        example = np.where(own == UNLABELLED, UNLABELLED, first + own)
        scored = ScoredCapture(capture.name, connections, example, asks, dataset.examples)
        yield scored if only is None else scored.take(~scored.labelled | only[example])


def _asking(slices: Slices) -> Ints:
    owners = np.repeat(slices.facts["connection"], slices.flows.lengths)
    return np.unique(owners[slices.flows.sizes >= LEAST_REQUEST_BYTES])

"""What a scan asks of either kind of model."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

from dohwatch.detect.scored import ScoredConnections
from dohwatch_flows.meter import Meter
from dohwatch_models.card import ModelCard

Reading = Callable[[Any], Iterable[Any]]
"""Runs the scan's captures through a meter, and gives its batches."""


class Scoring(Protocol):
    passes: int  # how often it reads the captures
    card: ModelCard

    def connections(self, meter: Meter, read: Reading, *, samples: bool) -> Iterator[ScoredConnections]:
        """Batches of connections as they end, with the model's evidence."""

    @property
    def notices(self) -> list[str]: ...

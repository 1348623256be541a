"""Every step that a terminal has ever taken on its flows. A restart must not refund any of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from dohwatch_common.errors import InputError
from dohwatch_models.federated import durable
from dohwatch_models.federated.plan import DEFAULT_DELTA

FILE = "ledger.json"
FORMAT = 1
EPSILONS = 0.05, 1000  # below these, the accountants' own error is much of the budget
DELTAS = 1e-12, 0.1


@dataclass(frozen=True)
class Budget:
    epsilon: float  # infinite for no privacy
    delta: float = DEFAULT_DELTA

    def __post_init__(self) -> None:
        if not (EPSILONS[0] <= self.epsilon <= EPSILONS[1] or self.epsilon == math.inf):
            raise InputError(
                f"epsilon is {self.epsilon:g}: give {EPSILONS[0]} to {EPSILONS[1]}, or inf for no privacy"
            )
        if not DELTAS[0] <= self.delta <= DELTAS[1]:
            raise InputError(f"delta is {self.delta:g}: give {DELTAS[0]} to {DELTAS[1]}")


class Spending(Struct, frozen=True):
    """Steps of the sampled Gaussian mechanism."""

    noise: Annotated[float, Meta(ge=0)]  # the multiplier
    sample_rate: Annotated[float, Meta(gt=0, le=1)]
    steps: Annotated[int, Meta(ge=0)]

    def after(self, history: Sequence["Spending"]) -> list["Spending"]:
        if history and (last := history[-1]).noise == self.noise and last.sample_rate == self.sample_rate:
            return [*history[:-1], Spending(self.noise, self.sample_rate, last.steps + self.steps)]
        return [*history, self]


History = tuple[Spending, ...]


class _Stored(durable.Versioned):
    history: list[Spending]


class Ledger:
    """For one process at a time: its owner must hold the folder's lock."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE
        stored = durable.read(self._path, _Stored, FORMAT)
        self.history = stored.history if stored else []

    def spend(self, noise: float, sample_rate: float) -> None:
        """Call it before the step's result leaves the process."""
        self.continue_from(Spending(noise, sample_rate, 1).after(self.history))

    def continue_from(self, history: Sequence[Spending]) -> None:
        """`history` must cost at least as much as the steps that it replaces."""
        self.history = list(history)
        self._path.parent.mkdir(0o700, exist_ok=True)
        durable.write(self._path, _Stored(FORMAT, self.history))

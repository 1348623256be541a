"""The cloud's optimiser."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dohwatch_models.federated.aggregators import Vector

_FIRST, _SECOND = 0.9, 0.999


@dataclass(frozen=True)
class Adam:
    """It ignores the scale of updates, so no terminal has to say how many flows it holds."""

    weights: Vector
    first: Vector
    second: Vector
    steps: int = 0

    @classmethod
    def at(cls, weights: Vector) -> Self:
        return cls(weights, np.zeros_like(weights), np.zeros_like(weights))

    def step(self, gradient: Vector, rate: Vector) -> Self:
        steps = self.steps + 1
        first = _FIRST * self.first + (1 - _FIRST) * gradient
        second = _SECOND * self.second + (1 - _SECOND) * gradient**2
        direction = first / (1 - _FIRST**steps) / (np.sqrt(second / (1 - _SECOND**steps)) + 1e-8)
        return type(self)(self.weights - rate * direction, first, second, steps)

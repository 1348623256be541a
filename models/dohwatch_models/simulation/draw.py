"""Random draws, which the lab uses too."""

import math
from collections.abc import Mapping
from random import Random
from typing import TypeVar

T = TypeVar("T")


def spread(rng: Random, low: float, high: float) -> float:
    """Log-uniform, so that each order of magnitude is as likely as the next."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def size(rng: Random, low: float, high: float) -> int:
    return round(spread(rng, low, high))


def near(rng: Random, value: float, sigma: float) -> float:
    return value * rng.lognormvariate(0, sigma)


def weighted(rng: Random, weights: Mapping[T, float]) -> T:
    return rng.choices(list(weights), list(weights.values()))[0]

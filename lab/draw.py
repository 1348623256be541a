"""Random draws that several parts of the lab share."""

import math
import string
from collections.abc import Mapping
from random import Random
from typing import TypeVar

T = TypeVar("T")

HEX = "0123456789abcdef"
LETTERS_AND_DIGITS = string.ascii_letters + string.digits


def spread(rng: Random, low: float, high: float) -> float:
    """Log-uniform, so that each order of magnitude is as likely as the next."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def size(rng: Random, low: float, high: float) -> int:
    return round(spread(rng, low, high))


def near(rng: Random, value: float, sigma: float) -> float:
    return value * rng.lognormvariate(0, sigma)


def weighted(rng: Random, weights: Mapping[T, float]) -> T:
    return rng.choices(list(weights), list(weights.values()))[0]


def token(rng: Random, length: int, alphabet: str = LETTERS_AND_DIGITS) -> str:
    return "".join(rng.choices(alphabet, k=length))


def word(rng: Random, shortest: int, longest: int) -> str:
    """Pronounceable, because header compression makes text shorter than random characters."""
    length = rng.randint(shortest, longest)
    return "".join(rng.choice("aeiou" if place % 2 else "bcdfghlmnprstvw") for place in range(length))

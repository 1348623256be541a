"""Random text that several parts of the lab share."""

import string
from random import Random

HEX = "0123456789abcdef"
BASE32 = "abcdefghijklmnopqrstuvwxyz234567"
LETTERS_AND_DIGITS = string.ascii_letters + string.digits


def token(rng: Random, length: int, alphabet: str = LETTERS_AND_DIGITS) -> str:
    return "".join(rng.choices(alphabet, k=length))


def word(rng: Random, shortest: int, longest: int) -> str:
    """Pronounceable, because header compression makes text shorter than random characters."""
    length = rng.randint(shortest, longest)
    return "".join(rng.choice("aeiou" if place % 2 else "bcdfghlmnprstvw") for place in range(length))

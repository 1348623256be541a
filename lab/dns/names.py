"""Invented host names with the lengths and shapes of real ones."""

from random import Random

from dohwatch_models.simulation.draw import weighted
from lab.draw import HEX, token, word

_SUFFIXES = {"com": 60, "net": 14, "org": 6, "io": 6, "de": 3, "co.uk": 2, "cn": 2, "cloud": 1, "com.br": 1}
_PREFIXES = (
    "api",
    "cdn",
    "static",
    "img",
    "m",
    "login",
    "ads",
    "s",
    "fonts",
    "accounts",
    "analytics",
    "sync",
)


def domain(rng: Random) -> str:
    return f"{word(rng, 3, rng.choice((7, 10, 17)))}.{weighted(rng, _SUFFIXES)}"


def host(rng: Random, parent: str) -> str:
    shapes = {
        "": 12,
        "www.": 20,
        f"{rng.choice(_PREFIXES)}.": 28,
        f"{word(rng, 2, 12)}.": 18,
        f"{word(rng, 2, 10)}.{word(rng, 1, 8)}.": 11,
        f"{word(rng, 3, 9)}-{word(rng, 2, 7)}-{rng.randint(1, 99)}.{word(rng, 2, 9)}.": 6,
        f"{token(rng, rng.choice((8, 14)), HEX)}.": 3,
        f"{token(rng, 32, HEX)}.{word(rng, 3, 9)}.": 1,
        f"{word(rng, 8, 20)}-{rng.getrandbits(30)}.eu-{word(rng, 4, 7)}-1.lb.": 1,
    }
    return weighted(rng, shapes) + parent


def reverse(rng: Random) -> str:
    """The name that a PTR look-up of a random address asks for."""
    if rng.random() < 0.1:
        return ".".join(token(rng, 32, HEX)) + ".ip6.arpa"
    return ".".join(str(rng.randint(11, 99 if place == 3 else 254)) for place in range(4)) + ".in-addr.arpa"

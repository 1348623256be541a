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
BLOCK_LIST = "bl"  # a label that tells the zone to answer as a block list does
_REGIONS = ("eu-west-1", "us-east-2", "ap-southeast-2", "westeurope", "us-central1")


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


def block_list(rng: Random) -> str:
    return f"{rng.choice(('', f'{word(rng, 2, 9)}.'))}{BLOCK_LIST}.{domain(rng)}"


def cloud_host(rng: Random, parent: str) -> str:
    """A load balancer, a bucket, a cluster's member or a directory's service: 45 to 120 characters."""
    service, region, identifier = (
        f"{word(rng, 3, 12)}-{word(rng, 3, 10)}",
        rng.choice(_REGIONS),
        token(rng, 32, HEX),
    )
    shapes = (
        f"{identifier}-{rng.getrandbits(30)}.{region}.elb",
        f"k8s-{service}-{identifier[:10]}-{identifier[16:]}.elb.{region}",
        f"{service}-prod-{rng.getrandbits(39)}-{region}.s3.dualstack.{region}",
        f"vpce-{identifier[:17]}-{word(rng, 8, 8)}.{service}.{region}.vpce",
        f"{identifier[:8]}-{identifier[8:12]}-{identifier[12:16]}-{identifier[16:20]}-{identifier[20:]}.{service}",
        f"{service}-shard-00-0{rng.randint(0, 2)}.{identifier[:12]}.{region}.rds",
        f"_ldap._tcp.{service}-site._sites.dc._msdcs.corp",
    )
    return f"{rng.choice(shapes)}.{parent}"


def carrying(text: str, label_length: int, parent: str) -> str:
    """A name below `parent` that holds `text`."""
    labels = (text[start : start + label_length] for start in range(0, len(text), label_length))
    return ".".join((*labels, parent))

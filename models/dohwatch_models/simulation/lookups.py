"""Ordinary DNS: what people, devices, forwarders and scripts look up."""

from random import Random

from dohwatch_models.simulation.draw import near, size, spread, weighted
from dohwatch_models.simulation.exchange import Talk
from dohwatch_models.simulation.resolving import Name, Resolving

_TOGETHER: dict[tuple[str, ...], float] = {
    ("A",): 4,
    ("A", "AAAA"): 4,
    ("HTTPS", "A"): 1.2,
    ("HTTPS", "AAAA", "A"): 1.2,
}
_LONG_SHARE = 0.02  # of names: load balancers, reverse look-ups, and hosts that carry a token


def _host(rng: Random) -> Name:
    if rng.random() < _LONG_SHARE:
        return Name(rng, size(rng, 50, 150))
    return Name(rng, min(max(round(near(rng, 20, 0.36)), 5), 90))


def _resolve(resolving: Resolving, rng: Random, wait: float, name: Name, kinds: tuple[str, ...]) -> Talk:
    for kind in kinds:
        yield resolving.lookup(wait, False, name, kind)
        wait = rng.expovariate(4)
    name.asked = True


def browsing(resolving: Resolving, rng: Random) -> Talk:
    kinds, reading, hosts = weighted(rng, _TOGETHER), spread(rng, 500, 40_000), [_host(rng)]
    # Browsers test a resolver with made-up names, and systems try each of their search domains.
    for _ in range(weighted(rng, {0: 6, 3: 1, 6: 1})):
        yield resolving.lookup(spread(rng, 0.5, 50), True, Name(rng, size(rng, 7, 40), 0, missing=1), "A")
    while True:
        wait, gap = near(rng, reading, 1.1), spread(rng, 1, 500)
        for _ in range(size(rng, 1, 35)):
            hosts.append(rng.choice(hosts) if rng.random() < 0.08 else _host(rng))
            yield from _resolve(resolving, rng, wait, hosts[-1], kinds)
            wait = rng.expovariate(1) if rng.random() < 0.35 else near(rng, gap, 1.3)


def device(resolving: Resolving, rng: Random) -> Talk:
    kinds, gap = weighted(rng, _TOGETHER), spread(rng, 300, 30_000)
    usual = [_host(rng) for _ in range(size(rng, 3, 60))]
    while True:
        wait = near(rng, gap, 1.3) if rng.random() < 0.7 else spread(rng, 2, 300)
        yield from _resolve(resolving, rng, wait, rng.choice(usual), kinds)


def forwarder(resolving: Resolving, rng: Random) -> Talk:
    gap = spread(rng, 5, 1500)
    while True:
        kinds = weighted(rng, _TOGETHER) if rng.random() < 0.88 else ("other",)
        yield from _resolve(resolving, rng, rng.expovariate(1 / gap), _host(rng), kinds)


def survey(resolving: Resolving, rng: Random) -> Talk:
    """A script working through a list, one answer at a time."""
    gap = rng.choice((spread(rng, 0.1, 10), spread(rng, 10, 3000)))
    kinds = rng.choice((["A"], ["A"], ["A"], ["A", "AAAA"], ["A", "other", "other"]))
    typical, aliased = rng.choice(((12, 0.03), (12, 0.03), (16, 0.5), (20, 0.42)))
    jitter = spread(rng, 0.005, 0.4)
    while True:
        name = Name(rng, max(round(near(rng, typical, 0.3)), 4), aliased)
        for kind in kinds:
            yield resolving.lookup(near(rng, gap, jitter), True, name, kind)


def monitor(resolving: Resolving, rng: Random) -> Talk:
    """A health check: the same few names on a timer."""
    kinds, period = weighted(rng, _TOGETHER), spread(rng, 1000, 60_000)
    watched = [_host(rng) for _ in range(rng.randint(1, 4))]
    while True:
        for number, name in enumerate(watched):
            yield from _resolve(resolving, rng, spread(rng, 1, 80) if number else period, name, kinds)


def probing(resolving: Resolving, rng: Random) -> Talk:
    """Chrome tests its resolver with one name, some three times at once, before it asks for others."""
    probe, kinds = (
        Name(rng, 15, 0, 0),
        rng.choice((("A",), ("A", "A"), ("HTTPS", "A"), ("HTTPS", "AAAA", "A"))),
    )
    for _ in range(rng.randint(1, 3)):
        yield from _resolve(resolving, rng, spread(rng, 1000, 30_000), probe, kinds)
    yield from browsing(resolving, rng)


def block_lists(resolving: Resolving, rng: Random) -> Talk:
    """A mail server asks several lists about each sender, and may fetch its policies and its signing key."""
    zones, gap = [rng.randint(12, 30) for _ in range(rng.randint(1, 6))], spread(rng, 100, 20_000)
    in_turn, checks_policies = rng.random() < 0.5, rng.random() < 0.6
    while True:
        address, wait = rng.randint(11, 15) if rng.random() < 0.9 else 63, near(rng, gap, 1)
        for zone in zones:
            listing = Name(rng, address + 1 + zone, 0, missing=0.85)
            listing.addresses, listing.authority = 1, 30 + zone
            yield resolving.lookup(wait, in_turn, listing, "A")
            wait = rng.expovariate(2)
        if checks_policies:
            sender = size(rng, 8, 26)
            for length, kind in ((address + 13, "PTR"), (sender, "other"), (sender + 20, "key")):
                yield resolving.lookup(wait, in_turn, Name(rng, length, 0.05), kind)


def reverse(resolving: Resolving, rng: Random) -> Talk:
    """The names of a log's addresses, or of every address of a network."""
    gap, jitter, in_turn = spread(rng, 1, 5000), spread(rng, 0.01, 1.5), rng.random() < 0.7
    ipv6_share, missing = weighted(rng, {0.0: 5, 0.2: 2, 1.0: 1}), rng.uniform(0, 0.8)
    while True:
        length = 72 if rng.random() < ipv6_share else rng.randint(24, 28)
        yield resolving.lookup(near(rng, gap, jitter), in_turn, Name(rng, length, 0.02, missing), "PTR")


def validating(resolving: Resolving, rng: Random) -> Talk:
    """DNSSEC: an answer is followed by its zone's keys, which make large answers to short questions."""
    gap, signed_share = spread(rng, 50, 10_000), rng.uniform(0.3, 1)
    while True:
        yield resolving.lookup(near(rng, gap, 1.2), False, _host(rng), "A", rng.random() < signed_share)
        zone = Name(rng, size(rng, 3, 20), 0, 0)
        for kind in ("other", "key")[: rng.randint(0, 2)]:
            yield resolving.lookup(rng.expovariate(1), True, zone, kind, signed=True)


def cloud(resolving: Resolving, rng: Random) -> Talk:
    """A server that asks again and again for the long names of load balancers, buckets and its peers."""
    peers = [Name(rng, size(rng, 45, 125), 0.25) for _ in range(size(rng, 3, 60))]
    kinds, gap, long_share = weighted(rng, _TOGETHER), spread(rng, 100, 15_000), rng.uniform(0.3, 1)
    while True:
        name = rng.choice(peers) if rng.random() < long_share else _host(rng)
        yield from _resolve(resolving, rng, near(rng, gap, 1.2), name, kinds)

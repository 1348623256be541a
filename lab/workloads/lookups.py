"""Ordinary DNS: what people, devices and forwarders look up."""

import asyncio
from random import Random

from dohwatch_models.simulation.draw import near, size, spread, weighted
from lab.clients.session import Session
from lab.dns import names
from lab.workloads.asking import Asker

_TYPES_TOGETHER: dict[tuple[str, ...], float] = {
    ("A",): 4,
    ("A", "AAAA"): 4,
    ("HTTPS", "A"): 1,
    ("HTTPS", "AAAA", "A"): 1.5,
}
_RARER_TYPES = {"PTR": 4, "TXT": 2, "MX": 2, "SRV": 1, "NS": 1, "DNSKEY": 1, "DS": 1, "SOA": 0.5}


def _any_host(rng: Random) -> str:
    return names.host(rng, names.domain(rng))


async def _resolve(asker: Asker, name: str, kinds: tuple[str, ...]) -> None:
    await asyncio.gather(*(asker.ask(name, kind) for kind in kinds))


async def _browse(asker: Asker, rng: Random, kinds: tuple[str, ...], reading_seconds: float) -> None:
    session = asker.session
    third_parties = [_any_host(rng) for _ in range(60)]
    while not session.site.is_over:
        page = names.domain(rng)
        await _resolve(asker, names.host(rng, page), kinds)
        gap = spread(rng, 0.02, 0.4)
        for _ in range(size(rng, 1, 25)):
            if not await session.pause(0 if rng.random() < 0.4 else near(rng, gap, 1.2)):
                return
            name = names.host(rng, page) if rng.random() < 0.3 else rng.choice(third_parties)
            session.meanwhile(_resolve(asker, name, kinds))
        await session.pause(near(rng, reading_seconds, 0.9))


async def browsing(session: Session, rng: Random) -> None:
    """Page loads: one name, a burst of names that the page needs, then a pause."""
    await _browse(Asker(session), rng, weighted(rng, _TYPES_TOGETHER), spread(rng, 0.7, 12))


async def browser(session: Session, rng: Random) -> None:
    """The same through a real browser, which chooses the record types itself."""
    await _browse(Asker(session), rng, ("A",), spread(rng, 1.5, 6))


async def device(session: Session, rng: Random) -> None:
    """A phone or an idle computer: a few names, now and then."""
    asker, kinds = Asker(session), weighted(rng, _TYPES_TOGETHER)
    usual = [_any_host(rng) for _ in range(size(rng, 3, 40))]
    gap = spread(rng, 0.5, 10)
    while not session.site.is_over:
        session.meanwhile(_resolve(asker, rng.choice(usual), kinds))
        await session.pause(near(rng, gap, 1.3) if rng.random() < 0.75 else spread(rng, 0.005, 0.2))


async def forwarder(session: Session, rng: Random) -> None:
    """A whole network's misses: steady, overlapping, and of every type."""
    asker, rate = Asker(session), spread(rng, 1, 80)
    while await session.pause(rng.expovariate(rate)):
        if rng.random() < 0.88:
            session.meanwhile(_resolve(asker, _any_host(rng), weighted(rng, _TYPES_TOGETHER)))
        else:
            kind = weighted(rng, _RARER_TYPES)
            session.meanwhile(asker.ask(names.reverse(rng) if kind == "PTR" else names.domain(rng), kind))


async def survey(session: Session, rng: Random) -> None:
    """A script working through a list, one answer at a time."""
    asker, gap = Asker(session), rng.choice((0, spread(rng, 0.01, 2)))
    kinds = rng.choice((["A"], ["A"], ["A", "AAAA"], ["A", "MX", "TXT", "NS"]))
    bare = rng.random() < 0.5
    while await session.pause(near(rng, gap, 0.2)):
        name = names.domain(rng) if bare else _any_host(rng)
        for kind in kinds:
            await asker.ask(name, kind)


async def monitor(session: Session, rng: Random) -> None:
    """A health check or a device without a cache: the same few names on a timer, like an idle tunnel."""
    asker, kinds = Asker(session), weighted(rng, _TYPES_TOGETHER)
    watched, period = [_any_host(rng) for _ in range(rng.randint(1, 4))], spread(rng, 1, 10)
    while not session.site.is_over:
        for name in watched:
            await _resolve(asker, name, kinds)
        await session.pause(period)

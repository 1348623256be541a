"""Ordinary DNS: what people, devices and forwarders look up."""

import asyncio
from random import Random

from dohwatch_models.simulation.draw import near, size, spread, weighted
from lab.clients.session import Session
from lab.dns import names
from lab.dns.resolver import serve_udp
from lab.draw import word
from lab.scenario import DNS_PORT
from lab.stage import LOOPBACK
from lab.workloads.asking import Asker
from lab.workloads.connecting import connect_after_lookup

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
    connect_after_lookup(asker.session.site, name)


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


async def system(session: Session, rng: Random) -> None:
    """A whole host's own resolver, which its other programs ask, while someone browses or it idles."""
    asker = Asker(session, needs_messages=True)

    async def relay(query: bytes) -> bytes:
        if not (answer := await asker.relay(query)):
            raise asyncio.CancelledError
        return answer

    serve_udp(LOOPBACK, DNS_PORT, relay)
    await rng.choice((browsing, device))(session, rng)


async def block_lists(session: Session, rng: Random) -> None:
    """A mail server checks each sender: its reverse name, several block lists, SPF, DKIM and DMARC."""
    asker, gap = Asker(session), spread(rng, 0.2, 6)
    lists = [names.block_list(rng) for _ in range(rng.randint(1, 6))]
    checks_policies, at_once = rng.random() < 0.6, rng.random() < 0.5
    while not session.site.is_over:
        reverse, sender = names.reverse(rng), names.domain(rng)
        questions = [(f"{reverse.rsplit('.', 2)[0]}.{zone}", "A") for zone in lists]
        if checks_policies:
            questions += [(reverse, "PTR"), (f"{sender}.{lists[0]}", "A"), (sender, "TXT")]
            questions += [(f"{word(rng, 2, 9)}._domainkey.{sender}", "TXT"), (f"_dmarc.{sender}", "TXT")]
        for question in questions:
            if at_once:
                session.meanwhile(asker.ask(*question))
            else:
                await asker.ask(*question)
        await session.pause(near(rng, gap, 0.8))


async def reverse_lookups(session: Session, rng: Random) -> None:
    """A log's addresses, or every address of one network, so that the names are nearly of one length."""
    asker, gap = Asker(session), spread(rng, 0.02, 3)
    network = names.reverse(rng).partition(".")[2] if rng.random() < 0.5 else None
    while await session.pause(near(rng, gap, 0.3)):
        await asker.ask(f"{session.site.started}.{network}" if network else names.reverse(rng), "PTR")


async def dnssec(session: Session, rng: Random) -> None:
    """A validating stub follows each answer with the keys of its zone, which make large answers."""
    asker, gap = Asker(session, needs_messages=True, dnssec=True), spread(rng, 0.1, 5)
    while not session.site.is_over:
        zone = names.domain(rng)
        await _resolve(asker, names.host(rng, zone), ("A",))
        for kind in ("DS", "DNSKEY"):
            await asker.ask(zone, kind)
        await session.pause(near(rng, gap, 1))


async def cloud_hosts(session: Session, rng: Random) -> None:
    """A server in a cloud, which asks for the long names of its peers whenever their answers expire."""
    asker, kinds, gap = Asker(session), rng.choice((("A",), ("A", "AAAA"))), spread(rng, 0.2, 5)
    providers = [names.domain(rng) for _ in range(rng.randint(1, 3))]
    peers = [names.cloud_host(rng, rng.choice(providers)) for _ in range(size(rng, 4, 40))]
    long_share = rng.uniform(0.4, 1)
    while not session.site.is_over:
        await _resolve(asker, rng.choice(peers) if rng.random() < long_share else _any_host(rng), kinds)
        await session.pause(near(rng, gap, 1))

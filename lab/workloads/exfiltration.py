"""The shape of slow exfiltration: a long name every few seconds. The names hold random text, and no data."""

import asyncio
from math import log2
from random import Random

import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset

from dohwatch_models.simulation.draw import near, spread, weighted
from lab.clients.session import Session
from lab.dns import names
from lab.draw import BASE32, HEX, token
from lab.scenario import WEB_NETWORK
from lab.workloads import lookups
from lab.workloads.asking import Asker

_RECEIPTS = {"A": f"{WEB_NETWORK}.1", "AAAA": "2001:db8::1", "TXT": "ok"}
_LONGEST_TEXT = 205  # leaves room for the dots, a counter and the longest domain


async def slow(session: Session, rng: Random) -> None:
    site, asker = session.site, Asker(session)
    kind, alphabet = weighted(rng, {"A": 5, "TXT": 3, "AAAA": 1}), rng.choice((HEX, BASE32))
    length, label_length = rng.randint(75, _LONGEST_TEXT), rng.choice((63, 63, 60, rng.randint(32, 56)))
    varies, is_denied = rng.random() < 0.3, rng.random() < 0.35
    period, jitter = spread(rng, 1.5, 6), rng.choice((0, 0.2, 0.6))
    unheard: dict[str, int] = {}  # the bytes that each name could hold, until it reaches the server

    async def answer(query: dns.message.Message) -> bytes:
        question, response = query.question[0], dns.message.make_response(query, recursion_available=True)
        site.moved.up += unheard.pop(question.name.to_text(omit_final_dot=True).lower(), 0)
        if is_denied:
            response.set_rcode(dns.rcode.NXDOMAIN)
        elif dns.rdatatype.to_text(question.rdtype) == kind:
            response.answer = [dns.rrset.from_text(question.name, 0, "IN", kind, _RECEIPTS[kind])]
        return response.to_wire()

    site.origin.resolver.tunnel_server = answer
    sent = 0
    while not site.is_over:
        text = token(rng, rng.randint(length * 2 // 3, length) if varies else length, alphabet)
        parent = f"{sent}.{site.origin.resolver.tunnel_domain}"
        name = names.carrying(text, label_length, parent)
        unheard[name] = int(len(text) * log2(len(alphabet))) // 8
        await asker.ask(name, kind)
        sent += 1
        await session.pause(near(rng, period, jitter))


async def mixed(session: Session, rng: Random) -> None:
    """The same through a stub that also carries the host's ordinary look-ups."""
    ordinary = rng.choice((lookups.browsing, lookups.device))
    await asyncio.gather(slow(session, Random(rng.random())), ordinary(session, Random(rng.random())))

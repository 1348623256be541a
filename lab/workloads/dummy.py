"""Queries and answers shaped like a tunnel's, so that a model learns tunnelling and not two tools.

It is not a tunnel: both ends make up random bytes, and nothing can be put in or taken out.
"""

import asyncio
import base64
from dataclasses import dataclass
from random import Random

import dns.message
import dns.rdatatype
import dns.rrset

from dohwatch_models.simulation.draw import near, size, spread, weighted
from lab.clients.session import Session
from lab.dns import names
from lab.draw import BASE32, HEX, token
from lab.workloads.asking import Asker

_LONGEST_NAME, _LONGEST_STRING = 250, 255
_TYPES: dict[tuple[str, ...], float] = {
    ("TXT",): 8,
    ("NULL",): 1.5,
    ("CNAME",): 1.5,
    ("MX",): 1,
    ("A",): 1.5,
    ("AAAA",): 1,
    ("TXT", "CNAME", "MX"): 3,
}


@dataclass(frozen=True)
class _Shape:
    """Lengths are characters of a name, or bytes of an answer."""

    kinds: tuple[str, ...]
    alphabet: str
    label: int
    empty_up: int
    full_up: int
    empty_down: int
    full_down: int
    poll_seconds: float
    jitter: float
    back_off: float  # each empty poll multiplies the pause by this
    window: int
    gap_seconds: float  # between queries that carry data
    holds: bool  # the server keeps an empty poll waiting

    @classmethod
    def draw(cls, rng: Random, room: int) -> "_Shape":
        empty_up = size(rng, 14, 60)
        return cls(
            kinds=weighted(rng, _TYPES),
            alphabet=rng.choice((HEX, BASE32)),
            label=rng.choice((63, 63, 60, rng.randint(24, 56))),
            empty_up=empty_up,
            full_up=room if rng.random() < 0.55 else rng.randint(max(empty_up, 45), room),
            empty_down=size(rng, 1, 40),
            full_down=rng.choice((rng.randint(100, 255), rng.randint(255, 900))),
            poll_seconds=rng.choice((0.5, 1, 1, spread(rng, 0.1, 6))),
            jitter=rng.choice((0, 0, 0.1, 0.5)),
            back_off=rng.choice((1, 1, 1.5, 2)),
            window=rng.choice((1, 1, 1, 2, 4, 8, 16)),
            gap_seconds=rng.choice((0, 0, spread(rng, 0.01, 1))),
            holds=rng.random() < 0.25,
        )


class _Dummy:
    def __init__(self, session: Session, rng: Random) -> None:
        self._session, self._rng = session, rng
        self._asker = Asker(session)
        resolver = session.site.origin.resolver
        resolver.tunnel_server = self._answer
        self._domain = resolver.tunnel_domain
        self._room = (_LONGEST_NAME - len(self._domain)) * 24 // 25  # the shortest labels need most dots
        self.shape = _Shape.draw(rng, self._room)
        self._planned: dict[str, tuple[int, float]] = {}

    def _name(self, length: int) -> str:
        text = token(self._rng, min(length, self._room), self.shape.alphabet)
        return names.carrying(text, self.shape.label, self._domain)

    def _values(self, kind: str, length: int) -> list[str]:
        match kind:
            case "TXT":
                text = base64.b64encode(self._rng.randbytes(length)).decode()[:length]
                return [" ".join(text[at : at + _LONGEST_STRING] for at in range(0, length, _LONGEST_STRING))]
            case "NULL":
                return [rf"\# {length} {self._rng.randbytes(length).hex()}"]
            case "CNAME":
                return [f"{self._name(length)}."]
            case "MX":
                return [f"10 {self._name(length)}."]
            case "A":
                return [f"198.51.100.{host}" for host in range(1 + length // 32)]
            case _:
                return [f"2001:db8::{host:x}" for host in range(1 + length // 32)]

    async def _answer(self, query: dns.message.Message) -> bytes:
        question = query.question[0]
        length, hold = self._planned.get(question.name.to_text(omit_final_dot=True).lower(), (1, 0))
        await asyncio.sleep(hold)
        response = dns.message.make_response(query, recursion_available=True)
        kind = dns.rdatatype.to_text(question.rdtype)
        if kind in self.shape.kinds:
            response.answer = [
                dns.rrset.from_text_list(question.name, 0, "IN", kind, self._values(kind, length))
            ]
        return response.to_wire(max_size=4096)

    async def exchange(self, up: int, down: int, hold: float = 0) -> None:
        """One query and its answer, each carrying this much beside its header."""
        shape = self.shape
        name = self._name(min(shape.empty_up + up, shape.full_up))
        self._planned[name] = (min(shape.empty_down + down, shape.full_down), hold)
        await self._asker.ask(name, self._rng.choice(shape.kinds))

    async def move(self, up: int, down: int) -> None:
        """Move this much each way, as fast as the window allows."""
        shape = self.shape

        async def lane() -> None:
            nonlocal up, down
            while (up > 0 or down > 0) and await self._session.pause(
                near(self._rng, shape.gap_seconds, shape.jitter)
            ):
                carried = max(up, 0), max(down, 0)
                up, down = up - shape.full_up, down - shape.full_down
                await self.exchange(*carried)

        await asyncio.gather(*(lane() for _ in range(shape.window)))

    async def poll(self, seconds: float) -> None:
        shape, pause = self.shape, self.shape.poll_seconds
        until = self._session.site.seconds_left - seconds
        while self._session.site.seconds_left > until and not self._session.site.is_over:
            hold = min(pause, 1.0) if shape.holds else 0
            await self.exchange(0, 0, hold)
            await self._session.pause(near(self._rng, pause - hold, shape.jitter))
            pause = min(pause * shape.back_off, 10)

    async def greet(self) -> None:
        for _ in range(self._rng.randint(0, 3)):
            await self.exchange(size(self._rng, 10, 150), size(self._rng, 10, 150))


async def idle(session: Session, rng: Random) -> None:
    dummy = _Dummy(session, rng)
    await dummy.greet()
    while not session.site.is_over:
        await dummy.poll(spread(rng, 15, 90))
        await dummy.move(size(rng, 5, 300), size(rng, 5, 300))


async def interactive(session: Session, rng: Random) -> None:
    dummy, keystroke = _Dummy(session, rng), rng.choice((0, 0, size(rng, 2, 120)))
    await dummy.greet()
    while not session.site.is_over:
        for _ in range(size(rng, 2, 15) if keystroke else 0):
            await dummy.exchange(keystroke, keystroke)
            await session.pause(near(rng, 0.17, 0.6))
        await dummy.exchange(0, size(rng, 4, 80))
        output = size(rng, 30, 6000)
        # A shell on the client sends its output up; a client that uses a shell elsewhere gets it down.
        await dummy.move(*((0, output) if keystroke else (output, 0)))
        await dummy.poll(spread(rng, 0.5, 10))


async def bulk(session: Session, rng: Random) -> None:
    dummy = _Dummy(session, rng)
    up_share = weighted(rng, {1.0: 5, 0.0: 3, 0.1: 1, 0.5: 1})
    await dummy.greet()
    while not session.site.is_over:
        amount = size(rng, 4000, 100_000)
        await dummy.move(round(amount * up_share), round(amount * (1 - up_share)))
        await dummy.poll(spread(rng, 0.2, 5))

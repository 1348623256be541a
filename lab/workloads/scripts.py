"""Conversations over a stream, as sizes and pauses shaped like those of common protocols.

Encryption hides the content, so it is random bytes.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from random import Random

from dohwatch_models.simulation.draw import near, size, spread
from lab.scenario import Moved


@dataclass(frozen=True)
class Turn:
    from_client: bool
    size: int
    pause: float = 0.0
    waits: bool = True  # for all that the other side says before it


Script = Callable[[Random], Iterator[Turn]]


def _exchange(rng: Random, up: float, down: float, pause: float = 0.0) -> Iterator[Turn]:
    yield Turn(True, max(1, round(up)), pause)
    yield Turn(False, max(1, round(down)), spread(rng, 0.0005, 0.06))


def imap(rng: Random) -> Iterator[Turn]:
    yield Turn(False, rng.randint(40, 190))
    yield from _exchange(rng, rng.randint(14, 18), rng.randint(120, 400))
    yield from _exchange(rng, size(rng, 35, 300), rng.randint(25, 450))
    while True:
        for _ in range(rng.randint(1, 8)):  # SELECT, STATUS, SEARCH and FETCH
            reply = rng.choice((rng.randint(25, 120), rng.randint(250, 450), size(rng, 100, 9000)))
            yield from _exchange(rng, rng.randint(15, 90), reply, spread(rng, 0.0005, 0.05))
        yield from _exchange(rng, 11, rng.randint(10, 22))  # IDLE, then DONE
        yield from _exchange(rng, 6, rng.randint(25, 55), spread(rng, 2, 30))


def smtp(rng: Random) -> Iterator[Turn]:
    yield Turn(False, rng.randint(30, 100))
    yield from _exchange(rng, rng.randint(14, 40), rng.randint(120, 260))
    yield from _exchange(rng, rng.randint(40, 90), rng.randint(20, 40))
    while True:
        for _ in range(rng.randint(2, 5)):
            yield from _exchange(rng, rng.randint(28, 70), rng.randint(8, 50))
        yield from _exchange(rng, 6, rng.randint(14, 45))
        yield from _exchange(rng, size(rng, 500, 30_000), rng.randint(25, 80))
        yield from _exchange(rng, 6, rng.randint(8, 25), spread(rng, 0.1, 20))


def sql(rng: Random) -> Iterator[Turn]:
    for up, down in ((85, 24), (55, 93), (109, 460)):
        yield from _exchange(rng, near(rng, up, 0.1), near(rng, down, 0.1))
    statements = [(size(rng, 12, 900), size(rng, 17, 4000)) for _ in range(size(rng, 2, 12))]
    gap = spread(rng, 0.002, 1)
    while True:
        up, down = rng.choice(statements)
        yield from _exchange(rng, up + rng.randint(0, 6), near(rng, down, 0.3), near(rng, gap, 1.5))


def chat(rng: Random) -> Iterator[Turn]:
    yield from _exchange(rng, size(rng, 80, 900), size(rng, 60, 3000))
    envelope, receipt, gap = size(rng, 20, 500), size(rng, 8, 150), spread(rng, 0.3, 5)
    while True:
        mine = rng.random() < 0.45
        for _ in range(rng.randint(0, 2)):  # "is typing"
            yield Turn(mine, receipt + 11, near(rng, gap, 0.8))
        yield Turn(mine, envelope + size(rng, 2, 250), near(rng, gap, 1))
        yield Turn(not mine, receipt, spread(rng, 0.001, 0.1))


def push(rng: Random) -> Iterator[Turn]:
    """A connection kept open for notifications: mostly heartbeats."""
    yield from _exchange(rng, size(rng, 60, 700), size(rng, 20, 400))
    ping, period, client_pings = size(rng, 2, 150), spread(rng, 1, 15), rng.random() < 0.7
    pong = rng.choice((ping, size(rng, 2, 150)))
    while True:
        yield Turn(client_pings, ping, period)
        yield Turn(not client_pings, pong)
        if rng.random() < 0.2:
            yield Turn(False, size(rng, 80, 1500), spread(rng, 0.1, period))
            yield Turn(True, ping + 9)


def shell(rng: Random) -> Iterator[Turn]:
    envelope = rng.choice((1, 36, size(rng, 4, 90)))
    yield from _exchange(rng, size(rng, 20, 600), size(rng, 50, 1200))
    while True:
        for _ in range(size(rng, 2, 20)):
            yield from _exchange(rng, envelope, envelope, near(rng, 0.17, 0.6))
        for _ in range(size(rng, 1, 4)):
            yield Turn(False, envelope + size(rng, 10, 3000), spread(rng, 0.001, 0.2))
        yield Turn(True, envelope, spread(rng, 0.5, 8))


def ticker(rng: Random) -> Iterator[Turn]:
    yield from _exchange(rng, size(rng, 40, 400), size(rng, 40, 4000))
    update, gap, variation = size(rng, 30, 900), spread(rng, 0.03, 1.5), rng.choice((0.01, 0.1, 0.6))
    while True:
        yield Turn(rng.random() < 0.06, max(1, round(near(rng, update, variation))), near(rng, gap, 0.8))


def media(rng: Random) -> Iterator[Turn]:
    """A call relayed over TCP: both sides send on a clock."""
    frames, variation = (size(rng, 40, 1100), size(rng, 40, 1100)), rng.choice((0, 0.1, 0.3))
    period = rng.choice((0.02, 0.04, 0.06))
    while True:
        for side, frame in enumerate(frames):
            yield Turn(bool(side), round(near(rng, frame, variation)), period, waits=False)


def device_rpc(rng: Random) -> Iterator[Turn]:
    """A binary protocol that pads its messages to a block, and may send a header on its own."""
    block, header, gap = rng.choice((1, 4, 8, 16)), rng.choice((0, 0, 4, 8, 16)), spread(rng, 0.05, 4)
    messages = [(size(rng, 16, 600), size(rng, 8, 600)) for _ in range(rng.randint(1, 5))]
    while True:
        up, down = (length - length % -block for length in rng.choice(messages))
        pause = near(rng, gap, 0.7)
        if header:
            yield Turn(True, header, pause)
        yield from _exchange(rng, up, down, 0 if header else pause)


def bulk(rng: Random) -> Iterator[Turn]:
    upload = rng.random() < 0.5
    yield from _exchange(rng, 40, 40)
    while True:
        yield Turn(upload, size(rng, 2000, 16_000))
        yield Turn(not upload, 8)


def upload(rng: Random) -> Iterator[Turn]:
    yield from _exchange(rng, size(rng, 3000, 8000), 8)


def download(rng: Random) -> Iterator[Turn]:
    yield from _exchange(rng, 8, size(rng, 5000, 10_000))


def idle(rng: Random) -> Iterator[Turn]:
    while True:
        yield from _exchange(rng, size(rng, 8, 60), size(rng, 8, 60))
        yield Turn(True, 1, spread(rng, 20, 120))


def cut(script: Iterator[Turn], seconds: float, turns: int) -> list[Turn]:
    kept: list[Turn] = []
    for turn in script:
        seconds -= turn.pause
        if seconds < 0 or len(kept) == turns:
            break
        kept.append(turn)
    return kept


async def play(
    turns: list[Turn],
    as_client: bool,
    send: Callable[[bytes], Awaitable[object]],
    receive: Callable[[], Awaitable[bytes]],
) -> None:
    """Speak one side's turns, and return when the other side's have all been heard."""
    unheard = 0

    async def listen() -> None:
        nonlocal unheard
        while unheard > 0:
            if not (heard := await receive()):
                raise ConnectionError("the other side left early")
            unheard -= len(heard)

    for turn in turns:
        if turn.from_client != as_client:
            unheard += turn.size
            continue
        if turn.waits:
            await listen()
        await asyncio.sleep(turn.pause)
        await send(os.urandom(turn.size))
    await listen()


async def play_on_stream(
    turns: list[Turn],
    as_client: bool,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    moved: Moved | None = None,
) -> None:
    """What arrives is counted in `moved`."""
    moved = moved or Moved()

    async def receive() -> bytes:
        data = await reader.read(1 << 16)
        moved.down += len(data) * as_client
        moved.up += len(data) * (not as_client)
        return data

    async def send(data: bytes) -> None:
        writer.write(data)
        await writer.drain()

    await play(turns, as_client, send, receive)
    if not as_client:
        await reader.read()
    writer.close()

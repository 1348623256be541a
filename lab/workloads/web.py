"""Requests that are not DNS. Most are small on purpose: those are the ones that a detector confuses."""

import asyncio
from collections.abc import Sequence
from random import Random

from dohwatch_models.simulation.draw import near, size, spread
from lab.clients.session import Session
from lab.draw import token, word
from lab.headers import HeaderSource, application_headers
from lab.messages import Request
from lab.servers.origin import Reply
from lab.workloads.connecting import connect_as_told

_SMALLEST_MESSAGE = 8  # without a path, the origin knows a request by its body


class App:
    """One application's way of calling its server."""

    def __init__(self, session: Session, rng: Random, headers: HeaderSource | None = None) -> None:
        self._session, self._rng = session, rng
        self._headers = headers or application_headers(rng)
        self._thinking_seconds = spread(rng, 0.001, 0.15)
        self._prefix = "".join(f"/{word(rng, 2, 10)}" for _ in range(rng.randint(0, 3)))

    def path(self, varying: int = 0) -> str:
        query = f"?{word(self._rng, 1, 4)}={token(self._rng, varying)}" if varying else ""
        return f"{self._prefix}/{word(self._rng, 3, 16)}{query}"

    async def call(
        self, path: str, up: float, down: float, wait: float = 0, later: Sequence[tuple[float, int]] = ()
    ) -> None:
        site, length = self._session.site, round(up)
        if not site.visit.is_http or site.visit.client == "grpcio":
            length = max(length + len(path) // 2, _SMALLEST_MESSAGE)
        headers = self._headers() | ({"content-type": "application/json"} if length else {})
        request = Request(self._rng.randbytes(length), "POST" if length else "GET", path, headers)
        site.origin.plan(
            request, Reply(round(down), wait + near(self._rng, self._thinking_seconds, 0.5), later)
        )
        await self._session.send(request, slow_seconds=wait + sum(pause for pause, _ in later))


def _variation(rng: Random) -> float:
    return rng.choice((0, 0.01, 0.05, 0.3))


async def polling(session: Session, rng: Random) -> None:
    app = App(session, rng)
    calls = [
        (app.path(), rng.choice((0, 0, size(rng, 20, 900))), size(rng, 2, 3000))
        for _ in range(size(rng, 1, 3))
    ]
    period, jitter, variation, stamped = (
        spread(rng, 0.3, 10),
        _variation(rng),
        _variation(rng),
        rng.random() < 0.5,
    )
    while not session.site.is_over:
        for path, up, down in calls:
            stamp = f"?_={rng.getrandbits(40)}" if stamped else ""
            news = size(rng, 50, 5000) if rng.random() < 0.08 else 0
            await app.call(path + stamp, near(rng, up, variation / 3), near(rng, down, variation) + news)
        await session.pause(near(rng, period, jitter))


async def long_poll(session: Session, rng: Random) -> None:
    app = App(session, rng)
    path, hold, empty, event = (
        app.path(size(rng, 8, 200)),
        spread(rng, 2, 20),
        size(rng, 2, 90),
        size(rng, 60, 900),
    )
    while await session.pause(spread(rng, 0.001, 0.05)):
        wait = min(rng.expovariate(1.5 / hold), hold)
        if rng.random() < 0.25:
            session.meanwhile(app.call(path, near(rng, event, 0.5), empty))
        await app.call(
            f"{path}&n={session.site.started}", 0, empty if wait == hold else near(rng, event, 0.6), wait
        )


async def autocomplete(session: Session, rng: Random) -> None:
    app = App(session, rng)
    path, suggestions, posts = app.path(size(rng, 1, 200)), size(rng, 150, 2500), rng.random() < 0.25
    while not session.site.is_over:
        typed = word(rng, 4, 22)
        for length in range(1, len(typed) + 1):
            target, up = (path, 80 + length) if posts else (f"{path}&q={typed[:length]}", 0)
            session.meanwhile(app.call(target, up, near(rng, suggestions, 0.25)))
            if not await session.pause(near(rng, 0.18, 0.5)):
                return
        await session.pause(spread(rng, 1, 10))


async def telemetry(session: Session, rng: Random) -> None:
    app = App(session, rng)
    path, report = app.path(rng.choice((0, size(rng, 8, 150)))), size(rng, 80, 5000)
    receipt, variation = rng.choice((0, 2, size(rng, 10, 400))), rng.choice((0.02, 0.2, 0.8))
    period, jitter = spread(rng, 0.3, 10), rng.choice((0, 0.2, 1.2))
    while not session.site.is_over:
        session.meanwhile(app.call(path, min(near(rng, report, variation), 30_000), receipt))
        await session.pause(near(rng, period, jitter))


async def beacons(session: Session, rng: Random) -> None:
    """Tracking pixels: the news is in the URL, and the reply is next to nothing."""
    app, query, pixel = App(session, rng), size(rng, 20, 900), rng.choice((0, 35, 43, 68))
    while not session.site.is_over:
        for _ in range(size(rng, 1, 5)):
            session.meanwhile(app.call(app.path(round(min(near(rng, query, 0.4), 2000))), 0, pixel))
            await session.pause(spread(rng, 0.001, 0.3))
        await session.pause(spread(rng, 0.3, 12))


async def _objects(session: Session, rng: Random, typical: float, variation: float, most: int) -> None:
    app, name_length = App(session, rng), rng.choice((0, size(rng, 6, 80)))
    bytes_left = 250_000.0
    while bytes_left > 0 and not session.site.is_over:
        sizes = [min(near(rng, typical, variation), 80_000) for _ in range(size(rng, 2, most))]
        bytes_left -= sum(sizes)
        await app.call(app.path(name_length), 0, sizes[0])
        for down in sizes[1:]:
            session.meanwhile(app.call(app.path(name_length), 0, down))
            await session.pause(0 if rng.random() < 0.6 else spread(rng, 0.002, 0.3))
        await session.pause(spread(rng, 0.5, 10))


async def small_objects(session: Session, rng: Random) -> None:
    """Icons, tiles and thumbnails."""
    await _objects(session, rng, spread(rng, 150, 2500), rng.uniform(0.4, 1.1), most=25)


async def revalidation(session: Session, rng: Random) -> None:
    """A reload in which everything is still cached: responses without bodies."""
    await _objects(session, rng, 0, 0, most=25)


async def page_load(session: Session, rng: Random) -> None:
    await _objects(session, rng, spread(rng, 2000, 20_000), 1.4, most=14)


async def api(session: Session, rng: Random) -> None:
    """An application in use: several endpoints, some calls waiting for others."""
    app, largest = App(session, rng), rng.choice((400, 1500, 1500, 12_000))
    endpoints = [
        (
            app.path(rng.choice((0, size(rng, 4, 90)))),
            rng.choice((0, size(rng, 20, 1500))),
            size(rng, 15, largest),
        )
        for _ in range(size(rng, 2, 14))
    ]
    gap, variation = spread(rng, 0.05, 3), rng.choice((0.02, 0.2, 0.5))
    while not session.site.is_over:
        calls = rng.choices(endpoints, k=size(rng, 1, 3))
        await asyncio.gather(
            *(
                app.call(path, near(rng, up, variation), near(rng, down, variation))
                for path, up, down in calls
            )
        )
        await session.pause(near(rng, gap, 1.4))


def script(session: Session, rng: Random) -> App:
    """It sends its library's default headers, and a short key at most."""
    key = {"authorization": f"Bearer {token(rng, size(rng, 8, 48))}"} if rng.random() < 0.3 else {}
    return App(session, rng, lambda: key)


async def small_calls(session: Session, rng: Random) -> None:
    """A script that posts events or fetches records, of about the sizes of DNS messages."""
    app, variation = script(session, rng), rng.choice((0.03, 0.1, 0.3, 0.6))
    path, numbered = app.path(), rng.random() < 0.5
    up, down = rng.choice((0, size(rng, 25, 400))), size(rng, 10, 600)
    gap, jitter = spread(rng, 0.2, 5), rng.choice((0, 0.3, 1))
    while not session.site.is_over:
        record = f"/{token(rng, size(rng, 2, 20))}" if numbered and not up else ""
        await app.call(path + record, near(rng, up, variation), near(rng, down, variation))
        await session.pause(near(rng, gap, jitter))


async def downloader(session: Session, rng: Random) -> None:
    """A script whose API tells it where to connect next, as a package index or a tracker does."""
    app, by_name, told_share = script(session, rng), rng.random() < 0.6, rng.uniform(0.3, 1)
    path, down, gap = app.path(), size(rng, 80, 1500), spread(rng, 0.5, 6)
    while not session.site.is_over:
        await app.call(f"{path}/{word(rng, 3, 20)}", 0, near(rng, down, 0.3))
        if rng.random() < told_share:
            await connect_as_told(session.site, rng, by_name)
        await session.pause(near(rng, gap, 0.7))


async def transfer(session: Session, rng: Random) -> None:
    """A download or an upload, whole or in equal parts."""
    app, parts, is_upload = App(session, rng), size(rng, 1, 8), rng.random() < 0.35
    part, other_way = size(rng, 30_000, 250_000) / parts, size(rng, 2, 500)
    for _ in range(parts):
        await app.call(app.path(30), *((part, other_way) if is_upload else (0, near(rng, part, 0.1))))
        await session.pause(spread(rng, 0.01, 3))


async def event_stream(session: Session, rng: Random) -> None:
    """One response that trickles in: generated text, prices or notifications."""
    app, piece, gap = App(session, rng), size(rng, 20, 600), spread(rng, 0.03, 2)
    while not session.site.is_over:
        count = max(1, min(size(rng, 8, 100), round(session.site.seconds_left / gap / 2)))
        later = [(near(rng, gap, 0.7), round(near(rng, piece, 0.2))) for _ in range(count)]
        await app.call(app.path(), rng.choice((0, size(rng, 50, 2000))), piece, later=later)
        await session.pause(spread(rng, 1, 10))


async def call(session: Session, rng: Random) -> None:
    """Voice or a game, with a QUIC stream for each frame."""
    app, period, variation = App(session, rng), rng.choice((0.02, 0.04, 0.06, 0.1)), rng.uniform(0.02, 0.4)
    up, down = size(rng, 40, 900), size(rng, 40, 900)
    while await session.pause(period):
        if rng.random() < 0.02:
            up, down = down, up
        session.meanwhile(app.call("", near(rng, up, variation), near(rng, down, variation)))


async def proxy(session: Session, rng: Random) -> None:
    """Many clients behind one proxy, which shares its connections among them."""
    users = rng.choices((polling, telemetry, beacons, api, small_objects, autocomplete), k=rng.randint(3, 8))
    await asyncio.gather(*(user(session, Random(rng.random())) for user in users))

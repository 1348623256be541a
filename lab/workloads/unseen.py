"""Applications that pass for DNS. No shipped model may learn them: trials of adaptation need false alarms.

The visit's seed sets the application. What it is asked differs in every recording, as from day to day.
"""

import asyncio
from collections.abc import Callable, Coroutine
from random import Random

from dohwatch_models.simulation.draw import near, size, spread
from lab.clients.session import Session
from lab.workloads.web import script

_TILLS = 12

Ask = Callable[[], Coroutine[None, None, None]]


def _search(session: Session, application: Random, today: Random) -> Ask:
    """Posts a search term. The answer repeats it, and lists a few matches."""
    app = script(session, application)
    path, envelope, entry = app.path(), size(application, 12, 50), size(application, 14, 45)

    async def ask() -> None:
        asked = envelope + size(today, 8, 40)
        await app.call(path, asked, asked + entry * size(today, 1, 7) + today.randint(0, 12))

    return ask


async def stock_checks(session: Session, application: Random) -> None:
    """A shop's terminal, which looks up a basket's items at once."""
    today = Random()
    ask, gap = _search(session, application, today), spread(application, 0.5, 3)
    while not session.site.is_over:
        for _ in range(size(today, 1, 6)):
            session.meanwhile(ask())
            await session.pause(spread(today, 0.002, 0.2))
        await session.pause(near(today, gap, 0.9))


async def tills(session: Session, application: Random) -> None:
    """Many such terminals behind one address, with a connection for each customer."""
    today, seed = Random(), application.random()

    async def serve() -> None:
        while await session.pause(spread(today, 0.1, 1)):
            customer = Session(session.site)
            ask = _search(customer, Random(seed), today)
            for _ in range(size(today, 4, 16)):
                await ask()
                await asyncio.sleep(spread(today, 0.005, 1))
            await customer.close()

    await asyncio.gather(*(serve() for _ in range(_TILLS)))


async def job_queue(session: Session, application: Random) -> None:
    """A worker that polls with a small request, and posts its results in pieces of a fixed size."""
    today, app = Random(), script(session, application)
    path, poll, piece = app.path(), size(application, 35, 70), size(application, 180, 270)
    receipt, period = size(application, 15, 60), spread(application, 0.3, 1.5)
    while await session.pause(near(today, period, 0.05)):
        await app.call(path, poll, poll + receipt)
        if today.random() < 0.3:
            for length in (*[piece] * size(today, 1, 8), today.randint(poll, piece)):
                await app.call(path, length, length + receipt)

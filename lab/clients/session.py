"""A workload's view of its client: it sends requests, and connections come and go as the visit says."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from dohwatch_models.simulation.draw import spread
from lab.clients.catalog import CLIENTS
from lab.messages import Request, Send
from lab.site import Site

PATIENCE_SECONDS = 12


class _Connection:
    """Held by a task of its own, because some libraries must be closed by the task that opened them."""

    def __init__(self, site: Site, linger_seconds: float) -> None:
        self.uses_left = site.visit.reuse
        self._active = 0
        self._spent = asyncio.Event()
        self._send: asyncio.Future[Send] = asyncio.get_running_loop().create_future()
        self.closed = asyncio.create_task(self._hold(site, linger_seconds))

    async def _hold(self, site: Site, linger_seconds: float) -> None:
        try:
            async with CLIENTS[site.visit.client].connect(site) as send:
                self._send.set_result(send)
                await self._spent.wait()
                await asyncio.sleep(linger_seconds)
        except Exception as error:
            if not self._send.done():
                self._send.set_exception(error)

    async def opened(self) -> Send:
        return await asyncio.shield(self._send)

    async def send(self, request: Request) -> bytes:
        self.uses_left -= 1
        self._active += 1
        try:
            return await (await self.opened())(request)
        except Exception:
            self.uses_left = 0
            raise
        finally:
            self._active -= 1
            if self.uses_left <= 0:
                self.retire()

    def retire(self) -> None:
        self.uses_left = 0
        if not self._active:
            self._spent.set()


class Session:
    def __init__(self, site: Site) -> None:
        self.site = site
        rng = site.visit.rng("linger")
        self._linger_seconds = rng.choice((0, 0, spread(rng, 0.05, 4)))
        self._connections: list[_Connection] = []
        self._tasks: list[asyncio.Task[object]] = []

    def _connection(self) -> _Connection:
        if not self._connections or self._connections[-1].uses_left <= 0:
            self._connections.append(_Connection(self.site, self._linger_seconds))
        return self._connections[-1]

    async def open(self) -> None:
        """Wait for the client to start, so that its start-up is not taken from the visit's time."""
        await self._connection().opened()

    async def send(self, request: Request, slow_seconds: float = 0) -> bytes | None:
        """The response's body, or None after a failure, which is counted against the visit."""
        self.site.started += 1
        try:
            async with asyncio.timeout(PATIENCE_SECONDS + slow_seconds):
                try:
                    body = await self._connection().send(request)
                except Exception:
                    # Servers close connections that are idle or well used, and real clients then try again.
                    body = await self._connection().send(request)
        except Exception as error:
            self.site.errors.append(f"{type(error).__name__}: {error}")
            return None
        self.site.succeeded += 1
        return body

    def meanwhile(self, work: Coroutine[Any, Any, object]) -> None:
        self._tasks.append(asyncio.create_task(work))

    async def pause(self, seconds: float) -> bool:
        """Wait, then say whether the visit goes on."""
        seconds = self.site.visit.paced(seconds)
        if self.site.visit.reuse == 1:
            # Connections of one request tell something only in numbers, so the count must be reached.
            seconds = min(seconds, self.site.visit.seconds / self.site.visit.requests)
        if not self.site.is_over:
            await asyncio.sleep(min(seconds, self.site.seconds_left + 0.001))
        return not self.site.is_over

    async def close(self) -> None:
        await asyncio.gather(*self._tasks)
        for connection in self._connections:
            connection.retire()
        await asyncio.wait([connection.closed for connection in self._connections], timeout=PATIENCE_SECONDS)

"""What every service process does around its work: a loop, logs, signals and background tasks."""

import asyncio
import gc
import logging
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import uvloop

from dohwatch.runtime.logs import LogFormat, start_logging

DRAIN_S = 10

log = logging.getLogger(__name__)


def run(
    service: Callable[[], Coroutine[Any, Any, None]],
    name: str = "agent",
    log_format: LogFormat = LogFormat.TEXT,
    level: int = logging.WARNING,
) -> None:
    start_logging(name, log_format, level)
    uvloop.run(service())


def serve(
    name: str, start: Callable[[], AbstractAsyncContextManager[str]], log_format: LogFormat = LogFormat.TEXT
) -> None:
    """Run a service until it is told to stop."""

    async def service() -> None:
        stop = stop_signal()
        async with start() as address:
            log.info("%s ready on %s", name, address, extra={"address": address})
            await stop.wait()

    run(service, name, log_format, logging.INFO)


def stop_signal() -> asyncio.Event:
    """An event that SIGTERM and Ctrl-C set."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


def settle_heap() -> None:
    """Keep the collector off all that start-up loaded: walking it would pause every request for many ms."""
    gc.freeze()
    gc.set_threshold(20_000)


@asynccontextmanager
async def background(*loops: Awaitable[None]) -> AsyncIterator[None]:
    """Run endless loops beside the block. If one fails, so does the block."""
    owner = asyncio.current_task()
    assert owner is not None
    tasks = [asyncio.ensure_future(loop) for loop in loops]
    for task in tasks:
        task.add_done_callback(lambda ended: ended.cancelled() or owner.cancel())
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        for outcome in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome

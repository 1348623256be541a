"""Starts an agent on uvicorn, and drains it."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import replace

import uvicorn

from dohwatch.agent.app import create_app
from dohwatch.agent.core import Agent, AgentSettings
from dohwatch.agent.http import OneWriteProtocol
from dohwatch.edge.child import child_edge
from dohwatch.edge.server import EdgeSettings
from dohwatch.serving.process import DRAIN_S, background, settle_heap
from dohwatch.serving.wire import LOOPBACK, listen
from dohwatch_models import bundle
from dohwatch_models.split import SplitModel
from dohwatch_scheduler.edges import DEFAULT_GAMMA_S

_BACKLOG = 2048
# libuv accepts one connection a turn on each descriptor. With only one, an overload of new connections would
# queue in the kernel, where admission cannot see it.
_ACCEPTS = 16
# Longer than clients keep an idle connection, so that it is they who close it and no request is cut off.
_KEEP_ALIVE_S = 75


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the command's business: it may have an edge to stop afterwards."""
        yield


@asynccontextmanager
async def running_agent(settings: AgentSettings) -> AsyncIterator[str]:
    """Yields the URL of a ready agent. On the way out, it answers the requests that it has accepted."""
    agent = Agent(settings)
    listener = listen(settings.port)
    url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
    config = uvicorn.Config(
        create_app(agent),
        http=OneWriteProtocol,
        ws="none",
        lifespan="off",
        backlog=_BACKLOG,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=_KEEP_ALIVE_S,
        timeout_graceful_shutdown=DRAIN_S,
    )
    server = _Server(config)
    listeners = [listener, *(listener.dup() for _ in range(_ACCEPTS - 1))]
    settle_heap()
    async with background(*agent.upkeep()):
        serving = asyncio.create_task(server.serve(listeners))
        try:
            await agent.until_ready()
            yield url
        finally:
            server.should_exit = True
            await serving


@asynccontextmanager
async def running_pair(settings: AgentSettings, gamma_s: float = DEFAULT_GAMMA_S) -> AsyncIterator[str]:
    """An agent in this process, with an edge of its own in another."""
    async with AsyncExitStack() as stack:
        # Loading it here first also turns a bad model into one line, not the child's traceback.
        if isinstance(bundle.load(settings.model), SplitModel):
            edge = EdgeSettings(settings.model, gamma_s=gamma_s, threads=settings.threads)
            settings = replace(settings, edges=[await stack.enter_async_context(child_edge(edge))])
        yield await stack.enter_async_context(running_agent(settings))

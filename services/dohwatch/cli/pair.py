"""An agent with an edge of its own, for `up` and `demo`."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from dohwatch.agent.server import AgentSettings, running_agent
from dohwatch.edge.child import child_edge
from dohwatch.edge.server import EdgeSettings
from dohwatch.runtime.logs import LogFormat
from dohwatch.runtime.security.roles import Role
from dohwatch.runtime.security.rpc import Dialer
from dohwatch_models import bundle
from dohwatch_scheduler.edges import DEFAULT_GAMMA_S


@asynccontextmanager
async def running_pair(
    settings: AgentSettings, gamma_s: float = DEFAULT_GAMMA_S, log_format: LogFormat = LogFormat.TEXT
) -> AsyncIterator[str]:
    """The agent runs in this process, and the edge in another, on loopback and so without TLS."""
    async with AsyncExitStack() as stack:
        # Loading it here first also turns a bad model into one line, not the child's traceback.
        if bundle.load(settings.model).split:
            edge = EdgeSettings(settings.model, gamma_s=gamma_s, threads=settings.threads)
            address = await stack.enter_async_context(child_edge(edge, log_format))
            settings = replace(settings, edges=[address])
        yield await stack.enter_async_context(running_agent(settings, Dialer(Role.EDGE)))

"""Attaches the roll-out and the federation to a running edge."""

import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from dohwatch.edge.server import Edge
from dohwatch.federation.relay import relaying
from dohwatch.federation.upstream import Upstream
from dohwatch.rollout.follower import Follower
from dohwatch.rollout.metrics import following
from dohwatch.rollout.service import add_bundles
from dohwatch.rollout.store import FOLDER, BundleStore
from dohwatch.runtime.security.roles import Role
from dohwatch.runtime.security.rpc import Dialer
from dohwatch_common.errors import InputError


@asynccontextmanager
async def relaying_bundles(cloud: str | None, edge: Edge) -> AsyncIterator[None]:
    """An edge with a state serves the releases in it, and with a cloud also takes that cloud's."""
    state, credentials = edge.settings.state, edge.settings.credentials
    if state is None:
        if cloud:
            raise InputError("--cloud needs --state, to keep the bundles that it publishes")
        yield
        return
    async with AsyncExitStack() as stack:
        sources = {}
        if cloud:
            sources[cloud] = await stack.enter_async_context(Dialer(Role.CLOUD, credentials).channel(cloud))
        store = BundleStore(state / FOLDER)
        add_bundles(edge.server, store, credentials)
        follower = Follower(store, lambda: sources, edge.service.hold, credentials, both=True)
        await stack.enter_async_context(following(follower, edge.registry))
        yield


@asynccontextmanager
async def aggregating(edge: Edge, *, cloud: str, terminals: int) -> AsyncIterator[None]:
    """A feature of `dohwatch edge`."""
    settings = edge.settings
    # Without a certificate, its state tells it from other edges and is the same after a restart.
    name = f"{socket.gethostname()}:{settings.state.resolve() if settings.state else settings.port}"
    upstream = Upstream(Dialer(Role.CLOUD, settings.credentials), cloud, name)
    async with relaying(edge.server, edge.registry, upstream, terminals):
        yield

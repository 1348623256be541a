"""The edge's part in a federation: it passes each round down, and its terminals' joint update up."""

import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import grpc
from prometheus_client import CollectorRegistry

from dohwatch.federation.tier import Tier
from dohwatch.federation.upstream import Upstream
from dohwatch.security.roles import Role
from dohwatch.security.rpc import Dialer
from dohwatch.serving.process import background
from dohwatch_models.federated.aggregators import Aggregator

if TYPE_CHECKING:
    from dohwatch.edge.server import Edge

log = logging.getLogger(__name__)


@asynccontextmanager
async def aggregating(edge: "Edge", *, cloud: str, terminals: int) -> AsyncIterator[None]:
    """A feature of `dohwatch edge`."""
    settings = edge.settings
    # Without a certificate, its state tells it from other edges and is the same after a restart.
    name = f"{socket.gethostname()}:{settings.state.resolve() if settings.state else settings.port}"
    upstream = Upstream(Dialer(Role.CLOUD, settings.credentials), cloud, name)
    async with relaying(edge.server, edge.registry, upstream, terminals):
        yield


@asynccontextmanager
async def relaying(
    server: grpc.aio.Server, registry: CollectorRegistry, upstream: Upstream, terminals: int
) -> AsyncIterator[None]:
    tier = Tier(server, Role.TERMINAL, terminals, registry)
    async with upstream, background(_relay(tier, upstream)):
        yield


async def _relay(tier: Tier, upstream: Upstream) -> None:
    aggregate = Aggregator()
    while True:
        await tier.wanted()  # or the cloud would wait in each round for an edge with too few terminals
        opened, plan = await upstream.next()
        if (updates := await tier.gather(opened, plan.patience_s)) is None:
            continue
        granted = await upstream.claim(opened, updates)
        own = {name: update for name, update in updates.items() if name in granted}
        if len(own) < tier.quorum:
            log.warning("round %d has closed, or these terminals voted at another edge", opened.number)
            await upstream.abstain(opened)
            continue
        joint = aggregate(own, plan.edge_rule, plan.edge_noise)
        tier.left_out.inc(len(aggregate.left_out))
        await upstream.submit(opened, joint)

"""The edge's part in a federation: it passes each round down, and its terminals' joint update up."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc
from prometheus_client import CollectorRegistry

from dohwatch.federation.tier import Tier
from dohwatch.federation.upstream import Upstream
from dohwatch.runtime.process import background
from dohwatch.runtime.security.roles import Role
from dohwatch_models.federated.aggregators import Aggregator

log = logging.getLogger(__name__)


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

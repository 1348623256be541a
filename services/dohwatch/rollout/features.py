"""Attaches the roll-out to a running edge or agent."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dohwatch.rollout.follower import Follower
from dohwatch.rollout.service import add_bundles
from dohwatch.rollout.shelf import FOLDER, Shelf
from dohwatch.security.roles import Role
from dohwatch.security.rpc import Dialer
from dohwatch.serving.process import background
from dohwatch_common.errors import InputError

if TYPE_CHECKING:
    from dohwatch.agent.core import Agent
    from dohwatch.edge.server import Edge


@asynccontextmanager
async def relaying_bundles(cloud: str | None, edge: "Edge") -> AsyncIterator[None]:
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
        shelf = Shelf(state / FOLDER)
        add_bundles(edge.server, shelf, credentials)
        follower = Follower(shelf, lambda: sources, edge.service.hold, credentials, both=True)
        await stack.enter_async_context(_following(follower, edge.registry))
        yield


@asynccontextmanager
async def taking_bundles(agent: "Agent") -> AsyncIterator[None]:
    settings, pipeline = agent.settings, agent.pipeline
    if settings.state is None:
        raise InputError("--take-bundles needs --state, to keep them across restarts")
    if pipeline is None:
        raise InputError("--take-bundles needs a split model, such as compact")
    pipeline.fleet.any_bundle = True
    follower = Follower(
        Shelf(settings.state / FOLDER),
        pipeline.fleet.channels,
        lambda models: pipeline.use(models[0]),
        settings.credentials,
        both=False,
    )
    async with _following(follower, agent.registry):
        yield


@asynccontextmanager
async def _following(follower: Follower, registry: CollectorRegistry) -> AsyncIterator[None]:
    registry.register(_Metrics(follower))
    async with background(follower.run()):
        yield


class _Metrics(Collector):
    def __init__(self, follower: Follower) -> None:
        self._follower = follower

    def collect(self) -> Iterator[Metric]:
        release, refusals = self._follower.in_force, self._follower.refusals
        yield GaugeMetricFamily("dohwatch_release", "Serial in force, or 0", release.serial if release else 0)
        yield CounterMetricFamily("dohwatch_releases_refused", "Releases that failed a check", refusals)

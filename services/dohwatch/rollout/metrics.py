"""Runs a follower beside a service, and reports on it."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dohwatch.rollout.follower import Follower
from dohwatch.runtime.process import background


@asynccontextmanager
async def following(follower: Follower, registry: CollectorRegistry) -> AsyncIterator[None]:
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

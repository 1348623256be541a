"""Attaches the store of flows to a running agent."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from dohwatch.agent.core import Agent
from dohwatch.labelling.keeper import Keeper
from dohwatch.labelling.store import FOLDER
from dohwatch.serving.process import background
from dohwatch_common.errors import InputError


@asynccontextmanager
async def keeping_flows(capacity: int, agent: Agent) -> AsyncIterator[None]:
    state, pipeline = agent.settings.state, agent.pipeline
    if state is None:
        raise InputError("--keep-flows needs --state, to keep them in")
    if pipeline is None:
        raise InputError("--keep-flows needs a model that reads records, such as compact")
    pipeline.keeper = keeper = Keeper(state / FOLDER, capacity, lambda: pipeline.judge.resolvers)
    agent.registry.register(_Metrics(keeper))
    async with background(keeper.run()):
        yield


class _Metrics(Collector):
    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily("dohwatch_store_kept", "Connections added to the store", self._keeper.kept)
        yield CounterMetricFamily(
            "dohwatch_store_skipped", "Flows that it had no time or disk for", self._keeper.skipped
        )

"""What an agent's routes ask of either kind of model, and the plain answer for one that is not split."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from dohwatch.detect.lists import Lists
from dohwatch.detect.result import Result
from dohwatch.inference.classifier import Classifier
from dohwatch.inference.placement import account
from dohwatch.schema import MAX_FLOWS
from dohwatch_flows.flow import Flow
from dohwatch_models import bundle


class Overloaded(Exception):
    def __init__(self, detail: str, retry_s: float) -> None:
        super().__init__(detail)
        self.retry_s = retry_s


class Engine(Protocol):
    @property
    def model(self) -> bundle.Model:
        """The one in force."""

    @property
    def edges(self) -> dict[str, bool]:
        """Whether each known edge is in use."""

    @property
    def ready(self) -> asyncio.Event:
        """Set once each edge has been tried."""

    def upkeep(self) -> list[Awaitable[None]]:
        """Loops that must run for as long as the agent serves."""

    def classify(self, flows: Sequence[Flow], deadline_ms: float | None) -> Awaitable[list[Result]]:
        """Raises `Overloaded`, or admits the flows."""


class Unscheduled:
    """An `Engine` for a model that has no tail to offload. Each request runs in a thread."""

    def __init__(self, model: bundle.Model, lists: Callable[[], Lists]) -> None:
        self.model = model
        self.edges: dict[str, bool] = {}
        self.ready = asyncio.Event()
        self.ready.set()
        self._lists = lists
        self._flows = 0

    def upkeep(self) -> list[Awaitable[None]]:
        return []

    async def classify(self, flows: Sequence[Flow], deadline_ms: float | None) -> list[Result]:
        if self._flows > MAX_FLOWS:
            raise Overloaded("the queue is full", 1)
        self._flows += len(flows)
        try:
            return account(await asyncio.to_thread(Classifier(self.model, self._lists()).classify, flows), [])
        finally:
            self._flows -= len(flows)

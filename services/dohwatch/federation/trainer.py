"""Answers rounds with private gradients, for as long as the budget lasts."""

import asyncio
import hashlib
import logging
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from dohwatch.federation.tier import packed, unpacked
from dohwatch.federation.upstream import Task, Upstream
from dohwatch.runtime.security.rpc import Dialer
from dohwatch_common.errors import InputError
from dohwatch_models.federated.aggregators import Vector
from dohwatch_models.federated.ledger import Budget, Ledger, Spending
from dohwatch_models.federated.plan import Layers, Plan
from dohwatch_models.federated.records import Records
from dohwatch_models.federated.trainable import Trainable
from dohwatch_models.training.federated import accounting
from dohwatch_models.training.federated.gradients import ClippedGradients

Source = Callable[[Trainable], Records]  # the flows as they are now

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TerminalSettings:
    edge: str
    dialer: Dialer
    model: str | Path
    state: Path
    budget: Budget
    noise: float | None = None  # by default, what makes the budget last to the federation's end
    sensitivity: int = 1  # by how many clipped gradients one connection can move a sum


class Terminal:
    """It takes only weights from above. Graphs from there could make one flow move another's gradient."""

    def __init__(self, settings: TerminalSettings, source: Source) -> None:
        self._settings, self._source = settings, source
        self._ledger = Ledger(settings.state)
        self._clipper = ClippedGradients(Trainable.open(settings.model, Layers.KERNEL))
        source(self._clipper.trainable)  # so that unusable data is refused at once
        self._plan: Plan | None = None
        self._allowed = Spending(0, 1, 0)
        self._left = 0

    async def run(self) -> None:
        """Returns when a round comes that the budget cannot pay for."""
        settings = self._settings
        # The name of a terminal without a certificate. It shows nothing, and a restart keeps it.
        name = hashlib.sha256(f"{socket.gethostname()}:{settings.state.resolve()}".encode()).hexdigest()[:16]
        async with Upstream(settings.dialer, settings.edge, name) as upstream:
            while True:
                task = await upstream.next()
                if (update := await asyncio.to_thread(self.answer, task)) is None:
                    return
                await upstream.submit(task.round, update)

    def answer(self, task: Task) -> Vector | None:
        opened, plan = task
        if plan != self._plan:
            self._clipper = ClippedGradients(Trainable.open(self._settings.model, plan.layers), plan.gains)
        trainable = self._clipper.trainable
        if opened.model != trainable.family or len(opened.weights) != len(packed(trainable.weights)):
            raise InputError(
                f"the federation trains another model than {trainable.manifest.name!r}: "
                "give the cloud's --model, or any bundle that it has published"
            )
        if plan != self._plan or not self._left:
            self._plan = plan
            self._allow(plan, max(plan.rounds - opened.number + 1, 1))
        if not self._left:
            return None
        records, noise = self._source(trainable), self._allowed.noise
        self._ledger.spend(noise, plan.sample_rate)
        self._left -= 1
        scale = noise * self._settings.sensitivity
        return self._clipper.update(unpacked(opened.weights), records, plan.sample_rate, scale)

    def _allow(self, plan: Plan, rounds: int) -> None:
        budget, history = self._settings.budget, self._ledger.history
        self._allowed = accounting.allowance(budget, history, plan, rounds, self._settings.noise)
        self._left = self._allowed.steps
        spent = f"epsilon {accounting.epsilon_of(history, budget.delta):.3f} of {budget.epsilon:g} is spent"
        if self._left:
            log.info("%s; taking part in %d rounds, at noise %g", spent, self._left, self._allowed.noise)
            if log.isEnabledFor(logging.INFO):
                pair = accounting.pair_epsilon_of(self._allowed.after(history), budget.delta)
                log.info(
                    "a connection that shares a record, or is split over two, will have epsilon %.3f", pair
                )
        else:
            log.warning("%s, so training stops", spent)

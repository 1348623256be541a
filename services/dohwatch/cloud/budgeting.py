"""Decides what a federation on one machine may spend, given what its connections have spent before."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dohwatch.federation.runs import Past, RunLog
from dohwatch_common.errors import InputError
from dohwatch_models.features import Ints
from dohwatch_models.federated.ledger import Budget, History, Ledger, Spending
from dohwatch_models.federated.plan import Plan
from dohwatch_models.federated.records import Labelled
from dohwatch_models.training.federated import accounting

FEW_CONNECTIONS = 1000  # below this, the noise drowns most of what they teach

log = logging.getLogger(__name__)


def terminal_folder(state: Path, terminal: int) -> Path:
    return state / f"terminal-{terminal + 1}"


@dataclass(frozen=True)
class Account:
    """The budget of one run, with the connections that can pay for it."""

    state: Path
    budget: Budget
    pasts: list[Past]
    noise: float

    @property
    def rows(self) -> Ints:
        return np.sort(np.concatenate([past.rows for past in self.pasts]))

    def most_spent(self, *, lifetime: bool = False) -> History:
        """The steps of the connection that has spent most: on this budget, or on all that it has had."""
        own = _own_history(self.state, self.budget)
        histories = {(past.lifetime if lifetime else past.history) + own for past in self.pasts}
        return accounting.costliest(histories, self.budget.delta)


@contextmanager
def booked(
    runs: RunLog, data: Labelled, state: Path, terminals: int, budget: Budget, plan: Plan, done: int
) -> Iterator[Account]:
    """For the rounds of `plan` after the first `done`. What is not spent in the end is given back."""
    own, left = _own_history(state, budget), max(plan.rounds - done, 0)
    if (spent := accounting.epsilon_of(own, budget.delta)) > budget.epsilon:
        raise InputError(f"{state} has spent epsilon {spent:.3f} already, more than {budget.epsilon:g}")
    with runs.locked():
        pasts = runs.pasts(data)
        pasts = _able_to_pay(pasts, own, data, budget) if left else pasts
        # Terminals know only their own ledgers, so the noise has to allow for the steps of other runs.
        others = {past.history + own for past in pasts if past.history}
        noise = max(
            [accounting.noise_for(budget, plan.sample_rate, plan.rounds)]
            + [accounting.noise_for(budget, plan.sample_rate, left, each) for each in others if left]
        )
        if math.isinf(noise):
            raise InputError(f"epsilon {budget.epsilon:g} cannot pay for {plan.rounds} rounds")
        account = Account(state, budget, pasts, noise)
        runs.book(data.take(account.rows), (*own, Spending(noise, plan.sample_rate, left)))
    try:
        # Another --seed or --terminals moves connections between terminals, so all go on from one ledger.
        for terminal in range(terminals):
            Ledger(terminal_folder(state, terminal)).continue_from(own)
        yield account
    finally:
        runs.settle(_own_history(state, budget))


def _own_history(state: Path, budget: Budget) -> History:
    histories = {tuple(Ledger(folder).history) for folder in state.glob("terminal-*")}
    return accounting.costliest(histories or {()}, budget.delta)


def _able_to_pay(pasts: list[Past], own: History, data: Labelled, budget: Budget) -> list[Past]:
    """Leaves out the connections whose budget other runs have spent, unless too few would remain."""
    able = [past for past in pasts if not (past.history and accounting.is_spent(budget, past.history + own))]
    kept, total = (sum(len(set(data.connection[past.rows])) for past in some) for some in (able, pasts))
    if kept < min(total - kept, FEW_CONNECTIONS):
        most = max(accounting.epsilon_of(past.history + own, budget.delta) for past in pasts)
        raise InputError(
            f"{total - kept:,} of these {total:,} connections have spent their budget in earlier runs: up to "
            f"epsilon {most:.3f}, of {budget.epsilon:g}. A higher --epsilon continues that ledger; "
            "--new-budget starts another, and the two add up"
        )
    if kept < total:
        log.warning("leaving out %d connections that have spent their budget in earlier runs", total - kept)
    return able

"""A connection's ledger follows it from one run of `federate` to the next."""

from contextlib import contextmanager
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from dohwatch.cloud.budgeting import booked, terminal_folder
from dohwatch.federation.runs import RunLog, log_folder
from dohwatch_common.errors import InputError
from dohwatch_models.federated.ledger import Budget, Ledger
from dohwatch_models.federated.plan import Plan
from tests.models.federated.samples import flows, rows
from tests.models.training.federated.test_accounting import by_another_library

PLAN = Plan(4, sample_rate=1)


@pytest.fixture
def start(tmp_path):
    numbers = count()

    @contextmanager
    def started(data, epsilon=1, *, state=None, new_budget=False, terminals=1, done=0, steps=PLAN.rounds):
        (folder := tmp_path / (state or str(next(numbers)))).mkdir(exist_ok=True)
        runs = RunLog(log_folder(None), folder, new_budget=new_budget)
        with booked(runs, data, folder, terminals, Budget(epsilon), PLAN, done) as account:
            for _ in range(steps):
                Ledger(terminal_folder(folder, terminals - 1)).spend(account.noise, PLAN.sample_rate)
            yield account

    return started


@pytest.fixture
def federate(start):
    def finished(*arguments, **options):
        with start(*arguments, **options) as account:
            return account

    return finished


@pytest.mark.parametrize("data", [rows(), flows()], ids=["rows", "flows"])
def test_the_same_connections_are_recognised_by_their_names_or_by_their_values(data, federate):
    federate(data)
    backwards = data.take(np.arange(len(data))[::-1])
    renamed = replace(backwards, connection=data.connection + np.uint64(10**6))
    other_slices = replace(rows(len(data), seed=1), connection=data.connection)
    for again in (backwards, renamed, other_slices):
        with pytest.raises(InputError, match="spent their budget in earlier runs"):
            federate(again)


def test_a_higher_epsilon_continues_the_ledger_and_a_new_budget_starts_another(federate):
    first = federate(rows())
    higher = federate(rows(), 2)
    assert [each.noise for each in higher.most_spent()] == [first.noise, higher.noise]
    assert 1.9 < by_another_library(higher.most_spent()) <= 2
    anew = federate(rows(), new_budget=True)
    assert anew.most_spent() == first.most_spent()
    assert anew.most_spent(lifetime=True) == higher.most_spent() + first.most_spent()
    assert federate(rows(), 2).noise == higher.noise


def test_new_connections_have_their_own_budget_and_spent_ones_are_left_out(federate):
    first = federate(rows().take(np.arange(20)))
    second = federate(rows())
    assert (second.rows.tolist(), second.noise) == (list(range(20, 60)), first.noise)


def test_a_run_without_privacy_spends_every_budget(federate):
    federate(rows(), np.inf)
    federate(rows(), np.inf)
    with pytest.raises(InputError, match="epsilon inf, of 8"):
        federate(rows(), 8)


def test_a_run_holds_its_whole_budget_until_it_ends_and_then_gives_back_the_rest(start, federate):
    with start(rows(), steps=0) as first, pytest.raises(InputError, match="earlier runs"):
        federate(rows())
    assert federate(rows()).noise == first.noise


def test_a_state_goes_on_from_its_costliest_ledger_and_pays_for_no_step_twice(federate):
    federate(rows(), state="kept", steps=3)
    resumed = federate(rows(), state="kept", terminals=2, done=3, steps=1)
    assert [each.steps for each in resumed.most_spent()] == [4]
    with pytest.raises(InputError, match=r"already, more than 0\.5"):
        federate(rows(seed=1), 0.5, state="kept")


def test_a_user_without_a_state_folder_must_name_one(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", "/dev/null")
    assert log_folder(tmp_path).parent == tmp_path
    with pytest.raises(InputError, match="--state DIR"):
        log_folder(None)

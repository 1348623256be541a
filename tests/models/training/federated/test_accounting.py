import math
import shutil
from pathlib import Path

import dp_accounting
import pytest
from dp_accounting.pld import PLDAccountant

from dohwatch.federation.sources import STORE_SENSITIVITY
from dohwatch_common.errors import InputError
from dohwatch_models.federated.ledger import FILE, Budget, Ledger, Spending
from dohwatch_models.federated.plan import Plan
from dohwatch_models.training.federated.accounting import allowance, epsilon_of, noise_for, pair_epsilon_of

STORED = Path(__file__).with_name("stored")


def by_another_library(history, delta=1e-5, **options):
    accountant = PLDAccountant(**options, value_discretization_interval=1e-3)
    for each in history:
        step = dp_accounting.PoissonSampledDpEvent(
            each.sample_rate, dp_accounting.GaussianDpEvent(each.noise)
        )
        accountant.compose(step, each.steps)
    return accountant.get_epsilon(delta)


@pytest.mark.parametrize(
    "history",
    [
        [Spending(1.5, 0.04, 2250)],
        [Spending(2.596, 0.1, 300)],
        [Spending(8, 1, 20)],
        [Spending(3, 0.1, 100), Spending(1.2, 0.02, 400)],
    ],
)
def test_epsilon_is_just_above_that_of_dp_accounting(history):
    assert 0 <= epsilon_of(history, 1e-5) - by_another_library(history) < 0.04


def test_twice_the_noise_covers_a_connection_that_pushes_another_out():
    replaced = dp_accounting.NeighboringRelation.REPLACE_ONE
    found = by_another_library([Spending(2.596 * STORE_SENSITIVITY, 0.1, 300)], neighboring_relation=replaced)
    assert 2.5 < found <= epsilon_of([Spending(2.596, 0.1, 300)], 1e-5)


def test_the_pair_epsilon_covers_a_connection_that_shares_a_record():
    history = [Spending(2.596, 0.1, 300)]
    found = by_another_library(history, neighboring_relation=dp_accounting.NeighboringRelation.REPLACE_ONE)
    assert found <= pair_epsilon_of(history, 1e-5) < 1.25 * found
    assert pair_epsilon_of([], 1e-5) == 0
    assert pair_epsilon_of([Spending(0, 0.1, 1)], 1e-5) == math.inf


def test_a_known_value_and_the_extremes():
    assert epsilon_of([Spending(1.5, 0.04, 2250)], 1e-5) == pytest.approx(6.78, abs=0.03)
    assert epsilon_of([], 1e-5) == 0
    assert epsilon_of([Spending(0, 0.1, 1), Spending(5, 0.1, 1)], 1e-5) == math.inf


@pytest.mark.parametrize(
    ("epsilon", "delta", "rate", "steps"), [(1, 1e-5, 0.1, 50), (0.1, 1e-9, 1, 3), (200, 0.01, 0.1, 300)]
)
def test_the_noise_spends_nearly_all_of_a_budget_and_no_more(epsilon, delta, rate, steps):
    noise = noise_for(Budget(epsilon, delta), rate, steps)
    assert 0.97 * epsilon < epsilon_of([Spending(noise, rate, steps)], delta) <= epsilon


def test_a_given_noise_buys_steps_up_to_the_budget():
    steps = allowance(Budget(1), [], Plan(40), 40, noise=2).steps
    assert epsilon_of([Spending(2, 0.1, steps)], 1e-5) <= 1 < epsilon_of([Spending(2, 0.1, steps + 1)], 1e-5)


def test_a_restart_keeps_the_noise_and_refunds_nothing():
    first = allowance(Budget(1), [], Plan(20), 20)
    assert allowance(Budget(1), [Spending(first.noise, 0.1, 8)], Plan(20), 12) == Spending(
        first.noise, 0.1, 12
    )
    assert allowance(Budget(1), [first], Plan(20), 20).steps == 0
    assert allowance(Budget(1), [Spending(0, 0.1, 1)], Plan(20), 20).steps == 0
    assert allowance(Budget(1), [], Plan(20), 2) == Spending(first.noise, 0.1, 2)  # it joins late


@pytest.mark.parametrize("given", [(0,), (-1,), (math.nan,), (1e6,), (3, 0), (3, 1), (3, math.nan)])
def test_a_senseless_budget_is_refused(given):
    with pytest.raises(InputError, match="give"):
        Budget(*given)


def test_a_stored_ledger_of_format_1_is_read_and_added_to(tmp_path):
    shutil.copy(STORED / "ledger-format-1.json", tmp_path / FILE)
    Ledger(tmp_path).spend(4, 0.05)
    Ledger(tmp_path).spend(5, 0.05)
    assert Ledger(tmp_path).history == [Spending(2.5, 0.1, 120), Spending(4, 0.05, 8), Spending(5, 0.05, 1)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "damaged"),
        ('{"format": 1}', "damaged"),
        ('{"format": 1, "history": [{"noise": 1, "sample_rate": 0.1, "steps": -5}]}', "damaged"),
        ('{"format": 2}', "format 2"),
    ],
)
def test_an_unreadable_ledger_is_never_taken_for_an_empty_one(text, cause, tmp_path):
    (tmp_path / FILE).write_text(text)
    with pytest.raises(InputError, match=cause):
        Ledger(tmp_path)

"""What steps cost in ε, by Opacus's accountants, and what noise or how many steps a budget affords."""

import math
import warnings
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache

from opacus.accountants import PRVAccountant, RDPAccountant

from dohwatch_models.federated.ledger import Budget, History, Spending
from dohwatch_models.federated.plan import MOST_NOISE, Plan

# Past this, the PRV accountant's grid takes gigabytes. Rényi's bound is looser, but as true.
_LARGEST_FOR_PRV = 40.0
_ORDERS = [1 + tenth / 10 for tenth in range(1, 100, 3)] + [12, 16, 24, 32, 48, 64, 128, 256, 512]
_LEAST_NOISE = 0.1
_CLOSE = 0.99  # of the budget: a search may stop here
_MOST_TRIALS = 30
_NEARLY_SPENT = 0.9


def epsilon_of(history: Sequence[Spending], delta: float) -> float:
    """An upper bound."""
    return _epsilon_of(tuple(history), delta)


@lru_cache
def _epsilon_of(history: History, delta: float) -> float:
    entries = [(each.noise, each.sample_rate, each.steps) for each in history if each.steps]
    if not entries:
        return 0.0
    if not all(noise for noise, _, _ in entries):
        return math.inf
    renyi, exact = RDPAccountant(), PRVAccountant()
    renyi.history = exact.history = entries
    # They warn that other orders might give a tighter bound, and of the logarithm of zero at rate 1.
    with warnings.catch_warnings(action="ignore"):
        bound = float(renyi.get_epsilon(delta, alphas=_ORDERS))
        if bound > _LARGEST_FOR_PRV:
            return bound
        error = min(max(bound / 300, 0.002), 0.05)
        try:
            return max(min(bound, float(exact.get_epsilon(delta, eps_error=error))), 0.0)
        except (RuntimeError, ValueError):  # its grid cannot resolve so small a loss, or so small a δ
            return max(bound, 0.0)


def pair_epsilon_of(history: Sequence[Spending], delta: float) -> float:
    """An upper bound for two records together, and so for any change within one record.

    By group privacy, (ε, δ) for one record gives (2ε, (1 + e^ε)δ) for two.
    """
    allowed = epsilon_of(history, delta)
    while (allowed := 1.25 * allowed) < _LARGEST_FOR_PRV:
        if (found := epsilon_of(history, delta / (1 + math.exp(allowed)))) <= allowed:
            return 2 * found
        allowed = found
    return math.inf


def costliest(histories: Collection[History], delta: float) -> History:
    return max(histories, key=lambda history: epsilon_of(history, delta))


def is_spent(budget: Budget, history: Sequence[Spending]) -> bool:
    """The last of a budget would buy only useless updates."""
    finite = math.isfinite(budget.epsilon)
    return finite and epsilon_of(history, budget.delta) >= _NEARLY_SPENT * budget.epsilon


def noise_for(budget: Budget, sample_rate: float, steps: int, history: Sequence[Spending] = ()) -> float:
    """A multiplier at which `steps` more spend nearly all that is left, or infinity if there is none."""
    if math.isinf(budget.epsilon):
        return 0.0
    steps = max(steps, 1)

    def share(noise: float) -> float:
        return epsilon_of([*history, Spending(noise, sample_rate, steps)], budget.delta) / budget.epsilon

    # Exact for many steps with little noise each, and close enough to start from otherwise.
    guess = sample_rate * math.sqrt(2 * steps * math.log(1 / budget.delta)) / budget.epsilon
    return _search(share, min(max(guess, 1.0), MOST_NOISE))


def _search(share: Callable[[float], float], noise: float) -> float:
    """By secants on logarithms, since each trial takes a noticeable part of a second."""
    low, high, slope = _LEAST_NOISE, math.inf, -1.2
    earlier: tuple[float, float] | None = None
    for _ in range(_MOST_TRIALS):
        spent = min(max(share(noise), 1e-9), 1e9)
        low, high = (low, noise) if spent <= 1 else (noise, high)
        if _CLOSE <= spent <= 1 or high <= low * 1.002 or low >= MOST_NOISE:
            break
        if earlier and earlier[0] != noise:
            slope = min(math.log(spent / earlier[1]) / math.log(noise / earlier[0]), -0.1)
        earlier = noise, spent
        noise *= min(max(((1 + _CLOSE) / 2 / spent) ** (1 / slope), 0.5), 8)
        if not low < noise < high:
            noise = math.sqrt(low * min(high, MOST_NOISE))
        noise = min(float(f"{noise:.4g}"), MOST_NOISE)
    return high


def affordable(budget: Budget, history: Sequence[Spending], wanted: Spending) -> int:
    """How many of the wanted steps keep the total within the budget."""

    def too_many(steps: int) -> bool:
        more = Spending(wanted.noise, wanted.sample_rate, steps)
        return epsilon_of(more.after(history), budget.delta) > budget.epsilon

    if not too_many(wanted.steps):
        return wanted.steps
    return 0 if too_many(1) else bisect_left(range(1, wanted.steps), True, key=too_many)


def allowance(
    budget: Budget, history: Sequence[Spending], plan: Plan, left: int, noise: float | None = None
) -> Spending:
    """The steps that a terminal may take in the `left` rounds of a federation, and at what noise."""
    if noise is None and history and history[-1].noise and math.isfinite(budget.epsilon):
        resumed = left < plan.rounds and history[-1].sample_rate == plan.sample_rate
        if resumed or is_spent(budget, history):
            noise = history[-1].noise
    if noise is None:  # for the whole federation, or one who joins late would spend all on the last rounds
        noise = noise_for(budget, plan.sample_rate, plan.rounds, history)
    if math.isinf(noise):
        return Spending(MOST_NOISE, plan.sample_rate, 0)
    return Spending(
        noise, plan.sample_rate, affordable(budget, history, Spending(noise, plan.sample_rate, left))
    )

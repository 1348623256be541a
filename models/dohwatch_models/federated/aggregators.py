"""Rules that turn the members' updates into one. An edge and the cloud use the same ones."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from dohwatch_models.federated import randomness
from dohwatch_models.federated.plan import Rule

Vector = NDArray[np.float64]
Matrix = NDArray[np.float64]  # a row for each member

CLIP = 1.0  # the longest that one connection's gradient can be, and so the unit of all noise

_MEMORY = 0.9  # of a member's running average, from round to round
_OUTLYING = 1.3  # times the typical distance between running averages


def tolerated(members: int) -> int:
    """The faulty members that Krum and the trimmed mean allow for: a quarter, or one of three."""
    return max(members // 4, int(members >= 3))


def distances(updates: Matrix) -> Matrix:
    products = updates @ updates.T
    squares = np.diag(products)
    return np.asarray(np.sqrt(np.maximum(squares[:, None] + squares - 2 * products, 0)))


def fedavg(updates: Matrix) -> Vector:
    """Terminals send sums, so a plain mean already weighs each by its data."""
    return np.asarray(updates.mean(0))


def medoid(updates: Matrix) -> Vector:
    """The paper's equation 7."""
    return np.asarray(updates[distances(updates).sum(1).argmin()])


def krum(updates: Matrix) -> Vector:
    neighbours = max(len(updates) - tolerated(len(updates)) - 2, 1)
    nearest = np.sort(distances(updates), 1)[:, 1 : neighbours + 1]
    return np.asarray(updates[np.square(nearest).sum(1).argmin()])


def trimmed_mean(updates: Matrix) -> Vector:
    cut = tolerated(len(updates))
    return np.asarray(np.sort(updates, 0)[cut : len(updates) - cut].mean(0))


_STATELESS: dict[Rule, Callable[[Matrix], Vector]] = {
    Rule.FEDAVG: fedavg,
    Rule.MEDOID: medoid,
    Rule.KRUM: krum,
    Rule.TRIMMED_MEAN: trimmed_mean,
}


def cloud_rule_for(edge_rule: Rule) -> Rule:
    """The paper's cloud takes the mean of its edges' medoids."""
    return Rule.FEDAVG if edge_rule == Rule.MEDOID else edge_rule


class Aggregator:
    """One tier's rule, with what it remembers of its members."""

    def __init__(self) -> None:
        self.left_out: list[str] = []  # by `filtered`, in the last round
        self._history: dict[str, tuple[Vector, float]] = {}  # a decaying sum, and the sum of its weights

    def __call__(self, updates: Mapping[str, NDArray[np.floating]], rule: Rule, noise: float = 0.0) -> Vector:
        """`noise` is a multiplier, as if on the members' sum. No guarantee rests on it."""
        stacked = np.array(list(updates.values()), np.float64)
        joint = self._filtered(list(updates), stacked) if rule == Rule.FILTERED else _STATELESS[rule](stacked)
        return joint + randomness.normal(len(joint)) * (noise * CLIP / len(updates)) if noise else joint

    def _filtered(self, names: list[str], updates: Matrix) -> Vector:
        """The mean, with no update longer than the median one, and without members that keep apart.

        In one round, privacy noise hides who is wrong, and a member that adds none looks the most
        central. Over rounds the noise averages out and a steady pull does not, so distances are taken
        between running averages.
        """
        lengths = np.linalg.norm(updates, axis=1)
        updates = updates * np.minimum(np.median(lengths) / np.maximum(lengths, 1e-30), 1)[:, None]
        remembered = {}
        for name, update in zip(names, updates, strict=True):
            total, weight = self._history.get(name, (np.zeros_like(update), 0.0))
            remembered[name] = _MEMORY * total + update, _MEMORY * weight + 1
        self._history = remembered
        averages = np.array([total / weight for total, weight in remembered.values()])
        # How far each must reach to have a majority around it.
        reach = np.sort(distances(averages), 1)[:, len(names) // 2]
        kept = reach <= _OUTLYING * np.median(reach)
        self.left_out = [name for name, stays in zip(names, kept, strict=True) if not stays]
        return fedavg(updates[kept])

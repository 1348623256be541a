"""Rules that turn the members' updates into one. An edge and the cloud use the same ones."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from dohwatch_models.federated import randomness
from dohwatch_models.federated.plan import MOST_MEMBERS, Rule

Vector = NDArray[np.float64]
Matrix = NDArray[np.float64]  # a row for each member

CLIP = 1.0  # the longest that one connection's gradient can be, and so the unit of all noise

_MEMORY = 0.9  # of a member's running average, from round to round
_LONG_MEMORY = 0.99  # of how well two members' averages agree
_OPPOSING = -0.7  # times the typical agreement. Nearer 0, members that only know more are left out too
_CHANCE = 0.5  # over the root of the width: noise alone gives such a cosine, so it is not opposition
# No update is shortened below this. Without noise, most members may have nothing to say, and a median of 0.
_ALWAYS_ALLOWED = 32 * CLIP
_TINY = 1e-30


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


class _Standing:
    """How well each two members have agreed.

    In one round, privacy noise hides who is wrong, and a member that adds none looks the most central.
    Over rounds the noise averages out and a steady pull does not, so running averages are compared, and
    by direction, since independent noise adds to every distance but to no inner product.
    """

    def __init__(self, width: int) -> None:
        self.rows: dict[str, int] = {}  # an absence does not clear a member's record
        self.averages = np.zeros((0, width))
        self._agreement = np.zeros((2, 0, 0))  # a decaying sum of cosines, and the sum of its weights

    def kept(self, names: list[str], updates: Matrix) -> NDArray[np.bool_]:
        """All but those that steadily oppose the majority."""
        rows = [self.rows.setdefault(name, len(self.rows)) for name in names]
        if new := len(self.rows) - len(self.averages):
            self.averages = np.pad(self.averages, ((0, new), (0, 0)))
            self._agreement = np.pad(self._agreement, ((0, 0), (0, new), (0, new)))
        self.averages[rows] = averages = _MEMORY * self.averages[rows] + (1 - _MEMORY) * updates
        directions = averages / np.maximum(np.linalg.norm(averages, axis=1, keepdims=True), _TINY)
        pairs, (cosines, weights) = np.ix_(rows, rows), self._agreement
        cosines[pairs] = _LONG_MEMORY * cosines[pairs] + directions @ directions.T
        weights[pairs] = _LONG_MEMORY * weights[pairs] + 1
        # Agreement with the member that completes its majority, so a minority cannot vouch for itself.
        support = -np.sort(-cosines[pairs] / weights[pairs], 1)[:, len(rows) // 2]
        typical = np.median(support)
        least = min(_OPPOSING * typical, -_CHANCE / np.sqrt(updates.shape[1]))
        return np.asarray((support >= least) | (typical <= 0))


class Aggregator:
    """One tier's rule, with what it remembers of its members."""

    def __init__(self) -> None:
        self.left_out: list[str] = []  # by `filtered`, in the last round
        self._standing = _Standing(0)

    def __call__(self, updates: Mapping[str, NDArray[np.floating]], rule: Rule, noise: float = 0.0) -> Vector:
        """`noise` is a multiplier, as if on the members' sum. No guarantee rests on it."""
        stacked, self.left_out = np.array(list(updates.values()), np.float64), []
        joint = self._filtered(list(updates), stacked) if rule == Rule.FILTERED else _STATELESS[rule](stacked)
        return joint + randomness.normal(len(joint)) * (noise * CLIP / len(updates)) if noise else joint

    def _filtered(self, names: list[str], updates: Matrix) -> Vector:
        """The mean, with long updates cut to the median length, and without the members that oppose."""
        known, width = self._standing.averages.shape
        if width != updates.shape[1] or known > 2 * MOST_MEMBERS:
            self._standing = _Standing(updates.shape[1])
        lengths = np.linalg.norm(updates, axis=1)
        median = np.quantile(lengths, 0.5, method="lower")  # the mean of two would be either's to choose
        updates = updates * np.minimum(max(median, _ALWAYS_ALLOWED) / np.maximum(lengths, _TINY), 1)[:, None]
        kept = self._standing.kept(names, updates)
        self.left_out = [name for name, stays in zip(names, kept, strict=True) if not stays]
        return fedavg(updates[kept])

"""Slices that wait to be judged. Traffic cannot be told to retry, so an overload has to choose among them.

The client-server pair that has had the least attention lately goes first, and the one with the most is the
first to be skipped. A pair that was never seen thus gets a verdict whatever else is busy, and a known one
gets another turn as its past fades. A pair that was skipped without having had any attention goes before all
of these if it comes again soon, so a flood of pairs that come only once cannot hide one that keeps talking.
"""

import secrets

import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.live.messages import SliceBatch

# Work is counted in units of this many records, and at least one for each slice.
UNIT_RECORDS = 32
CAPACITY = 100_000
PARCEL_UNITS = 1024
HALF_LIFE_S = 2.0

_KEPT_SHARE = 0.75  # of a full backlog, so that it is not sorted again for every slice that comes
# Choosing sorts all that waits, so a turn takes a share of it.
_LEAST_TURN, _TURN_SHARE = 4 * PARCEL_UNITS, 1 / 8
_PAIR_BITS = 20
_OWED = -2  # as attention; it has faded after two half-lives

Ints = NDArray[np.int64]


class Backlog:
    """The slices of one pair stay in their order."""

    def __init__(self, capacity: int = CAPACITY) -> None:
        self.skipped = 0  # slices
        self._capacity = capacity
        self._batches: list[SliceBatch] = []
        self._units = 0
        self._attention = np.zeros(1 << _PAIR_BITS, np.int32)  # units handed out, by a hash of the pair
        self._faded_at = 0.0
        # Secret, so that no sender can choose to share a busy pair's count.
        self._multipliers = np.frombuffer(secrets.token_bytes(8 * 9), np.uint64)

    def __len__(self) -> int:
        return sum(map(len, self._batches))

    def put(self, batch: SliceBatch) -> None:
        self._batches.append(batch)
        self._units += int(_units(batch).sum())
        if self._units > self._capacity:
            whole, kept, rest = self._split(self._capacity * _KEPT_SHARE)
            self.skipped += len(rest)
            self._keep(whole.take(kept))
            pairs = self._pairs(whole.rows["facts"].take(rest))
            self._attention[pairs[self._attention[pairs] == 0]] = _OWED

    def take(self, now: float) -> list[SliceBatch]:
        """The next turn's slices, in batches that are each quick to judge."""
        if not self._units:
            return []
        if halvings := int((now - self._faded_at) / HALF_LIFE_S):
            self._attention = np.sign(self._attention) * (np.abs(self._attention) >> min(halvings, 31))
            self._faded_at = now
        whole, turn, rest = self._split(max(_LEAST_TURN, self._units * _TURN_SHARE))
        self._keep(whole.take(rest))
        units = _units(whole)[turn]
        np.add.at(self._attention, self._pairs(whole.rows["facts"].take(turn)), units.astype(np.int32))
        cuts = np.flatnonzero(np.diff(units.cumsum() // PARCEL_UNITS)) + 1
        return [whole.take(rows) for rows in np.split(turn, cuts)]

    def _keep(self, batch: SliceBatch) -> None:
        self._batches, self._units = [batch] if len(batch) else [], int(_units(batch).sum())

    def _split(self, units: float) -> tuple[SliceBatch, Ints, Ints]:
        """All that waits, the rows that come first up to so many units, and the others."""
        whole = SliceBatch.joining(self._batches)
        facts = whole.rows["facts"]
        outdated = whole.rows["unfilled"] & ~_is_last_of_its_kind(facts["connection"])
        costs, pairs = np.where(outdated, 0, _units(whole)), self._pairs(facts)
        by_pair = pairs.argsort(kind="stable")
        first = pairs[by_pair].searchsorted(pairs[by_pair])
        before = costs[by_pair].cumsum() - costs[by_pair]
        rank = self._attention[pairs[by_pair]] + before - before[first]
        # Among equals the pair that has waited longest wins, even if its slice has been replaced since.
        order = by_pair[np.lexsort((by_pair[first], rank))]
        order = order[~outdated[order]]
        count = max(int(costs[order].cumsum().searchsorted(units, "right")), 1)
        return whole, order[:count], order[count:]

    def _pairs(self, facts: NDArray[np.void]) -> Ints:
        client, server = (
            facts[end].copy().view(np.uint32).reshape(-1, 4) for end in ("client_ip", "server_ip")
        )
        words = np.column_stack([client, server, facts["server_port"]]).astype(np.uint64)
        pairs: Ints = (words @ self._multipliers >> np.uint64(64 - _PAIR_BITS)).astype(np.int64)
        return pairs


def _units(batch: SliceBatch) -> Ints:
    return np.asarray(np.maximum(-(-batch.rows["records"] // UNIT_RECORDS), 1))


def _is_last_of_its_kind(values: Ints) -> NDArray[np.bool_]:
    last = np.zeros(len(values), np.bool_)
    last[len(values) - 1 - np.unique(values[::-1], return_index=True)[1]] = True
    return last

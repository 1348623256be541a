"""Evidence summed over connections, for each client and server and for each server, in bounded memory.

One query looks like any small API call, and one tunnel poll like a look-up; many of them do not. Only the
connections that could be DNS are summed, so that page loads from the same address hide nothing.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Literal

import msgspec
import numpy as np
from msgspec import Struct, msgpack
from numpy.typing import NDArray

from dohwatch.detect.pool_migration import migrate_format_1
from dohwatch_models.exchanges.counts import WIDTH, add_rows, as_counts
from dohwatch_models.features import Floats, Ints

MAX_TALLIES = 200_000  # of each kind; the one that has been quiet longest makes room
# What a day leaves of a tally: a share that halves it in a week, and so few connections that a new use of
# the address soon outweighs it.
KEPT_A_DAY, MOST_KEPT = 0.9, 200
_LEAST_KEPT = 0.5  # connections
NOWHERE = 0  # the row of a key that has none, which stays empty

_SUMS, _TIMES = np.dtype("<f4"), np.dtype("<f8")


class _Saved(Struct):
    keys: list[bytes]  # the quietest first
    sums: bytes
    spans: bytes


class _SavedPool(Struct):
    format: Literal[2]
    pairs: _Saved
    servers: _Saved


class Tallies:
    """A row of `Counts` for each key, with the times of its first and last packet."""

    def __init__(self, capacity: int) -> None:
        self.evictions = 0
        self.sums: Floats = np.zeros((1 + capacity, WIDTH), np.float32)
        self.spans = np.zeros((1 + capacity, 2))
        self._rows: OrderedDict[bytes, int] = OrderedDict()

    def __len__(self) -> int:
        return len(self._rows)

    def row_of(self, key: bytes) -> int:
        return self._rows.get(key, NOWHERE)

    def rows_of(self, keys: Sequence[bytes]) -> Ints:
        return np.fromiter(map(self._rows.get, keys, repeat(NOWHERE)), np.int64, len(keys))

    def add(self, keys: Sequence[bytes], sums: Floats, spans: NDArray[np.float64]) -> None:
        rows = np.fromiter(map(self._claim, keys), np.int64, len(keys))
        add_rows(self.sums, self.spans, rows, sums, spans)

    def subtract(self, keys: Sequence[bytes], sums: Floats) -> None:
        rows = self.rows_of(keys)
        np.subtract.at(self.sums, rows, sums)
        self.sums[rows] = self.sums[rows].clip(_least())  # they may have faded or made room meanwhile
        self.sums[NOWHERE] = 0

    def clear(self, unwanted: Callable[[bytes], bool]) -> None:
        """Empty the tallies of those keys."""
        rows = [row for key, row in self._rows.items() if unwanted(key)]
        self.sums[rows], self.spans[rows] = 0, 0

    def fade(self, share: float) -> None:
        """Means, shares and rates stay as they are."""
        keys, sums, spans = self._in_order()
        connections = as_counts(sums)["connections"]
        kept = share * np.minimum(MOST_KEPT / np.maximum(connections, 1), 1)
        lasting = connections * kept >= _LEAST_KEPT
        spans[:, 0] = spans[:, 1] - kept * (spans[:, 1] - spans[:, 0])
        remaining = [key for key, stays in zip(keys, lasting.tolist(), strict=True) if stays]
        self.replace(remaining, (sums * kept[:, None])[lasting].astype(np.float32), spans[lasting])

    def replace(self, keys: Sequence[bytes], sums: Floats, spans: NDArray[np.float64]) -> None:
        self.sums[: 1 + len(self)], self.spans[: 1 + len(self)] = 0, 0
        self._rows.clear()
        self.add(keys, sums, spans)

    def saved(self) -> _Saved:
        keys, sums, spans = self._in_order()
        return _Saved(keys, sums.astype(_SUMS).tobytes(), spans.astype(_TIMES).tobytes())

    def _in_order(self) -> tuple[list[bytes], Floats, NDArray[np.float64]]:
        rows = list(self._rows.values())
        return list(self._rows), self.sums[rows], self.spans[rows]

    def _claim(self, key: bytes) -> int:
        """The key's row, new if need be, as the last to be forgotten."""
        rows = self._rows
        if row := rows.get(key):
            rows.move_to_end(key)
            return row
        if (row := len(rows) + 1) == len(self.sums):
            _, row = rows.popitem(last=False)
            self.sums[row], self.spans[row] = 0, 0
            self.evictions += 1
        rows[key] = row
        return row


class Pool:
    """Its keys are those of `pool_keys`."""

    def __init__(self, capacity: int = MAX_TALLIES) -> None:
        self.pairs, self.servers = Tallies(capacity), Tallies(capacity)

    @property
    def evictions(self) -> int:
        return self.pairs.evictions + self.servers.evictions

    def fade(self, days: int) -> None:
        """Let days pass, since addresses change hands."""
        for tallies in (self.pairs, self.servers):
            tallies.fade(KEPT_A_DAY**days)

    def state(self) -> bytes:
        return msgpack.encode(_SavedPool(2, self.pairs.saved(), self.servers.saved()))

    def restore(self, state: bytes) -> None:
        """Take up the tallies of `state`. Raises `msgspec.DecodeError` if it is damaged."""
        pool = msgpack.decode(state, type=_SavedPool | list[msgspec.Raw])
        if isinstance(pool, list):
            for tallies, (keys, sums) in zip(
                (self.pairs, self.servers), migrate_format_1(state), strict=True
            ):
                tallies.replace(keys, sums, np.zeros((len(keys), 2)))
            return
        for tallies, saved in ((self.pairs, pool.pairs), (self.servers, pool.servers)):
            sizes = len(saved.keys) * WIDTH * _SUMS.itemsize, len(saved.keys) * 2 * _TIMES.itemsize
            if (len(saved.sums), len(saved.spans)) != sizes:
                raise msgspec.DecodeError("the pooled evidence has the wrong size")
            tallies.replace(
                saved.keys,
                np.frombuffer(saved.sums, _SUMS).astype(np.float32).reshape(-1, WIDTH),
                np.frombuffer(saved.spans, _TIMES).astype(np.float64).reshape(-1, 2),
            )


def _least() -> Floats:
    """Every sum is a count but those of logits."""
    least = np.zeros((1, WIDTH), np.float32)
    for signed in ("dns_logits", "margin"):
        as_counts(least)[signed] = -np.inf
    return least

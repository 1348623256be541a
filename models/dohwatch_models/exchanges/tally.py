"""Adds up the exchanges between one client and one server, in fixed memory."""

from math import inf
from typing import Literal

import numpy as np
from msgspec import Struct, field

from dohwatch_models.exchanges.counts import WIDTH, Counts, as_counts, unpacked
from dohwatch_models.features.common import Floats


class ExchangeTally(Struct, gc=False, array_like=True):
    """msgspec encodes it as it is, and refuses to decode one of another format or size."""

    format: Literal[1] = 1
    sums: bytearray = field(default_factory=lambda: bytearray(Counts.dtype.itemsize))
    first_ts: float = inf
    last_ts: float = -inf

    def __post_init__(self) -> None:
        if len(self.sums) != Counts.dtype.itemsize:
            raise ValueError(f"a tally of exchanges has {WIDTH} sums, not {len(self.sums)} bytes")

    @property
    def row(self) -> Floats:
        """A view of the sums, in the form that `add` takes."""
        return np.frombuffer(self.sums, np.float32)

    @property
    def counts(self) -> Counts:
        return unpacked(self.row)

    @property
    def seconds(self) -> float:
        """From the first packet to the last. Flows that came without timestamps give their own lengths."""
        if self.last_ts > self.first_ts:
            return self.last_ts - self.first_ts
        return float(as_counts(self.row)["seconds"][0])

    def add(self, row: Floats, first_ts: float = inf, last_ts: float = -inf) -> None:
        """Takes a row of `count_exchanges`, or a sum of rows, and its connection's first and last time."""
        sums = self.row
        sums += row
        if first_ts < self.first_ts:
            self.first_ts = first_ts
        if last_ts > self.last_ts:
            self.last_ts = last_ts

    def fade(self, share: float) -> None:
        """Keeps this share of the past. Means, shares and rates stay as they are."""
        sums = self.row
        sums *= share
        if self.last_ts > self.first_ts:
            self.first_ts = self.last_ts - share * (self.last_ts - self.first_ts)

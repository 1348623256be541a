"""Many flows as flat arrays: the form in which the meter hands flows to a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import nan
from struct import pack
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.flow import Flow


@dataclass(frozen=True, slots=True)
class FlowBatch:
    """Flow `i` owns `sizes[offsets[i]:offsets[i + 1]]` and the same range of `times_ms`."""

    sizes: NDArray[np.int32]
    times_ms: NDArray[np.float64]  # NaN throughout a flow that came without times
    offsets: NDArray[np.int64]
    quic: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.quic)

    @property
    def lengths(self) -> NDArray[np.int64]:
        return self.offsets[1:] - self.offsets[:-1]

    @classmethod
    def of(cls, flows: Sequence[Flow]) -> Self:
        sizes: list[int] = []
        times: list[float] = []
        offsets = [0]
        for flow in flows:
            if flow.sizes:
                sizes += flow.sizes
                times += flow.times_ms or [nan] * len(flow.sizes)
            offsets.append(len(sizes))
        # `struct` converts a list twice as fast as NumPy does.
        return cls(
            np.frombuffer(bytearray(pack(f"{len(sizes)}i", *sizes)), np.int32),
            np.frombuffer(bytearray(pack(f"{len(times)}d", *times)), np.float64),
            np.array(offsets, np.int64),
            np.array([flow.transport == "quic" for flow in flows], np.bool_),
        )

    def part(self, first: int, end: int) -> Self:
        """Flows `first` up to `end`, whose records are not copied."""
        offsets = self.offsets[first : end + 1]
        records = slice(offsets[0], offsets[-1])
        return type(self)(
            self.sizes[records], self.times_ms[records], offsets - offsets[0], self.quic[first:end]
        )

    def take(self, rows: NDArray[np.integer]) -> Self:
        """The flows at `rows`, in that order."""
        lengths = self.lengths[rows]
        offsets = np.concatenate(([0], np.cumsum(lengths)))
        records = np.repeat(self.offsets[rows] - offsets[:-1], lengths) + np.arange(offsets[-1])
        return type(self)(self.sizes[records], self.times_ms[records], offsets, self.quic[rows])

"""Slices on their way from a capture process to whoever judges them."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
from msgspec import Struct, msgpack
from numpy.typing import NDArray

from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.slices import FACTS, Names, Slices

LENGTH = struct.Struct("<I")  # comes before each message
_COLUMNS = (np.int32, np.float64, np.int64, np.bool_, FACTS, np.bool_)


@dataclass(frozen=True, slots=True)
class Parcel:
    slices: Slices
    unfilled: NDArray[np.bool_]  # the slices that are only a look at an open one, and will come again

    def __len__(self) -> int:
        return len(self.unfilled)

    @classmethod
    def joining(cls, parcels: Sequence[Self]) -> Self:
        if len(parcels) == 1:
            return parcels[0]
        columns = zip(*(parcel._columns() for parcel in parcels), strict=True)
        names = list(chain.from_iterable(parcel.slices.names for parcel in parcels))
        return cls._of([np.concatenate(parts) for parts in columns], names)

    def take(self, rows: NDArray[np.integer]) -> Self:
        slices = self.slices
        names = [slices.names[row] for row in rows.tolist()]
        return type(self)(Slices(slices.flows.take(rows), slices.facts[rows], names), self.unfilled[rows])

    def _columns(self) -> list[NDArray[np.generic]]:
        flows = self.slices.flows
        return [flows.sizes, flows.times_ms, flows.lengths, flows.quic, self.slices.facts, self.unfilled]

    @classmethod
    def _of(cls, columns: Sequence[np.ndarray], names: list[Names]) -> Self:
        sizes, times_ms, lengths, quic, facts, unfilled = columns
        flows = FlowBatch(sizes, times_ms, np.concatenate(([0], lengths.cumsum())), quic)
        return cls(Slices(flows, facts.astype(FACTS, copy=False), names), unfilled)


class Message(Struct):
    """The first one has no parcel, and says that the process is ready."""

    columns: list[bytearray] = []
    names: list[Names] = []
    skipped: int = 0  # slices given up since the last message
    queued: int = 0

    @classmethod
    def of(cls, parcel: Parcel, skipped: int, queued: int) -> Self:
        columns = [bytearray(column.view(np.uint8)) for column in parcel._columns()]
        return cls(columns, parcel.slices.names, skipped, queued)

    @classmethod
    def decoded(cls, data: bytes) -> Self:
        return msgpack.decode(data, type=cls)

    def encoded(self) -> bytes:
        data = msgpack.encode(self)
        return LENGTH.pack(len(data)) + data

    def parcel(self) -> Parcel:
        columns = [np.frombuffer(data, kind) for data, kind in zip(self.columns, _COLUMNS, strict=True)]
        return Parcel._of(columns, self.names)

"""Consecutive records of a connection, which a finding keeps so that a mark on it can be trained on."""

from itertools import pairwise

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from dohwatch_flows.batch import FlowBatch

MAX_RECORDS, MAX_EXCERPTS = 512, 24  # for each verdict of a finding

_RECORD = np.dtype([("size", "<i2"), ("gap", "<f2")])
_LARGEST_SIZE = np.iinfo(np.int16).max
_GAP_UNIT_MS, _LONGEST_GAP = 16, 60_000  # so that a half float reaches from a microsecond to 16 minutes


class Excerpt(Struct, array_like=True, gc=False):
    """This is stored, so a new field needs a default."""

    community_id: str
    sni: str | None
    quic: bool
    packed: bytes

    def __len__(self) -> int:
        return records_in(self.packed)

    @property
    def sizes(self) -> list[int]:
        return list(np.frombuffer(self.packed, _RECORD)["size"].tolist())

    @property
    def times_ms(self) -> list[float]:
        gaps = np.frombuffer(self.packed, _RECORD)["gap"].astype(np.float64)
        return list((gaps.cumsum() * _GAP_UNIT_MS).tolist())


def pack_records(sizes: NDArray[np.integer], times_ms: NDArray[np.float64]) -> bytes:
    return _records(sizes, times_ms).tobytes()


def pack_each(flows: FlowBatch) -> list[bytes]:
    """`pack_records` for each flow."""
    records = _records(flows.sizes, flows.times_ms)
    records["gap"][flows.offsets[:-1][flows.lengths > 0]] = 0
    packed = records.tobytes()
    return [packed[start:end] for start, end in pairwise((flows.offsets * _RECORD.itemsize).tolist())]


def _records(sizes: NDArray[np.integer], times_ms: NDArray[np.float64]) -> NDArray[np.void]:
    records = np.zeros(len(sizes), _RECORD)
    records["size"] = np.maximum(np.minimum(sizes, _LARGEST_SIZE), -_LARGEST_SIZE)
    records["gap"][1:] = np.fmin(np.fmax((times_ms[1:] - times_ms[:-1]) / _GAP_UNIT_MS, 0), _LONGEST_GAP)
    return records


def records_in(packed: bytes) -> int:
    return len(packed) // _RECORD.itemsize


def keep(excerpts: list[Excerpt], new: Excerpt) -> None:
    """The earliest connections stay, since those are what the user has seen. One that grows is replaced."""
    at = next(
        (at for at, each in enumerate(excerpts) if each.community_id == new.community_id), len(excerpts)
    )
    excerpts[at : at + 1] = [new]
    while len(excerpts) > MAX_EXCERPTS or sum(map(len, excerpts)) > MAX_RECORDS:
        excerpts.pop()

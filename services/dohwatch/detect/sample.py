"""A few records of a connection, packed small enough to keep for every finding and plot."""

import numpy as np
from numpy.typing import ArrayLike

SAMPLE_RECORDS = 64

_RECORD = np.dtype([("size", "<i4"), ("ms", "<i4")])
_LATEST_MS = np.iinfo(np.int32).max


def sample_of(sizes: ArrayLike, times_ms: ArrayLike) -> bytes:
    """The first records, as pairs of little-endian int32: the size, and whole ms since the first record."""
    own_sizes, times = np.asarray(sizes)[:SAMPLE_RECORDS], np.asarray(times_ms)[:SAMPLE_RECORDS]
    packed = np.empty(len(own_sizes), _RECORD)
    packed["size"] = own_sizes
    packed["ms"] = np.nan_to_num(times - times[:1]).clip(0, _LATEST_MS)  # an untimed flow has NaN
    return packed.tobytes()


def records_of(sample: bytes) -> tuple[list[int], list[int]]:
    """Sizes, and times in ms."""
    packed = np.frombuffer(sample, _RECORD)
    return packed["size"].tolist(), packed["ms"].tolist()

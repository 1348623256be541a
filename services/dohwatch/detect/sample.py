"""A few records from the whole course of a connection, packed small enough to keep for every finding.

A sample is pairs of little-endian int32: a record's size, and whole ms since the first record. A short
connection has all its records there. A longer one has runs of consecutive records, so that queries stay
beside their answers, and the pairs are then followed by each run's position in the connection.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dohwatch_flows.batch import FlowBatch

SAMPLE_RECORDS = 64
RUN_RECORDS = 8

_RUNS = SAMPLE_RECORDS // RUN_RECORDS
_WITHIN_RUN = np.arange(RUN_RECORDS)
_INT = np.dtype("<i4")
_LARGEST = np.iinfo(np.int32).max

Integers = NDArray[np.int64]


def samples_of(flows: FlowBatch) -> list[bytes]:
    lengths = flows.lengths
    kept, long = np.minimum(lengths, SAMPLE_RECORDS), lengths > SAMPLE_RECORDS
    ends = kept.cumsum()
    starts = np.arange(_RUNS) * (np.maximum(lengths, SAMPLE_RECORDS) - RUN_RECORDS)[:, None] // (_RUNS - 1)
    owners = np.repeat(np.arange(len(flows)), kept)
    runs, within = np.divmod(np.arange(len(owners)) - (ends - kept)[owners], RUN_RECORDS)
    firsts = flows.offsets[owners]
    records = firsts + starts[owners, runs] + within
    pairs = np.empty((len(records), 2), _INT)
    pairs[:, 0] = flows.sizes[records]
    since_first = flows.times_ms[records] - flows.times_ms[firsts]
    pairs[:, 1] = np.fmin(np.fmax(since_first, 0), _LARGEST)  # an untimed flow has NaN
    packed = pairs.tobytes()
    samples = [packed[start:end] for start, end in pairwise([0, *(ends * 2 * _INT.itemsize).tolist()])]
    for row, own in zip(np.flatnonzero(long).tolist(), starts[long].astype(_INT), strict=True):
        samples[row] += own.tobytes()
    return samples


def sample_of(sizes: ArrayLike, times_ms: ArrayLike) -> bytes:
    times = np.asarray(times_ms, np.float64)
    offsets = np.array([0, len(times)])
    return samples_of(FlowBatch(np.asarray(sizes, np.int32), times, offsets, np.zeros(1, np.bool_)))[0]


def join_samples(earlier: bytes | None, later: bytes | None) -> bytes | None:
    """The sample of two consecutive slices, or of all slices so far and the next.

    A slice counts time from its own first record, so the one pause between two slices is lost.
    """
    if not (earlier and later):
        return earlier or later
    (first, first_positions), (second, second_positions) = _unpacked(earlier), _unpacked(later)
    second[:, 1] += first[:, 1].max()
    pairs = np.concatenate([first, second])
    if len(pairs) <= SAMPLE_RECORDS:
        return _packed(pairs)
    positions = np.concatenate([first_positions, second_positions + first_positions[-1] + 1])
    runs = _spread_runs(positions.tolist())
    return _packed(pairs[_whole_runs(runs)], positions[runs])


def records_of(sample: bytes) -> tuple[list[int], list[int]]:
    """Sizes, and times in ms."""
    pairs = np.frombuffer(sample, _INT)[: 2 * SAMPLE_RECORDS]
    return pairs[::2].tolist(), pairs[1::2].tolist()


def records_behind(sample: bytes) -> int:
    """How many records the sample stands for."""
    pairs = len(sample) // (2 * _INT.itemsize)
    if pairs <= SAMPLE_RECORDS:
        return pairs
    return int.from_bytes(sample[-_INT.itemsize :], "little") + RUN_RECORDS


def _spread_runs(positions: list[int]) -> Integers:
    """Where in `positions` the runs start that are to be kept: the first, the last, and an even spread."""
    runs, at, last = [], 0, len(positions) - RUN_RECORDS
    while at + RUN_RECORDS <= last:
        if positions[at + RUN_RECORDS - 1] - positions[at] == RUN_RECORDS - 1:
            runs.append(at)
            at += RUN_RECORDS
        else:
            at += 1
    runs.append(last)
    while len(runs) > _RUNS:  # drop the one that leaves the smallest gap
        del runs[min(range(1, len(runs) - 1), key=lambda n: positions[runs[n + 1]] - positions[runs[n - 1]])]
    return np.array(runs)


def _whole_runs(starts: Integers) -> Integers:
    return (starts[:, None] + _WITHIN_RUN).ravel()


def _packed(pairs: Integers, starts: ArrayLike = ()) -> bytes:
    return (
        np.concatenate([pairs.ravel(), np.asarray(starts, np.int64)])
        .clip(max=_LARGEST)
        .astype(_INT)
        .tobytes()
    )


def _unpacked(sample: bytes) -> tuple[Integers, Integers]:
    """The pairs, and each one's position in the connection."""
    numbers = np.frombuffer(sample, _INT).astype(np.int64)
    pairs, starts = numbers[: 2 * SAMPLE_RECORDS].reshape(-1, 2), numbers[2 * SAMPLE_RECORDS :]
    return pairs, _whole_runs(starts) if len(starts) else np.arange(len(pairs))

"""Cuts flows into windows, and describes each record for the TCN."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.native import compiled, kernel
from dohwatch_models.features.common import (
    CONTROL_BYTES,
    MIN_JUDGED,
    MIN_SCORED,
    WINDOW,
    Floats,
    Ints,
    Sizes,
    Times,
    block_waves,
    log,
    log_ms,
    signed_log,
)

STEP_NAMES = (
    "present", "from_client", "client_size", "server_size", "control_size", "message_size",
    "gap", "change", "nearest", "repeat", "quic", "timed", "block_sin", "block_cos",
)  # fmt: skip
STEP_CHANNELS = len(STEP_NAMES)
_STEP_VALUES = WINDOW * STEP_CHANNELS
_LOOK_BACK = 8


class Cuts(NamedTuple):
    """A batch of flows, then a row for each of its windows, as compiled code takes them."""

    sizes: Sizes
    times: Times
    offsets: Ints
    quic: NDArray[np.bool_]
    owner: Ints
    start: Ints
    records: Ints


def cut(cuts: Cuts) -> Floats:
    """Fill in the windows' rows, and give their steps."""
    steps = np.zeros((len(cuts.owner), WINDOW, STEP_CHANNELS), np.float32)
    _cut(cuts, steps.reshape(-1))
    return steps


@compiled
def _window_count(records: int) -> int:
    if records < WINDOW:
        return int(records >= MIN_SCORED)
    return records // WINDOW + int(records % WINDOW >= MIN_JUDGED)


@compiled
def _sequence(sizes: Sizes, times: Times, quic: bool, out: Floats) -> None:
    timed = not np.isnan(times[0])
    for i in range(len(sizes)):
        size, from_client = abs(sizes[i]), sizes[i] > 0
        change, nearest = 0, -1
        for j in range(i - 1, max(i - _LOOK_BACK, 0) - 1, -1):
            if (sizes[j] > 0) == from_client:
                difference = size - abs(sizes[j])
                if nearest < 0:
                    change, nearest = difference, abs(difference)
                nearest = min(nearest, abs(difference))
        step = out[(WINDOW - len(sizes) + i) * STEP_CHANNELS :]
        step[0] = 1.0
        step[1] = 1.0 if from_client else -1.0
        step[2 if from_client else 3] = log(size) - 4.0
        step[4] = max(64 - size, 0) / 32.0
        step[5] = min(size, 384) / 128.0
        step[6] = log_ms(times[i] - times[i - 1]) if timed and i else 0.0
        step[7] = signed_log(change)
        step[8] = log(nearest if nearest >= 0 else size)
        step[9] = nearest == 0
        step[10] = quic
        step[11] = timed
        block_waves(size, from_client, step[12:])


@compiled
def digest(steps: Floats, row: int) -> int:
    """Equal for windows whose messages have the same sizes, whatever their order and times."""
    total = 0
    for at in range(row * _STEP_VALUES, (row + 1) * _STEP_VALUES, STEP_CHANNELS):
        if steps[at + 5] * 128 > CONTROL_BYTES:
            total += int(1e6 * steps[at + 2]) + int(3e6 * steps[at + 3])
    return total


@kernel
def count_windows(offsets: Ints) -> int:
    total = 0
    for flow in range(len(offsets) - 1):
        total += _window_count(offsets[flow + 1] - offsets[flow])
    return total


@kernel
def _cut(cuts: Cuts, steps: Floats) -> int:
    offsets, row = cuts.offsets, 0
    for flow in range(len(cuts.quic)):
        for index in range(_window_count(offsets[flow + 1] - offsets[flow])):
            first = offsets[flow] + index * WINDOW
            end = min(first + WINDOW, offsets[flow + 1])
            cuts.owner[row], cuts.start[row], cuts.records[row] = flow, index * WINDOW, end - first
            _sequence(
                cuts.sizes[first:end], cuts.times[first:end], cuts.quic[flow], steps[row * _STEP_VALUES :]
            )
            row += 1
    return row

"""Cuts flows into windows, and describes each record for the TCN."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import Rows, Struct, compiled, kernel
from dohwatch_models.features.common import (
    CONTROL_BYTES,
    MIN_JUDGED,
    MIN_SCORED,
    RECORD_OVERHEAD,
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

_Float = Annotated[float, np.float32]


class Step(Struct):
    """A record's channels, all 0 in the padding before a window's first record."""

    present: _Float
    from_client: _Float
    client_size: _Float
    server_size: _Float
    control_size: _Float
    message_size: _Float
    gap: _Float
    change: _Float  # from the last size in the same direction, among the `_LOOK_BACK` records before
    nearest: _Float  # of those sizes
    repeat: _Float
    quic: _Float
    timed: _Float
    block_sin: _Float
    block_cos: _Float


STEP_NAMES = tuple(Step.__annotations__)
STEP_CHANNELS = len(STEP_NAMES)
_MIDDLE = 4.0  # of the logarithm of a size
_ALERT_BYTES = RECORD_OVERHEAD + 2
_LOOK_BACK = 8
_FAR = 1 << 40  # a record's mark is its size, plus this if it is the client's
_NO_MARKS = (-_FAR,) * _LOOK_BACK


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
    _cut(cuts, as_rows(steps))
    return steps


def as_rows(steps: Floats) -> Rows[Step]:
    return steps.ravel().view(Step.dtype)


@compiled
def _window_count(records: int) -> int:
    if records < WINDOW:
        return int(records >= MIN_SCORED)
    return records // WINDOW + int(records % WINDOW >= MIN_JUDGED)


@compiled
def _sequence(sizes: Sizes, times: Times, quic: bool, steps: Rows[Step]) -> None:
    timed = not np.isnan(times[0])
    recent = _NO_MARKS  # the oldest first
    for i in range(len(sizes)):
        size, from_client = abs(sizes[i]), sizes[i] > 0
        mark, change, nearest = size + _FAR * from_client, 0, _FAR
        for earlier in recent:
            apart = abs(mark - earlier)
            change, nearest = mark - earlier if apart < _FAR // 2 else change, min(nearest, apart)
        recent = recent[1:] + (mark,)  # noqa: RUF005  numba cannot unpack here
        step, scaled = steps[i], log(size) - _MIDDLE
        step.present, step.quic, step.timed = 1.0, quic, timed
        step.from_client = 2 * from_client - 1
        step.client_size, step.server_size = (scaled, 0.0) if from_client else (0.0, scaled)
        step.control_size = max(64 - size, 0) / 32.0
        step.message_size = min(size, 384) / 128.0
        step.gap = log_ms(times[i] - times[i - 1]) if timed and i else 0.0
        step.change = signed_log(change)
        step.nearest = log(nearest if nearest < _FAR // 2 else size)
        step.repeat = nearest == 0
        step.block_sin, step.block_cos = block_waves(size, from_client)


@compiled
def volumes(steps: Rows[Step]) -> tuple[int, int]:
    """The bytes of the client's messages, and all that the server wrote, however it packed its records."""
    asked = answered = 0
    for at in range(len(steps)):
        step = steps[at]
        size = round(2 ** (step.client_size + step.server_size + _MIDDLE) - 1)
        if step.from_client > 0:
            asked += size * (size > CONTROL_BYTES)
        elif size > _ALERT_BYTES:
            answered += size - RECORD_OVERHEAD
    return asked, answered


@kernel
def count_windows(offsets: Ints) -> int:
    total = 0
    for flow in range(len(offsets) - 1):
        total += _window_count(offsets[flow + 1] - offsets[flow])
    return total


@kernel
def _cut(cuts: Cuts, steps: Rows[Step]) -> int:
    offsets, row = cuts.offsets, 0
    for flow in range(len(cuts.quic)):
        for index in range(_window_count(offsets[flow + 1] - offsets[flow])):
            first = offsets[flow] + index * WINDOW
            end = min(first + WINDOW, offsets[flow + 1])
            cuts.owner[row], cuts.start[row], cuts.records[row] = flow, index * WINDOW, end - first
            own = steps[(row + 1) * WINDOW - cuts.records[row] :]
            _sequence(cuts.sizes[first:end], cuts.times[first:end], cuts.quic[flow], own)
            row += 1
    return row

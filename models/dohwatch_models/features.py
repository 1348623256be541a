"""From flows to what a model reads: windows of records, as a sequence and as statistics.

Only sizes, directions, times and the transport enter.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.native import compiled, kernel

VERSION = 1  # of the features below; a bundle names the version that it was trained on

WINDOW = 32  # records that the model reads at once
MIN_SCORED = 2  # a single record says nothing
MIN_JUDGED = 8  # from here on a flow stands on its own; also the shortest trailing window

STEP_NAMES = (
    "present", "from_client", "client_size", "server_size", "control_size", "message_size",
    "gap", "change", "nearest", "repeat", "quic", "timed", "block_sin", "block_cos",
)  # fmt: skip
_SERIES = ("client", "server", "request", "response")
_SPREAD = (
    "count", "min", "low", "median", "high", "max", "range", "iqr", "distinct", "block",
    "close", "near", "sin", "cos",
)  # fmt: skip
LOCAL_NAMES = (
    *(f"{series}_{statistic}" for series in _SERIES for statistic in _SPREAD),
    "records", "quic", "timed", "client_controls", "server_controls", "byte_ratio", "echo",
    "latency_min", "latency_median", "pause_median", "pause_max", "pause_spread", "steady",
)  # fmt: skip
STEP_CHANNELS = len(STEP_NAMES)
LOCAL_CHANNELS = len(LOCAL_NAMES)
_STEP_VALUES = WINDOW * STEP_CHANNELS
_SPREAD_WIDTH = len(_SPREAD)

# No DNS message fits in fewer bytes: these are HTTP/2 control frames, alerts and QUIC ACKs.
CONTROL_BYTES = 46
QUERY_BLOCK, ANSWER_BLOCK = 128, 468  # the padding that RFC 8467 recommends
_LOOK_BACK = 8
_LONGEST_GAP_MS = 120_000.0
_CLOSE_BYTES, _NEAR_BYTES = 2, 24  # of the median: the same message again, and another name in it
_STEADY = 0.25  # pauses within this much of the median's log2 keep to a timer

_LOG = np.log2(1.0 + np.arange(1 << 15)).astype(np.float32)
# Where a size falls within a padding block, as a point on a circle: [from the client, size, sin or cos].
_PADDED_BYTES = 1 << 12
_ANGLES = 2 * np.pi * np.arange(_PADDED_BYTES) / [[ANSWER_BLOCK], [QUERY_BLOCK]]
_BLOCK_WAVES = np.stack([np.sin(_ANGLES), np.cos(_ANGLES)], 2).astype(np.float32)

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Windows:
    steps: Floats  # [window, WINDOW, STEP_CHANNELS], the last record in the last step
    local: Floats  # [window, LOCAL_CHANNELS]: f_local, which never leaves the terminal
    owner: Ints  # the flow that each window was cut from, ascending
    start: Ints  # the window's first record, counted within its flow
    records: Ints

    def __len__(self) -> int:
        return len(self.owner)

    def __getitem__(self, rows: slice | NDArray[np.integer]) -> Self:
        columns = self.steps, self.local, self.owner, self.start, self.records
        return type(self)(*(column[rows] for column in columns))  # type: ignore[arg-type]


class _Arrays(NamedTuple):
    """A batch and its windows, flat, as compiled code takes them."""

    sizes: NDArray[np.int32]
    times: NDArray[np.float64]
    offsets: Ints
    quic: NDArray[np.bool_]
    steps: Floats
    local: Floats
    owner: Ints
    start: Ints
    records: Ints
    series: Ints  # scratch, a window long for each of `_SERIES`
    waits: Floats  # scratch, two windows long


def windows(flows: FlowBatch) -> Windows:
    """Cut each flow into consecutive windows and describe them."""
    count = count_windows(flows.offsets)
    steps, local = np.zeros(count * _STEP_VALUES, np.float32), np.zeros(count * LOCAL_CHANNELS, np.float32)
    owner, start, records = np.empty((3, count), np.int64)
    batch = flows.sizes, flows.times_ms, flows.offsets, flows.quic
    scratch = np.empty(len(_SERIES) * WINDOW, np.int64), np.empty(2 * WINDOW, np.float32)
    _describe(_Arrays(*batch, steps, local, owner, start, records, *scratch))
    shaped = steps.reshape(count, WINDOW, STEP_CHANNELS), local.reshape(count, LOCAL_CHANNELS)
    return Windows(*shaped, owner, start, records)


@compiled
def _log(value: int) -> float:
    return _LOG[min(value, len(_LOG) - 1)]  # type: ignore[no-any-return]


@compiled
def _log_ms(gap: float) -> float:
    return math.log2(1.0 + min(max(gap, 0.0), _LONGEST_GAP_MS))


@compiled
def _window_count(records: int) -> int:
    if records < WINDOW:
        return int(records >= MIN_SCORED)
    return records // WINDOW + int(records % WINDOW >= MIN_JUDGED)


@compiled
def _sort(values: Ints | Floats, count: int) -> None:
    """Insertion sort, since compiled code cannot call NumPy's."""
    for i in range(1, count):
        value = values[i]
        while i > 0 and values[i - 1] > value:
            values[i] = values[i - 1]
            i -= 1
        values[i] = value


@compiled
def _block_waves(size: int, from_client: bool, out: Floats) -> None:
    if size < _PADDED_BYTES:
        out[0], out[1] = _BLOCK_WAVES[int(from_client), size, 0], _BLOCK_WAVES[int(from_client), size, 1]


@compiled
def _sequence(sizes: NDArray[np.int32], times: NDArray[np.float64], quic: bool, out: Floats) -> None:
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
        step[2 if from_client else 3] = _log(size) - 4.0
        step[4] = max(64 - size, 0) / 32.0
        step[5] = min(size, 384) / 128.0
        step[6] = _log_ms(times[i] - times[i - 1]) if timed and i else 0.0
        step[7] = _log(change) if change > 0 else -_log(-change)
        step[8] = _log(nearest if nearest >= 0 else size)
        step[9] = nearest == 0
        step[10] = quic
        step[11] = timed
        _block_waves(size, from_client, step[12:])


@compiled
def _spread(values: Ints, count: int, from_client: bool, out: Floats) -> None:
    """The statistics in `_SPREAD` of the first `count` values, which end up sorted."""
    if count == 0:
        return
    _sort(values, count)
    low, median, high = values[count // 4], values[count // 2], values[3 * count // 4]
    block = QUERY_BLOCK if from_client else ANSWER_BLOCK
    distinct, on_block = 1, 0
    for i in range(1, count):
        distinct += values[i] != values[i - 1]
        on_block += (values[i] - values[i - 1]) % block == 0 and values[i] != values[i - 1]
    out[0] = _log(count)
    out[1] = _log(values[0])
    out[2] = _log(low)
    out[3] = _log(median)
    out[4] = _log(high)
    out[5] = _log(values[count - 1])
    out[6] = _log(values[count - 1] - values[0])
    out[7] = _log(high - low)
    out[8] = distinct / count
    out[9] = min(on_block, 2)
    for i in range(count):
        out[10] += (abs(values[i] - median) <= _CLOSE_BYTES) / count
        out[11] += (abs(values[i] - median) <= _NEAR_BYTES) / count
    _block_waves(median, from_client, out[12:])


@compiled
def _echo(requests: Ints, responses: Ints, count: int) -> float:
    """How often a response grows or shrinks by just what its request did: DNS repeats the question."""
    echoes = 0
    for i in range(1, count):
        for j in range(max(i - 3, 0), i):
            change = requests[i] - requests[j]
            if change != 0 and abs(responses[i] - responses[j] - change) <= abs(change) // 3:
                echoes += 1
                break
    return echoes / max(count - 1, 1)


@compiled
def _statistics(
    sizes: NDArray[np.int32], times: NDArray[np.float64], quic: bool, series: Ints, waits: Floats, out: Floats
) -> None:
    """Describe the messages of each side, and the turns that they take: a request, then its response."""
    client, server, requests, responses = series, series[WINDOW:], series[2 * WINDOW :], series[3 * WINDOW :]
    latencies, pauses = waits, waits[WINDOW:]
    sent = received = sent_controls = received_controls = sent_bytes = received_bytes = 0
    turns = answered = 0
    turn_began = asked = 0.0
    timed = not np.isnan(times[0])
    for i in range(len(sizes)):
        size = abs(sizes[i])
        now = times[i] if timed else 0.0
        if size <= CONTROL_BYTES:
            sent_controls += sizes[i] > 0
            received_controls += sizes[i] < 0
        elif sizes[i] > 0:
            client[sent] = size
            sent, sent_bytes = sent + 1, sent_bytes + size
            if turns == answered:
                if turns:
                    pauses[turns - 1] = _log_ms(now - turn_began)
                requests[turns] = responses[turns] = 0
                turns, turn_began = turns + 1, now
            requests[turns - 1] += size
            asked = now
        else:
            server[received] = size
            received, received_bytes = received + 1, received_bytes + size
            if answered < turns:
                latencies[answered] = _log_ms(now - asked)
                answered += 1
            if turns:
                responses[turns - 1] += size

    rest = out[4 * _SPREAD_WIDTH :]
    rest[0] = _log(len(sizes))
    rest[1] = quic
    rest[2] = timed
    rest[3] = sent_controls / len(sizes)
    rest[4] = received_controls / len(sizes)
    rest[5] = math.log2((received_bytes + 1.0) / (sent_bytes + 1.0))
    rest[6] = _echo(requests, responses, answered)
    if answered:
        _sort(latencies, answered)
        rest[7], rest[8] = latencies[0], latencies[answered // 2]
    if turns > 1:
        count = turns - 1
        _sort(pauses, count)
        rest[9], rest[10] = pauses[count // 2], pauses[count - 1]
        rest[11] = pauses[3 * count // 4] - pauses[count // 4]
        for i in range(count):
            rest[12] += (abs(pauses[i] - pauses[count // 2]) < _STEADY) / count
    for which, count in enumerate((sent, received, turns, answered)):
        _spread(
            series[which * WINDOW :],
            count,
            which % 2 == 0,
            out[which * _SPREAD_WIDTH :],
        )


@kernel
def count_windows(offsets: Ints) -> int:
    total = 0
    for flow in range(len(offsets) - 1):
        total += _window_count(offsets[flow + 1] - offsets[flow])
    return total


@kernel
def _describe(arrays: _Arrays) -> int:
    offsets, row = arrays.offsets, 0
    for flow in range(len(arrays.quic)):
        for index in range(_window_count(offsets[flow + 1] - offsets[flow])):
            first = offsets[flow] + index * WINDOW
            end = min(first + WINDOW, offsets[flow + 1])
            arrays.owner[row], arrays.start[row], arrays.records[row] = flow, index * WINDOW, end - first
            sizes, times, quic = arrays.sizes[first:end], arrays.times[first:end], arrays.quic[flow]
            _sequence(sizes, times, quic, arrays.steps[row * _STEP_VALUES :])
            _statistics(sizes, times, quic, arrays.series, arrays.waits, arrays.local[row * LOCAL_CHANNELS :])
            row += 1
    return row

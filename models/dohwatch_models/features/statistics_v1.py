"""f_local as bundles of version 1 read it: statistics of each window alone. It must never change."""

import math

import numpy as np

from dohwatch_common.native import compiled, kernel
from dohwatch_models.features.common import (
    ANSWER_BLOCK,
    CONTROL_BYTES,
    QUERY_BLOCK,
    WINDOW,
    Floats,
    Ints,
    Sizes,
    Times,
    block_waves,
    log,
    log_ms,
    sort,
)
from dohwatch_models.features.sequence import Cuts

_SERIES = ("client", "server", "request", "response")
_SPREAD = (
    "count", "min", "low", "median", "high", "max", "range", "iqr", "distinct", "block",
    "close", "near", "sin", "cos",
)  # fmt: skip
NAMES = (
    *(f"{series}_{statistic}" for series in _SERIES for statistic in _SPREAD),
    "records", "quic", "timed", "client_controls", "server_controls", "byte_ratio", "echo",
    "latency_min", "latency_median", "pause_median", "pause_max", "pause_spread", "steady",
)  # fmt: skip
_WIDTH, _SPREAD_WIDTH = len(NAMES), len(_SPREAD)
_CLOSE_BYTES, _NEAR_BYTES = 2, 24  # of the median: the same message again, and another name in it
_STEADY = 0.25  # pauses within this much of the median's log2 keep to a timer


def describe(cuts: Cuts) -> Floats:
    local = np.zeros((len(cuts.owner), _WIDTH), np.float32)
    _describe(
        cuts, np.empty(len(_SERIES) * WINDOW, np.int64), np.empty(2 * WINDOW, np.float32), local.reshape(-1)
    )
    return local


@compiled
def _spread(values: Ints, count: int, from_client: bool, out: Floats) -> None:
    """The statistics in `_SPREAD` of the first `count` values, which end up sorted."""
    if count == 0:
        return
    sort(values, count)
    low, median, high = values[count // 4], values[count // 2], values[3 * count // 4]
    block = QUERY_BLOCK if from_client else ANSWER_BLOCK
    distinct, on_block = 1, 0
    for i in range(1, count):
        distinct += values[i] != values[i - 1]
        on_block += (values[i] - values[i - 1]) % block == 0 and values[i] != values[i - 1]
    out[0] = log(count)
    out[1] = log(values[0])
    out[2] = log(low)
    out[3] = log(median)
    out[4] = log(high)
    out[5] = log(values[count - 1])
    out[6] = log(values[count - 1] - values[0])
    out[7] = log(high - low)
    out[8] = distinct / count
    out[9] = min(on_block, 2)
    for i in range(count):
        out[10] += (abs(values[i] - median) <= _CLOSE_BYTES) / count
        out[11] += (abs(values[i] - median) <= _NEAR_BYTES) / count
    out[12], out[13] = block_waves(median, from_client)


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
def _statistics(sizes: Sizes, times: Times, quic: bool, series: Ints, waits: Floats, out: Floats) -> None:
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
                    pauses[turns - 1] = log_ms(now - turn_began)
                requests[turns] = responses[turns] = 0
                turns, turn_began = turns + 1, now
            requests[turns - 1] += size
            asked = now
        else:
            server[received] = size
            received, received_bytes = received + 1, received_bytes + size
            if answered < turns:
                latencies[answered] = log_ms(now - asked)
                answered += 1
            if turns:
                responses[turns - 1] += size

    rest = out[4 * _SPREAD_WIDTH :]
    rest[0] = log(len(sizes))
    rest[1] = quic
    rest[2] = timed
    rest[3] = sent_controls / len(sizes)
    rest[4] = received_controls / len(sizes)
    rest[5] = math.log2((received_bytes + 1.0) / (sent_bytes + 1.0))
    rest[6] = _echo(requests, responses, answered)
    if answered:
        sort(latencies, answered)
        rest[7], rest[8] = latencies[0], latencies[answered // 2]
    if turns > 1:
        count = turns - 1
        sort(pauses, count)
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
def _describe(cuts: Cuts, series: Ints, waits: Floats, local: Floats) -> int:
    for row, flow in enumerate(cuts.owner):
        first = cuts.offsets[flow] + cuts.start[row]
        end = first + cuts.records[row]
        _statistics(
            cuts.sizes[first:end],
            cuts.times[first:end],
            cuts.quic[flow],
            series,
            waits,
            local[row * _WIDTH :],
        )
    return 0

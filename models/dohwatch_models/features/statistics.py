"""Statistics of the sizes, waits and turns in one stretch of records."""

import math
from typing import Annotated

import numpy as np

from dohwatch_common.native import Rows, Struct, compiled
from dohwatch_models.features.common import (
    ANSWER_BLOCK,
    CONTROL_BYTES,
    QUERY_BLOCK,
    STRETCH,
    Floats,
    Sizes,
    Times,
    block_waves,
    log,
    log_ms,
    signed_log,
    sort,
)

# Each side's messages, then turns: all that the client says until the server speaks, and the reverse.
_SERIES = ("client", "server", "request", "response")
_OF_SIZES = (
    "last", "repeat", "repeat_but_one", "alike", "alike_but_one", "renamed",
    "count", "min", "tenth", "low", "median", "high", "ninth", "max", "mean", "range", "above", "below",
    "distinct", "mode", "near", "block", "sin", "cos",
)  # fmt: skip
_WAITS = ("gap", "latency", "pause")  # between requests, until a response, and from that to the next request
_OF_WAITS = ("min", "low", "median", "high", "max", "steady")
_OF_TURNS = (
    "echo",
    "exact_echo",
    "typed",
    "correlation",
    "grown",
    "growth_min",
    "growth_low",
    "growth_median",
)
_OF_ALL = (
    "records", "quic", "timed", "client_controls", "server_controls", "first", "late_max", "pipelined",
    "duration", "at_once", "soon", "slow", "idle", "twins", "pushed", "prompt",
)  # fmt: skip
NAMES = (
    *(f"{series}_{statistic}" for series in _SERIES for statistic in _OF_SIZES),
    *(f"{wait}_{statistic}" for wait in _WAITS for statistic in _OF_WAITS),
    *_OF_TURNS,
    *_OF_ALL,
)
_SIZES_WIDTH, _WAITS_WIDTH = len(_OF_SIZES), len(_OF_WAITS)
_ORDERED = _OF_SIZES.index("count")
_WAITS_AT, _TURNS_AT, _ALL_AT = (NAMES.index(name) for name in ("gap_min", "echo", "records"))

_NAME_BYTES = 24  # by which one host name usually differs from another
_LOOK_BACK = 4
_STEADY = 1.2  # waits within this factor of the median keep to a timer
_AT_ONCE_MS, _PROMPT_MS, _TWIN_MS, _SOON_MS, _SLOW_MS, _IDLE_MS = 2, 5, 20, 100, 1200, 5000


_Sizes = Annotated[Rows[int], STRETCH]
_Waits = Annotated[Rows[Annotated[float, np.float32]], STRETCH]


class Scratch(Struct):
    client: _Sizes
    server: _Sizes
    requests: _Sizes
    responses: _Sizes
    growths: _Sizes
    gaps: _Waits
    latencies: _Waits
    pauses: _Waits


@compiled
def _successive(values: Rows[int], count: int, out: Floats) -> None:
    """How each size relates to those just before it. Headers and bodies alternate, hence `but_one`."""
    repeats = second_repeats = alike = second_alike = renamed = 0
    for i in range(1, count):
        nearest = abs(values[i] - values[i - 1])
        repeats, alike = repeats + (nearest <= 1), alike + (nearest <= _NAME_BYTES)
        for back in range(2, min(i, _LOOK_BACK) + 1):
            difference = abs(values[i] - values[i - back])
            nearest = min(nearest, difference)
            if back == 2:
                second_repeats += difference <= 1
                second_alike += difference <= _NAME_BYTES
        renamed += (nearest > 1) & (nearest <= _NAME_BYTES)
    out[0] = log(values[count - 1])
    out[1], out[2] = repeats / max(count - 1, 1), second_repeats / max(count - 2, 1)
    out[3], out[4] = alike / max(count - 1, 1), second_alike / max(count - 2, 1)
    out[5] = renamed / max(count - 1, 1)


@compiled
def _of_sizes(values: Rows[int], count: int, from_client: bool, out: Floats) -> None:
    """Leaves the values sorted."""
    if count == 0:
        return
    _successive(values, count, out)
    sort(values, count)
    tenth, low, median = values[count // 10], values[count // 4], values[count // 2]
    high, ninth = values[3 * count // 4], values[9 * count // 10]
    total = distinct = run = longest = near = on_block = previous = 0
    for i in range(count):
        value = values[i]
        distinct += value != previous
        run = run * (value == previous) + 1
        longest, total, previous = max(longest, run), total + value, value
        near += abs(value - median) <= _NAME_BYTES
        apart = np.uint32(abs(value - high) + 1)
        rest = apart % np.uint32(QUERY_BLOCK) if from_client else apart % np.uint32(ANSWER_BLOCK)
        on_block += int((apart > 2) & (rest <= 2))
    out = out[_ORDERED:]
    ordered = count, values[0], tenth, low, median, high, ninth, values[count - 1], total // count
    for at, value in enumerate((*ordered, ninth - tenth, high - median, median - low)):
        out[at] = log(value)
    out[12], out[13], out[14], out[15] = distinct / count, longest / count, near / count, log(on_block)
    out[16], out[17] = block_waves(high, from_client)


@compiled
def _of_waits(waits: Rows[float], count: int, out: Floats) -> None:
    if count == 0:
        return
    sort(waits, count)
    for at, rank in enumerate((0, count // 4, count // 2, 3 * count // 4, count - 1)):
        out[at] = 1 + log_ms(waits[rank])
    usual, steady = waits[count // 2] + 1, 0
    for i in range(count):
        steady += (waits[i] + 1 < usual * _STEADY) & ((waits[i] + 1) * _STEADY > usual)
    out[5] = steady / count


@compiled
def _of_turns(scratch: Scratch, count: int, out: Floats) -> None:
    """How responses follow their requests: an answer repeats its question, and adds to it."""
    if count == 0:
        return
    requests, responses, growths = scratch.requests, scratch.responses, scratch.growths
    echoes = exact = typed = grown = 0
    x = y = xx = yy = xy = 0.0
    for i in range(count):
        growths[i] = responses[i] - requests[i]
        grown += growths[i] > 0
        if i == 0:  # it holds the greetings
            continue
        echo = same = False
        for j in range(max(i - _LOOK_BACK, 0), i):
            change, error = abs(requests[i] - requests[j]), abs(growths[i] - growths[j])
            echo, same = echo | (change > 0) & (3 * error <= change), same | (change > 0) & (error == 0)
        echoes, exact = echoes + echo, exact + same
        typed += 0 < requests[i] - requests[i - 1] <= 2
        asked, answered = np.float64(log(requests[i])), np.float64(log(responses[i]))
        x, y, xx, yy, xy = (
            x + asked,
            y + answered,
            xx + asked * asked,
            yy + answered * answered,
            xy + asked * answered,
        )
    later = max(count - 1, 1)
    out[0], out[1], out[2] = echoes / later, exact / later, typed / later
    out[3] = (xy - x * y / later) / (math.sqrt(abs((xx - x * x / later) * (yy - y * y / later))) + 1e-3)
    out[4] = grown / count
    sort(growths, count)
    out[5], out[6], out[7] = (
        signed_log(growths[0]),
        signed_log(growths[count // 4]),
        signed_log(growths[count // 2]),
    )


@compiled
def describe(sizes: Sizes, times: Times, quic: bool, scratch: Scratch, out: Floats) -> None:
    client, server, requests, responses = scratch.client, scratch.server, scratch.requests, scratch.responses
    sent = received = sent_controls = received_controls = turns = answered = in_flight = pipelined = 0
    gaps = soon = slow = idle = twins = pushed = prompt = 0
    asked = heard = 0.0
    timed = not np.isnan(times[0])
    for i in range(len(sizes)):
        size, now = abs(sizes[i]), times[i] if timed else 0.0
        if size <= CONTROL_BYTES:
            sent_controls += sizes[i] > 0
            received_controls += sizes[i] < 0
        elif sizes[i] > 0:
            if sent:
                gap = now - asked
                scratch.gaps[gaps] = gap
                gaps += gap >= _AT_ONCE_MS
                soon, slow, idle = soon + (gap < _SOON_MS), slow + (gap > _SLOW_MS), idle + (gap > _IDLE_MS)
                twins += (gap < _TWIN_MS) & ((size == client[sent - 1]) | (size == client[max(sent - 2, 0)]))
            if turns == answered:
                if turns:
                    scratch.pauses[turns - 1] = max(now - heard, 0.0)
                    prompt += now - heard < _PROMPT_MS
                requests[turns] = responses[turns] = in_flight = 0
                turns += 1
            client[sent] = size
            requests[turns - 1] += size
            sent, in_flight, asked = sent + 1, in_flight + 1, now
            pipelined = max(pipelined, in_flight)
        else:
            if answered < turns:
                scratch.latencies[answered] = max(now - asked, 0.0)
                answered += 1
            else:
                pushed += now - heard > _SLOW_MS
            if turns:
                responses[turns - 1] += size
            server[received] = size
            received, heard = received + 1, now

    rest, late_max = out[_ALL_AT:], 0
    for i in range(received // 2, received):  # past the session tickets and the first headers
        late_max = max(late_max, server[i])
    rest[0], rest[1], rest[2] = log(len(sizes)), quic, timed
    rest[3], rest[4] = sent_controls / len(sizes), received_controls / len(sizes)
    rest[5], rest[6], rest[7] = log(client[0] if sent else 0), log(late_max), log(pipelined)
    if timed:
        later = max(sent - 1, 1)
        rest[8], rest[9] = log_ms(times[len(times) - 1] - times[0]), (max(sent - 1, 0) - gaps) / later
        rest[10], rest[11], rest[12], rest[13] = soon / later, slow / later, idle / later, twins / later
        rest[14], rest[15] = pushed / max(received, 1), prompt / max(turns - 1, 1)
        waits = (scratch.gaps, gaps), (scratch.latencies, answered), (scratch.pauses, max(turns - 1, 0))
        for which, (wait, count) in enumerate(waits):
            _of_waits(wait, count, out[_WAITS_AT + which * _WAITS_WIDTH :])
    _of_turns(scratch, answered, out[_TURNS_AT:])
    series = (client, sent), (server, received), (requests, turns), (responses, answered)
    for which, (values, count) in enumerate(series):
        _of_sizes(values, count, which % 2 == 0, out[which * _SIZES_WIDTH :])

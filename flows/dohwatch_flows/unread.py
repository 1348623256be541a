"""Flows whose sizes and times stay JSON text, until those of many can go straight into arrays.

A Python object for each number would cost more than the features do. Only plain numbers are read here. For
anything else, valid or not, the caller decodes a `Flow`, which also says what is wrong.
"""

from collections.abc import Sequence
from math import nan

import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from dohwatch_common.native import Bytes, compiled, kernel
from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.flow import MAX_RECORD_BYTES, MAX_RECORDS, MAX_TIME_MS, Flow

_OPEN, _CLOSE, _COMMA, _SPACE, _MINUS, _POINT, _ZERO, _NINE, _N = b"[], -.09n"
_NULL = Raw(b"null")
_NOT_PLAIN = -1
_FULL = 10**17  # one more digit still fits in 63 bits
_EXACT = 1 << 53
_MOST_DECIMALS = 22  # the last power of ten that a float holds exactly
_TENS = np.array([float(10**power) for power in range(_MOST_DECIMALS + 1)])
_STEP_BITS = 7


class UnreadFlow(Flow, gc=False):
    sizes: Raw = _NULL  # type: ignore[assignment]
    times_ms: Raw = _NULL  # type: ignore[assignment]

    def __post_init__(self) -> None:
        """What `Flow` checks here is left to `read`."""


def count_records(flows: Sequence[UnreadFlow]) -> int:
    """A flow without any counts as one."""
    return b"".join([flow.sizes for flow in flows]).count(b",") + len(flows)


def read(flows: Sequence[UnreadFlow]) -> FlowBatch | None:
    """The very values that `FlowBatch.of` would give. None unless all are valid and plainly written."""
    size_text = np.frombuffer(b"".join([flow.sizes for flow in flows]), np.uint8)
    time_text = np.frombuffer(b"".join([flow.times_ms for flow in flows]), np.uint8)
    most = len(size_text) // 2
    sizes, times, offsets = np.empty(most, np.int32), np.empty(most), np.zeros(len(flows) + 1, np.int64)
    records = _read(size_text, time_text, sizes, times, offsets)
    if records == _NOT_PLAIN:
        return None
    quic = np.frombuffer(bytearray([flow.transport == "quic" for flow in flows]), np.bool_)
    return FlowBatch(sizes[:records], times[:records], offsets, quic)


@kernel
def _read(
    size_text: Bytes,
    time_text: Bytes,
    sizes: NDArray[np.int32],
    times: NDArray[np.float64],
    offsets: NDArray[np.int64],
) -> int:
    """Each text is one well-formed JSON value a flow. Returns the number of records."""
    size_at = time_at = end = 0
    for flow in range(1, len(offsets)):
        first = end
        size_at, end = _read_sizes(size_text, size_at, sizes, first)
        if size_at == _NOT_PLAIN or end - first > MAX_RECORDS:
            return _NOT_PLAIN
        time_at = _read_times(time_text, time_at, times, first, end)
        if time_at == _NOT_PLAIN:
            return _NOT_PLAIN
        offsets[flow] = end
    return end


@compiled
def _read_sizes(text: Bytes, at: int, sizes: NDArray[np.int32], record: int) -> tuple[int, int]:
    """Where the next array starts, in the text and among the records."""
    if text[at] != _OPEN:
        return _NOT_PLAIN, record
    at = _next_item(text, at + 1)
    while text[at] != _CLOSE:
        negative = text[at] == _MINUS
        size, at = _digits(text, at + negative, 0)
        if not 0 < size <= MAX_RECORD_BYTES:  # a fraction's point or an exponent also reads as 0
            return _NOT_PLAIN, record
        sizes[record] = -size if negative else size
        record += 1
        at = _next_item(text, at)
    return at + 1, record


@compiled
def _read_times(text: Bytes, at: int, times: NDArray[np.float64], first: int, end: int) -> int:
    if text[at] == _N:
        for record in range(first, end):
            times[record] = nan
        return at + len("null")
    if text[at] != _OPEN:
        return _NOT_PLAIN
    at = _next_item(text, at + 1)
    for record in range(first, end):
        time, at = _decimal(text, at)
        if not abs(time) <= MAX_TIME_MS:
            return _NOT_PLAIN
        times[record] = time
        at = _next_item(text, at)
    return at + 1 if text[at] == _CLOSE else _NOT_PLAIN


@compiled
def _next_item(text: Bytes, at: int) -> int:
    while text[at] == _COMMA or text[at] <= _SPACE:
        at += 1
    return at


@compiled
def _digits(text: Bytes, at: int, value: int) -> tuple[int, int]:
    """`value` with the digits here appended, and where they end. -1 if they are too many."""
    while _ZERO <= text[at] <= _NINE:
        if value >= _FULL:
            return -1, at
        value = value * 10 + (text[at] - _ZERO)
        at += 1
    return value, at


@compiled
def _decimal(text: Bytes, at: int) -> tuple[float, int]:
    """NaN unless a number starts here. An exponent is left unread, to be refused as the next item."""
    negative = text[at] == _MINUS
    digits, point = _digits(text, at + negative, 0)
    end, decimals = point, 0
    if text[point] == _POINT:
        digits, end = _digits(text, point + 1, digits)
        decimals = end - point - 1
    if point == at or digits < 0 or decimals > _MOST_DECIMALS:
        return nan, end
    value = digits / _TENS[decimals] if digits <= _EXACT else _long_division(digits, decimals)
    return -value if negative else value, end


@compiled
def _long_division(digits: int, decimals: int) -> float:
    """The float nearest to digits / 10**decimals, where a float of the digits would round a first time."""
    divisor, scale = 5**decimals, 2.0**decimals
    quotient, rest = digits // divisor, digits % divisor
    while quotient < 4 * _EXACT:
        rest <<= _STEP_BITS
        quotient, rest = quotient << _STEP_BITS | rest // divisor, rest % divisor
        scale *= 1 << _STEP_BITS
    # The last bit is below those that are kept, and stops a remainder from passing for a tie.
    return float(quotient | (rest != 0)) / scale

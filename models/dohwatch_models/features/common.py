"""The sizes of windows and stretches, and the scales that all features use."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import Rows, compiled

WINDOW = 32  # records that the TCN reads at once
STRETCH = 4 * WINDOW  # records that one set of statistics describes
MIN_SCORED = 2  # a single record says nothing
MIN_JUDGED = 8  # from here on a flow stands on its own; also the shortest trailing window

# No DNS message fits in fewer bytes: these are HTTP/2 control frames, alerts and QUIC ACKs.
CONTROL_BYTES = 46
RECORD_OVERHEAD = 22  # of a TLS 1.3 record
QUERY_BLOCK, ANSWER_BLOCK = 128, 468  # the padding that RFC 8467 recommends
LONGEST_GAP_MS = 120_000.0

_LOG = np.log2(1.0 + np.arange(1 << 15)).astype(np.float32)
# Where a size falls within a padding block, as a point on a circle: [from the client, size, sin or cos].
_PADDED_BYTES = 1 << 12
_ANGLES = 2 * np.pi * np.arange(_PADDED_BYTES + 1) / [[ANSWER_BLOCK], [QUERY_BLOCK]]
_BLOCK_WAVES = np.stack([np.sin(_ANGLES), np.cos(_ANGLES)], 2).astype(np.float32)
_BLOCK_WAVES[:, _PADDED_BYTES] = 0  # nothing larger is padded

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Sizes = NDArray[np.int32]
Times = NDArray[np.float64]


@compiled
def log(value: int) -> float:
    return _LOG[min(value, len(_LOG) - 1)]  # type: ignore[no-any-return]


@compiled
def signed_log(value: int) -> float:
    return log(value) if value > 0 else -log(-value)


@compiled
def log_ms(gap: float) -> float:
    return math.log2(1.0 + min(max(gap, 0.0), LONGEST_GAP_MS))


@compiled
def sort(values: Rows[Any], count: int) -> None:
    """Insertion sort, since compiled code cannot call NumPy's."""
    for i in range(1, count):
        value = values[i]
        while i > 0 and values[i - 1] > value:
            values[i] = values[i - 1]
            i -= 1
        values[i] = value


@compiled
def block_waves(size: int, from_client: bool) -> tuple[float, float]:
    side, at = int(from_client), min(size, _PADDED_BYTES)
    return _BLOCK_WAVES[side, at, 0], _BLOCK_WAVES[side, at, 1]

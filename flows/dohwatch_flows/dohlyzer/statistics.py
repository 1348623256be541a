"""The eight statistics that DoHLyzer gives of a series, with its placeholders for the undefined ones."""

from math import nan, sqrt

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import compiled

UNDEFINED = -1.0
NO_SPREAD = -10.0
# Its placeholders for an empty series go through the usual formulas, which gives these.
OF_NOTHING = (UNDEFINED, UNDEFINED, UNDEFINED, nan, UNDEFINED, nan, -0.0, 1.0)


@compiled
def describe(series: NDArray[np.int64], per_unit: int, out: NDArray[np.float64]) -> None:
    """Write `columns.MEASURES` to `out`, sorting the series. Whole numbers keep ties and zeros exact."""
    count = len(series)
    if count == 0:
        for index in range(len(OF_NOTHING)):
            out[index] = OF_NOTHING[index]
        return
    _sort(series)
    total = squares = 0.0
    mode = series[0]
    run = longest = 0
    for index in range(count):
        total += series[index]
        run = run + 1 if index and series[index] == series[index - 1] else 1
        if run > longest:
            mode, longest = series[index], run
    mean = total / count
    for index in range(count):
        squares += (series[index] - mean) * (series[index] - mean)
    spread = sqrt(squares / count) if longest < count else 0.0
    median = (series[(count - 1) // 2] + series[count // 2]) / 2
    out[0] = squares / count / per_unit / per_unit
    out[1], out[2], out[3], out[4] = spread / per_unit, mean / per_unit, median / per_unit, mode / per_unit
    out[5] = 3 * (mean - median) / spread if spread else NO_SPREAD
    out[6] = (mean - mode) / spread if spread else NO_SPREAD
    out[7] = spread / mean if mean else UNDEFINED


@compiled
def _sort(series: NDArray[np.int64]) -> None:
    """Shell's sort, since numba's own allocates. It is quick on times, which come nearly in order."""
    gap = len(series)
    while gap > 1:
        gap = gap * 5 // 14 | 1
        for index in range(gap, len(series)):
            value, at = series[index], index
            while at >= gap and series[at - gap] > value:
                series[at] = series[at - gap]
                at -= gap
            series[at] = value

"""Where packets lie in time, whatever a few stray timestamps say."""

import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.packets import SECOND_US

FIRST_PACKETS, LAST_PACKETS = 15, 5
JITTER_US = SECOND_US
STRAY_US = 3600 * SECOND_US  # from the median of its neighbours


def start_of(packets: NDArray[np.void]) -> int:
    """A first packet that lies well before all others is not taken for the start."""
    first, *others = _without_strays(packets["ts_us"][:FIRST_PACKETS].tolist())
    return others[0] if others and others[0] - first > JITTER_US else first


def last_times(packets: NDArray[np.void], before_us: list[int]) -> list[int]:
    times_us: list[int] = packets["ts_us"][-LAST_PACKETS:].tolist()
    return (before_us + times_us)[-LAST_PACKETS:]


def end_of(last_times_us: list[int]) -> int:
    *others, last = _without_strays(last_times_us)
    return others[-1] if others and last - others[-1] > JITTER_US else last


def rising_times(packets: NDArray[np.void]) -> NDArray[np.int64]:
    """Times to merge by, which keep the packets' order. A stray one takes the time of the packet before."""
    times: NDArray[np.int64] = packets["ts_us"].copy()
    times[:-2][times[:-2] > np.maximum(times[1:-1], times[2:]) + JITTER_US] = 0
    times[times > end_of(last_times(packets, [])) + STRAY_US] = 0
    return np.maximum.accumulate(times)


def _without_strays(times_us: list[int]) -> list[int]:
    """Sorted. A time of zero counts only where there is no other."""
    times_us = sorted(filter(None, times_us)) or [0]
    median_us = times_us[(len(times_us) - 1) // 2]
    return [time_us for time_us in times_us if abs(time_us - median_us) <= STRAY_US]

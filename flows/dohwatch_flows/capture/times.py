"""Where packets lie in time, whatever a few stray timestamps say."""

import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.packets import SECOND_US

FIRST_PACKETS, LAST_PACKETS = 15, 5
MOST_STRAYS = 4  # among the first or last packets: two, and their copies
JITTER_US = SECOND_US
LAG_PACKETS, MAX_LAG_US = 1024, 10 * SECOND_US  # a longer step back is no lag, but a clock that was set
STRAY_US = 3600 * SECOND_US  # from the median of its neighbours


def start_of(packets: NDArray[np.void]) -> int:
    """When the first packet was stored."""
    first_us = _first_time(packets)
    return _late_start(packets, first_us) or first_us


def _first_time(packets: NDArray[np.void]) -> int:
    """A first packet that lies well before all others is not taken for the start."""
    first, *others = _without_strays(packets["ts_us"][:FIRST_PACKETS].tolist())
    return others[0] if others and others[0] - first > JITTER_US else first


def _late_start(packets: NDArray[np.void], start_us: int) -> int:
    """Where one direction is stored late, a file may open with packets that are older than the end of the
    previous file. The other direction then shows when they were stored. 0 if no packet is late.
    """
    times_us = packets["ts_us"][:LAG_PACKETS]
    times_us = times_us[abs(times_us - start_us) <= STRAY_US]
    stored_us = np.maximum.accumulate(times_us)
    lags_us = stored_us - times_us
    lag_us = lags_us.max(initial=0)
    if not 0 < lag_us < MAX_LAG_US:
        return 0
    return int(min(start_us + lag_us, stored_us[np.argmax(2 * lags_us >= lag_us)]))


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
    return np.maximum.accumulate(times).clip(_late_start(packets, _first_time(packets)))


def _without_strays(times_us: list[int]) -> list[int]:
    """Sorted. A time of zero counts only where the others are so few that they may be the strays."""
    dated_us = sorted(filter(None, times_us))
    if not dated_us or (len(dated_us) <= MOST_STRAYS and 2 * len(dated_us) < len(times_us)):
        return [0]
    times_us = dated_us
    median_us = times_us[(len(times_us) - 1) // 2]
    return [time_us for time_us in times_us if abs(time_us - median_us) <= STRAY_US]

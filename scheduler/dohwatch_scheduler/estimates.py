"""Running measurements of a processor (C_local, C_edge), of a link (B_net, D_net) and of the agent."""

from collections import deque
from math import exp

MEMORY_S = 0.7
# However long the silence before it, one sample never replaces all that was known.
LEAST_KEPT = 0.6
# A suspended process reports one enormous sample. Capping it lets the estimate recover in a second or two,
# while a real slowdown still gets through, by a factor of four a sample.
OUTLIER_FACTOR = 4.0
OUTLIER_ALLOWANCE_S = 0.1
FASTEST_BYTES_PER_S = 1.25e9
LINK_SAMPLES = 8
FULLEST = 2.0  # times what the CPU can do
QUEUEING_WHEN_FULL = 2.0  # set by where the two paths' p99 cross under CPU stress


class Pace:
    """Seconds per unit of work, as a ratio of sums that fade with time."""

    __slots__ = ("_at", "_seconds", "_units", "value")

    def __init__(self, value: float) -> None:
        self.value = value
        self._seconds = self._units = self._at = 0.0

    def observe(self, units: float, seconds: float, now: float) -> None:
        kept = 0.0
        if self._units:
            kept = max(exp(min(self._at - now, 0.0) / MEMORY_S), LEAST_KEPT)
            seconds = min(seconds, OUTLIER_FACTOR * self.value * units + OUTLIER_ALLOWANCE_S)
        self._seconds = self._seconds * kept + max(seconds, 1e-9)
        self._units = self._units * kept + units
        self._at = now
        self.value = self._seconds / self._units


class Pressure:
    """How full the agent's CPU would be if it offloaded nothing.

    That does not depend on the path in use. How full it is now does, and would make the choice swing.
    """

    __slots__ = ("_share", "_slowdown", "_spared_s")

    def __init__(self) -> None:
        self._share = 0.0
        self._slowdown = Pace(1.0)
        self._spared_s = 0.0

    def spared(self, seconds: float) -> None:
        self._spared_s += seconds

    def observe(self, ran_s: float, denied_s: float, interval_s: float, now: float) -> None:
        """Over the interval, the agent ran for this long, and waited this long for other processes."""
        if ran_s:
            self._slowdown.observe(ran_s, ran_s + denied_s, now)
        sample = min((ran_s + denied_s + self._spared_s) / interval_s, FULLEST)
        # It rises at once and falls by halves: staying local too long costs more than offloading too long.
        self._share = max(sample, (self._share + sample) / 2)
        self._spared_s = 0.0

    @property
    def slowdown(self) -> float:
        """Wall time for each second of CPU."""
        return self._slowdown.value

    @property
    def queueing(self) -> float:
        """The delay that a second of work adds to requests yet to come.

        Unlike a plain queue's, it has no pole: batches grow with a backlog, and absorb it.
        """
        return QUEUEING_WHEN_FULL * self._share**3


class Link:
    """The round trip to an edge, less the time that the edge held the task.

    Queues on the way only ever add time, so bandwidth comes from the best recent samples: the quickest empty
    probe is the floor, and the fastest transfer above that floor is B_net. All the rest is D_net.
    """

    __slots__ = ("_delay", "_floors", "_rates", "bytes_per_s", "improving")

    def __init__(self) -> None:
        self.bytes_per_s = FASTEST_BYTES_PER_S
        self.improving = True  # the last sample was far below the estimate, which more would correct
        self._delay = Pace(0.001)
        self._floors: deque[float] = deque(maxlen=LINK_SAMPLES)
        self._rates: deque[float] = deque(maxlen=LINK_SAMPLES)

    @property
    def delay_s(self) -> float:
        return self._delay.value

    def observe(self, nbytes: int, seconds: float, now: float) -> None:
        if nbytes:
            transfer_s = seconds - min(self._floors, default=seconds)
            self._rates.append(nbytes / max(transfer_s, nbytes / FASTEST_BYTES_PER_S))
        else:
            self._floors.append(seconds)
            # Each probe forgets a transfer, or a link once found slow would never be tried again.
            if self._rates:
                self._rates.popleft()
        self.bytes_per_s = max(self._rates, default=FASTEST_BYTES_PER_S)
        delay_s = seconds - nbytes / self.bytes_per_s
        self._delay.observe(1, delay_s, now)
        self.improving = delay_s < self._delay.value / 2

    def seconds(self, nbytes: int) -> float:
        """Equation 17."""
        return nbytes / self.bytes_per_s + self._delay.value

"""What an edge says about its load, and what one agent believes about an edge."""

from dataclasses import dataclass
from math import exp, inf
from typing import Any, Self

from dohwatch_scheduler.estimates import Link
from dohwatch_scheduler.work_queue import WorkQueue

DEFAULT_GAMMA_S = 0.5
# A queue turns over quickly, so an old report says little about this edge in particular.
REPORT_LIFE_S = 0.15
# A queue that has not emptied for this long is no passing burst.
STANDING_S = 0.25


@dataclass(frozen=True, slots=True)
class Load:
    """Absolute values, so that a lost or repeated report does no harm."""

    windows: int  # L_edge
    capacity: float  # C_edge, windows a second
    gamma_s: float
    lanes: int = 1

    @classmethod
    def of(cls, queue: WorkQueue[Any], gamma_s: float) -> Self:
        return cls(queue.load, queue.capacity, gamma_s, queue.lanes)

    @property
    def limit(self) -> float:
        """Equation 28: L_max."""
        return self.gamma_s * self.capacity

    def admits(self, windows: float) -> bool:
        return self.windows + windows <= self.limit


class EdgeView:
    """One agent's picture of one edge: the last report, the link, and the agent's own tasks on the way."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.link = Link()
        self.report = Load(0, 1.0, 0.0)
        self.usable = False  # until it answers, and again after it is late, lost or holds another model
        self.near = True  # unless the directory puts it outside the agent's zone
        self.in_flight = 0
        self.heard_at = -inf
        self.paper_load_s = 0.0  # equation 27's L_edge, which nothing lowers
        self.others_s = 0.0  # other agents' backlog at the last report
        self._reported_at = self._empty_at = -inf
        self._own_done_at = 0.0

    def sent(self, windows: int, now: float) -> None:
        self.in_flight += windows
        self._own_done_at = max(self._own_done_at, now) + windows / self.report.capacity

    def settled(self, windows: int) -> None:
        """A task is no longer awaited, whether it was answered or given up."""
        self.in_flight -= windows

    def late(self, sent: float) -> None:
        """A task was given up. If the edge has said nothing since, it gets no more until it does."""
        if self.heard_at <= sent:
            self.usable = False

    def answered(self, load: Load, now: float) -> None:
        self.heard_at = now
        self._believe(load, now)

    def listed(self, load: Load, now: float) -> None:
        """A report from the directory. It is a little old already, so a recent reply outranks it."""
        if now - self.heard_at > 2 * REPORT_LIFE_S:
            self._believe(load, now - REPORT_LIFE_S)

    def _believe(self, load: Load, now: float) -> None:
        self.report = load
        self.others_s = max(load.windows - self.in_flight, 0) / load.capacity
        self._reported_at = now
        if not load.windows:
            self._empty_at = now

    def backlog_s(self, now: float, typical_s: float) -> float:
        """The queue that a task sent now would meet.

        As the report ages, belief moves to `typical_s`, the mean over all edges. Otherwise every agent would
        rush to whichever edge looked emptiest at the last refresh.
        """
        trust = exp(min(self._reported_at - now, 0.0) / REPORT_LIFE_S)
        return trust * self.others_s + (1 - trust) * typical_s + self._own_s(now)

    def standing(self, now: float) -> float:
        """From 0 to 1: how far the backlog shows that the edge is the bottleneck."""
        return min((now - self._empty_at) / STANDING_S, 1.0)

    def travelling(self, now: float) -> float:
        """Own windows that are not queued at the edge: on the link, or waiting to be read."""
        return self.in_flight - self._own_s(now) * self.report.capacity

    def _own_s(self, now: float) -> float:
        in_flight_s = self.in_flight / self.report.capacity
        # Own tasks drain at C_edge, but what has gone unanswered for more than a round trip is still queued.
        return min(max(self._own_done_at - now, in_flight_s - self.link.delay_s, 0.0), in_flight_s)

    def service_s(self, windows: float) -> float:
        return windows * self.report.lanes / self.report.capacity

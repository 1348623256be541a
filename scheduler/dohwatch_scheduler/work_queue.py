"""A processor and the work that waits for it, earliest deadline first."""

from bisect import insort
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Generic, TypeVar

from dohwatch_scheduler.estimates import Pace

Item = TypeVar("Item")

# A batch cannot be interrupted, so its length is what an urgent task may have to wait.
BATCH_S = 0.01
SMALLEST_BATCH_LIMIT = 64
LARGEST_BATCH_LIMIT = 512
PROBE_AFTER_S = 0.4
PROBE_S = 0.001


@dataclass(slots=True, eq=False)
class Batch(Generic[Item]):
    items: list[Item]
    windows: int
    started: float


class WorkQueue(Generic[Item]):
    """Hands out batches to `lanes` workers and measures, in wall time, how fast they get through them.

    A batch of n windows takes (n + overhead) * pace seconds. `overhead` is the fixed cost of a call, in
    windows; with it, a pace learned from small batches also predicts large ones.
    """

    def __init__(self, window_s: float, *, overhead: float = 0.0, lanes: int = 1) -> None:
        self.lanes = lanes
        self.overhead = overhead
        # Fixed by the unloaded speed: smaller batches would only add overhead when the CPU is scarce.
        self.batch_limit = min(max(int(BATCH_S / window_s), SMALLEST_BATCH_LIMIT), LARGEST_BATCH_LIMIT)
        self.waiting = 0
        self.load = 0  # windows waiting or running
        self._pace = Pace(window_s)
        self._entries: list[tuple[float, int, int, Item]] = []
        self._running: list[Batch[Item]] = []
        self._order = count()
        self._measured_at = 0.0

    @property
    def capacity(self) -> float:
        """Windows a second, with every lane at work."""
        return self.lanes / self._pace.value

    def service_s(self, windows: float) -> float:
        return (windows + self.overhead) * self._pace.value

    def ahead(self, due: float) -> int:
        """The waiting windows that would go before a task due then."""
        if not self._entries or self._entries[-1][0] <= due:
            return self.waiting
        return sum(entry[2] for entry in takewhile(lambda entry: entry[0] <= due, self._entries))

    def wait_s(self, due: float, now: float) -> float:
        """How long a task due then would wait for a lane."""
        seconds = self.ahead(due) * self._pace.value
        if len(self._running) == self.lanes:
            for batch in self._running:
                seconds += max(batch.started + self.service_s(batch.windows) - now, 0.0)
        return seconds / self.lanes

    def put(self, item: Item, windows: int, due: float) -> None:
        insort(self._entries, (due, next(self._order), windows, item))
        self.waiting += windows
        self.load += windows

    def drop_overdue(self, now: float) -> list[Item]:
        overdue = list(takewhile(lambda entry: entry[0] < now, self._entries))
        del self._entries[: len(overdue)]
        windows = sum(entry[2] for entry in overdue)
        self.waiting -= windows
        self.load -= windows
        return [entry[3] for entry in overdue]

    def start(self, now: float) -> Batch[Item] | None:
        """Whatever is queued, most urgent first, if a lane is free. No timer waits for a fuller batch."""
        if not self._entries or len(self._running) == self.lanes:
            return None
        batch: Batch[Item] = Batch([], 0, now)
        for _, _, windows, item in self._entries:
            if batch.items and batch.windows + windows > self.batch_limit:
                break
            batch.items.append(item)
            batch.windows += windows
        del self._entries[: len(batch.items)]
        self.waiting -= batch.windows
        self._running.append(batch)
        return batch

    def finish(self, batch: Batch[Item], now: float) -> None:
        self._running.remove(batch)
        self.load -= batch.windows
        self.observe(batch.windows, now - batch.started, now)

    def observe(self, windows: int, seconds: float, now: float) -> None:
        self._pace.observe(windows + self.overhead, seconds, now)
        self._measured_at = now

    def probe_windows(self, now: float) -> int:
        """How much dummy work to time, so that an unused processor's pace stays true; 0 if none is needed."""
        if self.load or now - self._measured_at < PROBE_AFTER_S:
            return 0
        return min(max(int(PROBE_S / self._pace.value), 1), LARGEST_BATCH_LIMIT)

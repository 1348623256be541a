"""An agent's one core on a fake clock: the agent's threads and some CPU hogs take equal turns at it."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

HOG_SLICE_S = 0.005  # that a hog computes before it rests


class Clock(Protocol):
    now: float

    @property
    def over(self) -> bool: ...

    def after(self, seconds: float, action: Callable[..., None], *arguments: Any) -> None: ...

    def varied(self, seconds: float) -> float: ...


@dataclass(eq=False)
class Thread:
    """Does its work in order."""

    hog: bool = False
    left_s: float = 0.0
    work: deque[tuple[float, Callable[[], None]]] = field(default_factory=deque)


class Core:
    """Each hog gets a share, and the agent's threads split one, as processes in sessions of their own do."""

    def __init__(self, clock: Clock, hogs: int, hog_load: float) -> None:
        self.ran_s = 0.0  # the agent
        self.denied_s = 0.0  # for which a hog ran while the agent wanted to
        self._clock = clock
        self._rates: dict[Thread, float] = {}
        self._since = 0.0
        self._plan = 0
        for _ in range(hogs if hog_load else 0):
            self._hog(Thread(hog=True), HOG_SLICE_S * (1 / hog_load - 1))

    def run(self, thread: Thread, cpu_s: float, done: Callable[[], None]) -> None:
        thread.work.append((cpu_s, done))
        if len(thread.work) == 1:
            self._advance()
            thread.left_s = cpu_s
            self._share([*self._rates, thread])

    def _hog(self, thread: Thread, rest_s: float) -> None:
        if not self._clock.over:
            self._clock.after(
                self._clock.varied(rest_s), self.run, thread, HOG_SLICE_S, lambda: self._hog(thread, rest_s)
            )

    def _advance(self) -> None:
        seconds, self._since = self._clock.now - self._since, self._clock.now
        for thread, rate in self._rates.items():
            thread.left_s -= seconds * rate
        if own := sum([rate for thread, rate in self._rates.items() if not thread.hog]):
            self.ran_s += seconds * own
            self.denied_s += seconds * (1 - own)

    def _share(self, threads: list[Thread]) -> None:
        own = sum([not thread.hog for thread in threads])
        shares = len(threads) - own + bool(own)
        self._rates = rates = {thread: 1 / shares / (1 if thread.hog else own) for thread in threads}
        self._plan += 1
        if threads:
            first = min(threads, key=lambda thread: thread.left_s / rates[thread])
            self._clock.after(max(first.left_s, 0) / rates[first], self._finish, first, self._plan)

    def _finish(self, thread: Thread, plan: int) -> None:
        if plan != self._plan:
            return
        self._advance()
        _, done = thread.work.popleft()
        if thread.work:
            thread.left_s = thread.work[0][0]
        self._share([other for other in self._rates if other.work])
        done()

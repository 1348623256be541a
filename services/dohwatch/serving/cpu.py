"""How much CPU this process really gets. In a container, `os.cpu_count` gives the host's."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


def usable_cores(root: Path = Path("/")) -> int:
    """Rounded down: threads that share a fractional quota only get throttled sooner."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(int(min([allowed, *_quotas(root)])), 1)


class Turns(NamedTuple):
    ran_s: float
    runnable_s: float  # running, or waiting its turn at a core

    @property
    def slowdown(self) -> float:
        return self.runnable_s / self.ran_s if self.ran_s else 1.0


class Contention:
    """How the calling thread has fared at its core."""

    def __init__(self) -> None:
        self._ran = self._waited = 0
        self.since_last_asked()

    def since_last_asked(self) -> Turns:
        """Zeros where the system does not say, as outside Linux."""
        ran, waited = map(int, _read(Path("/proc/thread-self/schedstat")).split()[:2] or (0, 0))
        turns = Turns((ran - self._ran) / 1e9, (ran + waited - self._ran - self._waited) / 1e9)
        self._ran, self._waited = ran, waited
        return turns


def _quotas(root: Path) -> Iterator[float]:
    """The quota of this process's cgroup and of each one above it, in cores."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            if not controllers:
                limit = _read(root / "sys/fs/cgroup" / level / "cpu.max").split()
            elif "cpu" in controllers.split(","):
                folder = root / "sys/fs/cgroup/cpu" / level
                limit = (_read(folder / "cpu.cfs_quota_us") + _read(folder / "cpu.cfs_period_us")).split()
            else:
                break
            if limit and limit[0].isdigit():  # "max" and "-1" mean no quota
                yield int(limit[0]) / int(limit[1])


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""

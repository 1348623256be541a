"""How much CPU this process really gets. In a container, `os.cpu_count` gives the host's."""

import os
from collections.abc import Iterator
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """Rounded down: threads that share a fractional quota only get throttled sooner."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(int(min([allowed, *_quotas(root)])), 1)


def runnable_s() -> float:
    """How long the calling thread has run or waited for a core. Zero outside Linux, which alone says."""
    return sum(map(int, _read(Path("/proc/thread-self/schedstat")).split()[:2])) / 1e9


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

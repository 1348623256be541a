"""A whole `dohwatch scan` beside `ndpiReader`, on the same capture in the same run.

usage: python -m loadtest.scan CAPTURE [SCAN OPTION...]
"""

import os
import subprocess
import sys
import time
from statistics import median
from typing import NamedTuple

from loadtest.processes import SCRIPTS

ROUNDS = 5


class Cost(NamedTuple):
    cpu_s: float
    wall_s: float
    peak_mib: float


def cost(command: list[str]) -> Cost:
    """Of the whole process, start-up included."""
    # An installed package has its bytecode cached.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    began = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} ended with status {process.returncode}")
    return Cost(usage.ru_utime + usage.ru_stime, time.monotonic() - began, usage.ru_maxrss / 1024)


def main(capture: str, *options: str) -> None:
    commands = {
        "dohwatch scan": [str(SCRIPTS / "dohwatch"), "scan", capture, *options],
        "ndpiReader -q -i": ["ndpiReader", "-q", "-i", capture],
    }
    cost(commands["dohwatch scan"])  # puts the file in the page cache, and compiles on a first run
    rounds = [[cost(command) for command in commands.values()] for _ in range(ROUNDS)]
    ours, theirs = (Cost(*map(median, zip(*own, strict=True))) for own in zip(*rounds, strict=True))
    print(f"{f'median of {ROUNDS}':18} {'CPU s':>7} {'wall s':>7} {'peak MiB':>9}")
    for name, own in zip(commands, (ours, theirs), strict=True):
        print(f"{name:18} {own.cpu_s:7.2f} {own.wall_s:7.2f} {own.peak_mib:9.0f}")
    print(f"ndpiReader takes {theirs.cpu_s / ours.cpu_s:.1f} times the CPU time")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])

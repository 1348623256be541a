"""A whole `dohwatch scan` beside its peers, on the same captures in the same run."""

import os
import subprocess
from argparse import ArgumentParser
from pathlib import Path
from statistics import median
from typing import NamedTuple

from harness.live_link import DEMO
from harness.processes import SCRIPTS

# With statistics and dissection, which together are what a scan needs. It meters on every core.
_NFSTREAM = (
    "import sys, nfstream; sum(1 for _ in nfstream.NFStreamer(sys.argv[1], statistical_analysis=True))"
)


class Cost(NamedTuple):
    cpu_s: float
    wall_s: float
    peak_mib: float


def cost(command: list[str]) -> Cost:
    """Of the whole process and its children, start-up included."""
    # As users have it: an installed package has its bytecode cached, and output to a file is buffered.
    unset = ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    # GNU time starts it, since a child of this process would inherit this one's peak of memory.
    timed = ["time", "--format", "%U %S %e %M", *command]
    done = subprocess.run(
        timed, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=environment, text=True
    )
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    user_s, system_s, wall_s, peak_kib = map(float, done.stderr.split()[-4:])
    return Cost(user_s + system_s, wall_s, peak_kib / 1024)


def cost_when_cached(command: list[str], capture: str) -> Cost:
    """A virtual machine may drop idle pages within a minute, so the file is read through before each run."""
    subprocess.run(["cat", capture], stdout=subprocess.DEVNULL, check=True)
    return cost([*command, capture])


def main(captures: list[str], rounds: int, earlier: str | None, nfstream: str | None) -> None:
    commands = {"dohwatch scan": [str(SCRIPTS / "dohwatch"), "scan"]}
    if earlier:
        commands[f"{Path(earlier).name} scan"] = [earlier, "scan"]
    for command in commands.values():
        cost([*command, str(DEMO)])  # compiles on a first run
    commands["ndpiReader -q -i"] = ["ndpiReader", "-q", "-i"]
    if nfstream:
        commands["NFStream"] = [nfstream, "-c", _NFSTREAM]
    print(f"| Capture | Median of {rounds} | CPU s | Times ours | Wall s | Times ours | Peak MiB |")
    print("|---|---|" + "--:|" * 5)
    for capture in captures:
        runs = [[cost_when_cached(command, capture) for command in commands.values()] for _ in range(rounds)]
        medians = [Cost(*map(median, zip(*own, strict=True))) for own in zip(*runs, strict=True)]
        for name, (cpu_s, wall_s, peak_mib) in zip(commands, medians, strict=True):
            cpu, wall = (
                f"{cpu_s:.2f} | {cpu_s / medians[0].cpu_s:.2f}",
                f"{wall_s:.2f} | {wall_s / medians[0].wall_s:.2f}",
            )
            print(f"| {Path(capture).name} | `{name}` | {cpu} | {wall} | {peak_mib:.0f} |", flush=True)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("captures", nargs="+")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--earlier", metavar="COMMAND", help="time this other release of dohwatch too")
    parser.add_argument("--nfstream", metavar="PYTHON", help="time NFStream too, under this interpreter")
    main(**vars(parser.parse_args()))

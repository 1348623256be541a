"""Draws a sweep and holds it against the targets and the simulator: `python -m loadtest.sweep_report DIR`."""

import sys
from collections.abc import Callable, Sequence
from itertools import pairwise
from math import inf
from pathlib import Path
from random import Random
from typing import Literal

import msgspec
import numpy as np
from matplotlib.figure import Figure

from dohwatch_scheduler.decision import Policy
from dohwatch_scheduler.scheduler import MESSAGE_S
from harness.processes import HOGS
from loadtest.replay import Turn
from loadtest.simulator import Scenario, Simulation

PAPER_CROSSOVER = 44  # percent CPU load, in Figure 6 of Qin et al.
LEAST_THROUGHPUT, MOST_P99 = 0.9, 1.2  # of the better fixed policy's
FIXED = Policy.LOCAL, Policy.EDGE
RESAMPLES = 1000
GAUGES = LOCAL, EDGE, DELAY = (
    "dohwatch_local_windows_per_second",
    "dohwatch_edge_windows_per_second",
    "dohwatch_edge_delay_seconds",
)
_COLUMNS = (
    *("Delay, ms", "Load", "Requests", "p99, ms: dpsa", "local", "edge", "Ratio (90% range)"),
    *("Met: dpsa", "dpsa-paper", "p50, ms (simulated)", "Offloaded (simulated)", "Missed"),
)
_STYLES = {Policy.DPSA: "o-k", Policy.DPSA_PAPER: "s:C2", Policy.LOCAL: "^--C3", Policy.EDGE: "v--C0"}


class Point(msgspec.Struct):
    delay_ms: int
    load: int
    policy: Policy
    turns: list[Turn]  # one a round
    gauges: dict[str, float]  # the agent's own measurements, after its last turn

    @property
    def due(self) -> int:
        return sum(turn.due for turn in self.turns)

    @property
    def p50_ms(self) -> float:
        return pooled_ms(self.turns, 50)

    @property
    def p99_ms(self) -> float:
        return pooled_ms(self.turns, 99)

    @property
    def offloaded(self) -> float:
        return sum(turn.offloaded for turn in self.turns) / max(self.due * self.answered(), 1)

    @property
    def per_second(self) -> float:
        return sum(turn.per_second for turn in self.turns) / len(self.turns)

    @property
    def refused(self) -> float:
        return sum(len(turn.refused_ms) for turn in self.turns) / self.due

    def answered(self, within_ms: float = inf) -> float:
        """With 200, as a share of the requests due."""
        return sum(ms <= within_ms for turn in self.turns for ms in turn.answered_ms) / self.due


class Sweep(msgspec.Struct):
    version: Literal[2]
    model: str
    rate: float
    flows_per_request: int
    deadline_ms: float
    points: list[Point]

    def by_place(self, delay_ms: int) -> dict[int, dict[Policy, Point]]:
        found: dict[int, dict[Policy, Point]] = {}
        for point in self.points:
            if point.delay_ms == delay_ms:
                found.setdefault(point.load, {})[point.policy] = point
        return found

    @property
    def delays(self) -> list[int]:
        return sorted({point.delay_ms for point in self.points})


def pooled_ms(turns: Sequence[Turn], percent: float) -> float:
    latencies = np.concatenate([turn.answered_ms for turn in turns])
    return float(np.percentile(latencies, percent)) if len(latencies) else inf


def p99_ratio(at: dict[Policy, Point]) -> tuple[float, float, float]:
    """`dpsa`'s over the better fixed policy's, and its 5th and 95th percentile over resampled rounds."""
    dpsa, better = at[Policy.DPSA], min((at[policy] for policy in FIXED), key=lambda point: point.p99_ms)
    rounds, random = list(zip(dpsa.turns, better.turns, strict=False)), Random(0)
    draws = (zip(*random.choices(rounds, k=len(rounds)), strict=True) for _ in range(RESAMPLES))
    low, high = np.percentile(
        [pooled_ms(ours, 99) / pooled_ms(theirs, 99) for ours, theirs in draws], [5, 95]
    )
    return dpsa.p99_ms / better.p99_ms, low, high


def crossover(places: dict[int, dict[Policy, Point]]) -> float | None:
    """The CPU load from which always-edge has the lower median latency, between the two points around it."""
    leads = [
        (load, min(at[Policy.LOCAL].p50_ms, 1e6) / min(at[Policy.EDGE].p50_ms, 1e6) - 1)
        for load, at in sorted(places.items())
    ]
    if leads[-1][1] <= 0:
        return None
    for (low, before), (high, after) in reversed(list(pairwise(leads))):
        if before <= 0:
            return low + (high - low) * before / (before - after)
    return leads[0][0]


def misses(at: dict[Policy, Point], deadline_ms: float) -> list[str]:
    dpsa, fixed = at[Policy.DPSA], [at[policy] for policy in FIXED]
    holds = {
        "throughput": dpsa.answered() >= LEAST_THROUGHPUT * max(point.answered() for point in fixed),
        "p99": dpsa.p99_ms <= MOST_P99 * min(point.p99_ms for point in fixed),
        "deadlines": dpsa.answered(deadline_ms) >= at[Policy.DPSA_PAPER].answered(deadline_ms),
    }
    return [target for target, held in holds.items() if not held]


def simulated(sweep: Sweep, delay_ms: int, load: int) -> tuple[float, float]:
    """`dpsa`'s median and offload share, from speeds measured under the fixed policies at the least load."""
    _, at = min(sweep.by_place(delay_ms).items())
    local, edge = at[Policy.LOCAL].gauges, at[Policy.EDGE].gauges
    # All of a request but the tail. The agent's own gauge for that leaves out HTTP and the verdicts.
    front_s = at[Policy.LOCAL].p50_ms / 1000 / sweep.flows_per_request - 1 / local[LOCAL]
    paces = front_s, 1 / local[LOCAL], 1 / edge[EDGE], edge[DELAY]
    demand = sweep.rate, sweep.flows_per_request, sweep.deadline_ms / 1000
    hog_load = round(load / HOGS) / 100
    outcome = Simulation(
        Scenario(1, 1, *demand, *paces, message_s=MESSAGE_S, evenly=True, hogs=HOGS, hog_load=hog_load)
    ).run()
    return outcome.percentile_ms(50), outcome.offload_share


def draw(sweep: Sweep, path: Path) -> None:
    panels: dict[str, Callable[[Point], float]] = {
        "p50 latency, ms": lambda point: point.p50_ms,
        "p99 latency, ms": lambda point: point.p99_ms,
        "share of deadlines met": lambda point: point.answered(sweep.deadline_ms),
        "share offloaded": lambda point: point.offloaded,
    }
    figure = Figure(figsize=(13, 3 * len(sweep.delays) + 0.6), layout="constrained")
    rows = figure.subplots(len(sweep.delays), len(panels), squeeze=False, sharex=True)
    for delay_ms, row in zip(sweep.delays, rows, strict=True):
        places = sweep.by_place(delay_ms)
        for (title, value), axes in zip(panels.items(), row, strict=True):
            for policy, style in _STYLES.items():
                values = [value(at[policy]) for at in places.values()]
                axes.plot(list(places), values, style, label=policy.value, zorder=3 - (policy != Policy.DPSA))
            axes.set(title=title, xlabel="agent CPU load, %")
            axes.set_yscale("log") if title.endswith("ms") else axes.set_ylim(-0.04, 1.04)
            axes.grid(alpha=0.3)
        row[0].set_ylabel(f"{delay_ms} ms added round trip")
        row[0].axvline(PAPER_CROSSOVER, color="grey", linestyle=":", label="the paper's crossover")
        if (ours := crossover(places)) is not None:
            row[0].axvline(ours, color="grey", label="measured crossover")
    figure.legend(*rows[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    figure.suptitle(
        f"{sweep.model} model, {sweep.rate:g} requests a second of {sweep.flows_per_request} flows, "
        f"deadline {sweep.deadline_ms:g} ms"
    )
    figure.savefig(path, dpi=90)


def report(folder: Path) -> None:
    sweep = msgspec.json.decode((folder / "sweep.json").read_bytes(), type=Sweep)
    draw(sweep, folder / "sweep.png")
    print("|", " | ".join(_COLUMNS), "|\n" + "|--:" * len(_COLUMNS) + "|")
    for delay_ms in sweep.delays:
        for load, at in sweep.by_place(delay_ms).items():
            dpsa, (p50_ms, share) = at[Policy.DPSA], simulated(sweep, delay_ms, load)
            cells = (
                *(str(delay_ms), f"{load}%", f"{dpsa.due:,}"),
                *(f"{at[policy].p99_ms:,.1f}" for policy in (Policy.DPSA, *FIXED)),
                "{:.2f} ({:.2f}-{:.2f})".format(*p99_ratio(at)),
                *(f"{at[p].answered(sweep.deadline_ms):.1%}" for p in (Policy.DPSA, Policy.DPSA_PAPER)),
                *(f"{dpsa.p50_ms:.1f} ({p50_ms:.1f})", f"{dpsa.offloaded:.0%} ({share:.0%})"),
                ", ".join(misses(at, sweep.deadline_ms)),
            )
            print("|", " | ".join(cells), "|")
    for delay_ms in sweep.delays:
        ours = crossover(sweep.by_place(delay_ms))
        print(f"Crossover at {delay_ms} ms:", "none" if ours is None else f"{ours:.0f}% CPU load")


if __name__ == "__main__":
    report(Path(sys.argv[1]))

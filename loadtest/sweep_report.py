"""Draws a sweep and holds it against the targets and the simulator: `python -m loadtest.sweep_report DIR`."""

import sys
from itertools import pairwise
from math import inf
from pathlib import Path
from typing import Literal

import msgspec
from matplotlib.figure import Figure

from dohwatch_scheduler.decision import Policy
from dohwatch_scheduler.scheduler import MESSAGE_S
from loadtest.processes import HOGS
from loadtest.simulator import Scenario, Simulation

PAPER_CROSSOVER = 44  # percent CPU load, in Figure 6 of Qin et al.
LEAST_THROUGHPUT, MOST_P99 = 0.9, 1.2  # of the better fixed policy's
GAUGES = FRONT, LOCAL, EDGE, DELAY = (
    "dohwatch_front_windows_per_second",
    "dohwatch_local_windows_per_second",
    "dohwatch_edge_windows_per_second",
    "dohwatch_edge_delay_seconds",
)
_STYLES = {Policy.DPSA: "o-k", Policy.DPSA_PAPER: "s:C2", Policy.LOCAL: "^--C3", Policy.EDGE: "v--C0"}
_PANELS = {
    "p50_ms": "p50 latency, ms",
    "p99_ms": "p99 latency, ms",
    "met": "share of deadlines met",
    "offloaded": "share offloaded",
}


class Point(msgspec.Struct):
    delay_ms: int
    load: int
    policy: Policy
    answered: float  # with 200, as a share of the requests due
    met: float
    p50_ms: float | None
    p99_ms: float | None
    offloaded: float
    gauges: dict[str, float]  # the agent's own measurements, at the end of the run


class Sweep(msgspec.Struct):
    version: Literal[1]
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


def crossover(places: dict[int, dict[Policy, Point]]) -> float | None:
    """The CPU load from which always-edge has the lower median latency, between the two points around it."""
    leads = [
        (load, min(at[Policy.LOCAL].p50_ms or inf, 1e6) / min(at[Policy.EDGE].p50_ms or inf, 1e6) - 1)
        for load, at in sorted(places.items())
    ]
    if leads[-1][1] <= 0:
        return None
    for (low, before), (high, after) in reversed(list(pairwise(leads))):
        if before <= 0:
            return low + (high - low) * before / (before - after)
    return leads[0][0]


def misses(at: dict[Policy, Point]) -> list[str]:
    dpsa, fixed = at[Policy.DPSA], (at[Policy.LOCAL], at[Policy.EDGE])
    holds = {
        "throughput": dpsa.answered >= LEAST_THROUGHPUT * max(point.answered for point in fixed),
        "p99": (dpsa.p99_ms or inf) <= MOST_P99 * min(point.p99_ms or inf for point in fixed),
        "deadlines": dpsa.met >= at[Policy.DPSA_PAPER].met,
    }
    return [target for target, held in holds.items() if not held]


def simulated(sweep: Sweep, delay_ms: int, load: int) -> tuple[float, float]:
    """`dpsa`'s median and offload share, from speeds measured under the fixed policies at the least load."""
    _, at = min(sweep.by_place(delay_ms).items())
    local, edge = at[Policy.LOCAL].gauges, at[Policy.EDGE].gauges
    paces = 1 / edge[FRONT], 1 / local[LOCAL], 1 / edge[EDGE], edge[DELAY]
    demand = sweep.rate, sweep.flows_per_request, sweep.deadline_ms / 1000
    hog_load = round(load / HOGS) / 100
    outcome = Simulation(
        Scenario(1, 1, *demand, *paces, message_s=MESSAGE_S, evenly=True, hogs=HOGS, hog_load=hog_load)
    ).run()
    return outcome.percentile_ms(50), outcome.offload_share


def draw(sweep: Sweep, path: Path) -> None:
    figure = Figure(figsize=(13, 3 * len(sweep.delays) + 0.6), layout="constrained")
    rows = figure.subplots(len(sweep.delays), len(_PANELS), squeeze=False, sharex=True)
    for delay_ms, row in zip(sweep.delays, rows, strict=True):
        places = sweep.by_place(delay_ms)
        for (column, title), axes in zip(_PANELS.items(), row, strict=True):
            for policy, style in _STYLES.items():
                values = [getattr(at[policy], column) for at in places.values()]
                axes.plot(list(places), values, style, label=policy.value, zorder=3 - (policy != Policy.DPSA))
            axes.set(title=title, xlabel="terminal CPU load, %")
            axes.set_yscale("log") if column.endswith("ms") else axes.set_ylim(-0.04, 1.04)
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
    print(
        "| Delay, ms | Load | p99, ms: dpsa | local | edge | Answered | Met: dpsa | dpsa-paper | Missed |",
        end="",
    )
    print(" p50, ms (simulated) | Offloaded (simulated) |\n" + "|--:" * 8 + "|---|--:|--:|")
    for delay_ms in sweep.delays:
        for load, at in sweep.by_place(delay_ms).items():
            dpsa, (p50_ms, share) = at[Policy.DPSA], simulated(sweep, delay_ms, load)
            cells = (
                *(str(delay_ms), f"{load}%"),
                *(f"{at[p].p99_ms or inf:,.1f}" for p in (Policy.DPSA, Policy.LOCAL, Policy.EDGE)),
                *(f"{part:.1%}" for part in (dpsa.answered, dpsa.met, at[Policy.DPSA_PAPER].met)),
                ", ".join(misses(at)),
                *(f"{dpsa.p50_ms or inf:.1f} ({p50_ms:.1f})", f"{dpsa.offloaded:.0%} ({share:.0%})"),
            )
            print("|", " | ".join(cells), "|")
    for delay_ms in sweep.delays:
        ours = crossover(sweep.by_place(delay_ms))
        print(f"Crossover at {delay_ms} ms:", "none" if ours is None else f"{ours:.0f}% CPU load")


if __name__ == "__main__":
    report(Path(sys.argv[1]))

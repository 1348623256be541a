"""Compares the scheduler's policies on an agent that is short of CPU: `python -m loadtest.stress`.

It takes about a minute. Four stress-ng workers share the agent's core, and the edge and locust share another.
locust first finds the most that each policy can serve, and then offers all of them the same steady rate.
"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from pathlib import Path

from matplotlib.figure import Figure

from dohwatch_scheduler.decision import Policy
from harness.processes import HOGS, cpu_load, dohwatch, require_stress_ng, two_cores
from loadtest.replay import WARM_UP_S, Replay, full_speed
from loadtest.sweep import agents_by_policy, measure
from loadtest.sweep_report import FIXED, Point
from loadtest.workload import real_flows

STEADY_SHARE = 0.6  # of what the better fixed policy can serve
OVER_LOCAL, OVER_BETTER_FIXED = 2.0, 0.95  # the targets for dpsa's throughput


@dataclass(frozen=True)
class Comparison:
    setting: str
    most: dict[Policy, float]  # flows a second, at full speed
    steady: dict[Policy, Point]
    rate: float  # requests a second, in the steady turns
    flows_per_request: int
    deadline_ms: float

    def columns(self) -> dict[str, tuple[str, dict[Policy, float]]]:
        """By heading: how a value is written, and each policy's."""

        def each(value: Callable[[Point], float]) -> dict[Policy, float]:
            return {policy: value(point) for policy, point in self.steady.items()}

        return {
            "Most flows/s": ("{:,.0f}", self.most),
            "Served flows/s": ("{:,.0f}", each(lambda point: point.per_second * self.flows_per_request)),
            "p50, ms": ("{:,.1f}", each(lambda point: point.p50_ms)),
            "p99, ms": ("{:,.1f}", each(lambda point: point.p99_ms)),
            "Deadlines met": ("{:.1%}", each(lambda point: point.answered(self.deadline_ms))),
            "Refused": ("{:.1%}", each(lambda point: point.refused)),
            "Unanswered": ("{:.1%}", each(lambda point: max(1 - point.answered() - point.refused, 0))),
            "Offloaded": ("{:.0%}", each(lambda point: point.offloaded)),
        }

    def caption(self) -> str:
        offered = self.rate * self.flows_per_request
        return (
            f"{self.setting}\n'Most' is at full speed. The rest is with {offered:,.0f} flows a second "
            f"offered and a deadline of {self.deadline_ms:g} ms."
        )


def compare(options: Namespace) -> Comparison:
    flows, size = real_flows(options.flows), options.flows_per_request
    agent_core, other = two_cores()
    with (
        dohwatch("edge", "--port", 0, "--model", options.model, core=other) as edge,
        agents_by_policy(options.model, edge, options.delay_ms) as urls,
    ):

        def take_turns(replay: Replay, share_of_time: float) -> dict[Policy, Point]:
            points = [Point(options.delay_ms, HOGS * options.hog_percent, p, [], {}) for p in Policy]
            with replay.locust(other) as run, cpu_load(agent_core, options.hog_percent):
                measure(points, urls, run, options.seconds * share_of_time)
            return {point.policy: point for point in points}

        print("Finding the most that each policy can serve.", file=sys.stderr)
        fastest = take_turns(full_speed(flows, size, options.turn_seconds), 0.6)
        most = {policy: size * point.per_second for policy, point in fastest.items()}
        rate = options.rate or max(STEADY_SHARE * max(most[policy] for policy in FIXED) / size, 1)
        print(f"Offering each {rate:,.0f} requests a second.", file=sys.stderr)
        steady = take_turns(Replay(flows, rate, size, options.deadline_ms, options.turn_seconds), 0.4)
    setting = (
        f"Model {options.model}, {size} flows a request, {HOGS} CPU hogs at {options.hog_percent}% on the "
        f"agent's core, {options.delay_ms} ms added to the round trip."
    )
    return Comparison(setting, most, steady, rate, size, options.deadline_ms)


def print_table(found: Comparison) -> None:
    columns = found.columns()
    print(found.caption(), end="\n\n")
    print(f"{'Policy':10}", *columns, sep="  ")
    for policy in found.most:
        cells = (form.format(values[policy]).rjust(len(name)) for name, (form, values) in columns.items())
        print(f"{policy:10}", *cells, sep="  ")
    print()
    better = max(FIXED, key=found.most.__getitem__)
    for name, rival, target in (
        ("local", Policy.LOCAL, OVER_LOCAL),
        (f"the better fixed policy, {better}", better, OVER_BETTER_FIXED),
    ):
        ratio = found.most[Policy.DPSA] / found.most[rival] if found.most[rival] else inf
        outcome = "met" if ratio >= target else "MISSED"
        print(
            f"dpsa serves {ratio:.2f}x as much as {name}. Target with four full hogs: {target:g}x, {outcome}."
        )


def draw(found: Comparison, path: Path) -> None:
    columns = found.columns()
    figure = Figure(figsize=(13, 5), layout="constrained")
    panels = figure.subplots(2, len(columns) // 2, sharey=True).flat
    for (name, (form, values)), axes in zip(columns.items(), panels, strict=True):
        lengths = [0 if value == inf else value for value in values.values()]  # if nothing was answered
        colours = ["C0" if policy is Policy.DPSA else "C7" for policy in values]
        bars = axes.barh([policy.value for policy in values], lengths, color=colours)
        axes.bar_label(bars, [form.format(value) for value in values.values()], padding=3)
        axes.set(title=name, xticks=[], xlim=(0, 1.25 * (1 if "%" in form else max(*lengths, 1))))
        axes.yaxis.set_inverted(True)
    figure.suptitle(found.caption())
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path, default=Path("stress.png"), help="default: %(default)s")
    parser.add_argument("--model", default="paper")
    parser.add_argument("--flows", type=Path, help="JSONL; by default the demo capture's flows")
    parser.add_argument("--hog-percent", type=int, default=100, help="how busy each hog is; 0 is no stress")
    parser.add_argument("--delay-ms", type=int, default=0, help="added to the round trip to the edge")
    parser.add_argument("--rate", type=float, help="requests a second; by default 60%% of what can be served")
    parser.add_argument("--flows-per-request", type=int, default=32)
    parser.add_argument("--deadline-ms", type=float, default=100)
    parser.add_argument("--seconds", type=float, default=52, help="of load, in all")
    parser.add_argument("--turn-seconds", type=float, default=2.5)
    options = parser.parse_args()
    if options.hog_percent:
        require_stress_ng()
    if not 0 <= options.hog_percent <= 100 or options.delay_ms < 0 or (options.rate or 0) < 0:
        parser.error("--hog-percent must be 0 to 100, and --delay-ms and --rate cannot be negative")
    if min(options.flows_per_request, options.deadline_ms, options.turn_seconds - WARM_UP_S) <= 0:
        parser.error(
            f"--flows-per-request and --deadline-ms must be over 0, and --turn-seconds over {WARM_UP_S}"
        )
    if not options.picture.parent.is_dir():
        parser.error(f"--picture: {options.picture.parent} is no folder")
    found = compare(options)
    print_table(found)
    draw(found, options.picture)
    print(f"The picture is in {options.picture}.")


if __name__ == "__main__":
    main()

"""Sweeps agent CPU load and link delay under all four policies: `python -m loadtest.sweep --out DIR`.

The agents and the CPU load share one core. The edge, the delaying relay and locust share another. At each
point the policies take short turns, round after round, so that all meet the same disturbances.
"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from time import monotonic

import msgspec

from dohwatch_scheduler.decision import Policy
from harness.processes import (
    HOGS,
    Process,
    cpu_load,
    dohwatch,
    metrics,
    require_stress_ng,
    two_cores,
    wait_for,
)
from loadtest import sweep_report
from loadtest.replay import Replay, Turn, full_speed
from loadtest.sweep_report import FIXED, Point, Sweep
from loadtest.workload import real_flows

# After this many rounds, a rival whose p99 is this many times the better fixed policy's leaves its turns to
# those that are hard to tell apart.
FULL_ROUNDS, OUTCLASSED = 2, 3
IDLE_SHARE = 1 / 3  # of what an idle agent can serve alone; a fixed rate would swamp a slower machine


def measure(points: list[Point], urls: dict[Policy, str], run: Callable[[str], Turn], seconds: float) -> None:
    """Adds turns to the points, for as many whole rounds as come nearest to the time allowed."""
    end = monotonic() + seconds
    for rounds in count(1):
        started = monotonic()
        for point in points:
            point.turns.append(run(urls[point.policy]))
            point.gauges = gauges_once_drained(urls[point.policy])
        if monotonic() + (monotonic() - started) / 2 > end:
            return
        if rounds == FULL_ROUNDS:
            bar_ms = OUTCLASSED * min(point.p99_ms for point in points if point.policy in FIXED)
            points = [point for point in points if point.policy is Policy.DPSA or point.p99_ms <= bar_ms]
        points = points[1:] + points[:1]


def gauges_once_drained(url: str) -> dict[str, float]:
    def drained() -> dict[str, float] | None:
        now = metrics(url)
        return None if now["dohwatch_local_load_windows"] + now["dohwatch_front_load_windows"] else now

    found = wait_for(drained, "the agent to drain")
    return {name: found[name] for name in sweep_report.GAUGES}


@contextmanager
def agents_by_policy(model: str, edge: Process, delay_ms: int) -> Iterator[dict[Policy, str]]:
    """The URLs of agents on the first core, which reach the edge with this round trip added."""
    agent_core, other = two_cores()
    with ExitStack() as stack:
        address = edge.address
        if delay_ms:
            relay = (sys.executable, "-m", "loadtest.relay", address.rpartition(":")[2], delay_ms)
            address = stack.enter_context(Process(*relay, core=other)).address
        command = ("agent", "--port", 0, "--model", model, "--edge", address, "--policy")
        yield {p: stack.enter_context(dohwatch(*command, p, core=agent_core)).address for p in Policy}


def default_rate(model: str, replay: Replay) -> float:
    agent_core, other = two_cores()
    with (
        dohwatch("agent", "--port", 0, "--model", model, core=agent_core) as agent,
        replay.locust(other) as run,
    ):
        most = max(run(agent.address).per_second for _ in range(3))
    return max(round(IDLE_SHARE * most), 1)


def sweep(options: Namespace, replay: Replay) -> list[Point]:
    agent_core, other = two_cores()
    points = []
    with (
        dohwatch("edge", "--port", 0, "--model", options.model, core=other) as edge,
        replay.locust(other) as run,
    ):
        for delay_ms in options.delays:
            with agents_by_policy(options.model, edge, delay_ms) as urls:
                for load in options.loads:
                    here = [Point(delay_ms, load, policy, [], {}) for policy in Policy]
                    with cpu_load(agent_core, round(load / HOGS)):
                        measure(here, urls, run, options.seconds)
                    points += here
                    p99s = ", ".join(f"{point.policy} {point.p99_ms:.1f}" for point in here)
                    print(f"{delay_ms} ms, {load}%: p99 of {p99s}", file=sys.stderr)
    return points


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for sweep.json and sweep.png")
    parser.add_argument("--model", default="paper")
    parser.add_argument("--flows", type=Path, help="JSONL; by default the demo capture's flows")
    parser.add_argument("--loads", type=int, nargs="+", default=[0, 20, 40, 60, 80, 95], metavar="PERCENT")
    parser.add_argument("--delays", type=int, nargs="+", default=[0, 10], metavar="ROUND_TRIP_MS")
    parser.add_argument(
        "--rate", type=float, help="requests a second; by default a third of what can be served"
    )
    parser.add_argument("--flows-per-request", type=int, default=32)
    parser.add_argument("--deadline-ms", type=float, default=100)
    parser.add_argument("--seconds", type=float, default=66, help="at each point")
    parser.add_argument("--turn-seconds", type=float, default=3)
    options = parser.parse_args()
    if any(options.loads):
        require_stress_ng()
    flows, size = real_flows(options.flows), options.flows_per_request
    rate = options.rate or default_rate(options.model, full_speed(flows, size, options.turn_seconds))
    print(f"Offering each policy {rate:,.0f} requests a second.", file=sys.stderr)
    points = sweep(options, Replay(flows, rate, size, options.deadline_ms, options.turn_seconds))
    result = Sweep(2, options.model, rate, size, options.deadline_ms, points)
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "sweep.json").write_bytes(msgspec.json.encode(result))
    sweep_report.report(options.out)


if __name__ == "__main__":
    main()

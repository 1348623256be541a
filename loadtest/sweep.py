"""Sweeps terminal CPU load and link delay under all four policies: `python -m loadtest.sweep --out DIR`.

The agents and the CPU load share one core. The edge, the delaying relay and locust share another.
"""

import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np

from dohwatch_scheduler.decision import Policy
from loadtest import sweep_report
from loadtest.processes import HOGS, Process, cpu_load, dohwatch, metrics, two_cores, wait_for
from loadtest.replay import Replay
from loadtest.sweep_report import Point, Sweep
from loadtest.workload import real_flows


def measure(url: str, replay: Replay, core: int, where: tuple[int, int, Policy]) -> Point:
    before = metrics(url)
    latencies = replay.run(url, core)[200]
    after = metrics(url)

    def windows(label: str = "") -> float:
        return after.get(f"dohwatch_windows_total{label}", 0) - before.get(
            f"dohwatch_windows_total{label}", 0
        )

    def drained() -> bool:
        now = metrics(url)
        return not now["dohwatch_local_load_windows"] + now["dohwatch_front_load_windows"]

    wait_for(drained, "the agent to drain")
    p50, p99 = np.percentile(latencies, [50, 99]) if latencies else (None, None)
    return Point(
        *where,
        answered=len(latencies) / replay.counted,
        met=sum(latency <= replay.deadline_ms for latency in latencies) / replay.counted,
        p50_ms=p50 and float(p50),
        p99_ms=p99 and float(p99),
        offloaded=windows(":edge") / windows(),
        gauges={name: value for name, value in after.items() if name in sweep_report.GAUGES},
    )


def sweep(options: Namespace, replay: Replay) -> list[Point]:
    terminal, other = two_cores()
    points = []
    with dohwatch("edge", "--port", 0, "--model", options.model, core=other) as edge:
        for delay_ms in options.delays:
            with ExitStack() as stack:
                address = edge.address
                if delay_ms:
                    relay = (sys.executable, "-m", "loadtest.relay", address.rpartition(":")[2], delay_ms)
                    address = stack.enter_context(Process(*relay, core=other)).address
                command = ("agent", "--port", 0, "--model", options.model, "--edge", address, "--policy")
                urls = {p: stack.enter_context(dohwatch(*command, p, core=terminal)).address for p in Policy}
                for load in options.loads:
                    with cpu_load(terminal, round(load / HOGS)):
                        time.sleep(0.3)
                        for policy, url in urls.items():
                            points.append(measure(url, replay, other, (delay_ms, load, policy)))
                            print(points[-1], file=sys.stderr)
    return points


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for sweep.json and sweep.png")
    parser.add_argument("--model", default="paper")
    parser.add_argument("--flows", type=Path, help="JSONL; by default the demo capture's flows")
    parser.add_argument("--loads", type=int, nargs="+", default=[0, 20, 40, 60, 80, 95], metavar="PERCENT")
    parser.add_argument("--delays", type=int, nargs="+", default=[0, 10], metavar="ROUND_TRIP_MS")
    parser.add_argument("--rate", type=float, default=200, help="requests a second")
    parser.add_argument("--flows-per-request", type=int, default=32)
    parser.add_argument("--deadline-ms", type=float, default=100)
    parser.add_argument("--seconds", type=int, default=7, help="for each policy at each point")
    options = parser.parse_args()
    flows = real_flows(options.flows)
    replay = Replay(flows, options.rate, options.flows_per_request, options.deadline_ms, options.seconds)
    points = sweep(options, replay)
    result = Sweep(1, options.model, options.rate, options.flows_per_request, options.deadline_ms, points)
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "sweep.json").write_bytes(msgspec.json.encode(result))
    sweep_report.report(options.out)


if __name__ == "__main__":
    main()

"""Sweeps terminal CPU load and link delay under all four policies: `python -m loadtest.sweep --out DIR`.

The agents and the CPU load share one core. The edge, the delaying relay and locust share another.
"""

import json
import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np

from dohwatch_scheduler.decision import Policy
from loadtest import sweep_report
from loadtest.processes import HOGS, SCRIPTS, Process, cpu_load, dohwatch, metrics, two_cores, wait_for
from loadtest.sweep_report import Point, Sweep
from loadtest.workload import real_flows

USERS = 128
WARM_UP_S = 1.0
# Requests due this close to the end of a run are left out, so that those counted have time to be answered.
COOL_DOWN_S = 0.7


def replay(url: str, flows: Path, options: Namespace, core: int) -> tuple[int, list[float]]:
    """How many requests were due, and the latencies of those answered with 200."""
    samples = flows.with_name("samples.json")
    samples.unlink(missing_ok=True)
    with Process(
        *(SCRIPTS / "locust", "-f", "loadtest/locustfile.py", "-H", url, "--headless", "--only-summary"),
        *("-u", USERS, "-r", USERS, "-t", options.seconds, "--flows", flows, "--samples", samples),
        *("--rate", options.rate, "--flows-per-request", options.flows_per_request),
        *("--deadline-ms", options.deadline_ms),
        core=core,
    ) as locust:
        locust.popen.wait(options.seconds + 60)
        if not samples.exists():
            raise RuntimeError(locust.log)
    end_s = options.seconds - COOL_DOWN_S
    # Half a gap early, so that rounding never decides whether a request on the boundary counts.
    first_s, last_s = (at - 0.5 / options.rate for at in (WARM_UP_S, end_s))
    rows = json.loads(samples.read_text())
    answered = [latency for at, latency, status in rows if first_s <= at < last_s and status == 200]
    return round((end_s - WARM_UP_S) * options.rate), answered


def measure(url: str, flows: Path, options: Namespace, core: int, where: tuple[int, int, Policy]) -> Point:
    before = metrics(url)
    due, latencies = replay(url, flows, options, core)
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
        answered=len(latencies) / due,
        met=sum(latency <= options.deadline_ms for latency in latencies) / due,
        p50_ms=p50 and float(p50),
        p99_ms=p99 and float(p99),
        offloaded=windows(":edge") / windows(),
        gauges={name: value for name, value in after.items() if name in sweep_report.GAUGES},
    )


def sweep(options: Namespace, flows: Path) -> list[Point]:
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
                            points.append(measure(url, flows, options, other, (delay_ms, load, policy)))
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
    parser.add_argument("--seconds", type=int, default=9, help="for each policy at each point")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        flows = Path(folder, "flows.jsonl")
        flows.write_bytes(msgspec.json.Encoder().encode_lines(real_flows(options.flows)))
        points = sweep(options, flows)
    result = Sweep(1, options.model, options.rate, options.flows_per_request, options.deadline_ms, points)
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "sweep.json").write_bytes(msgspec.json.encode(result))
    sweep_report.report(options.out)


if __name__ == "__main__":
    main()

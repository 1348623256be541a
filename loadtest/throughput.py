"""The agent's throughput on one core, beside its peers': `python -m loadtest.throughput --peers DIR`.

DIR holds a virtual environment for each peer, made with uv on first use. wrk uses a second core.
Servers take turns, round after round, and each figure is the median.
"""

import re
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from loadtest.bench import Bench, Case, Rate
from loadtest.workload import real_flows

EMPTY, MLSERVER = "empty FastAPI route", "MLServer, compact"
MOSEC_COMPACT, MOSEC_PAPER = "mosec, compact", "mosec, paper"
COMPACT, BULK, PAPER = "dohwatch, compact", "dohwatch, compact, 256 flows", "dohwatch, paper"
TARGETS = (
    (COMPACT, EMPTY, 1.0),
    (COMPACT, MLSERVER, 3.0),
    (BULK, EMPTY, 6.0),
    (BULK, MOSEC_COMPACT, 2.0),
    (PAPER, MOSEC_PAPER, 1.5),
)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="a folder outside the checkout")
    parser.add_argument("--flows", type=Path, help="JSONL; by default the demo capture's flows")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=4)
    parser.add_argument("--only", default="", help="a regular expression for the cases to run")
    options = parser.parse_args()
    peers = options.peers.resolve()
    with ExitStack() as stack:
        bench = Bench(stack, real_flows(options.flows))
        starters: dict[str, Callable[[], Case]] = {
            EMPTY: bench.empty_route,
            MLSERVER: lambda: bench.peer(peers, "mlserver", "compact"),
            MOSEC_COMPACT: lambda: bench.peer(peers, "mosec", "compact"),
            COMPACT: lambda: Case(bench.agent("compact")),
            BULK: lambda: Case(bench.agent("compact"), 256, connections=8),
            MOSEC_PAPER: lambda: bench.peer(peers, "mosec", "paper"),
            PAPER: lambda: Case(bench.agent("paper")),
            f"{PAPER}, 256 flows": lambda: Case(bench.agent("paper"), 256, connections=8),
            f"{PAPER}, 256 flows, all cores": lambda: Case(bench.agent("paper", pinned=False), 256, 8),
        }
        cases = {name: start() for name, start in starters.items() if re.search(options.only, name)}
        rounds = [
            {name: bench.rate(case, options.seconds) for name, case in cases.items()}
            for _ in range(options.rounds)
        ]
    rates = {name: Rate(*map(median, zip(*(one[name] for one in rounds), strict=True))) for name in cases}
    print("| Server | Flows a second | Each round | Flows a CPU second |\n|---|--:|---|--:|")
    for name, rate in rates.items():
        each = " ".join(f"{one[name].per_second:,.0f}" for one in rounds)
        print(f"| {name} | {rate.per_second:,.0f} | {each} | {rate.per_cpu_second:,.0f} |")
    for ours, theirs, target in TARGETS:
        if ours in rates and theirs in rates:
            wall, cpu = (a / b for a, b in zip(rates[ours], rates[theirs], strict=True))
            missed = "" if wall >= target else ", MISSED"
            print(f"{ours} / {theirs}: {wall:.2f}x, target {target:g}x{missed}; by CPU time {cpu:.2f}x")


if __name__ == "__main__":
    main()

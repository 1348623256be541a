"""An agent on one core at three times its capacity: `python -m loadtest.overload`."""

from argparse import ArgumentParser
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from harness.processes import metrics
from loadtest.bench import Bench, Case
from loadtest.replay import Replay
from loadtest.workload import real_flows

FLOWS_PER_REQUEST = 64


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="paper")
    parser.add_argument("--flows", type=Path, help="JSONL; by default the demo capture's flows")
    parser.add_argument("--times", type=float, default=3, help="offered load, as a multiple of capacity")
    parser.add_argument("--deadline-ms", type=float, default=100)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--seconds", type=int, default=10)
    options = parser.parse_args()
    flows = real_flows(options.flows)
    with ExitStack() as stack:
        bench = Bench(stack, flows)
        url = bench.agent(options.model)
        capacity = bench.rate(Case(url, FLOWS_PER_REQUEST, connections=16), 4).per_second
        rate = options.times * capacity / FLOWS_PER_REQUEST
        replay = Replay(flows, rate, FLOWS_PER_REQUEST, options.deadline_ms, options.seconds)
        print(f"Capacity: {capacity:,.0f} flows a second. Offered: {options.times:g} times that.\n")
        print(
            "| Round | 200 | 429 | Neither | 200s in time | p99 of 200s, ms | p99 of 429s, ms | Memory, MiB |"
        )
        print("|--:" * 8 + "|")
        run = stack.enter_context(replay.locust(bench.other_core))
        for number in range(1, options.rounds + 1):
            turn = run(url)
            admitted, refused = np.array(turn.answered_ms), turn.refused_ms
            cells = (
                *(f"{count / turn.due:.1%}" for count in (len(admitted), len(refused))),
                str(turn.due - len(admitted) - len(refused)),
                f"{(admitted <= options.deadline_ms).mean():.1%}",
                *(f"{np.percentile(ms, 99):.0f}" if len(ms) else "" for ms in (admitted, refused)),
                f"{metrics(url)['process_resident_memory_bytes'] / 2**20:.0f}",
            )
            print(f"| {number} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()

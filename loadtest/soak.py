"""An agent's memory while it watches a capture that is replayed over and over.

usage, as root: python -m loadtest.soak CAPTURE [MINUTES]
"""

import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.live_link import Chunk, chunks_of, own_network, replay
from harness.processes import children, metrics, usage
from loadtest.live import watching

RATE = 20_000
MINUTES = 30
_COLUMNS = {
    "packets": "capture_packets_total",
    "dropped": "capture_dropped_packets_total",
    "connections": "live_connections_total",
    "skipped": "live_skipped_slices_total",
    "findings": "findings",
}


def looped(capture: Path, until: float) -> Iterator[Chunk]:
    while True:
        for chunk in chunks_of(capture):
            if time.monotonic() > until:
                return
            yield chunk


def soak(capture: Path, minutes: int) -> None:
    with watching() as (agent, _), ThreadPoolExecutor() as threads:
        processes, began = [agent.popen.pid, *children(agent)], time.monotonic()
        sending = threads.submit(replay, looped(capture, began + 60 * minutes), RATE)
        print("minute", "agent MiB", "capture MiB", *_COLUMNS, sep="\t")
        for minute in range(minutes + 1):
            time.sleep(max(began + 60 * minute - time.monotonic(), 0))
            counts = metrics(agent.address)
            shown = [usage(pid)[1] for pid in processes] + [
                counts[f"dohwatch_{n}"] for n in _COLUMNS.values()
            ]
            print(minute, *(f"{value:,.0f}" for value in shown), sep="\t", flush=True)
        sending.result()


if __name__ == "__main__":
    with own_network():
        soak(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else MINUTES)

"""Live capture under load: loss at a steady rate, the ceiling, and finding a tunnel in an overload.

usage, as root: python -m loadtest.live CAPTURE
"""

import json
import signal
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from math import inf
from pathlib import Path
from tempfile import NamedTemporaryFile

from loadtest.live_flood import PACKETS_EACH, flood
from loadtest.live_link import DEMO, WATCHED, children, chunks_of, own_network, replay, settled, usage
from loadtest.processes import Process, dohwatch, metrics, wait_for

STEADY_RATE = 200_000
OVERLOAD = 3
DEMO_TUNNEL = "192.0.2.13"
_FILL_S, _MEASURE_S, _OVERLOAD_S = 6, 4, 24
_PROBING_RATE = 25_000  # connections a second: more than can be judged


@contextmanager
def watching(*options: object) -> Iterator[tuple[Process, Path]]:
    """A ready agent, and the file of its alerts."""
    with (
        NamedTemporaryFile() as alerts,
        dohwatch("agent", "--port", 0, "--interface", WATCHED, "--alerts", alerts.name, *options) as agent,
    ):
        metrics(agent.address)
        yield agent, Path(alerts.name)
        agent.popen.send_signal(signal.SIGTERM)
        agent.popen.wait()


def replay_at(capture: Path, rate: float, workers: int) -> None:
    with watching("--capture-workers", workers) as (agent, _):
        processes = [agent.popen.pid, *children(agent)]
        before, began = [usage(pid)[0] for pid in processes], time.monotonic()
        sent = replay(chunks_of(capture), rate)
        seconds = time.monotonic() - began
        time.sleep(2)
        wait_for(lambda: not metrics(agent.address)["dohwatch_live_queued_slices"], "an empty queue")
        counts = settled(agent, sent)
        judging, *capturing = (usage(pid)[0] - start for pid, start in zip(processes, before, strict=True))
        print(
            f"{workers} worker(s): {sent:,} packets at {sent / seconds:,.0f} a second; "
            f"{counts['dohwatch_capture_dropped_packets_total']:,.0f} dropped, "
            f"{counts['dohwatch_live_skipped_slices_total']:,.0f} of "
            f"{counts['dohwatch_live_slices_total']:,.0f} slices skipped; CPU seconds: "
            f"capturing {' + '.join(f'{each:.2f}' for each in capturing)}, judging {judging:.2f}"
        )


def overload() -> None:
    """The flood's clients are all new too, so the tunnel has no advantage in the queue."""
    with watching() as (agent, alerts), ThreadPoolExecutor() as threads:

        def judged_a_second(seconds: float) -> float:
            first, began = metrics(agent.address)["dohwatch_live_slices_total"], time.monotonic()
            time.sleep(seconds)
            return (metrics(agent.address)["dohwatch_live_slices_total"] - first) / (time.monotonic() - began)

        probes = _PROBING_RATE * (_FILL_S + _MEASURE_S)
        probing = threads.submit(replay, flood(probes), _PROBING_RATE * PACKETS_EACH)
        time.sleep(_FILL_S - 1)
        capacity = judged_a_second(_MEASURE_S)
        sent, began, rate = probing.result(), time.monotonic(), OVERLOAD * capacity
        flooding = threads.submit(replay, flood(round(rate * _OVERLOAD_S), 2 * probes), rate * PACKETS_EACH)
        time.sleep(2)
        tunnel_began, office = time.time(), threads.submit(replay, chunks_of(DEMO))
        judged = judged_a_second(_OVERLOAD_S - 3)
        offered = flooding.result() / PACKETS_EACH / (time.monotonic() - began)
        found = [
            f"{datetime.fromisoformat(alert['time']).timestamp() - tunnel_began:.1f} s after it began"
            for alert in map(json.loads, alerts.read_text().splitlines())
            if (alert["client_ip"], alert["verdict"]) == (DEMO_TUNNEL, "tunnel")
        ]
        counts = settled(agent, sent + flooding.result() + office.result())
        print(
            f"overload: {offered:,.0f} connections a second offered, {judged:,.0f} slices judged "
            f"({offered / judged:.1f}x); {counts['dohwatch_live_skipped_slices_total']:,.0f} skipped, "
            f"{counts['dohwatch_capture_dropped_packets_total']:,.0f} packets dropped; "
            f"tunnel {'found ' + found[0] if found else 'NOT FOUND'}; "
            f"MiB: {' + '.join(f'{usage(pid)[1]:.0f}' for pid in (agent.popen.pid, *children(agent)))}"
        )


if __name__ == "__main__":
    (name,) = sys.argv[1:]
    with own_network():
        for speed, count in ((STEADY_RATE, 1), (inf, 1), (inf, 2)):
            replay_at(Path(name), speed, count)
        overload()

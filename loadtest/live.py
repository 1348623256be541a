"""Live capture under load: loss at a steady rate, the ceiling, and finding a tunnel in an overload.

It needs root.
"""

import json
import os
import shutil
import signal
import time
from argparse import ArgumentParser
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from math import inf
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.live_flood import PACKETS_EACH, flood, open_connection
from harness.live_link import DEMO, DEMO_TUNNEL, WATCHED, Chunk, chunks_of, own_network, replay, settled
from harness.processes import Process, children, dohwatch, metrics, usage

STEADY_RATE = 200_000
OVERLOAD = 3
_AGENT = ("agent", "--port", 0, "--interface", WATCHED)
_LARGE_RING_MIB, _RING_OVERHEAD_BYTES = 1024, 128
_DELAY_TRIALS, _DELAY_GAP_S = 12, 1.09  # out of step with the agent's looks
_FILL_S, _MEASURE_S, _OVERLOAD_S = 6, 4, 24
_PROBING_RATE = 25_000  # connections a second: more than can be judged


@contextmanager
def watching(*options: object) -> Iterator[tuple[Process, Path]]:
    """A ready agent, and the file of its alerts."""
    with (
        NamedTemporaryFile() as alerts,
        TemporaryDirectory() as state,
        dohwatch(*_AGENT, "--state", state, "--alerts", alerts.name, *options) as agent,
    ):
        metrics(agent.address)
        yield agent, Path(alerts.name)
        agent.popen.send_signal(signal.SIGTERM)
        agent.popen.wait()


def _cpu(processes: list[int]) -> NDArray[np.float64]:
    return np.array([usage(pid)[0] for pid in processes])


def _account(agent: Process, sent: int, before: NDArray[np.float64]) -> tuple[str, NDArray[np.float64]]:
    """Waits until all is judged. Gives the losses in words, and the agent's and each worker's CPU seconds."""
    judged, earlier = 0.0, -1.0
    while judged > earlier:
        time.sleep(2)
        earlier, judged = judged, metrics(agent.address)["dohwatch_live_slices_total"]
    counts, used = settled(agent, sent), _cpu([agent.popen.pid, *children(agent)]) - before
    words = (
        f"{counts['dohwatch_capture_dropped_packets_total']:,.0f} of {sent:,} packets dropped, "
        f"{counts['dohwatch_live_skipped_slices_total']:,.0f} slices skipped, "
        f"{counts['dohwatch_live_slices_total']:,.0f} judged; CPU seconds: "
        f"capturing {' + '.join(f'{each:.2f}' for each in used[1:])}, judging {used[0]:.2f}"
    )
    return words, used


def replay_at(capture: Path, rate: float, workers: int) -> float:
    """Returns the CPU seconds of the agent and its workers, as `peer` does of ndpiReader."""
    with watching("--capture-workers", workers) as (agent, _):
        before, began = _cpu([agent.popen.pid, *children(agent)]), time.monotonic()
        sent = replay(chunks_of(capture), rate)
        reached = sent / (time.monotonic() - began)
        words, used = _account(agent, sent, before)
        print(f"{reached:,.0f} packets a second, {workers} worker(s): {words}")
        return float(used.sum())


def peer(capture: Path) -> float:
    with Process("ndpiReader", "-q", "-i", WATCHED) as reader:
        time.sleep(3)
        before, began = _cpu([reader.popen.pid]), time.monotonic()
        reached = replay(chunks_of(capture), STEADY_RATE) / (time.monotonic() - began)
        used = _cpu([reader.popen.pid]) - before
        print(f"{reached:,.0f} packets a second, ndpiReader: CPU seconds: {used[0]:.2f}")
        return float(used[0])


def ceiling(capture: Path) -> None:
    """No sender on this machine outruns a worker, so a large ring is filled while the worker is stopped."""
    with watching("--buffer-mib", _LARGE_RING_MIB) as (agent, _):
        (worker,) = children(agent)
        os.kill(worker, signal.SIGSTOP)
        try:
            sent = replay(_fitting(chunks_of(capture), (_LARGE_RING_MIB << 20) * 7 // 8), inf)
            before = _cpu([agent.popen.pid, worker])
        finally:
            os.kill(worker, signal.SIGCONT)
        words, (judging, capturing) = _account(agent, sent, before)
        print(
            f"ceiling: {sent / capturing:,.0f} packets a CPU second captured, "
            f"{sent / judging:,.0f} judged; {words}"
        )


def _fitting(chunks: Iterable[Chunk], room: int) -> Iterator[Chunk]:
    for buffer, packets in chunks:
        room -= packets["captured"].sum() + _RING_OVERHEAD_BYTES * len(packets)
        if room < 0:
            return
        yield buffer, packets


def delay() -> None:
    """From a connection's last packet to its alert, with nothing else on the link."""
    with watching() as (_, alerts):
        for number in range(_DELAY_TRIALS):
            replay(open_connection(number), inf)
            time.sleep(_DELAY_GAP_S)
        time.sleep(2)
        delays = [_sent_at(alert) - alert["last_ts"] for alert in _alerts(alerts)]
        print(f"delay of {len(delays)} alerts: median {np.median(delays):.2f} s, longest {max(delays):.2f} s")


def _alerts(file: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in file.read_text().splitlines()]


def _sent_at(alert: dict[str, Any]) -> float:
    return datetime.fromisoformat(alert["time"]).timestamp()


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
            f"{_sent_at(alert) - tunnel_began:.1f} s after it began"
            for alert in _alerts(alerts)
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


def main(capture: Path, steady: bool) -> None:
    ours_s = replay_at(capture, STEADY_RATE, 1)
    if shutil.which("ndpiReader"):
        print(f"dohwatch takes {ours_s / peer(capture):.2f} of ndpiReader's CPU time")
    if steady:
        return
    replay_at(capture, inf, 1)
    replay_at(capture, inf, 2)
    ceiling(capture)
    delay()
    overload()


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=Path)
    parser.add_argument("--steady", action="store_true", help="only the steady rate, beside ndpiReader")
    with own_network():
        main(**vars(parser.parse_args()))

"""Runs the model's tail in batches, on the agent and on the edge alike, and measures how fast."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import monotonic, process_time, thread_time
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from dohwatch.runtime.cpu import runnable_s
from dohwatch_models.features import Floats
from dohwatch_models.split import SplitModel
from dohwatch_scheduler.estimates import Pressure
from dohwatch_scheduler.work_queue import PROBE_AFTER_S, Batch, WorkQueue

Item = TypeVar("Item")
Activations = NDArray[np.uint8]

# Shorter batches run on the event loop, where they spare two thread switches and hold nothing up for long.
INLINE_S = 0.002
_CALIBRATION_WINDOWS = 32
_CALIBRATION_RUNS = 5

log = logging.getLogger(__name__)


class Job(Protocol):
    model: SplitModel
    activations: Activations

    def done(self, enhanced: Floats) -> None: ...

    @property
    def failed(self) -> Callable[[Exception], None]:
        """Given a TimeoutError if the job was dropped unrun."""


def calibrated(run: Callable[[int], object], lanes: int = 1) -> WorkQueue[Item]:
    """Warm `run(windows)` up, and start a queue from its fixed and per-window cost."""

    def seconds(windows: int) -> float:
        started = monotonic()
        run(windows)
        return monotonic() - started

    one, many = (min(seconds(n) for _ in range(_CALIBRATION_RUNS)) for n in (1, _CALIBRATION_WINDOWS))
    window_s = max(many - one, many / 2) / (_CALIBRATION_WINDOWS - 1)
    return WorkQueue(window_s, overhead=max(one / window_s - 1, 0.0), lanes=lanes)


class TailRunner:
    """Each job gets exactly one call of `done` or `failed`, on the event loop."""

    def __init__(self, model: SplitModel, threads: int, *, drop_overdue: bool) -> None:
        self.model = model  # the one to time when idle. During a roll-out, jobs bring others
        self.queue: WorkQueue[Job] = calibrated(self._rehearse, threads)
        self.pressure = Pressure()
        self._denied_s = 0.0  # for which batches in threads waited for other processes
        self._drop_overdue = drop_overdue
        self._loop = asyncio.get_running_loop()
        self._pool = ThreadPoolExecutor(threads, "tail")
        self._scheduled = False

    def submit(self, job: Job, due: float) -> None:
        self.queue.put(job, len(job.activations), due)
        self._schedule()

    async def keep_measured(self) -> None:
        """Time a little dummy work whenever there is no real work. Runs until cancelled."""
        since, ran, wanted = monotonic(), process_time(), runnable_s()
        while True:
            await asyncio.sleep(PROBE_AFTER_S)
            now, ran_s, wanted_s = monotonic(), process_time() - ran, runnable_s() - wanted
            # The loop also waits for this process's other threads, which is no denial.
            denied_s, lanes = max(wanted_s - ran_s, 0.0) + self._denied_s, self.queue.lanes
            self.pressure.observe(ran_s / lanes, denied_s / lanes, now - since, now)
            since, ran, wanted, self._denied_s = now, ran + ran_s, wanted + wanted_s, 0.0
            if windows := self.queue.probe_windows(now):
                self._probe(windows)

    def _probe(self, windows: int) -> None:
        self._rehearse(1)  # steady work would find the weights in the CPU's cache
        started, cpu_started = monotonic(), thread_time()
        self._rehearse(windows)
        cpu_s, now = thread_time() - cpu_started, monotonic()
        # A probe is too short to be preempted, so alone it would make a crowded core look free.
        self.queue.observe(windows, max(now - started, cpu_s * self.pressure.slowdown), now)

    def _rehearse(self, windows: int) -> None:
        self.model.tail(np.zeros((windows, self.model.activation_bytes), np.uint8))

    def _schedule(self) -> None:
        # Waiting a turn of the loop lets this turn's arrivals join the batch and its replies leave.
        if not self._scheduled and self.queue.waiting:
            self._scheduled = True
            self._loop.call_soon(self._start)

    def _start(self) -> None:
        self._scheduled = False
        if self._drop_overdue:
            for job in self.queue.drop_overdue(monotonic()):
                job.failed(TimeoutError())
        while batch := self.queue.start(monotonic()):
            more_lanes_needed = self.queue.waiting and self.queue.lanes > 1
            if self.queue.service_s(batch.windows) < INLINE_S and not more_lanes_needed:
                self._deliver(batch, _run(batch.items))
                return
            self._pool.submit(partial(self._run_apart, batch))

    def _run_apart(self, batch: Batch[Job]) -> None:
        started, used = monotonic(), process_time()
        outcomes = _run(batch.items)
        self._denied_s += max(monotonic() - started - (process_time() - used), 0.0)
        self._loop.call_soon_threadsafe(self._deliver, batch, outcomes)

    def _deliver(self, batch: Batch[Job], outcomes: list[tuple[Job, Floats | Exception]]) -> None:
        self.queue.finish(batch, monotonic())
        for job, enhanced in outcomes:
            if isinstance(enhanced, Exception):
                job.failed(enhanced)
            else:
                job.done(enhanced)
        self._schedule()


def _run(jobs: list[Job]) -> list[tuple[Job, Floats | Exception]]:
    """One call of each model's tail."""
    outcomes: list[tuple[Job, Floats | Exception]] = []
    for model in {job.model for job in jobs}:
        own = [job for job in jobs if job.model is model]
        try:
            enhanced = model.tail(
                own[0].activations if len(own) == 1 else np.concatenate([job.activations for job in own])
            )
        except Exception as error:
            log.exception("the model's tail failed")
            outcomes += [(job, error) for job in own]
            continue
        first = 0
        for job in own:
            outcomes.append((job, enhanced[first : first + len(job.activations)]))
            first += len(job.activations)
    return outcomes

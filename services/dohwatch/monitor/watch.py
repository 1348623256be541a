"""Watches interfaces for an agent: slices go through its scheduler, and findings to the receivers."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, time

import numpy as np
from msgspec.json import encode

from dohwatch.detect.detector import Detector
from dohwatch.inference.pipeline import Pipeline
from dohwatch.inference.slices import record_evidence
from dohwatch.lists.files import ListFiles
from dohwatch.monitor.alerts.delivery import Delivery, Receivers
from dohwatch.monitor.alerts.records import alert_of
from dohwatch.monitor.alerts.tracker import KEPT_S, AlertTracker
from dohwatch.monitor.capture import Capture
from dohwatch.monitor.connections import FLAWS, ConnectionTracker
from dohwatch.monitor.plain_dns import PlainDnsTracker
from dohwatch.monitor.self_traffic import own_rows
from dohwatch.monitor.status import LossWarnings, Status, WatchMetrics
from dohwatch.monitor.store import SavedPool, StateFile
from dohwatch.runtime.process import background
from dohwatch_common.errors import InputError
from dohwatch_flows.live.parcel import Parcel
from dohwatch_flows.live.sockets import ANY, CaptureSettings, check
from dohwatch_flows.meter import MAX_FLOWS
from dohwatch_flows.slices import Slices
from dohwatch_models.features import Floats, Ints, Windows

TICK_S = 0.5
SAVE_FINDINGS_EVERY_S, SAVE_POOL_EVERY_S = 2.0, 60.0
TIDY_EVERY_S = 3600.0

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class WatchSettings:
    capture: CaptureSettings
    silent_after_s: float
    names: bool
    receivers: Receivers
    quiet_s: float
    per_minute: int


class Watch:
    """Everything here is for the agent's event loop."""

    def __init__(
        self,
        settings: WatchSettings,
        pipeline: Pipeline,
        lists: ListFiles,
        state: Path | None,
        listening: tuple[str, int],
        record: Callable[[Slices], None] | None = None,
    ) -> None:
        """`record` is given the slices that are whole."""
        check(settings.capture)
        self._settings, self._pipeline, self._lists = settings, pipeline, lists
        self._listening, self._record = listening, record
        self._detector = Detector(pipeline.model.card, lists.current, names=settings.names)
        self._file = StateFile(state) if state else None
        stored = self._file.load(self._detector.pool) if self._file else ()
        self.alerts = AlertTracker(settings.quiet_s, settings.per_minute, stored)
        self._forget_allowed()
        day = self._file.day() if self._file else None
        self._tracker = ConnectionTracker(
            self._detector, self.alerts, MAX_FLOWS * settings.capture.workers, day
        )
        self._tracker.age(time())
        self._plain_dns = PlainDnsTracker(self._detector, self.alerts)
        self._capture = Capture(
            settings.capture,
            settings.silent_after_s,
            self._judge,
            self._plain_dns.add,
            every_resolver=bool(lists.current.own_resolvers),
        )
        self._delivery = Delivery(settings.receivers, state)
        self._sensor = socket.gethostname()
        # Threads of its own, since uploads can occupy all of the loop's.
        self._scoring, self._saving = ThreadPoolExecutor(1, "live"), ThreadPoolExecutor(1, "state")
        self._unsaved: dict[str, bytes | None] = {}
        self._save_failures, self._save_problem = 0, ""
        self.metrics = WatchMetrics(self.status, self.alerts)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with background(*self._capture.loops(), self._keep_up(), self._keep_saving()):
                await self._capture.start()
                log.info("watching %s", ", ".join(self._settings.capture.interfaces))
                if ANY in self._settings.capture.interfaces and self._settings.capture.promiscuous:
                    log.info("`any` is never promiscuous; to watch a mirror port, name it")
                if not self._file:
                    log.info("findings last until the agent stops; --state DIR keeps them")
                try:
                    yield
                finally:
                    await self._capture.stop()
        finally:
            await self._close()

    def status(self) -> Status:
        capture, tracker, alerts = self._capture, self._tracker, self.alerts
        problems = self._lists.problems
        return Status(
            interfaces=capture.interfaces,
            restarts=capture.restarts,
            connections=tracker.connections,
            flawed={str(flaw.name).lower(): tracker.flawed[flaw] for flaw in FLAWS},
            slices=capture.slices,
            skipped_slices=capture.skipped,
            queued_slices=capture.queued,
            forgotten=alerts.evictions + tracker.detector.pool.evictions + self._plain_dns.forgotten,
            plain_resolvers=self._plain_dns.resolvers,
            capped_alerts=alerts.waiting,
            sinks=self._delivery.statuses(alerts.lost_alerts),
            lists=list(problems),
            broken_lists={name: problem for name, problem in problems.items() if problem},
            save_failures=self._save_failures,
        )

    async def _judge(self, parcel: Parcel) -> None:
        loop, model = asyncio.get_running_loop(), self._pipeline.model
        if model.card != self._detector.rule.model:
            self._detector.use_model(model.card)
        edges = [name for name, usable in self._pipeline.edges.items() if usable]
        if (own := own_rows(parcel.rows, self._listening, edges)).any():
            parcel = parcel.take(np.flatnonzero(~own))
        if not len(parcel):
            return
        slices, unfilled = parcel.slices(), parcel.rows["unfilled"]
        if self._record:
            self._record(parcel.take(np.flatnonzero(~unfilled)).slices())

        def score(windows: Windows, _: Ints) -> Floats:
            scoring = asyncio.run_coroutine_threadsafe(self._pipeline.score(windows, model=model), loop)
            return scoring.result()[0]

        evidence = await loop.run_in_executor(self._scoring, record_evidence, model, score, slices)
        self._tracker.add(slices, unfilled, evidence, monotonic())
        self._send_alerts()

    def _send_alerts(self) -> None:
        now = time()
        if released := [alert_of(*each, now, self._sensor) for each in self.alerts.release(now)]:
            self._delivery.send(released)

    async def _keep_up(self) -> None:
        warnings, tidy_at = LossWarnings(), monotonic()
        while True:
            await asyncio.sleep(TICK_S)
            self._tracker.age(time())
            self._tracker.settle(now := monotonic())
            self._send_alerts()
            warnings.check(self.status(), now)
            if now >= tidy_at:
                tidy_at = now + TIDY_EVERY_S
                self.alerts.forget(lambda each: each.last_ts < time() - KEPT_S)
            if self._lists.current is not self._detector.lists:
                self._detector.use_lists(self._lists.current)
                self._forget_allowed()

    def _forget_allowed(self) -> None:
        allows = self._detector.lists.allows
        self.alerts.forget(lambda each: bool(each.finding.periods) and allows(each.finding.example))

    async def _keep_saving(self) -> None:
        pool_at, pooled = monotonic() + SAVE_POOL_EVERY_S, 0
        while True:
            await asyncio.sleep(SAVE_FINDINGS_EVERY_S)
            if with_pool := monotonic() >= pool_at and self._tracker.pooled > pooled:
                pool_at, pooled = monotonic() + SAVE_POOL_EVERY_S, self._tracker.pooled
            await self._save(with_pool=with_pool)

    async def _save(self, *, with_pool: bool) -> None:
        changed = self.alerts.take_unsaved()
        if not self._file or not (changed or with_pool or self._unsaved):
            return
        encoded = {key: encode(each) if each else None for key, each in changed.items()}
        self._unsaved = unsaved = self._unsaved | encoded
        pool = SavedPool(self._tracker.detector.pool.state(), self._tracker.day) if with_pool else None
        try:
            await asyncio.get_running_loop().run_in_executor(self._saving, self._file.save, unsaved, pool)
        except InputError as error:
            self._save_failures += 1
            if str(error) != self._save_problem:
                log.error("%s; trying again", error)
            self._save_problem = str(error)
        else:
            self._unsaved, self._save_problem = {}, ""

    async def _close(self) -> None:
        self._send_alerts()
        await self._save(with_pool=True)
        await self._delivery.close()
        if self.alerts.waiting and not self._file:
            log.warning("stopping with %d alerts held back by the rate cap", self.alerts.waiting)
        for threads in (self._scoring, self._saving):
            await asyncio.to_thread(threads.shutdown)

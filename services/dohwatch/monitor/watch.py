"""Watches interfaces for an agent: slices go through its scheduler, and findings to the receivers."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from math import inf
from pathlib import Path
from time import monotonic, time

import numpy as np

from dohwatch.detect.detector import Detector
from dohwatch.detect.finding import Finding
from dohwatch.detect.marks import is_known_resolver
from dohwatch.inference.pipeline import Pipeline
from dohwatch.inference.slices import record_evidence
from dohwatch.lists.files import ListFiles
from dohwatch.monitor.alerts.delivery import Delivery, Receivers
from dohwatch.monitor.alerts.records import alert_of
from dohwatch.monitor.alerts.tracker import AlertTracker
from dohwatch.monitor.capture import Capture
from dohwatch.monitor.connections import FLAWS, ConnectionTracker
from dohwatch.monitor.live_store import LiveStore
from dohwatch.monitor.plain_dns import PlainDnsTracker
from dohwatch.monitor.probing import ProbeSettings, Probing
from dohwatch.monitor.self_traffic import own_rows
from dohwatch.monitor.status import LossWarnings, Status, WatchMetrics
from dohwatch.monitor.store import SavedPool, StateFile
from dohwatch.runtime.process import background
from dohwatch_flows.live.messages import SliceBatch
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
    probe: ProbeSettings | None = None


class Watch:
    """Everything here is for the agent's event loop."""

    def __init__(
        self,
        settings: WatchSettings,
        pipeline: Pipeline,
        lists: ListFiles,
        state: Path,
        listening: tuple[str, int],
        record: Callable[[Slices], None] | None = None,
    ) -> None:
        """`record` is given the slices that are whole."""
        check(settings.capture)
        self._settings, self._pipeline, self._lists = settings, pipeline, lists
        self._listening, self._record = listening, record
        self._detector = Detector(pipeline.model.card, lists.current, names=settings.names)
        file = StateFile(state)
        self.alerts = AlertTracker(settings.quiet_s, settings.per_minute, file.load(self._detector.pool))
        self.store = LiveStore(file, self.alerts, lists.current.sanctions())
        self._alert_due = asyncio.Event()
        self._forget_allowed()
        self._model = pipeline.model
        self._forget_false_servers()
        self._probing = Probing(settings.probe, self._proven) if settings.probe else None
        self._tracker = ConnectionTracker(
            self._detector,
            self.alerts,
            MAX_FLOWS * settings.capture.workers,
            file.day(),
            self._probing.offer if self._probing else None,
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
        self._scoring = ThreadPoolExecutor(1, "live")  # its own, since uploads can occupy all of the loop's
        self.metrics = WatchMetrics(self.status, self.store.open_counts)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        probes = [self._probing.queue.run()] if self._probing else []
        try:
            async with background(*self._capture.loops(), self._keep_up(), self._keep_saving(), *probes):
                await self._capture.start()
                log.info("watching %s", ", ".join(self._settings.capture.interfaces))
                if ANY in self._settings.capture.interfaces and self._settings.capture.promiscuous:
                    log.info("`any` is never promiscuous; to watch a mirror port, name it")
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
            save_failures=self.store.failures,
            names=self._settings.names,
            model=self._pipeline.model.name,
        )

    async def _judge(self, batch: SliceBatch) -> None:
        loop, model = asyncio.get_running_loop(), self._pipeline.model
        if model is not self._model:
            self._model = model
            self._detector.use_model(model.card)
            self._forget_false_servers()
        edges = [name for name, usable in self._pipeline.edges.items() if usable]
        own = own_rows(batch.rows, self._listening, edges)
        if self._probing:
            own |= self._probing.own_rows(batch.rows)
        if own.any():
            batch = batch.take(np.flatnonzero(~own))
        if not len(batch):
            return
        slices, unfilled = batch.slices(), batch.rows["unfilled"]
        if self._record:
            self._record(batch.take(np.flatnonzero(~unfilled)).slices())

        def score(windows: Windows, _: Ints) -> Floats:
            scoring = asyncio.run_coroutine_threadsafe(self._pipeline.score(windows, model=model), loop)
            return scoring.result()[0]

        evidence = await loop.run_in_executor(self._scoring, record_evidence, model, score, slices)
        self._tracker.add(slices, unfilled, evidence, monotonic())
        self._notice_alerts()

    def _proven(self, server: bytes) -> None:
        self._tracker.prove(server, monotonic())
        self._notice_alerts()

    async def _keep_up(self) -> None:
        warnings, tidy_at = LossWarnings(), monotonic()
        while True:
            await asyncio.sleep(TICK_S)
            self._tracker.age(time())
            self._tracker.settle(now := monotonic())
            self._notice_alerts()
            warnings.check(self.status(), now)
            if now >= tidy_at:
                tidy_at = now + TIDY_EVERY_S
                self.alerts.expire(time())
            if self._lists.current is not self._detector.lists:
                self._detector.use_lists(self._lists.current)
                self.store.sanctions = self._lists.current.sanctions()
                self._forget_allowed()

    def _forget_false_servers(self) -> None:
        """Or the scores of the model that was wrong about them would outvote one that has learned better."""
        marks, now = self.alerts.marks, time()
        if any(mark.status == "false" for mark in marks.all):
            false = (finding.example for finding in self.alerts.ranked() if marks.says_false(finding, now))
            self._detector.forget_servers(row for row in false if not is_known_resolver(row))

    def _forget_allowed(self) -> None:
        lists = self._detector.lists

        def allowed(finding: Finding) -> bool:
            return bool(finding.periods) and all(map(lists.allows, finding.representatives()))

        if lists.allow or lists.own_resolvers:
            self.alerts.forget(lambda each: allowed(each.finding))

    async def _keep_saving(self) -> None:
        pool_at, pooled = monotonic() + SAVE_POOL_EVERY_S, 0
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(SAVE_FINDINGS_EVERY_S):
                    await self._alert_due.wait()
            self._alert_due.clear()
            if with_pool := monotonic() >= pool_at and self._tracker.pooled > pooled:
                pool_at, pooled = monotonic() + SAVE_POOL_EVERY_S, self._tracker.pooled
            await self._save_and_alert(with_pool=with_pool)

    async def _save_and_alert(self, *, with_pool: bool) -> None:
        """In this order, a kill at any point loses neither an alert nor the finding that one spoke of."""
        await self.store.save(
            SavedPool(self._detector.pool.state(), self._tracker.day) if with_pool else None
        )
        now = time()
        if released := [
            alert_of(*each, now, self._sensor) for each in self.alerts.release(now, saved_only=True)
        ]:
            await self.store.save_after(lambda: self._delivery.send(released))
        self._notice_alerts()

    def _notice_alerts(self) -> None:
        if self.alerts.is_urgent(time()):
            self._alert_due.set()

    async def _close(self) -> None:
        self._tracker.settle(inf)  # no more evidence will come
        await self._save_and_alert(with_pool=True)
        await self._delivery.close()
        await asyncio.to_thread(self._scoring.shutdown)
        await self.store.close()
        if self.store.problem:
            raise OSError(f"findings could not be saved: {self.store.problem}")

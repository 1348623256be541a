"""Watches interfaces for an agent: slices go through its scheduler, and findings to the receivers."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, time
from typing import Any

import numpy as np
from msgspec.json import encode

from dohwatch.agent.pipeline import Pipeline
from dohwatch.alerts.book import KEPT_S, Book, Pair
from dohwatch.alerts.records import alert_of, eve_line, json_line, webhook_body
from dohwatch.alerts.sinks import Appender, Sink
from dohwatch.alerts.webhook import Webhook
from dohwatch.findings.connections import ConnectionJudge
from dohwatch.lists import read_allow_list, read_resolvers
from dohwatch.live.capture import Capture
from dohwatch.live.own import own_rows
from dohwatch.live.reloading import Reloading
from dohwatch.live.state import SavedPool, StateFile
from dohwatch.live.status import LossWarnings, SinkStatus, Status, WatchMetrics
from dohwatch.live.tracker import FLAWS, Tracker
from dohwatch.scanning.records import record_evidence
from dohwatch.serving.process import background
from dohwatch_common.errors import InputError
from dohwatch_flows.live.parcel import Parcel
from dohwatch_flows.live.sockets import ANY, CaptureSettings, check
from dohwatch_flows.meter import MAX_FLOWS
from dohwatch_models.features import Floats, Ints, Windows
from dohwatch_models.split import SplitModel

TICK_S = 0.5
SAVE_FINDINGS_EVERY_S, SAVE_POOL_EVERY_S = 2.0, 60.0
TIDY_EVERY_S = 3600.0
LAST_ALERTS_S = 2.0  # that receivers get when the agent stops

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class WatchSettings:
    capture: CaptureSettings
    silent_after_s: float
    names: bool
    allow: Path | None
    alerts: Path
    eve: Path | None
    webhook: str | None = field(repr=False)
    quiet_s: float
    per_minute: int


class Watch:
    """Everything here is for the agent's event loop."""

    def __init__(
        self,
        settings: WatchSettings,
        pipeline: Pipeline | None,
        *,
        resolvers: Path | None,
        state: Path | None,
        listening: tuple[str, int],
    ) -> None:
        if pipeline is None:
            raise InputError("--interface needs a model that reads records, such as compact or paper")
        check(settings.capture)
        self._settings, self._pipeline, self._listening = settings, pipeline, listening
        self._resolvers = Reloading(resolvers, read_resolvers, pipeline.judge.resolvers)
        self._allow = Reloading(settings.allow, read_allow_list, read_allow_list(settings.allow))
        self._model = pipeline.judge.model
        judge = self._new_judge()
        self._file = StateFile(state) if state else None
        self.book = Book(
            settings.quiet_s, settings.per_minute, self._file.load(judge.pool) if self._file else ()
        )
        self._forget_allowed()
        day = self._file.day() if self._file else None
        self._tracker = Tracker(judge, self.book, MAX_FLOWS * settings.capture.workers, day)
        self._tracker.age(time())
        self._capture = Capture(settings.capture, settings.silent_after_s, self._judge)
        self._sinks = _sinks(settings)
        self._sensor = socket.gethostname()
        # Threads of its own, since uploads can occupy all of the loop's.
        self._scoring, self._saving = ThreadPoolExecutor(1, "live"), ThreadPoolExecutor(1, "state")
        self._unsaved: dict[str, bytes | None] = {}
        self._save_failures, self._save_problem = 0, ""
        self.metrics = WatchMetrics(self.status, self.book)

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
        capture, tracker, book = self._capture, self._tracker, self.book
        lists: dict[str, Reloading[Any]] = {"resolvers": self._resolvers, "allow": self._allow}
        return Status(
            interfaces=capture.interfaces,
            restarts=capture.restarts,
            connections=tracker.connections,
            flawed={str(flaw.name).lower(): tracker.flawed[flaw] for flaw in FLAWS},
            slices=capture.slices,
            skipped_slices=capture.skipped,
            queued_slices=capture.queued,
            forgotten=book.evictions + tracker.judge.pool.evictions,
            capped_alerts=book.waiting,
            sinks=[SinkStatus(s.name, s.sent, s.dropped + book.lost_alerts, s.waiting) for s in self._sinks],
            lists=[name for name, each in lists.items() if each.path],
            broken_lists={name: each.problem for name, each in lists.items() if each.problem},
            save_failures=self._save_failures,
        )

    async def _judge(self, parcel: Parcel) -> None:
        loop, model = asyncio.get_running_loop(), self._pipeline.judge.model
        assert isinstance(model, SplitModel)
        if model is not self._model:
            self._model, before = model, self._tracker.judge.pool
            self._tracker.judge = judge = self._new_judge()
            judge.pool.restore(before.state())  # every bundle's scores are calibrated alike
            judge.pool.evictions = before.evictions

        edges = [name for name, edge in self._pipeline.scheduler.edges.items() if edge.usable]
        if (own := own_rows(parcel.rows, self._listening, edges)).any():
            parcel = parcel.take(np.flatnonzero(~own))
        if not len(parcel):
            return
        slices, unfilled = parcel.slices(), parcel.rows["unfilled"]
        if keeper := self._pipeline.keeper:
            keeper.add_slices(parcel.take(np.flatnonzero(~unfilled)).slices())

        def score(windows: Windows, _: Ints) -> Floats:
            scoring = asyncio.run_coroutine_threadsafe(self._pipeline.score(windows, model=model), loop)
            return scoring.result()[0]

        evidence = await loop.run_in_executor(self._scoring, record_evidence, model, score, slices)
        self._tracker.add(slices, unfilled, evidence, monotonic())
        self._send_alerts()

    def _new_judge(self) -> ConnectionJudge:
        resolvers = self._resolvers.value if self._settings.names else None
        return ConnectionJudge(self._model.manifest, resolvers, self._allow.value)

    def _send_alerts(self) -> None:
        now = time()
        for pair, event in self.book.release(now):
            alert = alert_of(pair, event, now, self._sensor)
            for sink in self._sinks:
                sink.offer(alert)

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
                self.book.forget(lambda pair: pair.last_ts < time() - KEPT_S)
            if await self._resolvers.refresh() | await self._allow.refresh():
                self._pipeline.judge.resolvers = resolvers = self._resolvers.value
                self._tracker.judge.use_lists(resolvers if self._settings.names else None, self._allow.value)
                self._forget_allowed()

    def _forget_allowed(self) -> None:
        def allowed(pair: Pair) -> bool:
            row = pair.telling
            return not pair.tunnels and self._allow.value.allows(row.client_ip, row.server_ip, row.target)

        if self._allow.value:
            self.book.forget(allowed)

    async def _keep_saving(self) -> None:
        pool_at, pooled = monotonic() + SAVE_POOL_EVERY_S, 0
        while True:
            await asyncio.sleep(SAVE_FINDINGS_EVERY_S)
            if with_pool := monotonic() >= pool_at and self._tracker.pooled > pooled:
                pool_at, pooled = monotonic() + SAVE_POOL_EVERY_S, self._tracker.pooled
            await self._save(with_pool=with_pool)

    async def _save(self, *, with_pool: bool) -> None:
        changed = self.book.take_unsaved()
        if not self._file or not (changed or with_pool or self._unsaved):
            return
        encoded = {key: encode(pair) if pair else None for key, pair in changed.items()}
        self._unsaved = unsaved = self._unsaved | encoded
        pool = SavedPool(self._tracker.judge.pool.state(), self._tracker.day) if with_pool else None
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
        by = monotonic() + LAST_ALERTS_S
        await asyncio.gather(*(asyncio.to_thread(sink.close, by) for sink in self._sinks))
        if self.book.waiting and not self._file:
            log.warning("stopping with %d alerts held back by the rate cap", self.book.waiting)
        for threads in (self._scoring, self._saving):
            await asyncio.to_thread(threads.shutdown)


def _sinks(settings: WatchSettings) -> list[Sink]:
    sinks = [Sink("jsonl", json_line, Appender(settings.alerts))]
    if settings.eve:
        sinks.append(Sink("eve", eve_line, Appender(settings.eve)))
    if settings.webhook is not None:
        sinks.append(Sink("webhook", webhook_body, Webhook(settings.webhook)))
    return sinks

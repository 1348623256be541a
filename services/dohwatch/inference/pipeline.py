"""From admitted requests to results: many requests share one pass through features, head and verdicts.

Everything here runs on the event loop, a bounded batch a turn, so that no request holds up the others.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from random import Random
from time import monotonic
from typing import Any, Protocol

import grpc
import numpy as np

from dohwatch.detect.lists import Lists
from dohwatch.detect.result import Result
from dohwatch.inference.classifier import Classifier, Prepared
from dohwatch.inference.dispatch import Dispatcher
from dohwatch.inference.engine import Overloaded
from dohwatch.inference.fleet import Fleet, Sources
from dohwatch.inference.placement import account
from dohwatch.inference.runner import TailRunner, calibrated
from dohwatch_common.errors import InputError
from dohwatch_flows.flow import Flow
from dohwatch_models.features import WINDOW, Floats, Windows
from dohwatch_models.split import SplitModel
from dohwatch_scheduler.decision import Decision, Reason, Settings
from dohwatch_scheduler.paper import MS
from dohwatch_scheduler.scheduler import MAX_QUEUED_WINDOWS, Scheduler
from dohwatch_scheduler.work_queue import WorkQueue

# Above this, computing the features would itself stall the loop, and a thread does it.
LARGE_WINDOWS = 1024
_SAMPLE = Flow(sizes=[100, -200] * (WINDOW // 2))

Placed = list[tuple[slice, Decision]]  # which windows went where


class Recorder(Protocol):
    """Keeps posted flows, to train on."""

    def add_flows(self, flows: Sequence[Flow]) -> None: ...

    async def add_many(self, flows: Sequence[Flow]) -> None: ...


@dataclass(slots=True)
class _Request:
    flows: Sequence[Flow]
    arrived: float
    due: float
    answer: asyncio.Future[list[Result]]


@dataclass(slots=True)
class _Work:
    """Windows on their way to scores, in one or more pieces."""

    model: SplitModel
    windows: Windows
    due: float
    done: Callable[[Floats, Placed], None]
    failed: Callable[[Exception], None]
    unscored: int
    pieces: list[tuple[slice, Floats, Decision]] = field(default_factory=list)


class Pipeline:
    """An `Engine` for a split model. Work keeps the model and the lists that it began with."""

    def __init__(
        self,
        model: SplitModel,
        lists: Callable[[], Lists],
        settings: Settings,
        threads: int,
        sources: Sources,
        recorder: Recorder | None = None,
    ) -> None:
        self._model, self._lists, self._recorder = model, lists, recorder
        self._last_classifier = Classifier(model, lists())
        self._classifier.classify([_SAMPLE])  # loads every kernel before a request has to
        self._front: WorkQueue[_Request | tuple[_Work, slice]] = calibrated(self._rehearse)
        self._runner = TailRunner(model, threads, drop_overdue=False)
        self.scheduler = Scheduler(settings, self._front, self._runner.queue, Random())
        self._runner.pressure = self.scheduler.pressure
        self._fleet = Fleet(model, self.scheduler, sources)
        self._dispatcher = Dispatcher(self.scheduler, self._runner, self._fleet)
        self._loop = asyncio.get_running_loop()
        self._scheduled = False
        self._large_windows = 0
        self._backlogged_since: float | None = None
        self.expects_edges = bool(sources.given or sources.directory)

    @property
    def model(self) -> SplitModel:
        return self._model

    @property
    def edges(self) -> dict[str, bool]:
        return {name: edge.usable for name, edge in self.scheduler.edges.items()}

    @property
    def ready(self) -> asyncio.Event:
        return self._fleet.tried

    @property
    def finished_windows(self) -> Mapping[tuple[str, Reason], int]:
        """By placement and reason."""
        return self._dispatcher.windows

    @property
    def _classifier(self) -> Classifier:
        last, lists = self._last_classifier, self._lists()
        if last.model is not self._model or last.lists is not lists:
            self._last_classifier = Classifier(self._model, lists)
        return self._last_classifier

    def upkeep(self) -> list[Awaitable[None]]:
        return [self._fleet.run(), self._runner.keep_measured()]

    def channels(self) -> dict[str, grpc.aio.Channel]:
        """To the edges that answer, whichever bundles they hold."""
        return self._fleet.channels()

    def use(self, model: SplitModel) -> None:
        """Put a released model in force."""
        self._model = self._runner.model = model
        self._fleet.use(model)

    def classify(self, flows: Sequence[Flow], deadline_ms: float | None) -> Awaitable[list[Result]]:
        """Admit the request, or raise Overloaded at once. InputError may come now or with the answer."""
        now, records = monotonic(), sum([len(flow.sizes) for flow in flows if flow.sizes])
        windows = max(len(flows), records // WINDOW, 1)
        due = self.scheduler.default_due(windows, now) if deadline_ms is None else now + deadline_ms / MS
        if overrun_s := self.scheduler.overrun_s(windows, due, now):
            raise Overloaded(f"the answer would be about {overrun_s * MS:.3g} ms too late", overrun_s)
        if windows > LARGE_WINDOWS:
            # The queues see these windows only later, once their features fill memory.
            if self._large_windows and self._large_windows + windows > MAX_QUEUED_WINDOWS:
                raise Overloaded("too many large requests are in progress", 1)
            self._large_windows += windows
            return self._loop.create_task(self._classify_large(flows, windows, due))
        if self._recorder:
            self._recorder.add_flows(flows)
        request = _Request(flows, now, due, self._loop.create_future())
        self._enqueue(request, windows, due)
        return request.answer

    async def score(
        self, windows: Windows, due: float | None = None, *, model: SplitModel
    ) -> tuple[Floats, Placed]:
        """Score windows that must not be refused: a capture's, or live traffic's. The caller bounds them."""
        answer: asyncio.Future[tuple[Floats, Placed]] = self._loop.create_future()

        def done(scores: Floats, placed: Placed) -> None:
            if not answer.done():
                answer.set_result((scores, placed))

        due = due or self.scheduler.default_due(len(windows), monotonic())
        self._begin(_Work(model, windows, due, done, partial(_fail, [answer]), len(windows)), at_once=False)
        return await answer

    async def _classify_large(self, flows: Sequence[Flow], windows: int, due: float) -> list[Result]:
        classifier, model = self._classifier, self._model
        try:
            prepared = await asyncio.to_thread(classifier.prepare, flows)
            if self._recorder:
                await self._recorder.add_many(flows)
            scored = await self.score(prepared.windows, due, model=model)
            return await asyncio.to_thread(_results, classifier, prepared, *scored)
        finally:
            self._large_windows -= windows

    def _rehearse(self, windows: int) -> None:
        prepared = self._classifier.prepare([_SAMPLE] * windows)
        self.model.head(prepared.windows.steps)

    def _enqueue(self, item: _Request | tuple[_Work, slice], windows: int, due: float) -> None:
        self._front.put(item, windows, due)
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._step)

    def _step(self) -> None:
        batch = self._front.start(monotonic())
        assert batch is not None
        # Under a backlog, what else the loop did since the last batch also decides how fast the queue moves.
        batch.started = self._backlogged_since or batch.started
        requests = []
        for item in batch.items:
            if isinstance(item, _Request):
                requests.append(item)
            else:
                self._launch(*item)
        if requests:
            self._prepare(requests)
        self._front.finish(batch, now := monotonic())
        self._scheduled = self._front.waiting > 0
        self._backlogged_since = now if self._scheduled else None
        if self._scheduled:
            self._loop.call_soon(self._step)

    def _prepare(self, requests: list[_Request]) -> None:
        failed = partial(_fail, [request.answer for request in requests])
        flows = list(chain.from_iterable([request.flows for request in requests]))
        try:
            prepared = self._classifier.prepare(flows)
        except Exception as error:
            if isinstance(error, InputError) and len(requests) > 1:
                half = len(requests) // 2  # one client's bad flow must not fail its batch-mates
                self._prepare(requests[:half])
                self._prepare(requests[half:])
            else:
                failed(error)
            return
        done = partial(self._answer, requests, self._classifier, prepared)
        windows = prepared.windows
        self._begin(_Work(self.model, windows, requests[0].due, done, failed, len(windows)), at_once=True)

    def _begin(self, work: _Work, *, at_once: bool) -> None:
        limit = self._runner.queue.batch_limit
        pieces = max(round(work.unscored / limit), 1)
        if pieces == 1 and (at_once or not work.unscored):
            self._launch(work, slice(0, work.unscored))
            return
        for number in range(pieces):
            first, end = work.unscored * number // pieces, work.unscored * (number + 1) // pieces
            self._enqueue((work, slice(first, end)), end - first, work.due)

    def _launch(self, work: _Work, rows: slice) -> None:
        model = work.model
        try:
            activations = model.head(work.windows.steps[rows])
            if len(activations):
                self._dispatcher.enhance(
                    model, activations, work.due, partial(self._fuse, work, rows), work.failed
                )
            else:
                work.done(model.fuse(model.tail(activations), work.windows.local), [])
        except Exception as error:
            work.failed(error)

    def _fuse(self, work: _Work, rows: slice, enhanced: Floats, decision: Decision) -> None:
        scores = work.model.fuse(enhanced, work.windows.local[rows])
        work.pieces.append((rows, scores, decision))
        work.unscored -= len(scores)
        if work.unscored:
            return
        if len(work.pieces) > 1:
            work.pieces.sort(key=lambda piece: piece[0].start)
            scores = np.concatenate([piece[1] for piece in work.pieces])
        work.done(scores, [(piece[0], piece[2]) for piece in work.pieces])

    def _answer(
        self,
        requests: list[_Request],
        classifier: Classifier,
        prepared: Prepared,
        scores: Floats,
        placed: Placed,
    ) -> None:
        results = _results(classifier, prepared, scores, placed)
        first = 0
        for request in requests:
            end = first + len(request.flows)
            if not request.answer.done():  # one caller giving up must not strand the others
                request.answer.set_result(results[first:end])
            first = end
        self.scheduler.completed(requests[0].arrived, requests[0].due, monotonic())


def _results(classifier: Classifier, prepared: Prepared, scores: Floats, placed: Placed) -> list[Result]:
    tasks = [(prepared.windows.owner[rows].tolist(), decision) for rows, decision in placed]
    return account(classifier.conclude(prepared, scores), tasks)


def _fail(answers: Sequence[asyncio.Future[Any]], error: Exception) -> None:
    for answer in answers:
        if not answer.done():
            answer.set_exception(error)

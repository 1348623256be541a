"""The stream to one edge: sends tasks, times the link, and gives a task back if the edge does not answer."""

import asyncio
import logging
from dataclasses import dataclass
from itertools import count, groupby
from operator import attrgetter
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple, Protocol

import grpc
import numpy as np

from dohwatch.inference.runner import Activations
from dohwatch.inference.wire import ENHANCED, all_ready, checked_load, window_bytes
from dohwatch.runtime.security.rpc import Dialer
from dohwatch_models.features import Floats
from dohwatch_models.split import SplitModel
from dohwatch_proto import edge_pb2, edge_pb2_grpc
from dohwatch_scheduler.decision import Reason
from dohwatch_scheduler.edges import EdgeView

if TYPE_CHECKING:
    _Call = grpc.aio.StreamStreamCall[edge_pb2.Tasks, edge_pb2.Replies]

RECONNECT_S = 0.5
GRACE_S = 0.005
UNANSWERED_PROBE_S = 1.0
# A peer that vanished without closing the connection would otherwise hold the stream for many minutes.
DEAD_STREAM_S = 3.0

_BUSY = (edge_pb2.STATUS_FULL, edge_pb2.STATUS_EXPIRED)
_TROUBLE = {
    edge_pb2.STATUS_WRONG_MODEL: "holds another model",
    edge_pb2.STATUS_DRAINING: "is shutting down",
}

log = logging.getLogger(__name__)


class Offload(Protocol):
    model: SplitModel
    activations: Activations

    def done(self, enhanced: Floats) -> None: ...

    def returned(self, reason: Reason) -> None:
        """The edge will not do it."""


class _Posted(NamedTuple):
    """Not yet a message, since each step through protobuf copies the activations."""

    model: SplitModel
    id: int
    activations: bytes
    deadline_ms: float


@dataclass(slots=True)
class _Awaited:
    job: Offload
    sent: float
    timer: asyncio.TimerHandle


class EdgeLink:
    """Each job sent gets exactly one call of `done` or `returned`."""

    def __init__(self, address: str, model: SplitModel, dialer: Dialer) -> None:
        self._dialer = dialer
        self.view = EdgeView(address)
        self.tried = asyncio.Event()
        self.model = model  # that the edge must hold to be of use. Jobs begun before a roll-out bring another
        self.channel: grpc.aio.Channel | None = None
        self._loop = asyncio.get_running_loop()
        self._ids = count(1)
        self._awaited: dict[int, _Awaited] = {}
        self._probe: tuple[int, float] | None = None
        self._outbox: asyncio.Queue[_Posted] = asyncio.Queue()
        self._call: _Call | None = None
        self._state = ""

    @property
    def answers(self) -> bool:
        return self.view.usable or self._state == _TROUBLE[edge_pb2.STATUS_WRONG_MODEL]

    def send(self, job: Offload, patience_s: float) -> None:
        now = monotonic()
        task_id = self._post(job.model, job.activations.tobytes(), patience_s)
        self._awaited[task_id] = _Awaited(job, now, self._loop.call_later(patience_s, self._overdue, task_id))
        self.view.sent(len(job.activations), now)

    def probe(self) -> None:
        """Send an empty task, which times the link and brings the edge's load. One is out at a time."""
        if self._call is not None and self._probe is None:
            self._probe = self._post(self.model, b"", UNANSWERED_PROBE_S), monotonic()

    def watch(self, now: float) -> None:
        """Notice a silent edge, and keep asking one that is out of use whether it is back."""
        if self._call is not None and self._probe is not None:
            silent_s = now - max(self._probe[1], self.view.heard_at)
            if silent_s > UNANSWERED_PROBE_S:
                self._note("does not answer", usable=False)
            if silent_s > DEAD_STREAM_S:
                self._call.cancel()
        elif not self.view.usable:
            self.probe()

    async def keep_connected(self) -> None:
        """Runs until cancelled."""
        while True:
            async with self._dialer.channel(self.view.name) as channel:
                self._call = call = edge_pb2_grpc.EdgeStub(channel).Enhance()
                self.channel = channel
                self.probe()
                halves = [asyncio.create_task(self._read(call)), asyncio.create_task(self._write(call))]
                try:
                    await asyncio.wait(halves, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    self.channel = self._call = self._probe = None
                    self._outbox = asyncio.Queue()
                    self.view.usable = False
                    for task_id in list(self._awaited):
                        self._settle(task_id).job.returned(Reason.EDGE_LOST)
                    for half in halves:
                        half.cancel()
                    # However a stream ended, the remedy is a new one.
                    ends = await asyncio.gather(*halves, return_exceptions=True)
            causes = (f": {_cause(end)}" for end in ends if isinstance(end, grpc.aio.AioRpcError))
            self._note("cannot be reached", usable=False, cause=next(causes, ""))
            await asyncio.sleep(RECONNECT_S)

    async def _read(self, call: "_Call") -> None:
        while isinstance(message := await call.read(), edge_pb2.Replies):
            now = monotonic()
            if (load := checked_load(message.load)) is None:
                return
            for reply in message.replies:
                self._receive(reply, now)
            self.view.answered(load, now)

    async def _write(self, call: "_Call") -> None:
        while True:
            ready = await all_ready(self._outbox, lambda posted: len(posted.activations))
            for model, tasks in groupby(ready, attrgetter("model")):
                message = edge_pb2.Tasks(bundle=model.hash, k=model.k)
                for task in tasks:
                    message.tasks.add(id=task.id, activations=task.activations, deadline_ms=task.deadline_ms)
                await call.write(message)

    def _post(self, model: SplitModel, activations: bytes, patience_s: float) -> int:
        task = _Posted(model, next(self._ids), activations, patience_s * 1000)
        self._outbox.put_nowait(task)
        return task.id

    def _receive(self, reply: edge_pb2.Reply, now: float) -> None:
        if self._probe is not None and reply.id == self._probe[0]:
            # A round trip that spans a connection's set-up or an outage says nothing about the link.
            if self.view.usable:
                self._time(0, self._probe[1], reply, now)
            self._probe = None
        sound = reply.status == edge_pb2.STATUS_OK
        if reply.id in self._awaited:
            awaited = self._settle(reply.id)
            if (enhanced := _enhanced(reply, awaited.job)) is None:
                sound = False
                awaited.job.returned(Reason.EDGE_REFUSED)
                if awaited.job.model is not self.model:
                    return  # which says nothing about the model in force
            else:
                self._time(len(enhanced) * window_bytes(awaited.job.model), awaited.sent, reply, now)
                awaited.job.done(enhanced)
        if sound or reply.status in _BUSY:
            self._note("is connected", usable=True)
        else:
            self._note(_TROUBLE.get(reply.status, "gives unusable replies"), usable=False)

    def _time(self, nbytes: int, sent: float, reply: edge_pb2.Reply, now: float) -> None:
        if 0 <= (held_s := reply.held_ms / 1000) < now - sent:
            self.view.link.observe(nbytes, now - sent - held_s, now)

    def _overdue(self, task_id: int) -> None:
        # It may be this process that was held up, with the reply waiting unread.
        self._awaited[task_id].timer = self._loop.call_later(GRACE_S, self._late, task_id)

    def _late(self, task_id: int) -> None:
        awaited = self._settle(task_id)
        self.view.late(awaited.sent)
        awaited.job.returned(Reason.EDGE_LATE)

    def _settle(self, task_id: int) -> _Awaited:
        awaited = self._awaited.pop(task_id)
        awaited.timer.cancel()
        self.view.settled(len(awaited.job.activations))
        return awaited

    def _note(self, state: str, *, usable: bool, cause: str = "") -> None:
        self.view.usable = usable
        if state != self._state:
            self._state = state
            self.tried.set()
            log.log(logging.INFO if usable else logging.WARNING, "edge %s %s%s", self.view.name, state, cause)


def _cause(error: grpc.aio.AioRpcError) -> str:
    details = str(error.details())
    if "CERTIFICATE_VERIFY_FAILED" in details:
        return (
            "its certificate was refused; give both machines current folders from the same "
            f"`dohwatch credentials` ({details})"
        )
    return details


def _enhanced(reply: edge_pb2.Reply, job: Offload) -> Floats | None:
    content, windows, dims = reply.enhanced, len(job.activations), job.model.enhance_dims
    if reply.status != edge_pb2.STATUS_OK or len(content) != windows * dims * ENHANCED.itemsize:
        return None
    enhanced = np.frombuffer(content, ENHANCED).reshape(windows, dims)
    return enhanced if np.isfinite(enhanced).all() else None

"""The gRPC service: admits each task against gamma * C_edge and answers it exactly once."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from time import monotonic

import grpc
import numpy as np

from dohwatch.inference.runner import Activations, TailRunner
from dohwatch.inference.wire import ENHANCED, all_ready, load_message
from dohwatch.runtime.process import background
from dohwatch.runtime.security.roles import Role
from dohwatch.runtime.security.rpc import require
from dohwatch_models.features import Floats
from dohwatch_models.split import SplitModel
from dohwatch_proto import edge_pb2, edge_pb2_grpc
from dohwatch_scheduler.edges import Load

# An agent that stops reading its replies stops being read.
MAX_UNANSWERED = 1024


class _Job:
    __slots__ = ("_outbox", "activations", "arrived", "model", "reply")
    model: SplitModel
    activations: Activations

    def __init__(self, task_id: int, outbox: "asyncio.Queue[_Job]") -> None:
        self.reply = edge_pb2.Reply(id=task_id)
        self.arrived = monotonic()
        self._outbox = outbox

    def answer(self, status: "edge_pb2.Status.ValueType") -> None:
        self.reply.status = status
        self._outbox.put_nowait(self)

    def done(self, enhanced: Floats) -> None:
        self.reply.enhanced = enhanced.astype(ENHANCED, copy=False).tobytes()
        self.answer(edge_pb2.STATUS_OK)

    def failed(self, error: Exception) -> None:
        self.answer(edge_pb2.STATUS_EXPIRED if isinstance(error, TimeoutError) else edge_pb2.STATUS_FAILED)


class EdgeService(edge_pb2_grpc.EdgeServicer):
    def __init__(self, runner: TailRunner, gamma_s: float) -> None:
        self.draining = False
        self.replies: Counter[int] = Counter()  # by status
        self.admitted_windows = 0
        self.streams = 0
        self._runner = runner
        self._gamma_s = gamma_s
        self._own = runner.model
        self.models = {self._own.hash: self._own}

    def hold(self, released: list[SplitModel]) -> None:
        """Serve these, the first being in force, and still the edge's own for agents that take no bundles."""
        self._runner.model = released[0]
        self.models = {model.hash: model for model in (*released, self._own)}

    @property
    def load(self) -> Load:
        return Load.of(self._runner.queue, self._gamma_s)

    async def Enhance(  # type: ignore[override]
        self,
        request_iterator: AsyncIterator[edge_pb2.Tasks],
        context: grpc.aio.ServicerContext[edge_pb2.Tasks, edge_pb2.Replies],
    ) -> None:
        await require(context, Role.TERMINAL)
        self.streams += 1
        try:
            await self._converse(request_iterator, context)
        finally:
            self.streams -= 1

    async def _converse(
        self,
        request_iterator: AsyncIterator[edge_pb2.Tasks],
        context: grpc.aio.ServicerContext[edge_pb2.Tasks, edge_pb2.Replies],
    ) -> None:
        outbox: asyncio.Queue[_Job] = asyncio.Queue()
        room = asyncio.Semaphore(MAX_UNANSWERED)

        async def write() -> None:
            while True:
                jobs = await all_ready(outbox, lambda job: job.reply.ByteSize())
                now = monotonic()
                for job in jobs:
                    job.reply.held_ms = (now - job.arrived) * 1000
                    self.replies[job.reply.status] += 1
                replies = [job.reply for job in jobs]
                # A write fails when the agent has gone, and gRPC then ends this call.
                with suppress(grpc.aio.BaseError):
                    await context.write(edge_pb2.Replies(replies=replies, load=load_message(self.load)))
                for _ in jobs:
                    room.release()

        async with background(write()):
            async for message in request_iterator:
                for task in message.tasks:
                    await room.acquire()
                    self._accept(message, task, _Job(task.id, outbox))
            for _ in range(MAX_UNANSWERED):  # the agent has no more to send, but still awaits its replies
                await room.acquire()

    def _accept(self, message: edge_pb2.Tasks, task: edge_pb2.Task, job: _Job) -> None:
        model = self.models.get(message.bundle)
        activations = task.activations
        if self.draining:
            job.answer(edge_pb2.STATUS_DRAINING)
        elif model is None or message.k != model.k:
            job.answer(edge_pb2.STATUS_WRONG_MODEL)
        elif not activations:
            job.answer(edge_pb2.STATUS_OK)
        elif len(activations) % model.activation_bytes or not task.deadline_ms > 0:
            job.answer(edge_pb2.STATUS_BAD_TASK)
        elif not self.load.admits(windows := len(activations) // model.activation_bytes):
            job.answer(edge_pb2.STATUS_FULL)
        else:
            self.admitted_windows += windows
            job.model = model
            job.activations = np.frombuffer(activations, np.uint8).reshape(windows, model.activation_bytes)
            self._runner.submit(job, job.arrived + task.deadline_ms / 1000)

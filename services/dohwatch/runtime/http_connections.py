"""Accepts HTTP connections, and drops those whose clients would use up descriptors or memory."""

import asyncio
import logging
import resource
import socket
import ssl
from collections import Counter
from collections.abc import Callable, Iterator
from heapq import nsmallest
from math import inf
from operator import attrgetter
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dohwatch.runtime.http_protocol import HttpProtocol, Wait

MAX_CONNECTIONS = 4096
# Longer than clients keep an idle connection, so that it is they who close it and no request is cut off.
IDLE_S = 75
STALLED_S = 10.0  # for a client that stops sending a body, or reading an answer
# While answers of more than this wait to be sent, only a few clients may pause their reading at all.
MAX_UNSENT_BYTES = 32 << 20
_PAUSED_READERS = 4

_BACKLOG = 2048
_PIECE_BYTES = 64 << 10
# Left alone, the kernel takes megabytes for a client that does not read, and hides that it has stopped.
_SEND_BUFFER_BYTES = 256 << 10
_CHECK_S = 0.1  # answers pile up beyond their limit for two of these, at up to 200 MiB a second
_RETRY_S = 0.02
_GRACE_S = 0.1  # for a request to arrive, before its connection may be dropped to make room
_WARNING_S = 60.0
_NO_ROOM = "no room"

log = logging.getLogger(__name__)


class UnsentAnswers:
    """Sends long bodies in pieces, so that a slow reader can be told from one that has stopped."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self.bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        heads: list[Message] = []

        async def counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                heads.append(message)  # it goes with the body, which is then counted while either waits
                return
            body = message.get("body", b"")
            self.bytes += len(body)
            try:
                if heads:
                    await send(heads.pop())
                if len(body) > _PIECE_BYTES:
                    for at in range(0, len(body), _PIECE_BYTES):
                        await send({**message, "body": body[at : at + _PIECE_BYTES], "more_body": True})
                    message = {**message, "body": b""}
                await send(message)
            finally:
                self.bytes -= len(body)

        await self._app(scope, receive, counted)


class _Waiting(NamedTuple):
    wait: Wait
    since: float
    drop: Callable[[], object]


class Connections(Collector):
    """It does the accepting itself. uvloop would hide TLS handshakes from it, reset clients without a word
    when descriptors run out, and accept one connection a turn, so that an overload queued out of sight.
    """

    def __init__(
        self,
        listener: socket.socket,
        tls: ssl.SSLContext | None,
        new_protocol: Callable[[], HttpProtocol],
        established: set[HttpProtocol],
        unsent: UnsentAnswers,
    ) -> None:
        """The protocols keep `established` up to date."""
        self._listener, self._tls, self._new_protocol = listener, tls, new_protocol
        self._established, self._unsent = established, unsent
        self._starting: dict[asyncio.Task[object], float] = {}
        self._loop = asyncio.get_running_loop()
        self._dropped = Counter(dict.fromkeys([*Wait, _NO_ROOM], 0))
        self._warned_at: dict[str, float] = {}
        self._accepting = True
        _raise_file_limit()
        self._other_files = len(list(Path("/dev/fd").iterdir()))
        listener.setblocking(False)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        listener.listen(_BACKLOG)
        self._listen()

    def stop_accepting(self) -> None:
        self._accepting = False
        self._loop.remove_reader(self._listener)
        self._listener.close()
        for starting in self._starting:
            starting.cancel()

    async def drop_stalled(self) -> None:
        now = monotonic()
        while True:
            await asyncio.sleep(_CHECK_S)
            checked, now, readers = now, monotonic(), 0
            crowded = self._unsent.bytes > MAX_UNSENT_BYTES
            for wait, since, drop in sorted(self._waiting(), key=attrgetter("since"), reverse=True):
                overdue = now - (IDLE_S if wait is Wait.REQUEST else STALLED_S)
                readers += wait is Wait.READING
                if crowded and wait is Wait.READING and readers > _PAUSED_READERS:
                    overdue = checked
                if since < overdue:
                    self._dropped[wait] += 1
                    drop()

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("dohwatch_http_connections", "Open HTTP connections", self._count())
        dropped = CounterMetricFamily("dohwatch_http_dropped", "Connections cut off", labels=["reason"])
        for reason, count in self._dropped.items():
            dropped.add_metric([str(reason)], count)
        yield dropped

    def _count(self) -> int:
        return len(self._established) + len(self._starting)

    def _listen(self) -> None:
        if self._accepting:
            self._loop.add_reader(self._listener, self._accept)

    def _accept(self) -> None:
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        # The rest are kept for edges, state files and posted captures.
        most = min(max((files - self._other_files) * 3 // 4, 1), MAX_CONNECTIONS)
        if self._count() >= most:
            limit = "" if most == MAX_CONNECTIONS else f" with {files} file descriptors (raise `ulimit -n`)"
            self._make_room(f"{most} HTTP connections are open, the most that are allowed{limit}")
        while self._count() < most:
            try:
                client, _ = self._listener.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError as error:
                self._make_room(f"cannot accept connections: {error.strerror} (`ulimit -n` is {files})")
                return
            opening = self._loop.connect_accepted_socket(self._new_protocol, client, ssl=self._tls)
            starting: asyncio.Task[object] = self._loop.create_task(opening)
            self._starting[starting] = monotonic()
            starting.add_done_callback(self._started)

    def _started(self, starting: asyncio.Task[object]) -> None:
        del self._starting[starting]
        if not starting.cancelled() and (error := starting.exception()):
            log.debug("a connection failed as it opened: %s", error)

    def _make_room(self, problem: str) -> None:
        """New clients wait in the kernel's queue meanwhile."""
        now = monotonic()
        if now - self._warned_at.get(problem, -inf) > _WARNING_S:
            self._warned_at[problem] = now
            log.warning("%s; closing idle connections to make room", problem)
        count = self._count() // 8 + 1
        overdue = [each for each in self._waiting() if now - each.since > _GRACE_S]
        idle = [each for each in overdue if each.wait is Wait.REQUEST]
        for _, _, drop in nsmallest(count, idle or overdue, key=attrgetter("since")):
            self._dropped[_NO_ROOM] += 1
            drop()
        if not overdue and (busy := next((p for p in self._established if not p.waiting()), None)):
            busy.shutdown()  # it closes once it has answered
        self._loop.remove_reader(self._listener)
        self._loop.call_later(_RETRY_S, self._listen)

    def _waiting(self) -> list[_Waiting]:
        """The connections whose next move is their client's."""
        found = [_Waiting(Wait.REQUEST, since, task.cancel) for task, since in self._starting.items()]
        for protocol in self._established:
            if waiting := protocol.waiting():
                found.append(_Waiting(*waiting, protocol.drop))
        return found


def _raise_file_limit() -> None:
    """The usual soft limit of 1,024 is for programs that use `select`."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2 * MAX_CONNECTIONS)), hard))

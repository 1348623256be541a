"""`POST /classify` as a bare ASGI application: a framework's routing would cost more than the model does."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing
from math import ceil
from tempfile import TemporaryFile
from threading import Event
from time import monotonic
from typing import NamedTuple

import msgspec
from starlette.datastructures import Headers, QueryParams
from starlette.types import Message, Receive, Scope, Send

from dohwatch.detect.finding import Summary, summarise
from dohwatch.detect.report import Report
from dohwatch.detect.result import Result
from dohwatch.inference.engine import Engine, Overloaded
from dohwatch.scanning.posted import Cancelled, CaptureScanner
from dohwatch.schema import (
    CAPTURE_TYPE,
    MAX_CAPTURE_BYTES,
    MAX_JSON_BYTES,
    Body,
    ClassifyResponse,
    Problem,
    ScanOptions,
    parse,
)
from dohwatch.web.metrics import Metrics
from dohwatch_common.errors import InputError, NoRoom, filling
from dohwatch_flows.capture.reader import CAPTURE_MAGICS, TooLarge

PATH = "/classify"
MAX_CAPTURES = 2
# Of JSON bodies too large for one read, while they arrive and until they are answered.
MAX_HELD_BYTES = 32 << 20

_PARTIAL_MAGICS = tuple(magic[:size] for magic in CAPTURE_MAGICS for size in range(len(magic)))
_CAPTURE_HEADER = (b"content-type", CAPTURE_TYPE.encode())
_JSON_HEADER = (b"content-type", b"application/json")
_encode = msgspec.json.Encoder().encode

log = logging.getLogger(__name__)


class _Answer(NamedTuple):
    status: int
    headers: list[tuple[bytes, bytes]]
    content: bytes


class _Abandoned(Exception):
    """The connection ended, or was dropped, before the body did."""


class ClassifyEndpoint:
    def __init__(self, engine: Engine, scan: CaptureScanner, metrics: Metrics) -> None:
        self._engine, self._scan = engine, scan
        self._metrics = metrics
        self._held_bytes = 0
        self._captures: dict[Event, str | None] = {}  # what cancels each, and the id that its sender gave it

    def cancel(self, scan_id: str) -> bool:
        """Whether there was such a scan."""
        cancels = [cancel for cancel, given in self._captures.items() if given == scan_id]
        for cancel in cancels:
            cancel.set()
        return bool(cancels)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = monotonic()
        try:
            first = await receive()
            while first.get("more_body") and (start := first["body"]) in _PARTIAL_MAGICS:
                first = await receive()  # for enough to tell a capture by
                first["body"] = start + first.get("body", b"")
            if _is_capture(scope, first.get("body", b"")):
                answer = _answer(200, await self._capture(scope, first, receive))
            else:
                answer = _answer(200, ClassifyResponse(await self._json(scope, first, receive)))
        except Exception as error:
            answer = _refusal(error)
        except asyncio.CancelledError:  # by uvicorn, once the time to drain is over
            answer = _answer(503, Problem("the agent stopped before it could answer"))
        await send({"type": "http.response.start", "status": answer.status, "headers": answer.headers})
        await send({"type": "http.response.body", "body": answer.content})
        self._metrics.answered(answer.status, monotonic() - started)

    async def _json(self, scope: Scope, first: Message, receive: Receive) -> list[Result]:
        if not first.get("more_body") and len(whole := first.get("body", b"")) <= MAX_JSON_BYTES:
            return await self._classify(whole)
        body = bytearray()
        try:
            async with aclosing(_chunks(scope, first, receive, MAX_JSON_BYTES, "JSON")) as chunks:
                async for chunk in chunks:
                    if self._held_bytes + len(chunk) > MAX_HELD_BYTES:
                        raise Overloaded("too many large requests are in progress", 1)
                    self._held_bytes += len(chunk)
                    body += chunk
            return await self._classify(body)
        finally:
            self._held_bytes -= len(body)

    def _classify(self, body: Body) -> Awaitable[list[Result]]:
        request = parse(body)
        return self._engine.classify(request.flows, request.deadline_ms)

    async def _capture(self, scope: Scope, first: Message, receive: Receive) -> Report | Summary:
        try:
            options = msgspec.convert(dict(QueryParams(scope["query_string"])), ScanOptions, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"query: {error}") from None
        if len(self._captures) == MAX_CAPTURES:
            raise Overloaded(f"{MAX_CAPTURES} captures are being scanned already", 1)
        cancel = Event()
        self._captures[cancel] = Headers(scope=scope).get("scan-id")
        try:
            with TemporaryFile() as file:
                async with aclosing(_chunks(scope, first, receive, MAX_CAPTURE_BYTES, "capture")) as chunks:
                    with filling(file):
                        async for chunk in chunks:
                            file.write(chunk)
                file.seek(0)
                report = await self._scan(file, options, cancel)
            return await asyncio.to_thread(summarise, report) if options.grouped else report
        finally:
            cancel.set()  # if the agent is stopping, the scan's thread is still at work
            del self._captures[cancel]


def _is_capture(scope: Scope, start: bytes) -> bool:
    return start.startswith(CAPTURE_MAGICS) or _CAPTURE_HEADER in scope["headers"]


def _answer(status: int, body: object, *headers: tuple[bytes, bytes]) -> _Answer:
    content = _encode(body)
    return _Answer(status, [_JSON_HEADER, (b"content-length", b"%d" % len(content)), *headers], content)


def _refusal(error: Exception) -> _Answer:
    problem = Problem(str(error))
    if isinstance(error, InputError):
        return _answer(413 if isinstance(error, TooLarge) else 422, problem)
    if isinstance(error, _Abandoned | Cancelled):
        return _answer(400, problem)
    if isinstance(error, Overloaded):
        return _answer(429, problem, (b"retry-after", b"%d" % ceil(error.retry_s)))
    if isinstance(error, NoRoom):
        log.error("%s: %s", error.filename, error.strerror)
        return _answer(500, Problem("the agent's temporary folder has no room for the capture"))
    log.error("a request failed", exc_info=error)
    return _answer(500, Problem("the agent failed; its log says why"))


async def _chunks(
    scope: Scope, message: Message, receive: Receive, limit: int, kind: str
) -> AsyncGenerator[bytes, None]:
    """The body. One that announces too great a length is refused before more of it is read."""
    size, announced = 0, int(dict(scope["headers"]).get(b"content-length", 0))
    while message["type"] == "http.request":
        size += len(message["body"])
        if max(size, announced) > limit:
            raise TooLarge(f"a {kind} body may be at most {limit >> 20} MiB")
        yield message["body"]
        if not message.get("more_body"):
            return
        message = await receive()
    raise _Abandoned("the client left before the body ended")

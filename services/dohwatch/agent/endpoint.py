"""`POST /classify` as a bare ASGI application: a framework's routing would cost more than the model does."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from math import ceil
from tempfile import TemporaryFile
from time import monotonic

import msgspec
from starlette.datastructures import QueryParams
from starlette.types import Message, Receive, Scope, Send

from dohwatch.agent.core import Agent
from dohwatch.agent.metrics import Metrics
from dohwatch.agent.pipeline import Overloaded
from dohwatch.agent.schema import (
    CAPTURE_TYPE,
    MAX_CAPTURE_BYTES,
    MAX_JSON_BYTES,
    ClassifyResponse,
    Problem,
    ScanOptions,
    parse,
)
from dohwatch.findings.groups import Summary, summarise
from dohwatch.findings.report import Report
from dohwatch_flows.capture.reader import TooLarge
from dohwatch_flows.errors import InputError

MAX_CAPTURES = 2
# Of JSON bodies too large for one read, while they arrive and until they are answered.
MAX_HELD_BYTES = 32 << 20
STALLED_BODY_S = 10.0

# pcap in both byte orders and resolutions, pcapng, gzip and zstd. No JSON object starts like these.
_CAPTURE_MAGIC = (
    *(b"\xd4\xc3\xb2\xa1", b"\xa1\xb2\xc3\xd4", b"\x4d\x3c\xb2\xa1", b"\xa1\xb2\x3c\x4d"),
    *(b"\x0a\x0d\x0d\x0a", b"\x1f\x8b", b"\x28\xb5\x2f\xfd"),
)
_CAPTURE_HEADER = (b"content-type", CAPTURE_TYPE.encode())
_JSON_HEADER = (b"content-type", b"application/json")
_encode = msgspec.json.Encoder().encode

log = logging.getLogger(__name__)


class _Refused(Exception):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class ClassifyEndpoint:
    def __init__(self, agent: Agent, metrics: Metrics) -> None:
        self._agent = agent
        self._metrics = metrics
        self._held_bytes = 0
        self._captures = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = monotonic()
        status, headers = 200, [_JSON_HEADER]
        answer: object
        try:
            first = await receive()
            body = first.get("body", b"")
            if body.startswith(_CAPTURE_MAGIC) or _CAPTURE_HEADER in scope["headers"]:
                answer = await self._capture(scope, first, receive)
            elif first.get("more_body") or len(body) > MAX_JSON_BYTES:
                answer = await self._long_json(scope, first, receive)
            else:
                request = parse(body)
                answer = ClassifyResponse(await self._agent.classify(request.flows, request.deadline_ms))
        except InputError as error:
            status, answer = 413 if isinstance(error, TooLarge) else 422, Problem(str(error))
        except _Refused as error:
            status, answer = error.status, Problem(str(error))
        except Overloaded as error:
            status, answer = 429, Problem(str(error))
            headers.append((b"retry-after", b"%d" % ceil(error.retry_s)))
        except Exception:
            log.exception("a request failed")
            status, answer = 500, Problem("the agent failed; its log says why")
        content = _encode(answer)
        headers.append((b"content-length", b"%d" % len(content)))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": content})
        self._metrics.answered(status, monotonic() - started)

    async def _long_json(self, scope: Scope, first: Message, receive: Receive) -> ClassifyResponse:
        body = bytearray()
        try:
            async with aclosing(_chunks(scope, first, receive, MAX_JSON_BYTES, "JSON")) as chunks:
                async for chunk in chunks:
                    if self._held_bytes + len(chunk) > MAX_HELD_BYTES:
                        raise Overloaded("too many large requests are in progress", 1)
                    self._held_bytes += len(chunk)
                    body += chunk
            request = parse(body)
            return ClassifyResponse(await self._agent.classify(request.flows, request.deadline_ms))
        finally:
            self._held_bytes -= len(body)

    async def _capture(self, scope: Scope, first: Message, receive: Receive) -> Report | Summary:
        try:
            options = msgspec.convert(dict(QueryParams(scope["query_string"])), ScanOptions, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"query: {error}") from None
        if self._captures == MAX_CAPTURES:
            raise Overloaded(f"{MAX_CAPTURES} captures are being scanned already", 1)
        self._captures += 1
        try:
            with TemporaryFile() as file:
                async with aclosing(_chunks(scope, first, receive, MAX_CAPTURE_BYTES, "capture")) as chunks:
                    async for chunk in chunks:
                        file.write(chunk)
                file.seek(0)
                report = await self._agent.scan(file, options)
            return await asyncio.to_thread(summarise, report) if options.grouped else report
        finally:
            self._captures -= 1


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
        try:
            async with asyncio.timeout(STALLED_BODY_S):
                message = await receive()
        except TimeoutError:
            raise _Refused(408, f"the body stalled for {STALLED_BODY_S:g} s") from None
    raise _Refused(400, "the client left before the body ended")

"""uvicorn's HTTP protocol, with the limits that it has no setting for."""

import asyncio
import socket
import sys
from contextlib import suppress
from enum import StrEnum
from time import monotonic
from typing import cast

from httptools import HttpRequestParser
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

MAX_HEAD_BYTES = 64 << 10
# The parser gets this much at a time, and then on to the end of a head. Each request in it is queued.
_PARSED_BYTES = 1024
_HEAD_END = b"\r\n\r\n"
_TIMED_OUT = (
    b"HTTP/1.1 408 Request Timeout\r\n"
    b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n%b"
)
_STALLED = b'{"detail":"the body stopped arriving"}'


class Wait(StrEnum):
    """What a connection needs its client to do."""

    REQUEST = "idle"
    BODY = "not sending"
    READING = "not reading"


class _Flow(FlowControl):
    """uvicorn reads on after every answer, however many requests are queued. While `held`, it does not."""

    held = False

    def resume_reading(self) -> None:
        if self.read_paused and not self.held:
            super().resume_reading()


class HttpProtocol(HttpToolsProtocol):
    """Bounds a head and a pipeline, answers a client that half-closes, and passes over upgrades."""

    flow: _Flow
    _unparsed = b""
    _head_bytes = 0  # since the last complete head or piece of a body, so that trailers count too
    _offer_ends_at = 0  # in the data being parsed, if a head has offered an upgrade
    _half_closed = False
    _answering: RequestResponseCycle | None = None  # `cycle` is the last request, which may be queued
    _progress_at = _paused_at = 0.0

    def waiting(self) -> tuple[Wait, float] | None:
        """What the connection waits for and since when, unless the next move is the server's."""
        if self.flow.write_paused:
            return Wait.READING, self._paused_at
        if self.cycle is None or self.cycle.response_complete:
            return Wait.READING if self.transport.is_closing() else Wait.REQUEST, self._progress_at
        if self.cycle.more_body and not self.pipeline and not self.flow.read_paused:
            return Wait.BODY, self._progress_at
        return None

    def drop(self) -> None:
        """Close at once, with whatever is unsent. A client whose body is awaited is told so."""
        if (waiting := self.waiting()) and waiting[0] is Wait.BODY and not self.cycle.response_started:
            self.transport.write(_TIMED_OUT % (len(_STALLED), _STALLED))
            self.transport.close()
            self.cycle.disconnected = self.cycle.response_complete = True
            self.cycle.message_event.set()
        else:
            self.transport.abort()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _Flow(transport)
        self._progress_at = monotonic()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._answering and not self._answering.response_complete:
            self._answering.disconnected = True
            self._answering.message_event.set()
        # The requests refer back to the protocol, and would stay until the garbage collector came.
        self.pipeline.clear()
        self._unparsed = b""
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        data, at = self._unparsed + data, 0
        while at < len(data) and not self.pipeline and not self.transport.is_closing():
            found = data.find(_HEAD_END, at + _PARSED_BYTES)
            end = len(data) if found < 0 else found + len(_HEAD_END)
            self._parse(data[at:end])
            at = end
        self._unparsed = data[at:]
        self.flow.held = bool(self.pipeline)

    def eof_received(self) -> bool:  # type: ignore[override]
        """Whether to stay open for the answers that are owed. The event loop's TLS cannot."""
        self._half_closed = True
        return self.scheme == "http" and self._owes_answer()

    def pause_writing(self) -> None:
        self._paused_at = monotonic()
        super().pause_writing()

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._head_bytes = 0
        if not self.pipeline:
            self._answering, self._progress_at = self.cycle, monotonic()

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        self._head_bytes = 0
        if self.cycle and not self.cycle.response_complete:  # the body of a refused request is no progress
            self._progress_at = monotonic()

    def on_response_complete(self) -> None:
        self._progress_at = monotonic()
        if self.pipeline:
            self._answering = self.pipeline[-1][0]
            self.flow.held = len(self.pipeline) > 1
        super().on_response_complete()
        if self._unparsed and not self.pipeline:
            self.data_received(b"")
        if self._half_closed and not self._owes_answer():
            self.transport.close()

    def shutdown(self) -> None:
        raw = self.transport.get_extra_info("socket")
        super().shutdown()
        if self.scheme == "https" and self.transport.is_closing() and raw:
            # TLS would now wait for the client's farewell, which an idle one never sends.
            with suppress(OSError), raw.dup() as copy:
                copy.shutdown(socket.SHUT_RD)

    def _owes_answer(self) -> bool:
        last = self.cycle
        return bool(self.pipeline) or (last is not None and not (last.response_complete or last.more_body))

    def _parse(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        while self._offer_ends_at:
            data = self._without_offer(data)
            super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES:
            self.send_400_response(f"a request's head may be at most {MAX_HEAD_BYTES >> 10} KiB")

    def _should_upgrade(self) -> bool:
        """Yes to any offer, such as Java's of HTTP/2, in order to get the request back unanswered.

        On a no, uvicorn answers it as if it had no body, and httptools takes that for the next request.
        """
        return any(name == b"upgrade" for name, _ in self.headers)

    def handle_websocket_upgrade(self) -> None:
        """uvicorn calls this while it handles httptools' exception, which alone says where the head ends."""
        (self._offer_ends_at,) = cast(Exception, sys.exception()).args

    def _without_offer(self, data: bytes) -> bytes:
        """The request and what follows it, for a new parser to read as if no upgrade had been offered."""
        rest, self._offer_ends_at = data[self._offer_ends_at :], 0
        offering, self.parser = self.parser, HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's own
        line = b"%b %b HTTP/%b" % (offering.get_method(), self.url, offering.get_http_version().encode())
        headers = [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join([line, *headers, b"", rest])

"""uvicorn's HTTP protocol, with limits on a head, no upgrades, and one system call for a response."""

import asyncio
import socket
import sys
from contextlib import suppress
from typing import Any, cast

from httptools import HttpRequestParser

from dohwatch.runtime.shortcut import ShortcutProtocol

MAX_HEAD_BYTES = 64 << 10


class HttpProtocol(ShortcutProtocol):
    """With httptools, uvicorn lets a head grow and dawdle without end, and before any key is checked."""

    _head_bytes = 0  # since the last complete head or piece of a body, so that trailers count too
    _unserved: asyncio.TimerHandle | None = None
    _offer_ends_at = 0  # in the data being parsed, if a head has offered an upgrade

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, _HeadHolder(transport, self.loop))
        self._await_request()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._unserved:
            self._unserved.cancel()

    def data_received(self, data: bytes) -> None:
        before = self.cycle
        self._head_bytes += len(data)
        super().data_received(data)
        while self._offer_ends_at:
            data = self._without_offer(data)
            super().data_received(data)
        if self.cycle is not before:
            self._head_bytes = 0
            if self._unserved:
                self._unserved.cancel()
                self._unserved = None
        elif self._head_bytes > MAX_HEAD_BYTES:
            self.send_400_response(f"a request's head may be at most {MAX_HEAD_BYTES >> 10} KiB")
        elif not self._unserved and self.cycle.response_complete:
            self._await_request()  # any byte at all stops uvicorn's own timer

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def shutdown(self) -> None:
        raw = self.transport.get_extra_info("socket")
        super().shutdown()
        if self.scheme == "https" and self.transport.is_closing() and raw:
            # TLS would now wait for the client's farewell, which an idle one never sends.
            with suppress(OSError), raw.dup() as copy:
                copy.shutdown(socket.SHUT_RD)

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

    def _await_request(self) -> None:
        self._unserved = self.loop.call_later(self.timeout_keep_alive, self.transport.close)


class _HeadHolder:
    """Keeps a response's head for the body that follows it, but never past this turn of the loop."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self.is_closing = transport.is_closing
        self._transport = transport
        self._loop = loop
        self._head = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._head and data.endswith(b"\r\n\r\n") and data.startswith(b"HTTP/1.1 200"):
            self._head = data
            self._loop.call_soon(self._flush)
        else:
            head, self._head = self._head, b""
            self._transport.write(head + data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        if self._head and not self.is_closing():
            self.write(b"")

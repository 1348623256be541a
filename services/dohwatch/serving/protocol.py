"""uvicorn's HTTP protocol, with limits on a request's head, and one system call for a response."""

import asyncio
import socket
from contextlib import suppress
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 << 10


class HttpProtocol(HttpToolsProtocol):
    """With httptools, uvicorn lets a head grow and dawdle without end, and before any key is checked."""

    _head_bytes = 0  # since the last complete head or piece of a body, so that trailers count too
    _unserved: asyncio.TimerHandle | None = None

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
        if not self._head and data[:12] == b"HTTP/1.1 200":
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

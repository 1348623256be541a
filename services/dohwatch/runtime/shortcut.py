"""A way round ASGI for one busy route. A task and its messages cost as much as judging several flows does."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle


class Answer(NamedTuple):
    status: int
    headers: list[tuple[bytes, bytes]]
    content: bytes


Respond = Callable[[Answer], None]


class Shortcut(NamedTuple):
    """`take` is offered a POST to `path` with its whole body. If it says True, it owes one response."""

    path: str
    take: Callable[[Scope, bytes, Respond], bool]


class _Exchange:
    """Stands in for uvicorn's cycle, so that pipelined requests queue behind it and shutdown waits for it."""

    response_started = response_complete = False
    keep_alive = True
    message_event = asyncio.Event()  # set on a lost connection, and never awaited


class ShortcutProtocol(HttpToolsProtocol):
    """Keeps a request back from uvicorn until the end of the read, in case it is complete by then."""

    _body: list[bytes] | None = None  # of a request that is being kept back

    def __init__(self, shortcut: Shortcut | None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._shortcut = shortcut
        self._url = shortcut and shortcut.path.encode()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._hand_over()

    def on_headers_complete(self) -> None:
        parser = self.parser
        if (
            self.url == self._url
            and parser.get_method() == b"POST"
            and parser.get_http_version() == "1.1"
            and parser.should_keep_alive()
            and not parser.should_upgrade()
            and (self.cycle is None or self.cycle.response_complete)
            and not self.flow.write_paused
        ):
            self._body = []
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._body is None:
            super().on_body(body)
        else:
            self._body.append(body)

    def on_message_complete(self) -> None:
        if self._shortcut and self._body is not None:
            self.scope["method"], self.scope["path"] = "POST", self._shortcut.path
            last, self.cycle = self.cycle, cast(RequestResponseCycle, _Exchange())
            if self._shortcut.take(cast(Scope, self.scope), b"".join(self._body), self._responder()):
                self._body = None
                return
            self.cycle = last
            self._hand_over()
        super().on_message_complete()

    def _hand_over(self) -> None:
        if self._body is not None:
            body, self._body = self._body, None
            super().on_headers_complete()
            for piece in body:
                super().on_body(piece)

    def _responder(self) -> Respond:
        cycle = self.cycle

        def respond(answer: Answer) -> None:
            cycle.response_complete = True
            if self.transport.is_closing():
                return
            headers = answer.headers if cycle.keep_alive else [*answer.headers, (b"connection", b"close")]
            lines = [b"%b: %b\r\n" % header for header in headers]
            self.transport.write(b"".join([STATUS_LINE[answer.status], *lines, b"\r\n", answer.content]))
            if not cycle.keep_alive:
                self.transport.close()
            self.on_response_complete()

        return respond

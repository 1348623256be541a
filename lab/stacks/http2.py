"""An HTTP/2 client and front whose framing is drawn at random.

Large operators and mobile systems run stacks that cannot be installed. They differ from those that can
mostly in which frames share a TLS record, and in the control frames that they add.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from random import Random

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import H2Error
from h2.settings import SettingCodes

from lab.messages import Request, Send, checked
from lab.scenario import LabError
from lab.site import Site

_PREFACE_BYTES = 24
_WINDOW = 1 << 24
_PING = bytes(8)


@dataclass(frozen=True)
class Framing:
    opening_apart: bool  # the preface, SETTINGS and WINDOW_UPDATE each get a record
    frames_apart: bool  # so do HEADERS and DATA
    empty_end: bool  # a stream ends with an empty DATA frame
    end_apart: bool  # which gets a record even where the other frames share one
    acknowledges: bool  # a WINDOW_UPDATE answers each DATA frame of a request
    pings: float  # the share of messages that a PING follows
    widens: bool  # a WINDOW_UPDATE for the stream follows its headers
    settings: int
    largest_data: int
    says_goodbye: bool

    @classmethod
    def draw(cls, rng: Random) -> "Framing":
        return cls(
            opening_apart=rng.random() < 0.3,
            frames_apart=rng.random() < 0.65,
            empty_end=rng.random() < 0.4,
            end_apart=rng.random() < 0.7,
            acknowledges=rng.random() < 0.3,
            pings=rng.choice((0, 0, 0, 0.1, 1)),
            widens=rng.random() < 0.25,
            settings=rng.randint(1, 6),
            largest_data=rng.choice((1360, 1378, 4087, 8192, 16375)),
            says_goodbye=rng.random() < 0.5,
        )


class _Peer:
    def __init__(self, writer: asyncio.StreamWriter, framing: Framing, rng: Random, is_client: bool) -> None:
        self.writer, self.framing, self._rng = writer, framing, rng
        self.h2 = H2Connection(H2Configuration(is_client, header_encoding="utf-8"))
        self.h2.initiate_connection()
        # h2 always opens with the same seven settings; real stacks send one to six.
        preface = self.h2.data_to_send()[: _PREFACE_BYTES if is_client else 0]
        settings = {SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW} | {
            code: value
            for code, value in self.h2.local_settings.items()
            if code != SettingCodes.INITIAL_WINDOW_SIZE
        }
        self.h2.update_settings(dict(list(settings.items())[: framing.settings]))
        opening = [preface, self.h2.data_to_send()]
        self.h2.increment_flow_control_window(_WINDOW)
        opening.append(self.h2.data_to_send())
        for piece in opening if framing.opening_apart else [b"".join(opening)]:
            writer.write(piece)
        self._heads: dict[int, dict[str, str]] = {}
        self._bodies: dict[int, bytes] = {}

    def flush(self) -> None:
        self.writer.write(self.h2.data_to_send())

    def _end_frame(self) -> None:
        if self.framing.frames_apart:
            self.flush()

    async def send(
        self, stream: int, head: dict[str, str], body: bytes, later: AsyncIterator[bytes] | None = None
    ) -> None:
        self.h2.send_headers(stream, list(head.items()), end_stream=not body)
        if self.framing.widens and self.h2.config.client_side:
            self.h2.increment_flow_control_window(_WINDOW, stream)
        if body:
            self._end_frame()
            ends_empty = bool(later) or self.framing.empty_end
            await self._send_data(stream, body, end=not ends_empty)
            if later:
                self.flush()
                async for piece in later:
                    await self._send_data(stream, piece, end=False)
                    self.flush()
            if ends_empty:
                if self.framing.end_apart:
                    self.flush()
                self.h2.end_stream(stream)
        if self._rng.random() < self.framing.pings:
            self.flush()
            self.h2.ping(_PING)
        self.flush()

    async def _send_data(self, stream: int, body: bytes, end: bool) -> None:
        step = self.framing.largest_data
        for start in range(0, len(body), step):
            piece = body[start : start + step]
            while self.h2.local_flow_control_window(stream) < len(piece):
                self.flush()
                await asyncio.sleep(0.02)
            self.h2.send_data(stream, piece, end_stream=end and start + step >= len(body))
            self._end_frame()

    async def messages(
        self, reader: asyncio.StreamReader
    ) -> AsyncIterator[tuple[int, dict[str, str], bytes]]:
        with suppress(OSError, H2Error):
            while received := await reader.read(1 << 16):
                for event in self.h2.receive_data(received):
                    if isinstance(event, events.RequestReceived | events.ResponseReceived):
                        self._heads[event.stream_id] = {
                            str(name): str(value) for name, value in event.headers
                        }
                        self._bodies[event.stream_id] = b""
                    elif isinstance(event, events.DataReceived):
                        self._bodies[event.stream_id] += event.data
                        self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                        if self.framing.acknowledges and event.data and not self.h2.config.client_side:
                            self.h2.increment_flow_control_window(len(event.data))
                    elif isinstance(event, events.StreamEnded):
                        yield (
                            event.stream_id,
                            self._heads.pop(event.stream_id),
                            self._bodies.pop(event.stream_id),
                        )
                self.flush()

    async def keep_alive(self, seconds: float) -> None:
        while seconds:
            await asyncio.sleep(seconds)
            self.h2.ping(_PING)
            self.flush()

    def close(self) -> None:
        if self.framing.says_goodbye:
            self.h2.close_connection()
            self.flush()
            self.writer.close()
        else:
            self.writer.transport.abort()


async def front(site: Site) -> None:
    rng = site.visit.rng("h2 front")
    framing = Framing.draw(rng)

    async def answer(peer: _Peer, stream: int, request: Request) -> None:
        response = await site.origin.respond(request)
        await peer.send(
            stream, {":status": str(response.status), **response.headers}, response.body, response.later
        )

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = _Peer(writer, framing, rng, is_client=False)
        answers: list[asyncio.Task[None]] = []
        async for stream, head, body in peer.messages(reader):
            answers.append(
                asyncio.create_task(answer(peer, stream, Request(body, head[":method"], head[":path"])))
            )
            if len(answers) >= site.visit.server_reuse:
                await asyncio.wait(answers)
                break
        peer.close()

    visit = site.visit
    site.stage.keep(await asyncio.start_server(handle, visit.address, visit.port, ssl=site.server_context()))


def request_head(site: Site, request: Request) -> dict[str, str]:
    authority = site.url.removeprefix("https://")
    head = {":method": request.method, ":authority": authority, ":scheme": "https", ":path": request.path}
    return head | request.headers | ({"content-length": str(len(request.body))} if request.body else {})


@asynccontextmanager
async def client(site: Site) -> AsyncIterator[Send]:
    rng = site.visit.rng("h2 client")
    reader, writer = await asyncio.open_connection(
        site.visit.name, site.visit.port, ssl=site.client_context()
    )
    peer = _Peer(writer, Framing.draw(rng), rng, is_client=True)
    waiting: dict[int, asyncio.Future[tuple[str, bytes]]] = {}

    async def receive() -> None:
        async for stream, head, body in peer.messages(reader):
            if not (response := waiting.pop(stream)).done():
                response.set_result((head[":status"], body))
        for response in waiting.values():
            if not response.done():
                response.set_exception(LabError("the server closed the connection"))

    async def send(request: Request) -> bytes:
        if tasks[0].done():
            raise LabError("the server closed the connection")
        stream = peer.h2.get_next_available_stream_id()
        response = waiting[stream] = asyncio.get_running_loop().create_future()
        await peer.send(stream, request_head(site, request), request.body)
        return checked(*await response)

    tasks = [asyncio.create_task(receive()), asyncio.create_task(peer.keep_alive(site.ping_seconds))]
    try:
        yield send
    finally:
        for task in tasks:
            task.cancel()
        peer.close()

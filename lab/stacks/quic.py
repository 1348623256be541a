"""aioquic as a client and a front, for HTTP/3 and for one message a stream (as in DoQ)."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from aioquic.asyncio.client import connect
from aioquic.asyncio.protocol import QuicConnectionProtocol
from aioquic.asyncio.server import serve
from aioquic.h3.connection import H3Connection
from aioquic.h3.events import DataReceived, HeadersReceived
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.events import ProtocolNegotiated, QuicEvent, StreamDataReceived

from dohwatch_models.simulation.draw import weighted
from lab.messages import Headers, Request, Send, checked
from lab.site import Site
from lab.stacks.http2 import request_head


class _Peer(QuicConnectionProtocol):
    def __init__(
        self,
        *args: Any,
        site: Site,
        on_message: Callable[["_Peer", int, Headers, bytes], None],
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self._site, self._on_message = site, on_message
        self._http: H3Connection | None = None
        self._heads: defaultdict[int, Headers] = defaultdict(dict)
        self._bodies: defaultdict[int, bytes] = defaultdict(bytes)

    def quic_event_received(self, event: QuicEvent) -> None:
        if isinstance(event, ProtocolNegotiated) and self._site.visit.is_http:
            self._http = H3Connection(self._quic)
        if self._http:
            for part in self._http.handle_event(event):
                if isinstance(part, HeadersReceived):
                    self._heads[part.stream_id] = {
                        name.decode(): text.decode() for name, text in part.headers
                    }
                    self._receive(part.stream_id, b"", part.stream_ended)
                elif isinstance(part, DataReceived):
                    self._receive(part.stream_id, part.data, part.stream_ended)
        elif isinstance(event, StreamDataReceived):
            self._receive(event.stream_id, event.data, event.end_stream)

    def _receive(self, stream: int, data: bytes, ended: bool) -> None:
        self._bodies[stream] += data
        if ended:
            self._on_message(self, stream, self._heads.pop(stream, {}), self._bodies.pop(stream))

    def next_stream(self) -> int:
        return self._quic.get_next_available_stream_id()

    def send(self, stream: int, head: Headers, body: bytes, end: bool) -> None:
        if self._http is None:
            self._quic.send_stream_data(stream, body, end)
        else:
            if head:
                encoded = [(name.encode(), text.encode()) for name, text in head.items()]
                self._http.send_headers(stream, encoded, end and not body)
            if body or not head:
                self._http.send_data(stream, body, end)
        self.transmit()


def _configuration(site: Site, is_client: bool) -> QuicConfiguration:
    rng = site.visit.rng(f"quic {is_client}")
    # A connection ID is in every packet that its owner receives. Browsers ask for 0 or 3 bytes, CDNs for 20.
    lengths = {4: 4, 8: 3, 16: 1, 20: 1} if is_client else {4: 2, 8: 4, 16: 1, 20: 3}
    if site.visit.server != "aioquic":
        del lengths[4]  # aioquic's first packet would use it for the server too, which quic-go refuses
    return QuicConfiguration(
        is_client=is_client,
        alpn_protocols=[site.alpn],
        connection_id_length=weighted(rng, lengths),
        # Above 1200, aioquic probes the path with a full datagram.
        max_datagram_size=weighted(rng, {1200: 4, 1252: 1}),
        cafile=str(site.stage.authority.path),
    )


async def front(site: Site) -> None:
    ends_apart = site.visit.rng("quic front").random() < 0.25

    async def answer(peer: _Peer, stream: int, head: Headers, body: bytes) -> None:
        response = await site.origin.respond(
            Request(body, head.get(":method", "POST"), head.get(":path", "/"))
        )
        is_whole = not (response.later or ends_apart)
        peer.send(stream, {":status": str(response.status), **response.headers}, response.body, is_whole)
        if response.later:
            async for piece in response.later:
                peer.send(stream, {}, piece, end=False)
        if not is_whole:
            peer.send(stream, {}, b"", end=True)

    def on_message(peer: _Peer, stream: int, head: Headers, body: bytes) -> None:
        site.stage.background(answer(peer, stream, head, body))

    configuration = _configuration(site, is_client=False)
    configuration.load_cert_chain(site.identity.chain, site.identity.key)
    server = await serve(
        site.visit.address,
        site.visit.port,
        configuration=configuration,
        create_protocol=partial(_Peer, site=site, on_message=on_message),
        # aioquic issues a ticket only when something would keep it.
        session_ticket_handler=(lambda _: None) if site.visit.tls.tickets else None,
    )
    site.stage.keep(server)


@asynccontextmanager
async def client(site: Site) -> AsyncIterator[Send]:
    waiting: dict[int, asyncio.Future[tuple[str, bytes]]] = {}

    def on_message(_: _Peer, stream: int, head: Headers, body: bytes) -> None:
        if (response := waiting.pop(stream, None)) and not response.done():
            response.set_result((head.get(":status", "200"), body))

    async with connect(
        site.visit.name,
        site.visit.port,
        configuration=_configuration(site, is_client=True),
        create_protocol=partial(_Peer, site=site, on_message=on_message),
    ) as peer:

        async def send(request: Request) -> bytes:
            assert isinstance(peer, _Peer)
            stream = peer.next_stream()
            response = waiting[stream] = asyncio.get_running_loop().create_future()
            peer.send(stream, request_head(site, request), request.body, end=True)
            return checked(*await response)

        async def keep_alive() -> None:
            while site.ping_seconds:
                await asyncio.sleep(site.ping_seconds)
                await peer.ping()

        pings = asyncio.create_task(keep_alive())
        try:
            yield send
        finally:
            pings.cancel()

"""DoH requests over each version of HTTP. dnspython's own would read a body of any size."""

import asyncio
import ssl
from base64 import urlsafe_b64encode
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

import httpx
from aioquic.asyncio.protocol import QuicConnectionProtocol
from aioquic.h3.connection import H3_ALPN, ErrorCode, H3Connection
from aioquic.h3.events import DataReceived, HeadersReceived
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from aioquic.quic.events import ConnectionTerminated, HandshakeCompleted, QuicEvent, StreamReset

from dohwatch.probe.question import MAX_MESSAGE_BYTES, NoAnswer
from dohwatch.probe.servers import Server, authority

_MEDIA_TYPE = "application/dns-message"
_TOO_LONG = "the reply is longer than any DNS message"
_MAX_CONNECTION_BYTES = 2 << 20  # QUIC's flow control grows without limit, also for streams that we ignore


class Request(NamedTuple):
    method: str
    target: str
    headers: dict[str, str]
    body: bytes


class Reply(NamedTuple):
    version: str
    status: int
    body: bytes


Send = Callable[[Request], Awaitable[Reply]]


def doh_request(server: Server, address: str, method: str, path: str, wire: bytes) -> Request:
    host = authority(server.name or address, server.port).removesuffix(":443")
    headers = {"host": host, "accept": _MEDIA_TYPE, "user-agent": "dohwatch-probe"}
    if method == "GET":
        return Request(method, f"{path}?dns={urlsafe_b64encode(wire).decode().rstrip('=')}", headers, b"")
    return Request(
        method, path, headers | {"content-type": _MEDIA_TYPE, "content-length": str(len(wire))}, wire
    )


@asynccontextmanager
async def over_tcp(server: Server, address: str) -> AsyncIterator[Send]:
    """HTTP/2 or HTTP/1.1. A bare transport knows nothing of redirects, proxy variables or cookies."""

    async def send(request: Request) -> Reply:
        response = await transport.handle_async_request(
            httpx.Request(
                request.method,
                f"https://{authority(address, server.port)}{request.target}",
                headers=request.headers,
                content=request.body,
                extensions={"sni_hostname": server.name},
            )
        )
        body = bytearray()
        try:
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > MAX_MESSAGE_BYTES:
                    raise NoAnswer(_TOO_LONG)
        except BaseException:
            await transport.aclose()  # or HTTP/2 would go on receiving the rest; the next request reconnects
            raise
        return Reply(response.http_version, response.status_code, bytes(body))

    async with httpx.AsyncHTTPTransport(verify=False, http2=True, trust_env=False) as transport:
        yield send


@asynccontextmanager
async def over_quic(server: Server, address: str) -> AsyncIterator[Send]:
    configuration = QuicConfiguration(
        alpn_protocols=H3_ALPN, server_name=server.name, verify_mode=ssl.CERT_NONE
    )
    transport, client = await asyncio.get_running_loop().create_datagram_endpoint(
        partial(_Http3Client, QuicConnection(configuration=configuration)), remote_addr=(address, server.port)
    )
    try:
        client.connect(transport.get_extra_info("peername"))
        yield client.send
    finally:
        client.close()
        transport.close()


class _Http3Client(QuicConnectionProtocol):
    """One request at a time."""

    def __init__(self, connection: QuicConnection) -> None:
        super().__init__(connection)
        self._connection = connection
        self._http = H3Connection(connection)
        self._events: asyncio.Queue[object] = asyncio.Queue()
        self._received = 0
        self._ready = False

    def datagram_received(self, data: bytes | str, addr: tuple[str, int]) -> None:
        if self._received <= _MAX_CONNECTION_BYTES:
            self._received += len(data)
            super().datagram_received(data, addr)

    def error_received(self, exc: Exception) -> None:
        self._events.put_nowait(exc)

    def quic_event_received(self, event: QuicEvent) -> None:
        for each in (event, *self._http.handle_event(event)):
            self._events.put_nowait(each)

    async def send(self, request: Request) -> Reply:
        while not self._ready:
            self._ready = isinstance(await self._next_event(), HandshakeCompleted)
        stream = self._connection.get_next_available_stream_id()
        headers = dict(request.headers)
        pseudo = {":method": request.method, ":scheme": "https", ":authority": headers.pop("host")}
        fields = pseudo | {":path": request.target} | headers
        self._http.send_headers(
            stream, [(k.encode(), v.encode()) for k, v in fields.items()], not request.body
        )
        if request.body:
            self._http.send_data(stream, request.body, end_stream=True)
        self.transmit()
        return await self._reply(stream)

    async def _reply(self, stream: int) -> Reply:
        status, body = 0, bytearray()
        while True:
            event = await self._next_event()
            if (
                not isinstance(event, HeadersReceived | DataReceived | StreamReset)
                or event.stream_id != stream
            ):
                continue
            if isinstance(event, StreamReset):
                raise NoAnswer("the server reset the stream")
            if isinstance(event, HeadersReceived):
                status = int(dict(event.headers).get(b":status", status))
            else:
                body += event.data
            if len(body) > MAX_MESSAGE_BYTES:
                if not event.stream_ended:
                    self._connection.stop_stream(stream, ErrorCode.H3_REQUEST_CANCELLED)
                raise NoAnswer(_TOO_LONG)
            if event.stream_ended:
                return Reply("HTTP/3", status, bytes(body))

    async def _next_event(self) -> object:
        event = await self._events.get()
        if isinstance(event, Exception):
            raise event
        if isinstance(event, ConnectionTerminated):
            raise ConnectionError("the QUIC connection was closed")
        return event

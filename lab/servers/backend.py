"""The origin's own sockets, which fronts relay to. Given a TLS context, they are fronts themselves."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import web

from lab.dns.edns import framed
from lab.dns.resolver import serve_udp
from lab.messages import Request
from lab.site import Site
from lab.stage import LOOPBACK

StreamHandler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


async def _listen_http(site: Site, address: str, port: int, context: ssl.SSLContext | None) -> None:
    async def handle(received: web.BaseRequest) -> web.StreamResponse:
        if site.on_websocket:
            socket = web.WebSocketResponse(compress=False)
            await socket.prepare(received)
            await site.on_websocket(socket)
            return socket
        answer = await site.origin.respond(Request(await received.read(), received.method, received.raw_path))
        headers = {"server": "lab", **answer.headers}
        if "content-length" in headers or not answer.body:
            return web.Response(status=answer.status, headers=headers, body=answer.body)
        response = web.StreamResponse(status=answer.status, headers=headers)
        await response.prepare(received)
        await response.write(answer.body)
        if answer.later:
            async for piece in answer.later:
                await response.write(piece)
        return response

    server = web.Server(handle, access_log=None)
    site.stage.keep(await asyncio.get_running_loop().create_server(server, address, port, ssl=context))


async def http_backend(site: Site) -> None:
    await _listen_http(site, LOOPBACK, site.backend_port, None)


async def aiohttp_front(site: Site) -> None:
    await _listen_http(site, site.visit.address, site.visit.port, site.server_context())


async def stream_backend(site: Site, handle: StreamHandler) -> None:
    site.stage.keep(await asyncio.start_server(handle, LOOPBACK, site.backend_port))
    if site.visit.server == "asyncio":
        visit = site.visit
        site.stage.keep(
            await asyncio.start_server(handle, visit.address, visit.port, ssl=site.server_context())
        )


async def dns_backend(site: Site) -> None:
    serve_udp(LOOPBACK, site.dns_port, site.origin.resolver.answer)
    site.stage.keep(await asyncio.start_server(dns_over_stream(site), LOOPBACK, site.dns_port))


def dns_over_stream(site: Site) -> StreamHandler:
    length_apart = site.visit.rng("server framing").random() < 0.2

    async def answer(query: bytes, writer: asyncio.StreamWriter) -> None:
        write_message(writer, await site.origin.resolver.answer(query), length_apart)

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                site.stage.background(answer(await read_message(reader), writer))
        writer.close()

    return handle


async def read_message(reader: asyncio.StreamReader) -> bytes:
    return await reader.readexactly(int.from_bytes(await reader.readexactly(2)))


def write_message(writer: asyncio.StreamWriter, message: bytes, length_apart: bool) -> None:
    """Some stacks write the length and the message separately, which makes two TLS records."""
    whole = framed(message)
    for piece in (whole[:2], whole[2:]) if length_apart else (whole,):
        writer.write(piece)

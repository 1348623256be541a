"""Client libraries that Python can call. curl_cffi is libcurl on BoringSSL, and primp is Rust's hyper."""

import asyncio
import http.client
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from typing import Any, cast

import aiohttp
import curl_cffi
import httpx
import primp
import requests

from lab.dns.resolver import UdpClient, Waiting
from lab.messages import Request, Send, checked
from lab.scenario import LabError
from lab.servers.backend import read_message, write_message
from lab.site import Site


@asynccontextmanager
async def with_httpx(site: Site) -> AsyncIterator[Send]:
    context, limits = site.client_context(), httpx.Limits(max_connections=6, keepalive_expiry=None)
    async with httpx.AsyncClient(
        verify=context, http2=site.visit.wire == "h2", timeout=None, limits=limits
    ) as client:

        async def send(request: Request) -> bytes:
            url = site.url + request.path
            response = await client.request(
                request.method, url, headers=request.headers, content=request.body
            )
            return checked(response.status_code, response.content)

        yield send


@asynccontextmanager
async def with_aiohttp(site: Site) -> AsyncIterator[Send]:
    connector = aiohttp.TCPConnector(ssl=site.client_context(), limit=4)
    async with aiohttp.ClientSession(connector=connector) as client:

        async def send(request: Request) -> bytes:
            url, body = site.url + request.path, request.body or None
            async with client.request(request.method, url, headers=request.headers, data=body) as response:
                return checked(response.status, await response.read())

        yield send


@asynccontextmanager
async def with_http_client(site: Site) -> AsyncIterator[Send]:
    """The standard library's, which requests and urllib3 also write through."""
    connection = http.client.HTTPSConnection(
        site.visit.name, site.visit.port, timeout=40, context=site.client_context()
    )
    one_at_a_time = asyncio.Lock()

    def exchange(request: Request) -> bytes:
        connection.request(request.method, request.path, request.body or None, request.headers)
        response = connection.getresponse()
        return checked(response.status, response.read())

    async def send(request: Request) -> bytes:
        async with one_at_a_time:
            return await asyncio.to_thread(exchange, request)

    with closing(connection):
        yield send


@asynccontextmanager
async def with_requests(site: Site) -> AsyncIterator[Send]:
    with requests.Session() as client:

        def exchange(request: Request) -> bytes:
            url, body = site.url + request.path, request.body or None
            response = client.request(request.method, url, headers=request.headers, data=body, timeout=40)
            return checked(response.status_code, response.content)

        yield lambda request: asyncio.to_thread(exchange, request)


@asynccontextmanager
async def with_curl_cffi(site: Site) -> AsyncIterator[Send]:
    rng = site.visit.rng("curl_cffi")
    options: dict[str, Any] = {
        "impersonate": rng.choice(
            (None, "chrome", *(() if site.visit.is_quic else ("firefox", "safari_ios")))
        ),
        "default_headers": site.visit.label == "other" and rng.random() < 0.5,
        "http_version": {"h1": "v1", "h2": "v2", "h3": "v3only"}[site.visit.wire],
        "verify": str(site.stage.authority.path),
        "timeout": None,
        "curl_options": {curl_cffi.CurlOpt.PIPEWAIT: 1},
    }
    client: curl_cffi.AsyncSession[curl_cffi.Response]
    async with curl_cffi.AsyncSession(**options) as client:

        async def send(request: Request) -> bytes:
            method, url = cast(Any, request.method), site.url + request.path
            response = await client.request(method, url, headers=request.headers, data=request.body or None)
            return checked(response.status_code, response.content)

        yield send


@asynccontextmanager
async def with_primp(site: Site) -> AsyncIterator[Send]:
    client = primp.AsyncClient(
        ca_cert_file=str(site.stage.authority.path), http2_only=True, dns_resolver="system"
    )

    async def send(request: Request) -> bytes:
        url, body = site.url + request.path, request.body or None
        response = await client.request(request.method, url, headers=request.headers, content=body)
        return checked(response.status_code, response.content)

    yield send


@asynccontextmanager
async def dns_over_udp(site: Site) -> AsyncIterator[Send]:
    """Each query from a port of its own, as the C library sends them."""

    async def send(request: Request) -> bytes:
        with closing(UdpClient(site.visit.address, site.visit.port)) as client:
            return await client.ask(request.body)

    yield send


@asynccontextmanager
async def dns_over_tls(site: Site) -> AsyncIterator[Send]:
    rng = site.visit.rng("client framing")
    length_apart, says_goodbye = rng.random() < 0.25, rng.random() < 0.6
    reader, writer = await asyncio.open_connection(
        site.visit.name, site.visit.port, ssl=site.client_context()
    )
    waiting = Waiting()

    async def receive() -> None:
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                waiting.deliver(await read_message(reader))
        waiting.fail(LabError("the server closed the connection"))

    async def send(request: Request) -> bytes:
        if receiver.done():
            raise LabError("the server closed the connection")
        query, answer = waiting.add(request.body)
        write_message(writer, query, length_apart)
        return await answer

    receiver = asyncio.create_task(receive())
    try:
        yield send
    finally:
        receiver.cancel()
        if says_goodbye:
            writer.close()
        else:
            writer.transport.abort()

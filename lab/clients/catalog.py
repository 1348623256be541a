"""Every client stack, by the name that the matrix uses."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial

from lab.clients import browsers, commands, libraries, peers, stubs
from lab.messages import Send
from lab.scenario import Wire
from lab.site import Site
from lab.stacks import http2, quic, rpc


@dataclass(frozen=True)
class Client:
    # Leaving the block closes the connection, in the stacks that let their user decide.
    connect: Callable[[Site], AbstractAsyncContextManager[Send]]
    wires: tuple[Wire, ...]
    takes_queries: bool = False  # it is given bare DNS messages, and wraps them itself
    one_shot: bool = False
    connects: bool = False  # it goes on to connect to the address that it has looked up


def _stub(start: stubs.Start, *wires: Wire) -> Client:
    return Client(partial(stubs.through, start), wires, takes_queries=True)


def _browser(launch: browsers.Launch) -> Client:
    return Client(partial(browsers.connect, launch), ("h1", "h2", "h3"), takes_queries=True, connects=True)


CLIENTS = {
    "httpx": Client(libraries.with_httpx, ("h1", "h2")),
    "aiohttp": Client(libraries.with_aiohttp, ("h1",)),
    "http.client": Client(libraries.with_http_client, ("h1",)),
    "requests": Client(libraries.with_requests, ("h1",)),
    "curl_cffi": Client(libraries.with_curl_cffi, ("h1", "h2", "h3")),
    "hyper": Client(libraries.with_primp, ("h2",)),
    "asyncio": Client(libraries.dns_over_tls, ("tls",), takes_queries=True),
    "udp": Client(libraries.dns_over_udp, ("udp",), takes_queries=True),
    "h2": Client(http2.client, ("h2",)),
    "aioquic": Client(quic.client, ("h3", "quic")),
    "grpcio": Client(rpc.client, ("h2",)),
    "go": Client(partial(peers.connect, "go", ""), ("h1", "h2")),
    "quic-go": Client(partial(peers.connect, "go", ""), ("h3", "quic")),
    "node": Client(partial(peers.connect, "node", ""), ("h1", "h2")),
    "java": Client(partial(peers.connect, "java", ""), ("h1", "h2")),
    "okhttp": Client(partial(peers.connect, "java", "okhttp"), ("h1", "h2")),
    "curl": Client(commands.curl, ("h1", "h2"), one_shot=True),
    "curl-doh": Client(commands.curl_doh, ("h1", "h2"), takes_queries=True, one_shot=True, connects=True),
    "kdig": Client(commands.kdig, ("h2", "tls", "quic"), takes_queries=True, one_shot=True),
    "dig": Client(commands.dig, ("h2", "tls"), takes_queries=True, one_shot=True),
    "dnss": _stub(stubs.dnss, "h1", "h2"),
    "stubby": _stub(stubs.stubby, "tls"),
    "unbound": _stub(stubs.unbound, "tls"),
    "dnsdist": _stub(stubs.dnsdist, "h2", "tls"),
    "knot-resolver": _stub(stubs.knot_resolver, "tls"),
    "smartdns": _stub(stubs.smartdns, "h1", "tls"),
    "chromium": _browser(browsers.chromium),
    "firefox": _browser(browsers.firefox),
}

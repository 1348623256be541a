"""Every front, by the name that the matrix uses."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from lab.scenario import Wire
from lab.servers import backend, plain, proxies, resolvers
from lab.site import Site
from lab.stacks import http2, quic, rpc


@dataclass(frozen=True)
class Server:
    start: Callable[[Site], Awaitable[None]] | None  # None where the origin's backend ends TLS itself
    wires: tuple[Wire, ...]
    dns_only: bool = False


SERVERS = {
    "nginx": Server(proxies.nginx, ("h1", "h2", "tls")),
    "haproxy": Server(proxies.haproxy, ("h1", "h2", "tls")),
    "caddy": Server(proxies.caddy, ("h1", "h2", "h3")),
    "nghttpx": Server(proxies.nghttpx, ("h1", "h2")),
    "h2o": Server(proxies.h2o, ("h1", "h2")),
    "go": Server(proxies.go, ("h1", "h2", "h3", "tls", "quic")),
    "node": Server(proxies.node, ("h1", "h2", "tls")),
    "aiohttp": Server(backend.aiohttp_front, ("h1",)),
    "asyncio": Server(None, ("tls",)),
    "h2": Server(http2.front, ("h2",)),
    "aioquic": Server(quic.front, ("h3", "quic")),
    "grpcio": Server(rpc.front, ("h2",)),
    "dnsdist": Server(resolvers.dnsdist, ("h1", "h2", "tls"), dns_only=True),
    "unbound": Server(resolvers.unbound, ("h2", "tls"), dns_only=True),
    "knot-resolver": Server(resolvers.knot_resolver, ("h2", "tls"), dns_only=True),
    "udp": Server(plain.direct, ("udp",), dns_only=True),
    "forwarder": Server(plain.forwarder, ("udp",), dns_only=True),
    "recursive": Server(plain.recursive, ("udp",), dns_only=True),
}

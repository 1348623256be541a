"""One visit while it runs: its server's state, and what its client has achieved."""

import ssl
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property

from aiohttp import web

from dohwatch_models.simulation.draw import spread, weighted
from lab.certificates import Identity
from lab.draw import HEX, token, word
from lab.scenario import Cipher, Moved, Visit
from lab.servers.origin import Origin
from lab.stage import Stage

_SUITES: dict[Cipher, tuple[str, ...]] = {
    "gcm": ("AES128-GCM-SHA256",),
    "chacha": ("CHACHA20-POLY1305", "AES128-GCM-SHA256"),
    "cbc": ("AES128-SHA256", "AES128-SHA", "AES128-GCM-SHA256"),
}
_USABLE_SHARE = 0.75


@dataclass
class Site:
    stage: Stage
    visit: Visit
    origin: Origin
    identity: Identity
    # Where the origin listens, on the server's loopback: HTTP or a stream, by the wire, and plain DNS.
    backend_port: int
    dns_port: int
    on_websocket: Callable[[web.WebSocketResponse], Awaitable[None]] | None = None
    started: int = 0
    succeeded: int = 0
    errors: list[str] = field(default_factory=list)
    moved: Moved = field(default_factory=Moved)

    @property
    def url(self) -> str:
        return f"https://{self.visit.name}" + ("" if self.visit.port == 443 else f":{self.visit.port}")

    @property
    def endpoint(self) -> str:
        return f"{self.visit.address}:{self.visit.port}"

    @cached_property
    def doh_path(self) -> str:
        rng = self.visit.rng("path")
        if self.visit.server == "knot-resolver":
            return "/dns-query"
        others = (f"/{token(rng, 6, HEX)}", f"/doh/{word(rng, 4, 16)}", f"/dns-query/{token(rng, 24)}")
        return weighted(rng, {"/dns-query": 7, **dict.fromkeys(others, 1)})

    @cached_property
    def ping_seconds(self) -> float:
        """How often a client that can keep its connection alive does so; 0 for never."""
        rng = self.visit.rng("ping")
        return round(spread(rng, 3, 45)) if rng.random() < 0.4 else 0

    @property
    def alpn(self) -> str:
        if self.visit.is_http:
            return "http/1.1" if self.visit.wire == "h1" else self.visit.wire
        return self.visit.protocol or f"lab-{self.visit.wire}"

    @property
    def ciphers(self) -> str:
        """The server's TLS 1.2 suites as OpenSSL names them, the wanted one first."""
        signature = "RSA" if self.visit.tls.rsa else "ECDSA"
        return ":".join(f"ECDHE-{signature}-{suite}" for suite in _SUITES[self.visit.tls.cipher])

    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.identity.both)
        context.set_alpn_protocols([self.alpn])
        context.set_ciphers(self.ciphers)
        context.num_tickets = self.visit.tls.tickets
        if self.visit.tls.version == "1.2":
            context.maximum_version = ssl.TLSVersion.TLSv1_2
        return context

    def client_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.stage.authority.path)
        context.set_alpn_protocols([self.alpn])
        return context

    @cached_property
    def _deadline(self) -> float:
        return time.monotonic() + self.visit.seconds

    @property
    def seconds_left(self) -> float:
        """Counted from the first time that the workload asks."""
        return self._deadline - time.monotonic()

    @property
    def is_over(self) -> bool:
        return self.seconds_left <= 0 or self.started >= self.visit.requests

    @property
    def failure(self) -> str | None:
        if self.succeeded and self.succeeded >= _USABLE_SHARE * (self.succeeded + len(self.errors)):
            return None
        return self.errors[0] if self.errors else "nothing was exchanged"

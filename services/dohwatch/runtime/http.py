"""Serves HTTP for any service: plain on loopback, and with TLS and a key on any other address."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

import uvicorn
from prometheus_client import CollectorRegistry, Gauge
from starlette.types import ASGIApp

from dohwatch.runtime.http_protocol import HttpProtocol
from dohwatch.runtime.process import DRAIN_S
from dohwatch.runtime.security import roles
from dohwatch.runtime.security.addresses import is_loopback, joined
from dohwatch.runtime.security.credentials import Credentials, read_certificate
from dohwatch.runtime.security.guard import Guard, Keys
from dohwatch.runtime.security.roles import Role
from dohwatch.runtime.shortcut import Shortcut
from dohwatch_common.errors import InputError

_BACKLOG = 2048
# libuv accepts one connection a turn on each descriptor. With only one, an overload of new connections would
# queue in the kernel, where admission cannot see it.
_ACCEPTS = 16
# Longer than clients keep an idle connection, so that it is they who close it and no request is cut off.
_KEEP_ALIVE_S = 75


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the command's business: it may have an edge to stop afterwards."""
        yield


@asynccontextmanager
async def serving_http(
    app: ASGIApp,
    listener: socket.socket,
    credentials: Credentials | None,
    registry: CollectorRegistry,
    shortcut: Shortcut | None = None,
) -> AsyncIterator[str]:
    """Yields the URL. On the way out, it answers the requests that it has accepted."""
    host, port = listener.getsockname()[:2]
    keys = certificate = None
    if credentials and not is_loopback(host):
        keys, certificate = _protection(credentials)
    if credentials:
        ends = [
            credentials.expires,
            *([read_certificate(certificate).not_valid_after_utc] if certificate else []),
        ]
        name, meaning = "dohwatch_certificate_expiry_timestamp_seconds", "When the first one in use expires"
        Gauge(name, meaning, registry=registry).set(min(ends).timestamp())
    guard = Guard(app, keys)
    registry.register(guard)
    config = uvicorn.Config(
        guard,
        http=partial(HttpProtocol, shortcut and _guarded(shortcut, guard)),  # type: ignore[arg-type]
        ws="none",
        lifespan="off",
        backlog=_BACKLOG,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=_KEEP_ALIVE_S,
        timeout_graceful_shutdown=DRAIN_S,
    )
    config.load()
    config.ssl = _tls(certificate) if certificate else None
    server = _Server(config)
    listeners = [listener, *(listener.dup() for _ in range(_ACCEPTS - 1))]
    serving = asyncio.ensure_future(server.serve(listeners))
    try:
        yield f"{'https' if certificate else 'http'}://{joined(host, port)}"
    finally:
        server.should_exit = True
        await serving


def _guarded(shortcut: Shortcut, guard: Guard) -> Shortcut:
    """What the guard would refuse goes the long way, to be refused there."""
    path, take = shortcut
    return Shortcut(path, lambda scope, body, respond: guard.admits(scope) and take(scope, body, respond))


def _protection(credentials: Credentials) -> tuple[Keys, Path]:
    metrics_key = credentials.secret(roles.METRICS_KEY).encode()
    if credentials.identity.role is not Role.TERMINAL:
        return Keys(metrics_key, None), credentials.folder / roles.CERTIFICATE
    api_key = credentials.secret(roles.API_KEY).encode()
    return Keys(metrics_key, api_key), credentials.folder / roles.WEB_CERTIFICATE


def _tls(certificate: Path) -> ssl.SSLContext:
    context, key = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), certificate.with_suffix(".key")
    try:
        context.load_cert_chain(certificate, key, password="")  # or OpenSSL would ask at the terminal
    except OSError:
        raise InputError(f"{key}: missing, encrypted, or not the key of {certificate.name}") from None
    return context

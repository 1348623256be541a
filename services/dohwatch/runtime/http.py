"""Serves HTTP for any service: plain on loopback, and with TLS and a key on any other address."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from typing import cast

import uvicorn
from prometheus_client import CollectorRegistry, Gauge
from starlette.types import ASGIApp

from dohwatch.runtime.http_connections import IDLE_S, Connections, UnsentAnswers
from dohwatch.runtime.http_protocol import HttpProtocol
from dohwatch.runtime.process import DRAIN_S, background
from dohwatch.runtime.security import roles
from dohwatch.runtime.security.addresses import is_loopback, joined
from dohwatch.runtime.security.credentials import Credentials, read_certificate
from dohwatch.runtime.security.guard import Guard, Keys
from dohwatch.runtime.security.local_users import LocalAccess
from dohwatch.runtime.security.roles import Role
from dohwatch_common.errors import InputError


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
    local: Callable[[], LocalAccess] | None = None,
) -> AsyncIterator[str]:
    """Yields the URL. On the way out, it answers the requests that it has accepted.

    `local` is asked who may use the service, if it is served without TLS and so without its keys.
    """
    host, port = listener.getsockname()[:2]
    keys = certificate = None
    if credentials and (credentials.https_on_loopback or not is_loopback(host)):
        keys, certificate = _protection(credentials)
    if credentials:
        ends = [
            credentials.expires,
            *([read_certificate(certificate).not_valid_after_utc] if certificate else []),
        ]
        name, meaning = "dohwatch_certificate_expiry_timestamp_seconds", "When the first one in use expires"
        Gauge(name, meaning, registry=registry).set(min(ends).timestamp())
    guard = Guard(app, keys, local() if local and not keys else None)
    registry.register(guard)
    unsent = UnsentAnswers(guard)
    config = uvicorn.Config(
        unsent,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=IDLE_S,
        timeout_graceful_shutdown=DRAIN_S,
    )
    server = _Server(config)
    connections = Connections(
        listener,
        _tls(certificate) if certificate else None,
        partial(HttpProtocol, config, server.server_state, {}),
        cast(set[HttpProtocol], server.server_state.connections),
        unsent,
    )
    registry.register(connections)
    serving = asyncio.ensure_future(server.serve(sockets=[]))
    async with background(connections.drop_stalled()):
        try:
            yield f"{'https' if certificate else 'http'}://{joined(host, port)}"
        finally:
            connections.stop_accepting()
            server.should_exit = True
            await serving


def _protection(credentials: Credentials) -> tuple[Keys, Path]:
    metrics_key = credentials.secret(roles.METRICS_KEY).encode()
    if credentials.identity.role is not Role.TERMINAL:
        return Keys(metrics_key, None), credentials.folder / roles.CERTIFICATE
    api_key = credentials.secret(roles.API_KEY).encode()
    shared = (credentials.folder / roles.CLASSIFY_KEY_HASH).exists()
    classify_hash = credentials.secret(roles.CLASSIFY_KEY_HASH).encode() if shared else b""
    return Keys(metrics_key, api_key, classify_hash), credentials.folder / roles.WEB_CERTIFICATE


def _tls(certificate: Path) -> ssl.SSLContext:
    context, key = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), certificate.with_suffix(".key")
    try:
        context.load_cert_chain(certificate, key, password="")  # or OpenSSL would ask at the terminal
    except OSError:
        raise InputError(f"{key}: missing, encrypted, or not the key of {certificate.name}") from None
    return context

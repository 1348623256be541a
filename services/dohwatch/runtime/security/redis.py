"""A Redis client that logs in as its role, and fails fast."""

import ssl
from collections.abc import Mapping
from typing import Any

from redis.asyncio import ConnectionPool, Redis
from redis.asyncio.connection import Connection, SSLConnection, parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from dohwatch.runtime.security import roles
from dohwatch.runtime.security.addresses import is_loopback
from dohwatch.runtime.security.credentials import Credentials
from dohwatch.runtime.security.roles import Role
from dohwatch_common.errors import InputError

TIMEOUT_S = 1.0


class _PrivateConnection(Connection):
    """redis-py would check the certificate against the URL's host, which ours do not name."""

    def __init__(self, context: ssl.SSLContext, **settings: Any) -> None:
        super().__init__(**settings)
        self._context = context

    def _connection_arguments(self) -> Mapping[str, Any]:
        tls = {"ssl": self._context, "server_hostname": Role.REDIS.server_name}
        return {**super()._connection_arguments(), **tls}


def connect_redis(url: str, credentials: Credentials | None) -> Redis:
    """A URL with a password of its own is used as it is. Nothing is sent until the first command."""
    try:
        settings = _settings(url, credentials)
        pool = ConnectionPool(**settings)
        pool.make_connection()  # type: ignore[no-untyped-call]  # refuses a query that it does not know
    except InputError:
        raise
    except (ValueError, TypeError):
        # Not the URL or the parser's words about it: either may show a password.
        raise InputError("--redis needs a URL such as redis://127.0.0.1:6379") from None
    return Redis.from_pool(pool)


def is_local(url: str) -> bool:
    """A Unix socket's URL has no host."""
    return is_loopback(dict(parse_url(url)).get("host", "localhost"))  # type: ignore[arg-type]


def _settings(url: str, credentials: Credentials | None) -> dict[str, Any]:
    # The defaults retry with back-off and would hang for many seconds on a frozen server.
    settings: dict[str, Any] = {
        "socket_timeout": TIMEOUT_S,
        "socket_connect_timeout": TIMEOUT_S,
        "retry": Retry(NoBackoff(), 0),
        # With 3, a server may send the client elsewhere, and an old one quotes the password in its refusal.
        "protocol": 2,
        **parse_url(url),
    }
    over_tls = settings.get("connection_class") is SSLConnection
    if credentials and not settings.get("password"):
        settings["username"] = credentials.identity.role.value
        settings["password"] = credentials.secret(roles.REDIS_PASSWORD)
        if over_tls:
            context = ssl.create_default_context(cadata=credentials.authority.decode())
            return settings | {"connection_class": _PrivateConnection, "context": context}
    if not settings.get("password") and not is_local(url):
        raise InputError("a Redis that is not on loopback needs a password: give --credentials")
    if over_tls:
        settings.setdefault("ssl_check_hostname", True)  # off by default before redis-py 6
    return settings

"""What stands before every HTTP route: a key for strangers, and no way in for other web sites."""

import time
from base64 import b64decode
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import sha256
from hmac import compare_digest
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.requests import cookie_parser
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from dohwatch.runtime.security.local_users import LocalAccess, connected_user
from dohwatch.runtime.security.sessions import Sessions

# Set in the scope of a request that is let in without a key: a probe, which must learn nothing but yes or no,
# or a browser at PAGE_PATH, which must get the sign-in form.
ANONYMOUS = "dohwatch.anonymous"
PROBES = ("/healthz", "/readyz")
PAGE_PATH, SESSION_PATH = "/", "/session"
SESSIONS = "dohwatch.sessions"  # in the scope of a request to SESSION_PATH that needed the key

# Some programs send a password only when challenged. A browser would show its own box, which has no sign-out.
_PROGRAM_CHALLENGE = {"WWW-Authenticate": 'Basic realm="dohwatch: any user name, and the key as password"'}
_BROWSER_CHALLENGE = {"WWW-Authenticate": "Bearer"}


class _Refusal(NamedTuple):
    reason: str
    status: int
    detail: str


_NO_KEY = _Refusal("key", 401, "this needs the key: send `Authorization: Bearer KEY`, or sign in at /")
_OTHER_USER = _NO_KEY._replace(
    detail="only the agent's own user, root and whoever started it with sudo may do this without the key in "
    "its file `api-key`: give `--credentials FILE`, send `Authorization: Bearer KEY`, or sign in at /"
)
_OTHER_SITE = _Refusal("site", 403, "pages of other web sites may not use this service")
_OTHER_HOST = _Refusal("host", 403, "on loopback, the Host header must be localhost or an IP address")


@dataclass(frozen=True)
class Keys:
    """`metrics` opens /metrics alone. `api` opens everything."""

    metrics: bytes = field(repr=False)
    api: bytes | None = field(repr=False)
    classify_hash: bytes = b""  # of a key that opens /classify alone: SHA-256, in hexadecimal


class Guard(Collector):
    def __init__(self, app: ASGIApp, keys: Keys | None, local: LocalAccess | None = None) -> None:
        """Without `keys`, it lets in all of this machine's users, or those that `local` allows."""
        self._app = app
        self._keys = keys
        self._local = local
        # By local user, since a browser also sends its cookie to the loopback ports of other users.
        self._sessions: defaultdict[int | None, Sessions] = defaultdict(lambda: Sessions(keys is not None))
        self._refused = Counter({refusal.reason: 0 for refusal in (_NO_KEY, _OTHER_SITE, _OTHER_HOST)})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        if (refusal := self._check(scope, headers)) is None:
            await self._app(scope, receive, send)
            return
        self._refused[refusal.reason] += 1
        challenge = _BROWSER_CHALLENGE if _from_a_browser(headers) else _PROGRAM_CHALLENGE
        answer = JSONResponse(
            {"detail": refusal.detail}, refusal.status, challenge if refusal.status == 401 else None
        )
        await answer(scope, receive, send)

    def collect(self) -> Iterator[Metric]:
        refused = CounterMetricFamily("dohwatch_http_refused", "Requests turned away", labels=["reason"])
        for reason, count in self._refused.items():
            refused.add_metric([reason], count)
        yield refused

    def _check(self, scope: Scope, headers: dict[bytes, bytes]) -> _Refusal | None:
        # Also with a key, since a browser sends its cookie with requests from other ports of this host.
        if _from_another_site(scope, headers):
            return _OTHER_SITE
        if self._keys is None:
            return self._check_on_loopback(scope, headers)
        key = _presented(headers.get(b"authorization", b""))
        if self._keys.api and self._signed_in(scope, headers, self._keys.api, None):
            return None
        if scope["path"] == "/metrics" and compare_digest(key, self._keys.metrics):
            return None
        if scope["path"] == "/classify" and sha256(key).hexdigest().encode() == self._keys.classify_hash:
            return None
        if scope["path"] in PROBES or (self._keys.api and _wants_form(scope, headers)):
            scope[ANONYMOUS] = True
            return None
        return _NO_KEY

    def _check_on_loopback(self, scope: Scope, headers: dict[bytes, bytes]) -> _Refusal | None:
        # Browsers state the origin of every POST.
        by_program = scope["method"] == "POST" and b"origin" not in headers
        if not _is_own_host(headers.get(b"host", b"localhost"), by_program):
            return _OTHER_HOST
        if self._local is None or scope["path"][1:].partition("/")[0] in self._local.public:
            return None
        user = connected_user(scope["client"], scope["server"]) if scope["client"] else None
        if user in self._local.trusted_users or self._signed_in(scope, headers, self._local.key, user):
            return None
        if _wants_form(scope, headers):
            scope[ANONYMOUS] = True
            return None
        return _OTHER_USER

    def _signed_in(self, scope: Scope, headers: dict[bytes, bytes], key: bytes, user: int | None) -> bool:
        """With the key, or with the cookie of a session."""
        if not compare_digest(_presented(headers.get(b"authorization", b"")), key):
            renews = (scope["method"], scope["path"]) == ("POST", SESSION_PATH)  # it could do so for ever
            if renews or (sessions := self._sessions.get(user)) is None:
                return False
            cookies = cookie_parser(headers.get(b"cookie", b"").decode("latin-1"))
            if not sessions.holds(cookies.get(sessions.cookie, ""), time.time()):
                return False
        if scope["path"] == SESSION_PATH:
            scope[SESSIONS] = self._sessions[user]
        return True


def _wants_form(scope: Scope, headers: dict[bytes, bytes]) -> bool:
    return (scope["method"], scope["path"]) == ("GET", PAGE_PATH) and _from_a_browser(headers)


def _from_a_browser(headers: dict[bytes, bytes]) -> bool:
    return b"sec-fetch-site" in headers


def _from_another_site(scope: Scope, headers: dict[bytes, bytes]) -> bool:
    """By two headers that browsers set and scripts cannot. Programs send neither."""
    if (site := headers.get(b"sec-fetch-site")) is not None:
        follows_link = scope["method"] == "GET" and headers.get(b"sec-fetch-dest") == b"document"
        return site not in (b"same-origin", b"none") and not follows_link
    origin = headers.get(b"origin")
    return origin is not None and origin.partition(b"://")[2] != headers.get(b"host")


@lru_cache(maxsize=16)
def _is_own_host(header: bytes, by_program: bool) -> bool:
    """A site that points its own name at 127.0.0.1 becomes same-origin, but must send that name."""
    with suppress(ValueError):
        host = urlsplit(f"//{header.decode()}").hostname or ""
        if host.rpartition(".")[2] == "localhost" or (by_program and "." not in host):
            return True
        return bool(ip_address(host))
    return False


def _presented(authorization: bytes) -> bytes:
    scheme, _, token = authorization.partition(b" ")
    if scheme.lower() == b"bearer":
        return token.strip()
    if scheme.lower() == b"basic":
        with suppress(ValueError):
            return b64decode(token).partition(b":")[2]
    return b""

"""A Python client for an agent's REST interface, blocking or async.

flow = Flow(sizes=[92, 146, 62, 159, 159, -303, -303, -62, 31, -44, -35, -612, -31, 35, -612, -31])
with Client("http://127.0.0.1:8000") as agent:
    results = agent.classify([flow])
"""

import asyncio
import random
import re
import ssl
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from os import SEEK_END
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, BinaryIO, Generic, Self, TypedDict, TypeVar

import httpx
import msgspec

from dohwatch import schema
from dohwatch.detect.report import Report
from dohwatch.detect.result import Result
from dohwatch.runtime.security import roles
from dohwatch.runtime.security.addresses import is_loopback
from dohwatch.runtime.security.files import checked_secret, read_secret
from dohwatch.schema import ClassifyResponse, Problem
from dohwatch_common.errors import InputError, filling
from dohwatch_flows.flow import Flow

Body = TypeVar("Body")
Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)

DEFAULT_URL = "http://127.0.0.1:8000"
CONNECT_S = 5.0
LONGEST_PAUSE_S = 30.0
# Well under the agent's limits, so that one client's bulk takes turns with other work.
CHUNK_FLOWS = schema.MAX_FLOWS // 10
CHUNK_BYTES = schema.MAX_JSON_BYTES // 4
_UPLOAD_BYTES = 1 << 18
_FLOW_INDEX = re.compile(r"(?<=\$\.flows\[)\d{1,9}(?=])")


class AgentError(InputError):
    """The agent could not be reached, or refused. `status` is its HTTP status, if it answered."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class _Post:
    content: bytes | Callable[[], Iterator[bytes]]
    headers: dict[str, str]
    params: dict[str, bool | str] = field(default_factory=dict)
    earlier_flows: int = 0  # of the same call, in other requests


class _Caller(Generic[Http]):
    _open: type[Http]

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        key: str | None = None,
        ca: str | Path | None = None,
        timeout_s: float = 300.0,
        retries: int = 8,
    ) -> None:
        self._http: Http = self._open(**_settings(url, key, ca, timeout_s))
        self._retries = retries


class Client(_Caller[httpx.Client]):
    """A refusal for overload is retried `retries` times, after the pause that the agent asks for.

    An agent off loopback needs its `key`. `ca` is a PEM file to trust in place of the public authorities.
    """

    _open = httpx.Client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def classify(self, flows: Iterable[Flow], deadline_ms: float | None = None) -> list[Result]:
        """A result for each flow, in order. Many flows go as several requests, each with this deadline."""
        posts = _chunks(flows, deadline_ms)
        return [result for post in posts for result in self._send(post, ClassifyResponse).results]

    def scan(
        self,
        capture: str | Path | BinaryIO,
        *,
        all: bool = False,
        names: bool = True,
        samples: bool = False,
        own_resolvers: str | Iterable[str] = (),
        proxies: str | Iterable[str] = (),
    ) -> Report:
        """Upload a capture and have it scanned. Without `own_resolvers` or `proxies`, the agent's apply."""
        with _upload(capture, _query(all, names, samples, own_resolvers, proxies)) as post:
            return self._send(post, Report)

    def request(self, method: str, path: str, kind: type[Body], body: object = None, /, **query: str) -> Body:
        """Any other route, once. `body` goes as JSON, and the answer is decoded as `kind`."""
        content = None if body is None else msgspec.json.encode(body)
        headers = {} if body is None else {"Content-Type": "application/json"}
        with _reaching(self._http.base_url):
            return _read(
                self._http.request(method, path, params=query, content=content, headers=headers), kind
            )

    def _send(self, post: _Post, kind: type[Body]) -> Body:
        retries = self._retries
        while True:
            content = post.content() if callable(post.content) else post.content
            with _reaching(self._http.base_url):
                reply = self._http.post("classify", content=content, headers=post.headers, params=post.params)
            if reply.status_code != httpx.codes.TOO_MANY_REQUESTS or not retries:
                return _read(reply, kind, post.earlier_flows)
            retries -= 1
            time.sleep(_pause_s(reply))


class AsyncClient(_Caller[httpx.AsyncClient]):
    """`Client`, for asyncio."""

    _open = httpx.AsyncClient

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    async def classify(self, flows: Iterable[Flow], deadline_ms: float | None = None) -> list[Result]:
        posts = _chunks(flows, deadline_ms)
        return [result for post in posts for result in (await self._send(post, ClassifyResponse)).results]

    async def scan(
        self,
        capture: str | Path | BinaryIO,
        *,
        all: bool = False,
        names: bool = True,
        samples: bool = False,
        own_resolvers: str | Iterable[str] = (),
        proxies: str | Iterable[str] = (),
    ) -> Report:
        with _upload(capture, _query(all, names, samples, own_resolvers, proxies)) as post:
            return await self._send(post, Report)

    async def _send(self, post: _Post, kind: type[Body]) -> Body:
        retries = self._retries
        while True:
            content = _off_loop(post.content()) if callable(post.content) else post.content
            with _reaching(self._http.base_url):
                reply = await self._http.post(
                    "classify", content=content, headers=post.headers, params=post.params
                )
            if reply.status_code != httpx.codes.TOO_MANY_REQUESTS or not retries:
                return _read(reply, kind, post.earlier_flows)
            retries -= 1
            await asyncio.sleep(_pause_s(reply))


class Access(TypedDict, total=False):
    key: str
    ca: Path


def caller_access(folder: str | Path | None) -> Access:
    """The `key` and `ca` in a folder made by `dohwatch credentials`, as arguments for a client.

    For an agent on loopback, it may also be the agent's state folder, or a file that holds its key.
    """
    if folder is None:
        return {}
    folder = Path(folder)
    try:
        if folder.exists() and not folder.is_dir():
            return Access(key=read_secret(folder))
        if (folder / roles.CLIENT_FOLDER).is_dir():
            folder /= roles.CLIENT_FOLDER
        if (folder / roles.AUTHORITY).exists() and not (folder / roles.API_KEY).exists():
            raise InputError(
                f"{folder / roles.API_KEY} is missing: "
                f"give the `{roles.CLIENT_FOLDER}` folder that `dohwatch credentials` makes"
            )
    except PermissionError:
        raise InputError(f"{folder} is closed to this user; ask its owner for a copy of the key") from None
    access = Access(key=read_secret(folder / roles.API_KEY))
    if (folder / roles.AUTHORITY).exists():
        access["ca"] = folder / roles.AUTHORITY
    return access


def _settings(url: str, key: str | None, ca: str | Path | None, timeout_s: float) -> dict[str, Any]:
    try:
        base = httpx.URL(url if "://" in url else f"http://{url}")
        if "://" not in url and key and (ca or not is_loopback(base.host)):
            base = httpx.URL(f"https://{url}")
    except httpx.InvalidURL:
        # Not the parser's words: it may take a password for a port, and quote it.
        raise AgentError(f"the agent's URL is not valid; it should be like {DEFAULT_URL}") from None
    loopback = is_loopback(base.host)
    # HTTP_PROXY must not carry flows meant for this machine to another.
    settings = {
        "base_url": base,
        "timeout": httpx.Timeout(timeout_s, connect=CONNECT_S),
        "trust_env": not loopback,
    }
    if key is not None:
        if base.scheme != "https" and not loopback:
            raise AgentError("a key is sent only over TLS: the agent's URL must start with https://")
        # Checked here, since httpx would quote a header that it cannot send.
        settings["headers"] = {"Authorization": f"Bearer {checked_secret(key, 'the key')}"}
    if ca is not None:
        try:
            settings["verify"] = ssl.create_default_context(cafile=ca)
        except OSError as error:
            cause = "not a PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise AgentError(f"{ca}: {cause}") from None
    return settings


def _chunks(flows: Iterable[Flow], deadline_ms: float | None) -> Iterator[_Post]:
    def post(encoded: list[msgspec.Raw], earlier: int) -> _Post:
        body = msgspec.json.encode({"flows": encoded, "deadline_ms": deadline_ms})
        return _Post(body, {"Content-Type": "application/json"}, earlier_flows=earlier)

    chunk: list[msgspec.Raw] = []
    size = sent = 0
    for flow in flows:
        encoded = msgspec.json.encode(flow, enc_hook=_from_numpy)
        if chunk and (len(chunk) == CHUNK_FLOWS or size + len(encoded) > CHUNK_BYTES):
            yield post(chunk, sent)
            chunk, size, sent = [], 0, sent + len(chunk)
        chunk.append(msgspec.Raw(encoded))
        size += len(encoded)
    if chunk:
        yield post(chunk, sent)


def _from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise InputError(f"a flow holds a {type(value).__name__}, which JSON cannot")
    return value.tolist()


def _query(
    all: bool, names: bool, samples: bool, own_resolvers: str | Iterable[str], proxies: str | Iterable[str]
) -> dict[str, bool | str]:
    query: dict[str, bool | str] = {"all": all, "names": names, "samples": samples}
    for name, ranges in (("own_resolvers", own_resolvers), ("proxies", proxies)):
        if text := ranges if isinstance(ranges, str) else ",".join(ranges):
            query[name] = text
    return query


@contextmanager
def _upload(capture: str | Path | BinaryIO, query: dict[str, bool | str]) -> Iterator[_Post]:
    with ExitStack() as stack:
        if isinstance(capture, str | Path):
            try:
                capture = stack.enter_context(Path(capture).open("rb"))
            except OSError as error:
                raise InputError(f"{capture}: {error.strerror}") from None
        file: IO[bytes] = capture
        if not file.seekable():  # a retry must be able to start again
            file = stack.enter_context(TemporaryFile())
            with filling(file):
                while file.tell() <= schema.MAX_CAPTURE_BYTES and (block := capture.read(_UPLOAD_BYTES)):
                    file.write(block)
            file.seek(0)
        start = file.tell()
        if file.seek(0, SEEK_END) - start > schema.MAX_CAPTURE_BYTES:
            raise AgentError(
                f"an agent takes captures of up to {schema.MAX_CAPTURE_BYTES >> 20} MiB; scan it here"
            )

        def blocks() -> Iterator[bytes]:
            file.seek(start)
            while block := file.read(_UPLOAD_BYTES):
                yield block

        yield _Post(blocks, {"Content-Type": schema.CAPTURE_TYPE}, query)


async def _off_loop(blocks: Iterator[bytes]) -> AsyncIterator[bytes]:
    while block := await asyncio.to_thread(next, blocks, b""):
        yield block


@contextmanager
def _reaching(url: httpx.URL) -> Iterator[None]:
    try:
        yield
    except httpx.RequestError as error:
        where = url.netloc.decode()  # without any password in the URL
        cause = str(error) or type(error).__name__
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            cause += (
                "; trust its ca.crt (--credentials), and use a name given to `dohwatch credentials --host`"
            )
        elif url.scheme == "http" and isinstance(error, httpx.RemoteProtocolError | httpx.ReadError):
            cause = f"{cause.rstrip('.')}; an agent off loopback, or with --https, needs https://"
        raise AgentError(f"no answer from an agent at {where}: {cause}") from None


def _pause_s(reply: httpx.Response) -> float:
    """With jitter, so that clients refused together do not return together."""
    asked = reply.headers.get("Retry-After", "")
    return min(float(asked) if asked.isdecimal() else 1.0, LONGEST_PAUSE_S) * random.uniform(1, 1.25)


def _read(reply: httpx.Response, kind: type[Body], earlier_flows: int = 0) -> Body:
    try:
        if reply.is_success:
            empty = reply.status_code == httpx.codes.NO_CONTENT
            return msgspec.json.decode(b"null" if empty else reply.content, type=kind)
        detail = msgspec.json.decode(reply.content, type=Problem).detail
    except (msgspec.DecodeError, UnicodeError):
        detail = "its answer is not a dohwatch agent's"
    detail = _FLOW_INDEX.sub(lambda index: str(int(index[0]) + earlier_flows), detail)
    raise AgentError(f"the agent answered {reply.status_code}: {detail}", reply.status_code)

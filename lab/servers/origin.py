"""The application behind every front: it resolves names, and gives the replies that a workload planned."""

import asyncio
import base64
import os
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlsplit

from dohwatch_models.simulation.draw import size
from lab.dns.edns import framed
from lab.dns.resolver import Resolver
from lab.headers import content_headers, server_headers
from lab.messages import DNS_MESSAGE, Headers, Request, Response
from lab.scenario import Visit


@dataclass(frozen=True)
class Reply:
    size: int
    seconds: float  # that the server takes to start it
    later: Sequence[tuple[float, int]] = ()  # a pause and a size, for each further piece of a streamed body


class Origin:
    def __init__(self, visit: Visit, addresses: dict[str, str]) -> None:
        self._visit = visit
        self._rng = rng = visit.rng("origin")
        self.resolver = Resolver(visit.rng("resolver"), addresses)
        self._planned: defaultdict[bytes | str, deque[Reply]] = defaultdict(deque)
        self._server_headers = server_headers(rng)
        self._content_headers = content_headers(rng)
        self._states_length = rng.random() < 0.8
        self._cache_control = rng.choice(("", "max-age={}", "private, max-age={}"))
        # Gives the content type and the body, for a client that must be able to read its replies.
        self.application: Callable[[Request], tuple[str, bytes]] | None = None

    def plan(self, request: Request, reply: Reply) -> None:
        """Told in process, so that no request has to grow by a description of its reply."""
        self._planned[request.body or request.path].append(reply)

    async def respond(self, request: Request) -> Response:
        if self._visit.label != "other":
            return await self._resolve(request)
        if self.application:
            kind, body = self.application(request)
            return self._response(200, {"content-type": kind, "cache-control": "no-cache"}, body)
        if not (replies := self._planned[request.body or request.path]):
            return self._response(404, {}, b"")
        reply = replies.popleft()
        await asyncio.sleep(reply.seconds)
        body = os.urandom(reply.size)
        if reply.later:
            return Response(200, self._server_headers() | self._content_headers(), body, _pieces(reply))
        return self._response(200 if body else 204, self._content_headers(), body)

    async def _resolve(self, request: Request) -> Response:
        if not self._visit.is_http:
            return self._response(200, {}, framed(await self.resolver.answer(request.body[2:])))
        given = dict(parse_qsl(urlsplit(request.path).query))
        if "name" in given:
            kind, body = "application/dns-json", await self.resolver.answer_json(given["name"], given["type"])
        else:
            query = request.body or base64.urlsafe_b64decode(given["dns"] + "==")
            kind, body = DNS_MESSAGE, await self.resolver.answer(query)
        headers = {"content-type": kind}
        if self._cache_control:
            lifetime = 0 if self._visit.label == "tunnel" else size(self._rng, 5, 20_000)
            headers["cache-control"] = self._cache_control.format(lifetime)
        return self._response(200, headers, body)

    def _response(self, status: int, headers: Headers, body: bytes) -> Response:
        length = {"content-length": str(len(body))} if body and self._states_length else {}
        return Response(status, self._server_headers() | headers | length, body)


async def _pieces(reply: Reply) -> AsyncIterator[bytes]:
    for pause, length in reply.later:
        await asyncio.sleep(pause)
        yield os.urandom(length)

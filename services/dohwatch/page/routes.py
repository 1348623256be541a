"""The agent's page, and the routes from which it reads live findings."""

import asyncio
import secrets
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fastapi import APIRouter, Request, Response
from msgspec.json import encode
from msgspec.structs import replace

from dohwatch.findings.groups import MAX_FINDINGS, Finding, Group, Summary
from dohwatch.page.document import agent_page

if TYPE_CHECKING:
    from dohwatch.alerts.book import Pair
    from dohwatch.live.watch import Watch

_PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def page_router(watch: "Watch | None") -> APIRouter:
    router = APIRouter()
    page = agent_page()
    run = secrets.token_hex(4)  # the count of changes starts again with each run

    @router.get("/", include_in_schema=False)
    async def home() -> Response:
        policy = {"Content-Security-Policy": f"{page.policy}; frame-ancestors 'none'"}
        return Response(page.html, media_type="text/html", headers=_PRIVATE | policy)

    @router.get("/watching", response_class=Response)
    async def watching() -> Response:
        """The state of each watched interface and of the alerts' receivers; null without `--interface`."""
        return _json(encode(watch.status() if watch else None))

    @router.get("/findings", response_class=Response, responses={304: {"description": "No change."}})
    async def findings(request: Request) -> Response:
        """What was found on the watched interfaces, the most urgent first. Honours If-None-Match."""
        tag = f'"{run}-{watch.book.changes if watch else 0}"'
        if request.headers.get("if-none-match") == tag:
            return Response(status_code=304, headers={"ETag": tag})
        summary = await asyncio.to_thread(live_summary, watch.book.ranked() if watch else [])
        answer = _json(encode(summary))
        answer.headers["ETag"] = tag
        return answer

    return router


def live_summary(pairs: "Sequence[Pair]") -> Summary:
    findings = [_finding(pair) for pair in pairs[:MAX_FINDINGS]]
    return Summary(findings, sum(pair.connections for pair in pairs[MAX_FINDINGS:]), None)


def _finding(pair: "Pair") -> Finding:
    connections = pair.tunnels or pair.connections  # a tunnel's client may also make ordinary look-ups there
    group = Group(replace(pair.telling, sample=pair.sample), pair.first_ts, pair.last_ts, connections)
    return replace(group.finding(), bytes=None, alert_id=pair.id)


def _json(body: bytes) -> Response:
    return Response(body, media_type="application/json", headers=_PRIVATE)

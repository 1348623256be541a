"""The agent's page, and the routes from which it reads live findings."""

import secrets
from typing import TYPE_CHECKING

from fastapi import APIRouter, Request, Response
from msgspec.json import encode

from dohwatch.detect.finding import summary_of
from dohwatch.web.document import agent_page

if TYPE_CHECKING:
    from dohwatch.monitor.watch import Watch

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
        tag = f'"{run}-{watch.alerts.changes if watch else 0}"'
        if request.headers.get("if-none-match") == tag:
            return Response(status_code=304, headers={"ETag": tag})
        ranked = watch.alerts.ranked() if watch else []
        summary = summary_of(ranked, sum(finding.connections for finding in ranked), None)
        answer = _json(encode(summary))
        answer.headers["ETag"] = tag
        return answer

    return router


def _json(body: bytes) -> Response:
    return Response(body, media_type="application/json", headers=_PRIVATE)

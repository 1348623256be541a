"""The agent's page, and the routes that it reads."""

from typing import TYPE_CHECKING

from fastapi import APIRouter, Response

from dohwatch.web.document import agent_page
from dohwatch.web.findings import PRIVATE, findings_router, json_response

if TYPE_CHECKING:
    from dohwatch.monitor.watch import Watch


def page_router(watch: "Watch | None") -> APIRouter:
    router = APIRouter()
    page = agent_page()

    @router.get("/", include_in_schema=False)
    async def home() -> Response:
        policy = {"Content-Security-Policy": f"{page.policy}; frame-ancestors 'none'"}
        return Response(page.html, media_type="text/html", headers=PRIVATE | policy)

    @router.get("/watching", response_class=Response)
    async def watching() -> Response:
        """The state of each watched interface and of the alerts' receivers; null without `--interface`."""
        return json_response(watch.status() if watch else None)

    router.include_router(findings_router(watch.store if watch else None))
    return router

"""The agent's HTTP interface: FastAPI for health, metrics and docs, and /classify beside it."""

from importlib.metadata import version
from importlib.resources import files
from typing import Any

import msgspec
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CollectorRegistry
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from dohwatch import schema
from dohwatch.detect.finding import Summary
from dohwatch.detect.report import Report
from dohwatch.inference.engine import Engine
from dohwatch.runtime.monitoring import metrics_page
from dohwatch.runtime.security.guard import ANONYMOUS, PAGE_PATH
from dohwatch.web.classify import PATH, ClassifyEndpoint
from dohwatch.web.findings import PRIVATE, SCHEMAS
from dohwatch.web.report import report_html
from dohwatch.web.sign_in import session_router, sign_in_form

# The start of Chromium's DoH connection in the demo capture.
EXAMPLE = {
    "flows": [
        {
            "id": "browser",
            "sizes": [92, 146, 62, 159, 159, -303, -303, -62, 31, -44, -35, -612, -31, 35, -612, -31],
            "times_ms": [0, 0, 4, 5, 5, 20, 20, 20, 28, 29, 31, 48, 48, 84, 98, 98],
        }
    ],
    "deadline_ms": 500,
}
# The first segments of the paths that name no watched host. On loopback, any user may use these.
PUBLIC = frozenset(
    {"classify", "scans", "healthz", "readyz", "metrics", "docs", "openapi.json", "static-offline-docs"}
)
_DEMO = "demo.pcap.gz"
_REFUSALS = {
    "401": "Off loopback: the key is missing or wrong.",
    "403": "The request came from a page of another web site.",
    "408": "The body stopped arriving.",
    "413": f"JSON over {schema.MAX_JSON_BYTES >> 20} MiB, "
    f"or a capture over {schema.MAX_CAPTURE_BYTES >> 20} MiB.",
    "422": "The body cannot be used; `detail` names the field or the cause.",
    "429": "The deadline cannot be met, or the queue is full. Retry-After says when to try again.",
    "503": "The agent stopped before it could answer.",
}


def create_app(
    engine: Engine, registry: CollectorRegistry, classify: ClassifyEndpoint, page: APIRouter
) -> ASGIApp:
    api = FastAPIOffline(
        title="dohwatch agent",
        version=version("dohwatch"),
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},  # or the page would call on an outside validator
    )
    api.router.routes.append(Route(PATH, classify, methods=["POST"]))  # answers other methods with 405

    @api.get("/healthz")
    async def health() -> dict[str, str]:
        """The process is alive and answering."""
        return {"status": "ok"}

    @api.get("/readyz", responses={503: {"description": "Some edge has not been tried yet."}})
    async def readiness(request: Request) -> JSONResponse:
        """The model is warm and each configured edge has been tried. Says which edges are in use."""
        details = {} if ANONYMOUS in request.scope else {"model": engine.model.name, "edges": engine.edges}
        return JSONResponse(
            {"ready": engine.ready.is_set(), **details}, 200 if engine.ready.is_set() else 503
        )

    @api.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        """In Prometheus's text format."""
        return metrics_page(registry)

    @api.delete(
        "/scans/{scan_id}", status_code=204, responses={404: {"description": "No such scan is running."}}
    )
    async def cancel_scan(scan_id: str) -> None:
        """Stop scanning the capture that was posted with this `Scan-Id` header, and answer it with 400."""
        if not classify.cancel(scan_id):
            raise HTTPException(404, "no scan with this id is running")

    @api.get(f"/{_DEMO}", include_in_schema=False)
    def demo_capture() -> Response:
        return Response((files("dohwatch") / _DEMO).read_bytes(), media_type="application/gzip")

    @api.get("/blank-report", include_in_schema=False)
    def blank_report() -> Response:
        return Response(report_html([], None), media_type="text/plain", headers=PRIVATE)

    api.include_router(session_router())
    api.include_router(page)
    _describe_classify(api.openapi())
    form = sign_in_form()

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == PATH and scope["method"] == "POST":
            await classify(scope, receive, send)
        elif scope["path"] == PAGE_PATH and ANONYMOUS in scope:
            await form(scope, receive, send)
        else:
            await api(scope, receive, send)

    return app


def _describe_classify(document: dict[str, Any]) -> None:
    """Add /classify to FastAPI's cached document, from the very types that decode and encode its bodies."""
    (request, *answers, problem), components = msgspec.json.schema_components(
        (schema.ClassifyRequest, schema.ClassifyResponse, Report, Summary, schema.Problem),
        ref_template="#/components/schemas/{name}",
    )
    options = msgspec.json.schema(schema.ScanOptions)["$defs"]["ScanOptions"]["properties"]

    def as_json(description: str, body: dict[str, Any]) -> dict[str, Any]:
        return {"description": description, "content": {"application/json": {"schema": body}}}

    operation = {
        "summary": "Judge flows, or scan a capture",
        "operationId": "classify",
        "parameters": [{"name": name, "in": "query", "schema": option} for name, option in options.items()],
        "requestBody": {
            "required": True,
            "content": {
                "application/json": {"schema": request, "example": EXAMPLE},
                schema.CAPTURE_TYPE: {"schema": {"type": "string", "format": "binary"}},
            },
        },
        "responses": {
            "200": as_json("A result for each flow, or each connection.", {"anyOf": answers}),
            **{status: as_json(meaning, problem) for status, meaning in _REFUSALS.items()},
        },
    }
    document["paths"] = {PATH: {"post": operation}} | document["paths"]
    document.setdefault("components", {}).setdefault("schemas", {}).update(SCHEMAS | components)

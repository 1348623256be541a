"""The routes that list live findings and mark them."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import msgspec
from fastapi import APIRouter, HTTPException, Query, Request, Response
from msgspec.json import encode

from dohwatch.detect.finding import MAX_FINDINGS, FindingRow, Summary
from dohwatch.detect.finding_filter import MEANINGS, parse_filter
from dohwatch.detect.lists import Sanctions
from dohwatch.detect.marks import FindingMarking, Mark, MarkList, WideMarking
from dohwatch.monitor.store import NotFound, StateFile, StoreError
from dohwatch.schema import Problem
from dohwatch_common.errors import InputError

if TYPE_CHECKING:
    from dohwatch.monitor.live_store import LiveStore

Value = TypeVar("Value")

MAX_BODY_BYTES = 64 << 10
PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}

_TYPES = (Summary, FindingRow, Mark, MarkList, Sanctions, FindingMarking, WideMarking, Problem)
_REFERENCES, SCHEMAS = msgspec.json.schema_components(_TYPES, ref_template="#/components/schemas/{name}")
_BOOLEANS = ["false", "true"]
_REFUSALS = {
    404: "There is no such finding or mark, or the agent watches no interface.",
    422: "The request cannot be used; `detail` names the cause.",
    503: "The state file cannot be used.",
}


def findings_router(store: "LiveStore | None") -> APIRouter:
    router = APIRouter(default_response_class=Response)

    async def read(query: Callable[[StateFile, float], Value], unwatched: Value | None = None) -> Value:
        if store is None and unwatched is not None:
            return unwatched
        return await _answered(_watching(store).read(query))

    async def change(marking: Callable[[StateFile, float], Value]) -> Value:
        return await _answered(_watching(store).change(marking))

    filters = [_parameter(name, meaning) for name, meaning in MEANINGS.items()]

    @router.get("/findings", **_described(Summary, parameters=filters, also={304: "No change."}))
    async def findings(request: Request) -> Response:
        """What was found on the watched interfaces, the most urgent first. Honours If-None-Match."""
        try:
            wanted = parse_filter(request.query_params.multi_items())
        except InputError as error:
            raise HTTPException(422, str(error)) from None
        wanted = wanted._replace(limit=wanted.limit or MAX_FINDINGS)
        tag = {"ETag": f'"{await store.revision() if store else 0}"'}
        if request.headers.get("if-none-match") == tag["ETag"]:
            return Response(status_code=304, headers=tag)
        body = await _answered(store.select(wanted)) if store else encode(Summary([], 0, None))
        return Response(body, media_type="application/json", headers=PRIVATE | tag)

    @router.get("/findings/{alert_id}", **_described(FindingRow))
    async def finding(alert_id: str) -> Response:
        """One finding, by the `id` of its alerts."""
        await _watching(store).save()
        return json_response(await read(lambda file, now: file.finding(alert_id, now)))

    @router.post("/findings/{alert_id}", **_described(FindingRow, FindingMarking))
    async def mark_finding(alert_id: str, request: Request) -> Response:
        """Mark a finding, or undo its mark with `open`. Answers with the finding."""
        marking = await _body(request, FindingMarking)
        return json_response(await change(lambda file, now: file.mark_finding(alert_id, marking, now)))

    @router.get("/marks", **_described(MarkList))
    async def marks(
        pairs: Annotated[str, Query(json_schema_extra={"enum": _BOOLEANS})] = "false",
    ) -> Response:
        """The marks for servers, names and domains. `pairs` adds those for single findings."""
        if pairs not in _BOOLEANS:  # FastAPI's own check would answer in another form than a `Problem`
            raise HTTPException(422, "pairs: it is true or false")
        stored = await read(lambda file, now: file.overview(now).marks.all, list[Mark]())
        return json_response(MarkList([mark for mark in stored if pairs == "true" or mark.scope != "pair"]))

    @router.post("/marks", **_described(Mark, WideMarking))
    async def add_mark(request: Request) -> Response:
        """Mark a server, a name or a domain, whether or not it has findings yet."""
        marking = await _body(request, WideMarking)
        return json_response(await change(lambda file, now: file.mark_widely(marking, now)))

    @router.delete("/marks/{mark_id}", status_code=204, **_described(None))
    async def remove_mark(mark_id: str) -> Response:
        """Undo a mark."""
        await change(lambda file, now: file.remove_mark(mark_id, now))
        return Response(status_code=204)

    @router.get("/sanctions", **_described(Sanctions))
    async def sanctions() -> Response:
        """The network's own resolvers and proxies, and what the allow-list and the marks sanction."""
        return json_response(await read(StateFile.sanctions, Sanctions()))

    return router


def json_response(value: object) -> Response:
    return Response(encode(value), media_type="application/json", headers=PRIVATE)


def _watching(store: "LiveStore | None") -> "LiveStore":
    if store is None:
        raise HTTPException(404, "this agent has no findings, since it was started without --interface")
    return store


async def _answered(work: Awaitable[Value]) -> Value:
    try:
        return await work
    except InputError as error:
        status = 404 if isinstance(error, NotFound) else 503 if isinstance(error, StoreError) else 422
        raise HTTPException(status, str(error)) from None


async def _body(request: Request, kind: type[Value]) -> Value:
    body = b""
    async for piece in request.stream():
        if len(body := body + piece) > MAX_BODY_BYTES:
            raise HTTPException(422, f"the body is over {MAX_BODY_BYTES >> 10} KiB")
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise HTTPException(422, f'{str(error)[:200]}; the body is like {{"status": "handled"}}') from None


def _parameter(name: str, meaning: str) -> dict[str, Any]:
    kind = "integer" if name == "limit" else "string"
    return {"name": name, "in": "query", "description": meaning, "schema": {"type": kind}}


def _described(
    answer: type | None,
    body: type | None = None,
    parameters: list[dict[str, Any]] | None = None,
    also: dict[int, str] | None = None,
) -> dict[str, Any]:
    """A route's arguments for the OpenAPI document, from the very types that decode and encode its bodies."""

    def as_json(kind: type) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": _REFERENCES[_TYPES.index(kind)]}}}

    responses = {status: {"description": why, **as_json(Problem)} for status, why in _REFUSALS.items()}
    responses |= {status: {"description": meaning} for status, meaning in (also or {}).items()}
    extra: dict[str, Any] = {"parameters": parameters} if parameters else {}
    return {
        "responses": responses | ({200: as_json(answer)} if answer else {}),
        "openapi_extra": extra | ({"requestBody": {"required": True, **as_json(body)}} if body else {}),
    }

"""Health and metrics: the routes that every service has, and a port for those that speak gRPC."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Gauge,
    Info,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router

from dohwatch.runtime.http import serving_http
from dohwatch.runtime.security.credentials import Credentials
from dohwatch.runtime.security.listening import listen

# Each counter would otherwise come with a second series, of when it was made.
disable_created_metrics()  # type: ignore[no-untyped-call]

log = logging.getLogger(__name__)


def new_registry(service: str) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    build = Info("dohwatch_build", "Which service this is", registry=registry)
    build.info({"service": service, "version": version("dohwatch")})
    return registry


def watch_redis(reachable: Callable[[], bool], registry: CollectorRegistry) -> None:
    up = Gauge("dohwatch_redis_up", "1 if the last exchange with Redis worked", registry=registry)
    up.set_function(reachable)


def metrics_page(registry: CollectorRegistry) -> Response:
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


@asynccontextmanager
async def monitoring_port(
    host: str,
    port: int | None,
    credentials: Credentials | None,
    registry: CollectorRegistry,
    ready: Callable[[], bool],
) -> AsyncIterator[None]:
    """Serves /healthz, /readyz and /metrics beside the block, unless `port` is None."""
    if port is None:
        yield
        return

    async def health(_: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def readiness(_: Request) -> Response:
        return JSONResponse({"ready": ready()}, 200 if ready() else 503)

    async def metrics(_: Request) -> Response:
        return metrics_page(registry)

    routes = Router([Route("/healthz", health), Route("/readyz", readiness), Route("/metrics", metrics)])
    async with serving_http(routes, listen(host, port, credentials), credentials, registry) as url:
        log.info("metrics on %s", url)
        yield

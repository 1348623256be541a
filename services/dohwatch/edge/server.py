"""Starts an edge, advertises it, and drains it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_health.v1.health import aio as health_aio
from prometheus_client import CollectorRegistry

from dohwatch.edge.address import reachable_at
from dohwatch.edge.metrics import EdgeMetrics
from dohwatch.inference.directory import PUBLISH_S, Directory
from dohwatch.inference.runner import TailRunner
from dohwatch.inference.tail_service import EdgeService
from dohwatch.runtime.cpu import usable_cores
from dohwatch.runtime.monitoring import monitoring_port, new_registry, watch_redis
from dohwatch.runtime.process import DRAIN_S, background, settle_heap
from dohwatch.runtime.security.addresses import LOOPBACK
from dohwatch.runtime.security.credentials import Credentials
from dohwatch.runtime.security.roles import Role
from dohwatch.runtime.security.rpc import SERVER_OPTIONS, Dialer, open_port
from dohwatch.runtime.state import claimed
from dohwatch_models import bundle
from dohwatch_proto import edge_pb2, edge_pb2_grpc
from dohwatch_scheduler.edges import DEFAULT_GAMMA_S

SERVICE_NAME = edge_pb2.DESCRIPTOR.services_by_name["Edge"].full_name
# Streams never end by themselves, so the last replies get this long to leave.
_FLUSH_S = 0.2


@dataclass(frozen=True)
class EdgeSettings:
    model: str
    port: int = 0
    redis: str | None = None
    gamma_s: float = DEFAULT_GAMMA_S
    threads: int | None = None
    host: str = LOOPBACK
    credentials: Credentials | None = None
    state: Path | None = None
    advertise: str | None = None
    metrics_port: int | None = None
    zone: str | None = None


@dataclass(frozen=True)
class Edge:
    """What a feature of the edge can attach to."""

    settings: EdgeSettings
    server: grpc.aio.Server
    service: EdgeService
    registry: CollectorRegistry


# Runs beside an edge. Entered before the server starts, so it may add gRPC services, and left after it stops.
Feature = Callable[[Edge], AbstractAsyncContextManager[object]]


@asynccontextmanager
async def running_edge(settings: EdgeSettings, features: Sequence[Feature] = ()) -> AsyncIterator[str]:
    """Yields the address of a warm edge. On the way out, it finishes the work that it has admitted."""
    directory = Directory(settings.redis, settings.credentials) if settings.redis else None
    server = grpc.aio.server(options=SERVER_OPTIONS)
    address = open_port(server, settings.host, settings.port, settings.credentials)
    dialer = Dialer(Role.EDGE, settings.credentials)  # refuses what no agent of this kind would dial
    advertised = settings.redis and dialer.address(reachable_at(address, settings.advertise, settings.redis))
    model = bundle.require_split(bundle.load(settings.model), "an edge")
    runner = TailRunner(model, settings.threads or usable_cores(), drop_overdue=True)
    service, health = EdgeService(runner, settings.gamma_s), health_aio.HealthServicer()
    edge = Edge(settings, server, service, new_registry("edge"))
    edge.registry.register(EdgeMetrics(service))
    edge_pb2_grpc.add_EdgeServicer_to_server(service, server)
    health_pb2_grpc.add_HealthServicer_to_server(health, server)
    await health.set(SERVICE_NAME, health_pb2.HealthCheckResponse.SERVING)

    async def advertise(directory: Directory, advertised: str) -> None:
        while True:
            await directory.publish(advertised, list(service.models), service.load, settings.zone)
            await asyncio.sleep(PUBLISH_S)

    async def drain() -> None:
        service.draining = True
        await health.enter_graceful_shutdown()
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_S):
                while runner.queue.load:  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
        await server.stop(_FLUSH_S)

    async with AsyncExitStack() as stack:
        stack.enter_context(claimed(settings.state, "edge"))
        for feature in features:
            await stack.enter_async_context(feature(edge))
        await stack.enter_async_context(
            monitoring_port(
                settings.host,
                settings.metrics_port,
                settings.credentials,
                edge.registry,
                lambda: not service.draining,
            )
        )
        settle_heap()
        await server.start()
        stack.push_async_callback(drain)
        await stack.enter_async_context(background(runner.keep_measured()))
        if directory and advertised:
            watch_redis(lambda: directory.reachable, edge.registry)
            stack.push_async_callback(directory.close)
            stack.push_async_callback(directory.withdraw, advertised)
            await stack.enter_async_context(background(advertise(directory, advertised)))
        yield address

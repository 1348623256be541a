"""Starts an edge, advertises it, and drains it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_health.v1._async import HealthServicer

from dohwatch.edge.service import EdgeService
from dohwatch.serving.cpu import usable_cores
from dohwatch.serving.directory import PUBLISH_S, Directory
from dohwatch.serving.process import DRAIN_S, background, settle_heap
from dohwatch.serving.runner import TailRunner
from dohwatch.serving.wire import LOOPBACK, SERVER_OPTIONS, listen
from dohwatch_flows.errors import InputError
from dohwatch_models import bundle
from dohwatch_models.split import SplitModel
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


@asynccontextmanager
async def running_edge(settings: EdgeSettings) -> AsyncIterator[str]:
    """Yields the address of a warm edge. On the way out, it finishes the work that it has admitted."""
    directory = Directory(settings.redis) if settings.redis else None
    model = bundle.load(settings.model)
    if not isinstance(model, SplitModel):
        raise InputError(f"model {model.name!r} is not split, so an edge has nothing to run")
    runner = TailRunner(model, settings.threads or usable_cores(), drop_overdue=True)
    service, health = EdgeService(runner, settings.gamma_s), HealthServicer()
    server = grpc.aio.server(options=SERVER_OPTIONS)
    edge_pb2_grpc.add_EdgeServicer_to_server(service, server)
    health_pb2_grpc.add_HealthServicer_to_server(health, server)
    await health.set(SERVICE_NAME, health_pb2.HealthCheckResponse.SERVING)
    listen(settings.port).close()  # gRPC would report a taken port in many words, and without the cause
    address = f"{LOOPBACK}:{server.add_insecure_port(f'{LOOPBACK}:{settings.port}')}"

    async def advertise(directory: Directory) -> None:
        while True:
            await directory.publish(address, [model.hash], service.load)
            await asyncio.sleep(PUBLISH_S)

    async def drain() -> None:
        service.draining = True
        await health.enter_graceful_shutdown()
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_S):
                while runner.station.load:  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
        await server.stop(_FLUSH_S)

    settle_heap()
    await server.start()
    async with AsyncExitStack() as stack:
        stack.push_async_callback(drain)
        await stack.enter_async_context(background(runner.keep_measured()))
        if directory:
            stack.push_async_callback(directory.close)
            stack.push_async_callback(directory.withdraw, address)
            await stack.enter_async_context(background(advertise(directory)))
        yield address

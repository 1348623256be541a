"""Starts the cloud's gRPC server."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from dohwatch.federation.coordinator import CloudSettings, Coordinator
from dohwatch.rollout.service import add_bundles
from dohwatch.runtime.monitoring import monitoring_port, new_registry
from dohwatch.runtime.security.addresses import LOOPBACK
from dohwatch.runtime.security.credentials import Credentials
from dohwatch.runtime.security.rpc import SERVER_OPTIONS, open_port
from dohwatch.runtime.state import claimed


@asynccontextmanager
async def serving_cloud(
    settings: CloudSettings,
    host: str = LOOPBACK,
    port: int = 0,
    credentials: Credentials | None = None,
    metrics_port: int | None = None,
) -> AsyncIterator[tuple[str, Coordinator]]:
    """Yields its address, and the coordinator for the caller to run."""
    server, registry = grpc.aio.server(options=SERVER_OPTIONS), new_registry("cloud")
    address = open_port(server, host, port, credentials)
    with claimed(settings.state, "cloud"):
        coordinator = Coordinator(settings, server, registry)
        add_bundles(server, coordinator.publisher.bundles, credentials)
        health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
        async with monitoring_port(host, metrics_port, credentials, registry, lambda: True):
            await server.start()
            try:
                yield address, coordinator
            finally:
                await server.stop(None)

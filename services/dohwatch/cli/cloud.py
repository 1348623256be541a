"""`dohwatch cloud`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from dohwatch.cli.federating import RoundOptions, a_number
from dohwatch.cli.groups import grouped
from dohwatch.cli.options import DEFAULT_MODEL, MetricsPort, Model, Port, ServiceOptions
from dohwatch.cli.output import notice
from dohwatch.runtime.security.roles import Role
from dohwatch_models.federated.plan import MOST_MEMBERS, MOST_SECONDS, Plan

DEFAULT_STATE = Path("dohwatch-cloud")


@grouped
def cloud(
    *,
    port: Port = 50052,
    metrics_port: MetricsPort = None,
    model: Model = DEFAULT_MODEL,
    edges: Annotated[
        int,
        Option(
            envvar="DOHWATCH_EDGES", min=1, max=MOST_MEMBERS, help="How many to expect. A round needs half."
        ),
    ] = 1,
    interval: Annotated[
        float,
        Option(
            envvar="DOHWATCH_INTERVAL",
            min=0,
            max=MOST_SECONDS,
            callback=a_number,
            help="Seconds from one round to the next, at least.",
        ),
    ] = 10,
    patience: Annotated[
        float,
        Option(
            envvar="DOHWATCH_PATIENCE",
            min=0.1,
            max=MOST_SECONDS,
            callback=a_number,
            help="Seconds to wait for a late terminal; an edge gets twice that.",
        ),
    ] = Plan().patience_s,
    publish_every: Annotated[
        int, Option(envvar="DOHWATCH_PUBLISH_EVERY", min=1, help="Rounds between bundles.")
    ] = 100,
    training: RoundOptions,
    service: ServiceOptions,
) -> None:
    """Lead a federation: aggregate the edges' updates, and publish each bundle that passes the gate."""
    import asyncio

    from dohwatch.cloud.server import serving_cloud
    from dohwatch.runtime.process import background, serve
    from dohwatch.runtime.security.credentials import load_credentials

    if service.state is None:
        notice(f"keeping the checkpoint and the bundles in ./{DEFAULT_STATE}; --state names another place")
    settings = training.settings(model, service.state or DEFAULT_STATE, edges, patience)
    settings = replace(settings, publish_every=publish_every, interval_s=interval)
    credentials = load_credentials(service.credentials, Role.CLOUD)

    @asynccontextmanager
    async def running() -> AsyncIterator[str]:
        async with serving_cloud(settings, service.host, port, credentials, metrics_port) as (
            address,
            leader,
        ):

            async def lead() -> None:
                await leader.run()
                await asyncio.Event().wait()  # edges still fetch bundles

            async with background(lead()):
                yield address

    serve("cloud", running, service.log_format)

"""`dohwatch agent`, `dohwatch edge` and `dohwatch up`."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from dohwatch.cli.config import ConfigFile
from dohwatch.cli.groups import grouped
from dohwatch.cli.options import (
    DEFAULT_MODEL,
    MetricsPort,
    Model,
    OwnResolvers,
    Port,
    Proxies,
    ResolverList,
    ServiceOptions,
)
from dohwatch.cli.watching import WatchOptions
from dohwatch.runtime.security.roles import Role
from dohwatch_common.errors import InputError
from dohwatch_models.federated.plan import MOST_MEMBERS
from dohwatch_scheduler.decision import Policy, Settings
from dohwatch_scheduler.edges import DEFAULT_GAMMA_S

if TYPE_CHECKING:
    from dohwatch.agent.server import AgentSettings

_DEFAULTS = Settings()


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise BadParameter("must be a finite number")
    return value


Edges = Annotated[
    list[str] | None,
    Option(envvar="DOHWATCH_EDGE", metavar="HOST:PORT", help="An edge to offload to. Repeat for more."),
]
Redis = Annotated[
    str | None, Option(envvar="DOHWATCH_REDIS", metavar="URL", help="Where edges publish their load.")
]
Advertise = Annotated[
    str | None,
    Option(
        envvar="DOHWATCH_ADVERTISE",
        metavar="HOST[:PORT]",
        show_default="this machine's address",
        help="Where Redis tells agents to find this edge.",
    ),
]
Zone = Annotated[
    str | None,
    Option(
        envvar="DOHWATCH_ZONE", metavar="NAME", help="Agents prefer the edges of their own zone in Redis."
    ),
]
TakeBundles = Annotated[
    bool,
    Option(
        "--take-bundles",
        envvar="DOHWATCH_TAKE_BUNDLES",
        help="Take the bundles that the cloud releases, through the edges.",
    ),
]
Cloud = Annotated[
    str | None,
    Option(
        envvar="DOHWATCH_CLOUD", metavar="HOST:PORT", help="Take its bundles, and pass it training updates."
    ),
]
Terminals = Annotated[
    int,
    Option(
        envvar="DOHWATCH_TERMINALS",
        min=1,
        max=MOST_MEMBERS,
        help="How many trainers to expect. A round needs half.",
    ),
]
Threads = Annotated[
    int | None,
    Option(
        envvar="DOHWATCH_THREADS",
        min=1,
        max=1024,
        show_default="the CPU quota",
        help="Threads for the model.",
    ),
]
Gamma = Annotated[
    float,
    Option(
        envvar="DOHWATCH_GAMMA", min=0, callback=_finite, help="Seconds of backlog at which an edge refuses."
    ),
]


@dataclass(frozen=True)
class SchedulingOptions:
    """Local or edge."""

    policy: Annotated[Policy, Option(envvar="DOHWATCH_POLICY", help="How to choose.")] = _DEFAULTS.policy
    alpha: Annotated[
        float, Option(envvar="DOHWATCH_ALPHA", callback=_finite, help="Weight of the deadline in a priority.")
    ] = _DEFAULTS.alpha
    beta: Annotated[
        float,
        Option(envvar="DOHWATCH_BETA", callback=_finite, help="Weight of the link in a priority, in ms."),
    ] = _DEFAULTS.beta
    theta: Annotated[
        float, Option(envvar="DOHWATCH_THETA", callback=_finite, help="Offload only above this priority.")
    ] = _DEFAULTS.theta


@dataclass(frozen=True, kw_only=True)
class AgentOptions:
    """The agent."""

    config: ConfigFile = None
    port: Port = 8000
    model: Model = DEFAULT_MODEL
    resolvers: ResolverList = None
    own_resolvers: OwnResolvers = None
    proxy: Proxies = None
    threads: Threads = None
    keep_flows: Annotated[
        int,
        Option(
            envvar="DOHWATCH_KEEP_FLOWS",
            metavar="N",
            min=0,
            max=1_000_000,
            help="Keep up to N connections in the state folder, to train on.",
        ),
    ] = 0
    https: Annotated[
        bool,
        Option(
            "--https", envvar="DOHWATCH_HTTPS", help="Use TLS and the key of --credentials on loopback too."
        ),
    ] = False
    service: ServiceOptions
    watching: WatchOptions
    scheduling: SchedulingOptions

    def settings(self) -> "AgentSettings":
        from dohwatch.agent.server import AgentSettings
        from dohwatch.lists.files import ListSources
        from dohwatch.runtime.security.credentials import load_credentials

        scheduling, allow = self.scheduling, self.watching.allow if self.watching.interface else None
        credentials = load_credentials(self.service.credentials, Role.TERMINAL)
        if self.https and credentials is None:
            raise InputError("--https needs --credentials; `dohwatch credentials DIR` makes them")
        return AgentSettings(
            self.model,
            self.port,
            scheduling=Settings(scheduling.policy, scheduling.alpha, scheduling.beta, scheduling.theta),
            threads=self.threads,
            lists=ListSources(self.resolvers, allow, self.proxy or (), self.own_resolvers or ()),
            host=self.service.host,
            credentials=credentials and replace(credentials, https_on_loopback=self.https),
            state=self.service.state,
            keep_flows=self.keep_flows,
            watch=self.watching.settings(),
        )


@grouped
def agent(
    options: AgentOptions,
    edge: Edges = None,
    redis: Redis = None,
    zone: Zone = None,
    take_bundles: TakeBundles = False,
) -> None:
    """Serve POST /classify, offloading to edges when that is faster."""
    from dohwatch.agent.server import running_agent
    from dohwatch.runtime.process import serve

    settings = replace(
        options.settings(), take_bundles=take_bundles, edges=edge or [], redis=redis, zone=zone or None
    )
    serve("agent", lambda: running_agent(settings), options.service.log_format)


@grouped
def up(options: AgentOptions, gamma: Gamma = DEFAULT_GAMMA_S) -> None:
    """Start an agent and an edge together on this machine."""
    from dohwatch.cli.pair import running_pair
    from dohwatch.runtime.process import serve

    settings, log_format = options.settings(), options.service.log_format
    serve("agent", lambda: running_pair(settings, gamma, log_format), log_format)


@grouped
def edge(
    *,
    config: ConfigFile = None,
    port: Port = 50051,
    metrics_port: MetricsPort = None,
    redis: Redis = None,
    advertise: Advertise = None,
    zone: Zone = None,
    cloud: Cloud = None,
    terminals: Terminals = 1,
    model: Model = DEFAULT_MODEL,
    gamma: Gamma = DEFAULT_GAMMA_S,
    threads: Threads = None,
    service: ServiceOptions,
) -> None:
    """Run the model's tail for agents, over gRPC."""
    from dohwatch.edge.features import aggregating, relaying_bundles
    from dohwatch.edge.server import EdgeSettings, running_edge
    from dohwatch.runtime.process import serve
    from dohwatch.runtime.security.credentials import load_credentials

    settings = EdgeSettings(
        model,
        port,
        redis,
        gamma,
        threads,
        host=service.host,
        credentials=load_credentials(service.credentials, Role.EDGE),
        state=service.state,
        advertise=advertise,
        metrics_port=metrics_port,
        zone=zone or None,
    )
    features = [partial(relaying_bundles, cloud)]
    if cloud:
        features.append(partial(aggregating, cloud=cloud, terminals=terminals))
    serve("edge", lambda: running_edge(settings, features), service.log_format)

"""`dohwatch agent`, `dohwatch edge` and `dohwatch up`."""

import math
from typing import Annotated

from typer import BadParameter, Option

from dohwatch.cli.options import DEFAULT_MODEL, Model, ResolverList
from dohwatch_scheduler.decision import Policy, Settings
from dohwatch_scheduler.edges import DEFAULT_GAMMA_S

_DEFAULTS = Settings()


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise BadParameter("must be a finite number")
    return value


Port = Annotated[
    int, Option(envvar="DOHWATCH_PORT", min=0, max=65535, help="On loopback; 0 picks a free one.")
]
Edges = Annotated[
    list[str] | None,
    Option(envvar="DOHWATCH_EDGE", metavar="HOST:PORT", help="An edge to offload to. Repeat for more."),
]
Redis = Annotated[
    str | None, Option(envvar="DOHWATCH_REDIS", metavar="URL", help="Where edges publish their load.")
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
Placement = Annotated[Policy, Option(envvar="DOHWATCH_POLICY", help="How to choose between local and edge.")]
Alpha = Annotated[
    float, Option(envvar="DOHWATCH_ALPHA", callback=_finite, help="Weight of the deadline in a priority.")
]
Beta = Annotated[
    float, Option(envvar="DOHWATCH_BETA", callback=_finite, help="Weight of the link in a priority, in ms.")
]
Theta = Annotated[
    float, Option(envvar="DOHWATCH_THETA", callback=_finite, help="Offload only above this priority.")
]
Gamma = Annotated[
    float,
    Option(
        envvar="DOHWATCH_GAMMA", min=0, callback=_finite, help="Seconds of backlog at which an edge refuses."
    ),
]


def agent(
    port: Port = 8000,
    edge: Edges = None,
    redis: Redis = None,
    model: Model = DEFAULT_MODEL,
    resolvers: ResolverList = None,
    policy: Placement = _DEFAULTS.policy,
    threads: Threads = None,
    alpha: Alpha = _DEFAULTS.alpha,
    beta: Beta = _DEFAULTS.beta,
    theta: Theta = _DEFAULTS.theta,
) -> None:
    """Serve POST /classify, offloading to edges when that is faster."""
    from dohwatch.agent.core import AgentSettings
    from dohwatch.agent.server import running_agent
    from dohwatch.lists import read_resolvers
    from dohwatch.serving.process import serve

    settings = AgentSettings(
        model,
        port,
        edge or [],
        redis,
        Settings(policy, alpha, beta, theta),
        threads,
        read_resolvers(resolvers),
    )
    serve("agent", lambda: running_agent(settings))


def edge(
    port: Port = 50051,
    redis: Redis = None,
    model: Model = DEFAULT_MODEL,
    gamma: Gamma = DEFAULT_GAMMA_S,
    threads: Threads = None,
) -> None:
    """Run the model's tail for agents, over gRPC."""
    from dohwatch.edge.server import EdgeSettings, running_edge
    from dohwatch.serving.process import serve

    serve("edge", lambda: running_edge(EdgeSettings(model, port, redis, gamma, threads)))


def up(
    port: Port = 8000,
    model: Model = DEFAULT_MODEL,
    resolvers: ResolverList = None,
    policy: Placement = _DEFAULTS.policy,
    threads: Threads = None,
    alpha: Alpha = _DEFAULTS.alpha,
    beta: Beta = _DEFAULTS.beta,
    theta: Theta = _DEFAULTS.theta,
    gamma: Gamma = DEFAULT_GAMMA_S,
) -> None:
    """Start an agent and an edge together on this machine."""
    from dohwatch.agent.core import AgentSettings
    from dohwatch.agent.server import running_pair
    from dohwatch.lists import read_resolvers
    from dohwatch.serving.process import serve

    settings = AgentSettings(
        model, port, [], None, Settings(policy, alpha, beta, theta), threads, read_resolvers(resolvers)
    )
    serve("agent", lambda: running_pair(settings, gamma))

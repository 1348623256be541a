"""Arguments and options that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dohwatch.cli.output import Format
from dohwatch.runtime.logs import LogFormat
from dohwatch.runtime.security.addresses import LOOPBACK
from dohwatch_common.errors import InputError

DEFAULT_MODEL = "compact"

Captures = Annotated[
    list[str], Argument(metavar="CAPTURE", help="pcap or pcapng files, folders of them, or - for stdin.")
]
Model = Annotated[
    str, Option(envvar="DOHWATCH_MODEL", metavar="M", help="compact, paper, trees or a bundle's folder.")
]
OutputFormat = Annotated[Format, Option("--format", envvar="DOHWATCH_FORMAT", case_sensitive=False)]
NoNames = Annotated[
    bool,
    Option(
        "--no-names", envvar="DOHWATCH_NO_NAMES", help="Let behaviour alone decide: no names, ALPN or ports."
    ),
]
ResolverList = Annotated[
    Path | None,
    Option(
        "--resolvers", envvar="DOHWATCH_RESOLVERS", metavar="FILE", help="More resolver names, one a line."
    ),
]
AllowFile = Annotated[
    Path | None,
    Option(
        envvar="DOHWATCH_ALLOW", metavar="FILE", help="Sanctioned resolvers: a `client,server` on each line."
    ),
]
Proxies = Annotated[
    list[str] | None,
    Option(
        "--proxy",
        envvar="DOHWATCH_PROXY",
        metavar="ADDRESS|RANGE",
        help="A proxy of yours, whose clients' CONNECT targets the allow-list may believe. Repeat for more.",
    ),
]
OwnResolvers = Annotated[
    list[str] | None,
    Option(
        envvar="DOHWATCH_OWN_RESOLVERS",
        metavar="ADDRESS|RANGE",
        help="Your network's resolver. Plain DNS to any other is then a finding. Repeat for more.",
    ),
]
AgentUrl = Annotated[
    str | None, Option("--agent", envvar="DOHWATCH_AGENT", metavar="URL", help="Have this agent do the work.")
]
CredentialsFolder = Annotated[
    Path | None,
    Option(
        "--credentials",
        envvar="DOHWATCH_CREDENTIALS",
        metavar="DIR",
        help="A folder made by `dohwatch credentials`, needed off loopback. Or the key file of an --agent.",
    ),
]
Port = Annotated[int, Option(envvar="DOHWATCH_PORT", min=0, max=65535, help="0 picks a free one.")]
MetricsPort = Annotated[
    int | None,
    Option(
        envvar="DOHWATCH_METRICS_PORT", min=0, max=65535, help="Serve /metrics, /healthz and /readyz here."
    ),
]
State = Annotated[
    Path | None,
    Option(
        envvar="DOHWATCH_STATE",
        metavar="DIR",
        help="Keep here what must survive a restart. An agent's default is ~/.local/state/dohwatch.",
    ),
]
FindingsState = Annotated[
    Path | None,
    Option(
        "--state",
        envvar="DOHWATCH_STATE",
        metavar="DIR",
        show_default="~/.local/state/dohwatch",
        help="The agent's state folder, which holds its findings and marks.",
    ),
]
Logs = Annotated[LogFormat, Option(envvar="DOHWATCH_LOG_FORMAT", case_sensitive=False, help="Of stderr.")]


@dataclass(frozen=True)
class ServiceOptions:
    """Running as a service."""

    host: Annotated[
        str,
        Option(envvar="DOHWATCH_HOST", metavar="ADDRESS", help="Listen here; 0.0.0.0 or :: is everywhere."),
    ] = LOOPBACK
    credentials: CredentialsFolder = None
    state: State = None
    log_format: Logs = LogFormat.TEXT


def check_for_agent(model: str, resolvers: Path | None) -> None:
    if resolvers or model != DEFAULT_MODEL:
        raise InputError("an agent uses its own --model and --resolvers; give them when starting it")

"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dohwatch.cli.output import Format
from dohwatch_flows.errors import InputError

DEFAULT_MODEL = "compact"

Captures = Annotated[
    list[str], Argument(metavar="CAPTURE...", help="pcap or pcapng files, folders of them, or - for stdin.")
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
AgentUrl = Annotated[
    str | None, Option("--agent", envvar="DOHWATCH_AGENT", metavar="URL", help="Have this agent do the work.")
]


def check_for_agent(model: str, resolvers: Path | None) -> None:
    if resolvers or model != DEFAULT_MODEL:
        raise InputError("an agent uses its own --model and --resolvers; give them when starting it")

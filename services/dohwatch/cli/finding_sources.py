"""Where commands get stored findings from, and the options that choose among them."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Annotated

from typer import Option

from dohwatch.cli.options import CredentialsFolder, FindingsState
from dohwatch.detect.times import duration_s
from dohwatch_common.errors import InputError

if TYPE_CHECKING:
    from dohwatch.cli.agent_findings import AgentFindings
    from dohwatch.detect.finding_filter import FindingFilter
    from dohwatch.monitor.state_folders import StateFolders


@dataclass(frozen=True)
class SourceOptions:
    """Where the findings are."""

    state: FindingsState = None
    agent: Annotated[
        str | None, Option("--agent", envvar="DOHWATCH_AGENT", metavar="URL", help="Ask this agent instead.")
    ] = None
    credentials: CredentialsFolder = None

    @contextmanager
    def opened(self) -> Iterator["StateFolders | AgentFindings"]:
        if self.agent and not (self.state and self._prefers_state()):
            from dohwatch.cli.agent_findings import AgentFindings
            from dohwatch.client import caller_access

            with AgentFindings(self.agent, **caller_access(self.credentials)) as agent:
                yield agent
        else:
            from dohwatch.monitor.state_folders import StateFolders

            yield StateFolders(self.state)

    def _prefers_state(self) -> bool:
        """An option that was typed counts before a variable, which may be meant for another command."""
        if self.state == Path(os.environ.get("DOHWATCH_STATE", "")):
            return False
        if self.agent == os.environ.get("DOHWATCH_AGENT"):
            return True
        raise InputError("give --state or --agent, not both")


@dataclass(frozen=True)
class FilterOptions:
    """Which findings."""

    host: Annotated[str | None, Option(metavar="ADDRESS|RANGE", help="Those with this client or server.")] = (
        None
    )
    since: Annotated[
        str | None,
        Option(metavar="TIME", help="Last seen since this ISO date or time (UTC), or since 12h or 7d ago."),
    ] = None
    until: Annotated[str | None, Option(metavar="TIME", help="First seen by then.")] = None
    status: Annotated[
        list[str] | None,
        Option("--status", metavar="STATUS", help="open, handled, false or sanctioned. Repeat for more."),
    ] = None
    community_id: Annotated[
        str | None, Option(metavar="ID", help="Those with a connection of this Community ID.")
    ] = None
    limit: Annotated[int | None, Option(metavar="N", help="At most this many, the most urgent first.")] = None

    def parsed(self) -> "FindingFilter":
        from dohwatch.detect.finding_filter import parse_filter

        given = {
            "host": self.host,
            "since": absolute_time(self.since, -1),
            "until": absolute_time(self.until, -1),
            "status": ",".join(self.status) if self.status else None,
            "community_id": self.community_id,
            "limit": None if self.limit is None else str(self.limit),
        }
        for name in (name for name, value in given.items() if value is not None and not value.strip()):
            # An unset variable in a script must not select everything.
            raise InputError(f"--{name.replace('_', '-')} is empty")
        return parse_filter((name, value) for name, value in given.items() if value)


def absolute_time(text: str | None, direction: int) -> str | None:
    """A duration becomes the time that lies so far ahead (1) or behind (-1)."""
    if text and re.fullmatch(r"[1-9]\d{0,3}", text):
        raise InputError(f"{text} is no likely time; write a date, or a duration like {text}h")
    seconds = duration_s(text or "")
    return text if seconds is None else f"{max(time() + direction * seconds, 0):.3f}"

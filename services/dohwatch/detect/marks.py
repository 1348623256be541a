"""Marks: what a user has said about findings. A marked finding is no longer open, and gives no alerts."""

from collections.abc import Container, Iterable
from hashlib import sha256
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct
from msgspec.json import encode

from dohwatch.detect.finding import Finding, FindingRow, Status
from dohwatch.detect.matching import (
    SUBDOMAINS,
    Matcher,
    Selector,
    destination_of,
    parse_name,
    parse_range,
    range_text,
)
from dohwatch.detect.names import DNS_PORT
from dohwatch.detect.result import Connection, Verdict
from dohwatch.detect.times import parse_time, time_text
from dohwatch_common.errors import InputError

if TYPE_CHECKING:
    from dohwatch_models.examples import Label

Scope = Literal["pair", "server", "name", "domain"]

MAX_NOTE = 2000
# A connection that was open when its finding was handled may take this long to close.
CLOSING_S = 300


class Mark(Struct, frozen=True, kw_only=True):
    """This is stored, so a new field needs a default.

    A pair's mark has its finding's id, and its `client`, `server`, `name` and `domain` only describe it.
    """

    id: str
    status: Status  # `open` takes a pair out of the wider marks that were set before
    scope: Scope
    client: str | None = None
    server: str | None = None
    name: str | None = None
    domain: str | None = None
    tunnels: bool = False
    note: str = ""
    until: float | None = None
    ts: float  # when it was set

    def selectors(self) -> list[Selector]:
        if self.scope == "pair":
            return [Selector(finding=self.id, tunnels=self.tunnels)]
        client, server = (parse_range(text) if text else None for text in (self.client, self.server))
        whole = Selector(client, server, name=self.name, domain=self.domain, tunnels=self.tunnels)
        return [whole, whole._replace(server=None)] if server and self.name else [whole]

    def undoes(self, other: "Mark") -> bool:
        """Whether they are of one scope, and the other has all that this one gives."""
        parts = (
            (getattr(self, part), getattr(other, part)) for part in ("client", "server", "name", "domain")
        )
        return self.scope == other.scope and all(own in (None, others) for own, others in parts)

    def is_overtaken_by(self, row: Connection) -> bool:
        """Whether the row is new evidence against a mark that says `handled`."""
        if self.status != "handled":
            return False
        # A row of plain DNS stands for many queries, of which each is as good as a new connection.
        return row.ts > self.ts or row.last_ts > self.ts + CLOSING_S * (row.basis != "content")


class Marking(Struct, kw_only=True, forbid_unknown_fields=True):
    status: Annotated[Status, Meta(description="`open` undoes a mark.")]
    note: Annotated[str, Meta(max_length=MAX_NOTE)] | None = None
    until: Annotated[
        float | str | None, Meta(description="When it expires: an ISO date or time, or seconds since 1970.")
    ] = None
    tunnels: Annotated[bool, Meta(description="Whether a mark wider than a pair covers tunnels.")] = False

    def _mark(self, id_: str, scope: Scope, now: float, tunnels: bool, **about: str | None) -> Mark:
        until = None if self.until is None or self.until == "" else parse_time(self.until, "until")
        if until is not None and until <= now:
            raise InputError(f"until: {time_text(until)} UTC has passed")
        note, tunnels = self.note or "", tunnels or self.tunnels
        return Mark(
            id=id_, status=self.status, scope=scope, tunnels=tunnels, note=note, until=until, ts=now, **about
        )


class WideMarking(Marking, kw_only=True):
    """A mark for a server, a name or a domain."""

    client: Annotated[str | None, Meta(description="Only for this address or range.")] = None
    server: Annotated[str | None, Meta(description="An address or range; with `name`, the name's.")] = None
    name: Annotated[str | None, Meta(description="A server's name, or `*.` and a domain.")] = None
    domain: Annotated[str | None, Meta(description="The domain of a tunnel in plain DNS.")] = None

    def mark(self, now: float) -> Mark:
        if bool(self.domain) == bool(self.server or self.name):
            raise InputError("give a server, a name (with or without its server), or a domain")
        if self.domain and not self.tunnels and self.status != "open":
            raise InputError(
                "only tunnels have a domain, so a mark for a domain must say that it covers tunnels"
            )
        about = {
            "client": range_text(parse_range(self.client)) if self.client else None,
            "server": range_text(parse_range(self.server)) if self.server else None,
            "name": parse_name(self.name) if self.name else None,
            "domain": parse_name(self.domain).removeprefix(SUBDOMAINS) if self.domain else None,
        }
        scope: Scope = "domain" if self.domain else "name" if self.name else "server"
        return self._mark(sha256(encode(about)).hexdigest()[:16], scope, now, False, **about)


class FindingMarking(Marking, kw_only=True):
    """A mark for a finding, and with `scope` for all that share its server, its name or its domain."""

    scope: Scope = "pair"

    def own_mark(self, finding: Finding, proxies: Container[str], now: float) -> Mark:
        """It covers a tunnel only if the finding is one now, so DNS that becomes a tunnel is open again."""
        row = finding.example
        end, tunnels = destination_of(row, proxies), finding.verdict == "tunnel"
        about = {"client": row.client_ip, "server": end.address, "name": end.name, "domain": row.domain}
        return self._mark(finding.id, "pair", now, tunnels, **about)

    def wide_mark(self, own: Mark) -> Mark | None:
        if self.scope == "pair":
            return None
        if not getattr(own, self.scope):
            lacks = "no server address that can be believed" if self.scope == "server" else f"no {self.scope}"
            raise InputError(f"scope: this finding has {lacks}")
        return WideMarking(
            status=self.status,
            note=self.note,
            until=self.until,
            tunnels=self.tunnels,
            server=own.server,
            name=own.name if self.scope == "name" else None,
            domain=own.domain if self.scope == "domain" else None,
        ).mark(own.ts)


class MarkList(Struct):
    """The latest first."""

    marks: list[Mark]


class Marks:
    """Where several cover the same connection, the one that was set last counts."""

    def __init__(self, marks: Iterable[Mark] = (), proxies: Container[str] = ()) -> None:
        self.all = sorted(marks, key=_precedence, reverse=True)
        self.proxies = proxies
        self._matcher = Matcher((selector, mark) for mark in self.all for selector in mark.selectors())

    def of_row(self, row: Connection, now: float) -> Mark | None:
        standing = (mark for mark in self._covering(row, now) if not mark.is_overtaken_by(row))
        return max(standing, key=_precedence, default=None)

    def of_finding(self, finding: Finding, now: float) -> Mark | None:
        """A mark by name closes a finding only if the client has used no other name for that server."""
        if not (self._matcher and finding.periods):
            return None
        marks = [self.of_row(row, now) for row in finding.representatives()]
        return None if None in marks else min(filter(None, marks), key=lambda mark: mark.status != "open")

    def closes(self, finding: Finding, now: float) -> bool:
        mark = self.of_finding(finding, now)
        return mark is not None and mark.status != "open"

    def says_false(self, finding: Finding, now: float) -> bool:
        mark = self.of_finding(finding, now)
        return mark is not None and mark.status == "false"

    def handled_at(self, finding: Finding, now: float) -> float:
        """When it was last marked `handled`, whatever has happened since; 0 if never."""
        covering = self._covering(finding.example, now)
        return max((mark.ts for mark in covering if mark.status == "handled"), default=0)

    def row(self, finding: Finding, now: float) -> FindingRow:
        row = finding.row()
        if mark := self.of_finding(finding, now):
            row.status, row.note, row.until, row.mark_id = mark.status, mark.note, mark.until, mark.id
        return row

    def _covering(self, row: Connection, now: float) -> list[Mark]:
        covering = self._matcher.covering(row, self.proxies) if self._matcher else ()
        return [mark for mark in covering if mark.until is None or now < mark.until]


def label_of(status: Status, verdict: Verdict, *, known_resolver: bool) -> "Label | None":
    """What a mark teaches about its finding's connections.

    What goes to a known resolver is DNS whatever a mark says: to learn otherwise would hide real DNS.
    """
    if status == "open":
        return None
    if status != "false":
        return "tunnel" if verdict == "tunnel" else "dns"
    if not known_resolver:
        return "other"
    return "dns" if verdict == "tunnel" else None


def is_known_resolver(row: Connection | FindingRow) -> bool:
    return bool(row.listed) or row.server_port == DNS_PORT or row.basis not in ("model", "name")


def _precedence(mark: Mark) -> tuple[float, bool]:
    return mark.ts, mark.scope == "pair"

"""A finding: a client, a server or a domain, and what passed between them.

The scan's table, the report, the page, alerts and exports all show this one thing.
"""

from collections.abc import Hashable, Iterable
from hashlib import sha256
from typing import Literal, NamedTuple, get_args

from msgspec import Struct
from msgspec.structs import replace

from dohwatch.detect.excerpt import Excerpt, keep
from dohwatch.detect.report import Report, ScanCoverage
from dohwatch.detect.result import FOUND, Basis, Connection, Protocol, Transport, Verdict
from dohwatch.detect.sample import records_behind, records_of

Severity = Literal["high", "medium", "low"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
Status = Literal["open", "handled", "false", "sanctioned"]
STATUSES: tuple[Status, ...] = get_args(Status)

MAX_COMMUNITY_IDS = 256  # for each verdict of a finding: half are its first, and half its latest
MAX_NAMES = 16
MAX_OWNERS = 8
MAX_GROUPS = 50_000  # of each verdict, so that a flood of one cannot push out another
MAX_FINDINGS = 20_000  # in a summary

_WORST_FIRST: tuple[Verdict, ...] = (*FOUND, "undecided", "other")


class Owner(Struct, frozen=True, gc=False):
    """Who held a connection on the agent's own machine. The last three need the permission to see them."""

    uid: int
    user: str | None
    pid: int | None = None
    process: str | None = None
    executable: str | None = None

    def __str__(self) -> str:
        user = f"user {self.user}" if self.user else f"uid {self.uid}"
        return user if self.pid is None else f"{self.process} (pid {self.pid}, {user})"


class Period(Struct, gc=False):
    """An entry of a finding's timeline: its connections of one verdict."""

    verdict: Verdict
    first_ts: float
    last_ts: float
    connections: int
    bytes_up: int
    bytes_down: int
    community_ids: list[str]
    last_start_ts: float = 0.0  # when its latest connection began
    owners: list[Owner] = []

    def add_owner(self, owner: Owner) -> None:
        """A program that is started again and again keeps one entry, with its latest pid."""
        same = (at for at, each in enumerate(self.owners) if replace(each, pid=owner.pid) == owner)
        if (at := next(same, len(self.owners))) < MAX_OWNERS:
            self.owners[at : at + 1] = [owner]


class Counted(NamedTuple):
    """What an open connection has added to its finding so far."""

    verdict: Verdict
    bytes_up: int
    bytes_down: int

    @classmethod
    def of(cls, row: Connection) -> "Counted":
        return cls(row.verdict, row.bytes_up, row.bytes_down)


class FindingRow(Struct, kw_only=True, gc=False):
    """A finding as JSON.

    The counts and times are those of its worst verdict; `timeline` has the others too. The reason, the
    evidence, the probabilities, `community_id` and the records are those of its example connection.
    """

    verdict: Verdict
    protocol: Protocol | None
    client_ip: str
    server_ip: str
    server_port: int
    transport: Transport
    sni: str | None
    target: str | None
    domain: str | None
    looked_up: str | None
    vlan: int | None
    listed: bool | None
    allowed: bool
    connections: int
    bytes: int
    bytes_up: int
    bytes_down: int
    first_ts: float
    last_ts: float
    reason: str
    evidence: tuple[str, ...]
    basis: Basis
    p_dns: float | None
    p_tunnel: float | None
    community_id: str
    sizes: list[int]
    times_ms: list[int]
    alert_id: str | None  # null for connections that are not DNS
    names: list[str]
    transports: list[Transport]
    timeline: list[Period]
    records: int = 0  # of the example connection, of which `sizes` may hold only some
    suspected: bool = False
    owners: list[Owner] = []
    status: Status = "open"
    note: str = ""
    until: float | None = None  # when its mark expires
    mark_id: str | None = None  # the finding's own id, or that of a wider mark

    @property
    def severity(self) -> Severity:
        return _severity(self.verdict, self.listed)


class Finding(Struct, gc=False):
    """This is stored, so a new field needs a default."""

    id: str
    periods: dict[Verdict, Period] = {}  # empty if all its connections have turned out to be something else
    examples: dict[Verdict, Connection] = {}  # the connection that shows each verdict best
    names: list[str] = []
    transports: list[Transport] = []
    # Each different `sni` and `looked_up` of its connections. With over MAX_NAMES, some are missing.
    namings: list[tuple[str | None, str | None]] = []
    excerpts: dict[Verdict, list[Excerpt]] = {}  # to train on; only an agent keeps them

    @property
    def verdict(self) -> Verdict:
        return next(filter(self.periods.__contains__, _WORST_FIRST))

    @property
    def period(self) -> Period:
        return self.periods[self.verdict]

    @property
    def example(self) -> Connection:
        return self.examples[self.verdict]

    @property
    def connections(self) -> int:
        return sum(period.connections for period in self.periods.values())

    @property
    def severity(self) -> Severity:
        return _severity(self.verdict, self.example.listed)

    def add(self, row: Connection, before: Counted | None = None) -> None:
        """Count a connection. `before` is how it was counted last time, if it has grown or changed since."""
        if before and before.verdict != row.verdict:
            self.remove(row.community_id, before)
            before = None
        if (period := self.periods.get(row.verdict)) is None:
            period = self.periods[row.verdict] = Period(row.verdict, row.ts, row.last_ts, 0, 0, 0, [])
            before = None
        if before is None:
            period.connections += 1
            period.last_start_ts = max(period.last_start_ts, row.ts)
            if len(self.namings) <= MAX_NAMES and (row.sni, row.looked_up) not in self.namings:
                self.namings.append((row.sni, row.looked_up))
        period.bytes_up += row.bytes_up - (before.bytes_up if before else 0)
        period.bytes_down += row.bytes_down - (before.bytes_down if before else 0)
        period.first_ts, period.last_ts = min(period.first_ts, row.ts), max(period.last_ts, row.last_ts)
        if row.community_id not in period.community_ids:
            if len(period.community_ids) == MAX_COMMUNITY_IDS:
                del period.community_ids[MAX_COMMUNITY_IDS // 2]
            period.community_ids.append(row.community_id)
        if row.sni and row.sni not in self.names and len(self.names) < MAX_NAMES:
            self.names.append(row.sni)
        if row.transport not in self.transports:
            self.transports.append(row.transport)
        if _shows_better(row, self.examples.get(row.verdict)):
            self.examples[row.verdict] = row

    def keep_records(self, row: Connection, packed: bytes) -> None:
        """Of a connection that has been added."""
        excerpt = Excerpt(row.community_id, row.sni, row.transport == "quic", packed)
        keep(self.excerpts.setdefault(row.verdict, []), excerpt)

    def remove(self, community_id: str, counted: Counted) -> None:
        """Take back a connection whose verdict did not last."""
        if (period := self.periods.get(counted.verdict)) is None:
            return
        period.connections -= 1
        period.bytes_up = max(period.bytes_up - counted.bytes_up, 0)
        period.bytes_down = max(period.bytes_down - counted.bytes_down, 0)
        if community_id in period.community_ids:
            period.community_ids.remove(community_id)
        kept = [each for each in self.excerpts.pop(counted.verdict, ()) if each.community_id != community_id]
        if not period.connections:
            del self.periods[counted.verdict], self.examples[counted.verdict]
        elif kept:
            self.excerpts[counted.verdict] = kept

    def representatives(self) -> list[Connection]:
        """A rule that covers all these rows covers the finding: one for each name, with the latest times."""
        example, period = self.example, self.period
        namings = [*self.namings, (None, None)] if len(self.namings) > MAX_NAMES else self.namings
        return [
            replace(example, sni=sni, looked_up=looked_up, ts=period.last_start_ts, last_ts=period.last_ts)
            for sni, looked_up in namings
        ]

    def row(self) -> FindingRow:
        example, period = self.example, self.period
        sizes, times_ms = records_of(example.sample or b"")
        return FindingRow(
            **{field: getattr(example, field) for field in _FROM_EXAMPLE},
            connections=period.connections,
            bytes=period.bytes_up + period.bytes_down,
            bytes_up=period.bytes_up,
            bytes_down=period.bytes_down,
            first_ts=period.first_ts,
            last_ts=period.last_ts,
            sizes=sizes,
            times_ms=times_ms,
            records=records_behind(example.sample or b""),
            alert_id=self.id if self.verdict in FOUND else None,
            owners=period.owners,
            names=self.names,
            transports=self.transports,
            timeline=sorted(self.periods.values(), key=lambda each: each.first_ts),
            status="sanctioned" if example.allowed else "open",
        )


_FROM_EXAMPLE = (
    *("verdict", "protocol", "client_ip", "server_ip", "server_port", "transport", "sni", "target", "domain"),
    *("looked_up", "vlan", "listed", "allowed", "reason", "evidence", "basis", "p_dns", "p_tunnel"),
    *("community_id", "suspected"),
)


class Summary(Struct):
    """Findings, the most urgent first. `left_out` counts the connections of those that did not fit."""

    findings: list[FindingRow]
    left_out: int
    coverage: ScanCoverage | None


class GroupLimit:
    """Admits the rows of the first `MAX_GROUPS` groups of each verdict, and counts the others."""

    def __init__(self) -> None:
        self.left_out = 0
        self._admitted: set[Hashable] = set()
        self._room = dict.fromkeys(_WORST_FIRST, MAX_GROUPS)

    def admits(self, group: Hashable, verdict: Verdict) -> bool:
        if group in self._admitted:
            return True
        if not self._room[verdict]:
            self.left_out += 1
            return False
        self._room[verdict] -= 1
        self._admitted.add(group)
        return True


class Findings:
    """A scan's rows, by client and server. Those that are not DNS are told apart by name and verdict too."""

    def __init__(self, rows: Iterable[Connection] = ()) -> None:
        self.connections = 0
        self._findings: dict[str, Finding] = {}
        self._limit = GroupLimit()
        for row in rows:
            self.add(row)

    def add(self, row: Connection) -> None:
        self.connections += 1
        key = _ends(row) if row.verdict in FOUND else f"{_ends(row)} {row.sni} {row.verdict}"
        if (finding := self._findings.get(key)) is None:
            if not self._limit.admits(key, row.verdict):
                return
            finding = self._findings[key] = Finding(finding_id(row))
        finding.add(row)

    def ranked(self) -> list[Finding]:
        """Within a verdict, resolvers that no list knows come first: other tools miss them."""

        def rank(finding: Finding) -> tuple[int, bool, int]:
            verdict = finding.verdict
            listed, connections = finding.examples[verdict].listed, finding.periods[verdict].connections
            return _WORST_FIRST.index(verdict), bool(listed), -connections

        return sorted(self._findings.values(), key=rank)

    def summary(self, coverage: ScanCoverage | None) -> Summary:
        shown = self.ranked()[:MAX_FINDINGS]
        left_out = self.connections - sum(finding.connections for finding in shown)
        return Summary([finding.row() for finding in shown], left_out, coverage)


def finding_id(row: Connection) -> str:
    """The same on every agent and in every release. The server's name is no part: a client could vary it."""
    return sha256(_ends(row).encode()).hexdigest()[:16]


def summarise(report: Report) -> Summary:
    return Findings(report.results).summary(report.coverage)


def _severity(verdict: Verdict, listed: bool | None) -> Severity:
    return "high" if verdict == "tunnel" else "low" if listed else "medium"


def _ends(row: Connection) -> str:
    if row.domain:  # a tunnel in plain DNS is the same through any resolver
        return f"{row.segment} {row.client_ip} domain {row.domain}"
    return f"{row.segment} {row.client_ip} {row.server_ip} {row.server_port} {row.target or ''}"


def _shows_better(row: Connection, shown: Connection | None) -> bool:
    if shown is None:
        return True
    if row.allowed != shown.allowed:  # or one sanctioned connection would vouch for the others
        return shown.allowed
    if shown.sni and not row.sni:  # without its name, a known resolver would seem unknown
        return False
    return row.community_id == shown.community_id or _weight(row) > _weight(shown)


def _weight(row: Connection) -> tuple[bool, float, int]:
    """Of connections that the model is about equally sure of, the longest shows most."""
    return bool(row.sni), round((row.p_tunnel if row.verdict == "tunnel" else row.p_dns) or 0, 2), row.records

"""The tables that hold findings, and the queries on them. Each filter has an index."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from math import inf
from socket import AF_INET, AF_INET6, inet_pton
from typing import NamedTuple

from msgspec.json import Decoder, encode

from dohwatch.detect.finding import SEVERITIES, STATUSES, Finding, FindingRow, Severity, Status, Summary
from dohwatch.detect.finding_filter import FindingFilter
from dohwatch.detect.marks import Mark, Marks
from dohwatch.detect.matching import SUBDOMAINS, Network, destination_of, parse_range
from dohwatch.monitor.alerts.tracker import TrackedFinding

SCHEMA = (
    # `shown` is a FindingRow, kept ready so that a long answer takes next to no work in Python.
    "CREATE TABLE findings (number INTEGER PRIMARY KEY, id TEXT UNIQUE, tracked TEXT, shown TEXT)",
    # What filters read. `rank` orders by status and then severity, and `span` is one of _SPANS.
    """CREATE TABLE listing (number INTEGER PRIMARY KEY, rank INTEGER, first_ts REAL, last_ts REAL, span REAL,
        connections INTEGER, client BLOB, server BLOB, target BLOB)""",
    "CREATE INDEX by_rank ON listing (rank, last_ts DESC, connections)",
    "CREATE INDEX by_span ON listing (span, last_ts)",
    "CREATE INDEX by_client ON listing (client)",
    "CREATE INDEX by_server ON listing (server)",
    "CREATE INDEX by_target ON listing (target) WHERE target IS NOT NULL",
    "CREATE TABLE community_ids (id TEXT, number INTEGER, PRIMARY KEY (id, number)) WITHOUT ROWID",
    "CREATE TABLE totals (rank INTEGER PRIMARY KEY, findings INTEGER, connections INTEGER)",
    """CREATE TRIGGER listed AFTER INSERT ON listing BEGIN
        INSERT INTO totals VALUES (new.rank, 1, new.connections)
        ON CONFLICT (rank) DO UPDATE SET findings = findings + 1, connections = connections + new.connections;
    END""",
    """CREATE TRIGGER unlisted AFTER DELETE ON listing BEGIN
        UPDATE totals SET findings = findings - 1, connections = connections - old.connections
        WHERE rank = old.rank;
    END""",
)

# Findings are indexed by the least of these that is longer than they lasted. One that began before some
# time has then ended before that time plus its span, which bounds the search.
_SPANS = (*(4.0**power for power in range(3, 14)), inf)
_BY_HOST = " UNION ALL ".join(
    f"SELECT number FROM listing WHERE {end} BETWEEN :low AND :high" for end in ("client", "server", "target")
)
_BY_TIME = f"""SELECT number FROM (VALUES {", ".join(f"({span})" for span in _SPANS[:-1])}, (9e999))
    CROSS JOIN listing ON span = column1 AND last_ts BETWEEN :since AND :until + column1"""

decode_tracked = Decoder(TrackedFinding).decode
_decode_row = Decoder(FindingRow).decode


class Selection(NamedTuple):
    findings: list[bytes]  # each a FindingRow as JSON
    left_out: int

    def encoded(self) -> bytes:
        """A `Summary`. Unlike an encoder, `join` lets other threads run while it copies many megabytes."""
        head, tail = encode(Summary([], self.left_out, None)).split(b"[]")
        pieces = [b","] * (2 * len(self.findings) - 1)
        pieces[::2] = self.findings
        return b"".join([head, b"[", *pieces, b"]", tail])

    def decoded(self) -> Summary:
        return Summary(list(map(_decode_row, self.findings)), self.left_out, None)


class FindingTables:
    """Within one transaction."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def everything(self) -> list[TrackedFinding]:
        return [decode_tracked(text) for (text,) in self._database.execute("SELECT tracked FROM findings")]

    def with_statuses(self, *, marked_only: bool) -> list[tuple[Finding, Status]]:
        query = "SELECT tracked, rank FROM listing JOIN findings USING (number) WHERE rank >= ?"
        rows = self._database.execute(query, [len(SEVERITIES) * marked_only])
        return [(decode_tracked(text).finding, STATUSES[rank // len(SEVERITIES)]) for text, rank in rows]

    def get(self, id_: str) -> Finding | None:
        found = self._database.execute("SELECT tracked FROM findings WHERE id = ?", [id_]).fetchone()
        return decode_tracked(found[0]).finding if found else None

    def put(self, id_: str, tracked: bytes | None, marks: Marks, now: float) -> None:
        """`tracked` is the finding as JSON, or None if it is gone."""
        run, finding = self._database.execute, decode_tracked(tracked).finding if tracked else Finding(id_)
        row = _row(finding, marks, now)
        texts = (tracked or b"").decode(), _shown(row)
        before, after = set[str](), _community_ids(finding)
        if stored := run("SELECT number, tracked FROM findings WHERE id = ?", [id_]).fetchone():
            number, before = stored[0], _community_ids(decode_tracked(stored[1]).finding)
            run("UPDATE findings SET tracked = ?, shown = ? WHERE number = ?", [*texts, number])
        else:
            number = run("INSERT INTO findings VALUES (NULL, ?, ?, ?)", [id_, *texts]).lastrowid
        for each in before - after:
            run("DELETE FROM community_ids WHERE id = ? AND number = ?", [each, number])
        for each in after - before:
            run("INSERT INTO community_ids VALUES (?, ?)", [each, number])
        self._list(number, finding, row)
        if tracked is None:
            run("DELETE FROM findings WHERE number = ?", [number])

    def relist(self, mark: Mark | None, marks: Marks, now: float) -> None:
        """Give a new status to the findings that this mark may cover, or to all."""
        for number, text in self._near(mark).fetchall():
            row = _row(finding := decode_tracked(text).finding, marks, now)
            self._database.execute("UPDATE findings SET shown = ? WHERE number = ?", [_shown(row), number])
            self._list(number, finding, row)

    def open_counts(self) -> dict[Severity, int]:
        counts = self._database.execute("SELECT rank, findings FROM totals WHERE rank < ?", [len(SEVERITIES)])
        return {SEVERITIES[rank]: count for rank, count in counts}

    def select(self, wanted: FindingFilter) -> Selection:
        """By status, then by severity, and then the latest first."""
        ranks = (_rank(status, severity) for status in wanted.status for severity in SEVERITIES)
        of_status = f"rank IN ({', '.join(map(str, ranks))})"
        values = {
            "since": -inf if wanted.since is None else wanted.since,
            "until": inf if wanted.until is None else wanted.until,
            "community_id": wanted.community_id,
            "limit": wanted.limit or -1,
            **(_bounds(wanted.host) if wanted.host else {}),
        }
        matching = f"{_source(wanted)} AND {of_status}"
        query = f"""SELECT rank, -last_ts, connections, CAST(shown AS BLOB) FROM (
            SELECT number, rank, last_ts, connections FROM {matching} ORDER BY rank, last_ts DESC LIMIT :limit
        ) CROSS JOIN findings USING (number)"""
        rows = self._database.execute(query, values).fetchall()
        rows.sort(key=lambda row: row[:2])  # which SQL does not promise of a subquery's rows
        left_out = 0
        if len(rows) == wanted.limit:
            everything = wanted._replace(status=STATUSES, limit=None) == FindingFilter()
            counted = f"totals WHERE {of_status}" if everything else matching
            (total,) = self._database.execute(f"SELECT sum(connections) FROM {counted}", values).fetchone()
            left_out = total - sum(row[2] for row in rows)
        return Selection([row[3] for row in rows], left_out)

    def _list(self, number: int, finding: Finding, row: FindingRow | None) -> None:
        run = self._database.execute
        run("DELETE FROM listing WHERE number = ?", [number])
        if row is None:
            return
        first = min(period.first_ts for period in row.timeline)
        last = max(period.last_ts for period in row.timeline)
        span = next(span for span in _SPANS if last - first < span)
        target = destination_of(finding.example, [row.server_ip]).address if row.target else None
        hosts = (host and _key(host) for host in (row.client_ip, row.server_ip, target))
        rank = _rank(row.status, finding.severity)
        values = number, rank, first, last, span, finding.connections, *hosts
        run("INSERT INTO listing VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", values)

    def _near(self, mark: Mark | None) -> sqlite3.Cursor:
        def where(condition: str, **values: str | bytes) -> sqlite3.Cursor:
            return self._database.execute(f"SELECT number, tracked FROM findings WHERE {condition}", values)

        if mark is None:
            return where("1")
        if mark.scope == "pair":
            return where("id = :id", id=mark.id)
        if word := mark.name or mark.domain:
            return where("instr(lower(tracked), :word)", word=word.removeprefix(SUBDOMAINS))
        return where(f"number IN ({_BY_HOST})", **_bounds(parse_range(str(mark.server))))


def select_in_memory(
    findings: Mapping[str, bytes | None], wanted: FindingFilter, marks: Marks, now: float
) -> Summary:
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(";".join(SCHEMA))
        tables = FindingTables(database)
        for id_, tracked in findings.items():
            tables.put(id_, tracked, marks, now)
        return tables.select(wanted).decoded()


def joined(parts: list[Summary], limit: int | None) -> Summary:
    """Several selections as one, in the order that each has."""

    def urgency(row: FindingRow) -> tuple[int, float]:
        return _rank(row.status, row.severity), -max(period.last_ts for period in row.timeline)

    rows = sorted((row for part in parts for row in part.findings), key=urgency)
    shown = rows[:limit]
    cut = sum(period.connections for row in rows[len(shown) :] for period in row.timeline)
    return Summary(shown, cut + sum(part.left_out for part in parts), None)


def _source(wanted: FindingFilter) -> str:
    """The table and a condition, with the index chosen here: SQLite would need statistics to choose well."""
    searches = [
        *["SELECT number FROM community_ids WHERE id = :community_id"] * bool(wanted.community_id),
        *[_BY_HOST] * bool(wanted.host),
    ] or [_BY_TIME] * (wanted.until is not None)
    if not searches:
        return "listing INDEXED BY by_rank WHERE last_ts >= :since"
    found = " AND ".join(f"number IN ({search})" for search in searches)
    return f"listing NOT INDEXED WHERE {found} AND last_ts >= :since AND first_ts <= :until"


def _rank(status: str, severity: Severity) -> int:
    return STATUSES.index(status) * len(SEVERITIES) + SEVERITIES.index(severity)


def _row(finding: Finding, marks: Marks, now: float) -> FindingRow | None:
    return marks.row(finding, now) if finding.periods else None


def _shown(row: FindingRow | None) -> str | None:
    return encode(row).decode() if row else None


def _key(address: str) -> bytes:
    """The IP version, and the address without any zone."""
    version, family = (6, AF_INET6) if ":" in address else (4, AF_INET)
    return bytes([version]) + inet_pton(family, address.partition("%")[0])


def _bounds(network: Network) -> dict[str, bytes]:
    return {"low": _key(str(network.network_address)), "high": _key(str(network.broadcast_address))}


def _community_ids(finding: Finding) -> set[str]:
    def each() -> Iterator[str]:
        for verdict, period in finding.periods.items():
            yield from period.community_ids
            yield finding.examples[verdict].community_id

    return set(each())

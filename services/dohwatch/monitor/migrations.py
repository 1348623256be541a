"""Brings a findings store of an earlier format up to date."""

import sqlite3

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from dohwatch.detect.excerpt import pack_records
from dohwatch.detect.finding import Finding, Period
from dohwatch.detect.marks import Marks
from dohwatch.detect.result import Connection, Verdict
from dohwatch.detect.sample import records_of
from dohwatch.monitor.alerts.tracker import Event, PendingAlert, TrackedFinding
from dohwatch.monitor.finding_tables import FindingTables


class _PairOfFormat1(Struct):
    id: str
    telling: Connection
    sample: bytes
    vlan: int
    first_ts: float
    last_ts: float
    connections: int = 0
    tunnels: int = 0
    told: Verdict | None = None
    told_at: float = 0.0
    due: Event | None = None


def migrate_format_1(database: sqlite3.Connection) -> int | None:
    """Format 1 kept one connection and one span of time for each pair, and counted no bytes.

    Fills the tables of format 2, and returns the day up to which the pool has aged.
    """
    tables, marks = FindingTables(database), Marks()
    for (text,) in database.execute("SELECT json FROM pairs").fetchall():
        tracked = _tracked(msgspec.json.decode(text, type=_PairOfFormat1))
        tables.put(tracked.finding.id, msgspec.json.encode(tracked), marks, 0)
    database.execute("CREATE TABLE IF NOT EXISTS aged (day)")  # which the first save made
    day: int | None = database.execute("SELECT max(day) FROM aged").fetchone()[0]
    for table in ("pairs", "aged"):
        database.execute(f"DROP TABLE {table}")
    return day


def _tracked(pair: _PairOfFormat1) -> TrackedFinding:
    row = replace(pair.telling, last_ts=pair.last_ts, segment=pair.vlan, sample=pair.sample)
    finding = Finding(pair.id, names=[row.sni] if row.sni else [], transports=[row.transport])
    finding.namings.append((row.sni, None))
    counts: dict[Verdict, int] = {"tunnel": pair.tunnels, "dns": pair.connections - pair.tunnels}
    for verdict, count in counts.items():
        if count:
            shown = [row.community_id] if verdict == row.verdict else []
            finding.periods[verdict] = Period(
                verdict, pair.first_ts, pair.last_ts, count, 0, 0, shown, pair.last_ts
            )
            finding.examples[verdict] = replace(row, verdict=verdict)
    if pair.sample and row.verdict in finding.periods:  # its records were consecutive then
        sizes, times_ms = records_of(pair.sample)
        finding.keep_records(row, pack_records(np.array(sizes), np.array(times_ms, np.float64)))
    pending = PendingAlert(pair.due, finding.severity, row) if pair.due and finding.periods else None
    return TrackedFinding(finding, pair.last_ts, pair.told, pair.told_at, pending)

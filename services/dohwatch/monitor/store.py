"""The file in which findings, marks and pooled evidence outlast the agent.

The agent and `dohwatch findings` may use it at the same time. Whichever changes a mark also changes the
status of the findings that it covers, in the same transaction.
"""

import fcntl
import os
import secrets
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from msgspec.json import decode, encode
from msgspec.structs import replace

from dohwatch.detect.finding import Finding, FindingRow, Severity, Status
from dohwatch.detect.finding_filter import FindingFilter
from dohwatch.detect.lists import Ranges, Sanctions
from dohwatch.detect.marks import FindingMarking, Mark, Marks, WideMarking
from dohwatch.detect.matching import parse_range
from dohwatch.monitor import finding_tables
from dohwatch.monitor.alerts.tracker import TrackedFinding
from dohwatch.monitor.finding_tables import FindingTables, Selection
from dohwatch.monitor.migrations import migrate_format_1
from dohwatch_common.errors import InputError
from dohwatch_common.text.lines import quoted

if TYPE_CHECKING:
    from dohwatch.detect.pooling import Pool

FILE = "findings.sqlite"
FORMAT = 2
MAX_MARKS = 100_000

_BUSY_S = 30.0
_SCHEMA = (
    *finding_tables.SCHEMA,
    "CREATE TABLE marks (id TEXT PRIMARY KEY, until REAL, json TEXT NOT NULL)",
    "CREATE INDEX by_expiry ON marks (until) WHERE until IS NOT NULL",
    # By name: `day`, `sanctions`, and `revision` and `marks_revision`, which are new after each change.
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value)",
    "CREATE TABLE IF NOT EXISTS pool (only INTEGER PRIMARY KEY CHECK (only = 1), tallies BLOB NOT NULL)",
    f"PRAGMA user_version = {FORMAT}",
)


class StoreError(InputError):
    """The file cannot be read or written."""


class NotFound(InputError):
    """No finding or mark has that id."""


class SavedPool(NamedTuple):
    tallies: bytes
    day: int | None  # up to which they have aged


class Overview(NamedTuple):
    revision: str
    marks: Marks
    open_counts: dict[Severity, int]


class StateFile:
    """Any thread may call it. A file that cannot be read is refused and left as it is."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE
        self._known_marks: tuple[object, Marks] = None, Marks()

    def create(self) -> None:
        """Unless it exists. It appears whole, so an empty file can only be one that has lost its contents."""
        draft = self.path.with_suffix(".new")
        with self._explained(), ExitStack() as stack:
            stack.callback(os.close, folder := os.open(self.path.parent, os.O_RDONLY))
            fcntl.flock(folder, fcntl.LOCK_EX)
            if self.path.exists():
                return
            draft.unlink(missing_ok=True)
            draft.touch(0o600)  # it says who spoke to whom
            with closing(sqlite3.connect(draft)) as database:
                database.executescript(";".join(["PRAGMA page_size = 8192", "BEGIN", *_SCHEMA, "COMMIT"]))
            draft.rename(self.path)

    def load(self, pool: "Pool") -> list[TrackedFinding]:
        """Fills the pool too."""
        self.create()
        with self._transaction() as database:
            for (tallies,) in database.execute("SELECT tallies FROM pool"):
                pool.restore(tallies)
            return FindingTables(database).everything()

    def day(self) -> int | None:
        """Up to which the pool has aged, so that days on which no agent ran count too."""
        with self._transaction() as database:
            day: int | None = _fact(database, "day")
            return day

    def save(self, changed: Mapping[str, bytes | None], pool: SavedPool | None, now: float) -> None:
        """All or nothing. Each finding is given as JSON, or as None if it is gone."""
        with self._transaction(writing=True) as database:
            tables, marks = FindingTables(database), self._marks(database)
            for id_, tracked in changed.items():
                tables.put(id_, tracked, marks, now)
            if changed:
                _set_fact(database, "revision", secrets.token_hex(8))
            # `false` and `sanctioned` also hold for a pair that comes back.
            spent = (mark for mark in marks.all if mark.status in ("open", "handled"))
            if None in changed.values():
                self._change(database, now, remove=[m for m in spent if changed.get(m.id, b"") is None])
            if pool:
                database.execute("INSERT OR REPLACE INTO pool VALUES (1, ?)", [pool.tallies])
                _set_fact(database, "day", pool.day)

    def save_sanctions(self, sanctions: Sanctions, now: float) -> None:
        """What the agent's options and its allow-list say, for commands that run without them."""
        with self._transaction(writing=True) as database:
            before = _given_sanctions(database)
            _set_fact(database, "sanctions", encode(sanctions).decode())
            if before.proxies != sanctions.proxies:  # which decide what lies behind a CONNECT
                _new_marks_revision(database)
                if (marks := self._marks(database)).all:
                    FindingTables(database).relist(None, marks, now)

    def sanctions(self, now: float) -> Sanctions:
        """Those that were saved, and those that marks add."""
        with self._current(now) as database:
            given = _given_sanctions(database)
            marks = [mark for mark in self._marks(database).all if mark.status == "sanctioned"]
        return replace(
            given,
            servers=sorted({*given.servers, *(mark.server for mark in marks if mark.server)}),
            names=sorted({*given.names, *(mark.name for mark in marks if mark.name)}),
            domains=sorted({mark.domain for mark in marks if mark.domain}),
        )

    def overview(self, now: float) -> Overview:
        with self._current(now) as database:
            counts = FindingTables(database).open_counts()
            return Overview(_fact(database, "revision") or "new", self._marks(database), counts)

    def select(self, wanted: FindingFilter, now: float) -> Selection:
        with self._current(now) as database:
            return FindingTables(database).select(wanted)

    def with_statuses(self, now: float, *, marked_only: bool) -> list[tuple[Finding, Status]]:
        with self._current(now) as database:
            return FindingTables(database).with_statuses(marked_only=marked_only)

    def finding(self, id_: str, now: float) -> FindingRow:
        with self._current(now) as database:
            return self._marks(database).row(_finding(database, id_), now)

    def mark_finding(self, id_: str, marking: FindingMarking, now: float) -> FindingRow:
        """The finding gets the status, also where the wider mark of its `scope` does not cover it."""
        with self._transaction(writing=True) as database:
            finding = _finding(database, id_)
            own = marking.own_mark(finding, self._marks(database).proxies, now)
            wide = [mark] if (mark := marking.wide_mark(own)) else []
            if marking.status == "open":
                self._change(database, now, remove=[own, *wide])
            else:
                self._change(database, now, remove=[own], add=wide)
            row = self._marks(database).row(finding, now)
            if (row.status, row.note, row.until) != (own.status, own.note, own.until) or (
                own.status != "open" and not wide
            ):
                self._change(database, now, add=[own])
            return self._marks(database).row(finding, now)

    def mark_widely(self, marking: WideMarking, now: float) -> Mark:
        """`open` removes the marks for that server, name or domain."""
        mark = marking.mark(now)
        with self._transaction(writing=True) as database:
            if mark.status != "open":
                self._change(database, now, add=[mark])
            elif undone := [each for each in self._marks(database).all if mark.undoes(each)]:
                self._change(database, now, remove=undone)
            else:
                raise NotFound(f"there is no mark for that {mark.scope}")
        return mark

    def remove_mark(self, id_: str, now: float) -> None:
        with self._transaction(writing=True) as database:
            if not (found := [mark for mark in self._marks(database).all if mark.id == id_]):
                raise NotFound(f"there is no mark {quoted(id_)}")
            self._change(database, now, remove=found)

    def _change(
        self, database: sqlite3.Connection, now: float, remove: Sequence[Mark] = (), add: Sequence[Mark] = ()
    ) -> None:
        if not (remove or add):
            return
        database.executemany("DELETE FROM marks WHERE id = ?", [[mark.id] for mark in remove])
        rows = [(mark.id, mark.until, encode(mark).decode()) for mark in add]
        database.executemany("INSERT OR REPLACE INTO marks VALUES (?, ?, ?)", rows)
        if add and database.execute("SELECT count(*) FROM marks").fetchone()[0] > MAX_MARKS:
            raise InputError(f"at most {MAX_MARKS:,} marks are kept; undo some, or use a wider one")
        _new_marks_revision(database)
        marks = self._marks(database)
        for mark in (*remove, *add):
            FindingTables(database).relist(mark, marks, now)

    def _marks(self, database: sqlite3.Connection) -> Marks:
        revision, marks = self._known_marks
        if (current := _fact(database, "marks_revision")) != revision:
            stored = (decode(text, type=Mark) for (text,) in database.execute("SELECT json FROM marks"))
            marks = Marks(stored, Ranges(map(parse_range, _given_sanctions(database).proxies)))
            self._known_marks = current, marks
        return marks

    @contextmanager
    def _current(self, now: float) -> Iterator[sqlite3.Connection]:
        """For reading, once the marks that have expired are gone."""
        expired = "SELECT json FROM marks WHERE until <= ?"
        with self._transaction() as database:
            if not database.execute(expired, [now]).fetchone():
                yield database
                return
        # A full disk must not keep findings from being read.
        with suppress(StoreError), self._transaction(writing=True) as database:
            self._change(
                database, now, [decode(text, type=Mark) for (text,) in database.execute(expired, [now])]
            )
        with self._transaction() as database:
            yield database

    @contextmanager
    def _transaction(self, *, writing: bool = False) -> Iterator[sqlite3.Connection]:
        uri = f"{self.path.absolute().as_uri()}?mode=rw"
        with self._explained(), closing(sqlite3.connect(uri, _BUSY_S, uri=True)) as database, database:
            database.execute("PRAGMA temp_store = MEMORY")  # a container may have no folder for it
            current = _format(database) == FORMAT
            database.execute("BEGIN" if current and not writing else "BEGIN IMMEDIATE")
            if not current:
                self._upgrade(database)
            yield database

    def _upgrade(self, database: sqlite3.Connection) -> None:
        if (found := _format(database)) == 1:
            for statement in _SCHEMA:
                database.execute(statement)
            _set_fact(database, "day", migrate_format_1(database))
        elif found == 0:
            raise StoreError(f"{self.path} has lost its contents; restore it, or remove it to start afresh")
        elif found != FORMAT:
            raise StoreError(f"{self.path} has format {found}; this dohwatch reads formats up to {FORMAT}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error, msgspec.DecodeError) as error:
            raise StoreError(f"{self.path} cannot be used: {error}") from None


def _format(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _finding(database: sqlite3.Connection, id_: str) -> Finding:
    finding = FindingTables(database).get(id_)
    if finding is None or not finding.periods:
        raise NotFound(f"there is no finding {quoted(id_)}")
    return finding


def _fact(database: sqlite3.Connection, name: str) -> Any:
    return database.execute("SELECT max(value) FROM facts WHERE name = ?", [name]).fetchone()[0]


def _set_fact(database: sqlite3.Connection, name: str, value: str | int | None) -> None:
    database.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", [name, value])


def _given_sanctions(database: sqlite3.Connection) -> Sanctions:
    return decode(_fact(database, "sanctions") or "{}", type=Sanctions)


def _new_marks_revision(database: sqlite3.Connection) -> None:
    for name in ("revision", "marks_revision"):
        _set_fact(database, name, secrets.token_hex(8))

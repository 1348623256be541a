"""The file in which findings and pooled evidence outlast the agent."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from dohwatch.detect.pooling import Pool
from dohwatch.monitor.alerts.tracker import TrackedFinding
from dohwatch.monitor.migrations import migrate_format_1
from dohwatch_common.errors import InputError

FILE = "findings.sqlite"
FORMAT = 2

_SCHEMA = f"""
BEGIN;
CREATE TABLE pairs (id TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE pool (only INTEGER PRIMARY KEY CHECK (only = 1), tallies BLOB NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
# Made at the first save, so that a file of format 1 may lack it.
_AGED = "CREATE TABLE IF NOT EXISTS aged (only INTEGER PRIMARY KEY CHECK (only = 1), day INTEGER)"


class SavedPool(NamedTuple):
    tallies: bytes
    day: int | None  # up to which they have aged


class StateFile:
    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE

    def load(self, pool: Pool) -> list[TrackedFinding]:
        """Fills the pool too. A file that cannot be read is refused and left as it is."""
        with self._opened() as database, database:
            if (found := database.execute("PRAGMA user_version").fetchone()[0]) == 1:
                database.execute("BEGIN")
                migrate_format_1(database)
                database.execute(f"PRAGMA user_version = {FORMAT}")
            elif found != FORMAT:
                raise InputError(
                    f"{self._path} has format {found}; this dohwatch reads formats up to {FORMAT}"
                )
            for (tallies,) in database.execute("SELECT tallies FROM pool"):
                pool.restore(tallies)
            rows = database.execute("SELECT json FROM pairs")
            return [msgspec.json.decode(text, type=TrackedFinding) for (text,) in rows]

    def day(self) -> int | None:
        """Up to which the pool has aged, so that days on which no agent ran count too."""
        with self._opened() as database:
            if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'aged'").fetchone():
                return None
            day: int | None = database.execute("SELECT max(day) FROM aged").fetchone()[0]
            return day

    def save(self, changed: Mapping[str, bytes | None], pool: SavedPool | None) -> None:
        """All or nothing. Each pair is given as JSON, or as None if it is gone."""
        with self._opened() as database, database:
            gone = ((key,) for key, text in changed.items() if text is None)
            database.executemany("DELETE FROM pairs WHERE id = ?", gone)
            kept = ((key, text.decode()) for key, text in changed.items() if text is not None)
            database.executemany("INSERT OR REPLACE INTO pairs VALUES (?, ?)", kept)
            if pool:
                database.execute("INSERT OR REPLACE INTO pool VALUES (1, ?)", [pool.tallies])
                database.execute(_AGED)
                database.execute("INSERT OR REPLACE INTO aged VALUES (1, ?)", [pool.day])

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            self._path.touch(0o600)  # it says who spoke to whom
            with closing(sqlite3.connect(self._path)) as database:
                if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                    database.executescript(_SCHEMA)
                yield database
        except (OSError, sqlite3.Error, msgspec.DecodeError) as error:
            raise InputError(f"{self._path} cannot be used: {error}") from None

"""The file of kept connections and of corrections. The agent, `dohwatch label` and the trainer share it."""

import hashlib
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dohwatch_common.errors import InputError
from dohwatch_models.examples import Label
from dohwatch_models.features import WINDOW

FOLDER = "flows"  # within an agent's state
FILE = "flows.sqlite"
FORMAT = 1
MAX_CORRECTIONS = 1000
SIZES, TIMES = np.dtype("<i4"), np.dtype("<f4")
_BUSY_S = 10.0
# Each kind has a quarter of the room, or browsing would soon push out every connection to a resolver.
_KINDS = 4
CORRECTED = 0  # the other kinds are those of the hints


class Hint(IntEnum):
    """What a connection shows about itself."""

    NONE = 0
    MAY_BE_DNS = 1  # nothing decides, but what other connections show must not count against it
    RESOLVER = 2
    LARGE_OBJECT = 3

    @property
    def kind(self) -> int:
        return max(self, Hint.MAY_BE_DNS)


class Ends(NamedTuple):
    """What picks connections. It stays in the store: no model reads it."""

    client_ip: str | None = None
    server_ip: str | None = None
    server_port: int | None = None
    sni: str | None = None
    community_id: str | None = None

    def picks(self, connection: "Ends") -> bool:
        return all(own in (None, others) for own, others in zip(self, connection, strict=True))


class Kept(NamedTuple):
    ends: Ends
    hint: Hint
    quic: bool
    sizes: list[int]
    times_ms: list[float]  # NaN throughout if there are none

    @property
    def opening(self) -> bytes:
        """A connection that is posted twice, as flows or in a capture, must not count twice in training."""
        first = _packed(self.sizes[:WINDOW], self.times_ms[:WINDOW])
        return hashlib.blake2b(b"".join(first), digest_size=16).digest()


class Correction(NamedTuple):
    number: int
    label: Label | None  # None: leave these unlabelled
    ends: Ends
    connections: int


class CorrectedConnection(NamedTuple):
    ends: Ends
    label: Label
    correction: int | None  # its number, or None if the label is a mark's
    quic: bool
    sizes: list[int]
    times_ms: list[float]


_ENDS = "client_ip TEXT, server_ip TEXT, server_port INTEGER, sni TEXT, community_id TEXT"
_PICKS = ", ".join(Ends._fields)
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS corrections (id INTEGER PRIMARY KEY AUTOINCREMENT, label TEXT, {_ENDS});
CREATE TABLE IF NOT EXISTS connections (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    correction INTEGER,
    kind INTEGER AS (iif(correction IS NULL, max(hint, {Hint.MAY_BE_DNS}), {CORRECTED})),
    hint INTEGER NOT NULL, {_ENDS}, quic INTEGER NOT NULL,
    opening BLOB NOT NULL UNIQUE, sizes BLOB NOT NULL, times_ms BLOB NOT NULL
);
-- A long connection opens anew in each rotated capture, and after each restart of the agent.
CREATE UNIQUE INDEX IF NOT EXISTS once ON connections (community_id);
CREATE INDEX IF NOT EXISTS by_kind ON connections (kind, id);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_PICKED = " AND ".join(f"(fix.{end} IS NULL OR fix.{end} = connections.{end})" for end in Ends._fields)
_LATEST = f"UPDATE connections SET correction = (SELECT max(id) FROM corrections AS fix WHERE {_PICKED})"


@contextmanager
def opened(folder: Path) -> Iterator[sqlite3.Connection]:
    """One transaction."""
    path = folder / FILE
    if not path.is_file():
        raise InputError(f"there is no store of flows in {folder}: start the agent with --keep-flows")
    with _connected(path) as database, database:
        if (found := database.execute("PRAGMA user_version").fetchone()[0]) != FORMAT:
            raise InputError(f"{path} has format {found}; this dohwatch reads format {FORMAT}")
        yield database


def create(folder: Path) -> None:
    """Make the store unless it is there, and close it to other users: it says who spoke to whom."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    os.close(os.open(folder / FILE, os.O_CREAT | os.O_RDWR, 0o600))  # SQLite's side files copy the mode
    with _connected(folder / FILE) as database:
        if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            database.execute("PRAGMA journal_mode = WAL")  # so that a reader never holds the agent up
            database.executescript(_SCHEMA)
    with opened(folder):
        (folder / FILE).chmod(0o600)


def keep(folder: Path, connections: Iterable[Kept], capacity: int) -> int:
    """Add those that are not there yet, and return their number. The oldest of each kind make room."""
    with opened(folder) as database:
        last = database.execute("SELECT coalesce(max(id), 0) FROM connections").fetchone()[0]
        added = database.executemany(
            f"INSERT OR IGNORE INTO connections ({_PICKS}, hint, quic, opening, sizes, times_ms) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            map(_row, connections),
        ).rowcount
        database.execute(f"{_LATEST} WHERE id > ?", [last])
        for kind in range(_KINDS):
            database.execute(
                "DELETE FROM connections WHERE kind = :kind AND id <= "
                "(SELECT id FROM connections WHERE kind = :kind ORDER BY id DESC LIMIT 1 OFFSET :room)",
                {"kind": kind, "room": room_of(kind, capacity)},
            )
        return added


def room_of(kind: int, capacity: int) -> int:
    return (capacity + kind) // _KINDS


def identities(folder: Path) -> Iterator[tuple[int, str | bytes]]:
    """Each connection's kind, with its Community ID or else its opening. The oldest come first."""
    with opened(folder) as database:
        yield from database.execute(
            "SELECT kind, coalesce(community_id, opening) FROM connections ORDER BY id"
        )


def picks(folder: Path) -> list[Ends]:
    """What each correction applies to."""
    with opened(folder) as database:
        return list(map(Ends._make, database.execute(f"SELECT {_PICKS} FROM corrections")))


def correct(folder: Path, label: Label | None, ends: Ends) -> Correction:
    """Label the connections, kept or yet to come, that match every end given. The latest correction wins."""
    with opened(folder) as database:
        if database.execute("SELECT count(*) FROM corrections").fetchone()[0] >= MAX_CORRECTIONS:
            raise InputError(f"a store holds at most {MAX_CORRECTIONS:,} corrections: remove some")
        number = database.execute(
            f"INSERT INTO corrections (label, {_PICKS}) VALUES (?, ?, ?, ?, ?, ?)", (label, *ends)
        ).lastrowid
        assert number is not None
        picked = database.execute(
            f"UPDATE connections SET correction = fix.id FROM corrections AS fix "
            f"WHERE fix.id = ? AND {_PICKED}",
            [number],
        )
        return Correction(number, label, ends, picked.rowcount)


def withdraw(folder: Path, number: int) -> None:
    with opened(folder) as database:
        if not database.execute("DELETE FROM corrections WHERE id = ?", [number]).rowcount:
            raise InputError(f"there is no correction {number}")
        database.execute(f"{_LATEST} WHERE correction = ?", [number])


def corrections(folder: Path) -> list[Correction]:
    with opened(folder) as database:
        counts = dict(
            database.execute(
                f"SELECT correction, count(*) FROM connections WHERE kind = {CORRECTED} GROUP BY 1"
            )
        )
        rows = database.execute(f"SELECT id, label, {_PICKS} FROM corrections ORDER BY id")
        return [
            Correction(number, label, Ends(*ends), counts.get(number, 0)) for number, label, *ends in rows
        ]


def _row(kept: Kept) -> tuple[object, ...]:
    return *kept.ends, kept.hint, kept.quic, kept.opening, *_packed(kept.sizes, kept.times_ms)


def _packed(sizes: list[int], times_ms: list[float]) -> tuple[bytes, bytes]:
    return np.array(sizes, SIZES).tobytes(), np.array(times_ms, TIMES).tobytes()


@contextmanager
def _connected(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path, _BUSY_S, isolation_level="IMMEDIATE")) as database:
            database.execute("PRAGMA secure_delete = ON")  # what has made room is gone, not just unlisted
            yield database
    except sqlite3.Error as error:
        raise InputError(f"{path} cannot be used: {error}") from None

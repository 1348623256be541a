"""The file in which alerts wait until their receivers have taken them."""

import logging
import sqlite3
import threading
from collections import Counter, deque
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from dohwatch_common.errors import InputError

FILE = "outbox.sqlite"
FORMAT = 1

_SCHEMA = f"""
BEGIN;
CREATE TABLE waiting (number INTEGER PRIMARY KEY, receiver TEXT NOT NULL, alert BLOB NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""

log = logging.getLogger(__name__)


class _Entry(NamedTuple):
    number: int
    receiver: str
    alert: bytes  # as JSON


class Outbox:
    """A queue for each receiver, for any thread.

    The queues are in memory and the file follows them, so that a full disk stops no alert from going out.
    """

    def __init__(self, folder: Path | None) -> None:
        """A file that cannot be read is refused and left as it is. Without a folder, nothing is kept."""
        self._path = folder / FILE if folder else None
        try:
            self._database = _opened(self._path)
            rows = self._database.execute("SELECT number, receiver, alert FROM waiting ORDER BY number")
            stored = [_Entry(*row) for row in rows]
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"{self._path} cannot be used: {error}") from None
        self._queues: dict[str, deque[_Entry]] = {}
        for entry in stored:
            self._queue(entry.receiver).append(entry)
        self._last_number = stored[-1].number if stored else 0
        self._to_insert: dict[int, _Entry] = {}
        self._to_delete: list[int] = []
        self._changed = threading.Condition()
        self._closed = self._failing = False

    def waiting(self) -> Counter[str]:
        """It takes no lock, so a slow disk cannot hold up a status."""
        return Counter({receiver: len(queue) for receiver, queue in list(self._queues.items())})

    def add(self, alerts: Iterable[tuple[str, bytes]]) -> None:
        """Each is for one receiver. They are on the disk when this returns, unless the disk refuses them."""
        with self._changed:
            for receiver, alert in alerts:
                self._last_number += 1
                entry = self._to_insert[self._last_number] = _Entry(self._last_number, receiver, alert)
                self._queue(receiver).append(entry)
            self._write()
            self._changed.notify_all()

    def first(self, receiver: str) -> bytes | None:
        """Waits for the receiver's oldest alert, which stays in its queue. None once the outbox is closed."""
        with self._changed:
            queue = self._queue(receiver)
            self._changed.wait_for(lambda: queue or self._closed)
            return None if self._closed else queue[0].alert

    def remove_first(self, receiver: str) -> None:
        with self._changed:
            if self._closed:  # it stays in the file, and is sent again after the restart
                return
            number = self._queues[receiver].popleft().number
            if self._to_insert.pop(number, None) is None:
                self._to_delete.append(number)
            self._write()
            self._changed.notify_all()

    def catch_up(self) -> None:
        """Write what the disk refused before."""
        with self._changed:
            self._write()

    def close(self, receivers: Iterable[str], seconds: float) -> None:
        """Give these receivers so long to take what is left."""
        with self._changed:
            queues = {receiver: self._queue(receiver) for receiver in receivers}
            self._changed.wait_for(lambda: not any(queues.values()), seconds)
            self._write()
            for receiver, queue in queues.items():
                lost = sum(not self._path or entry.number in self._to_insert for entry in queue)
                if lost:
                    log.error("%s: %d alerts are lost, being neither delivered nor saved", receiver, lost)
                if len(queue) > lost:
                    log.warning("%s: %d alerts are kept for the next start", receiver, len(queue) - lost)
            self._closed = True
            self._database.close()
            self._changed.notify_all()

    def _queue(self, receiver: str) -> deque[_Entry]:
        return self._queues.setdefault(receiver, deque())

    def _write(self) -> None:
        if self._closed or not (self._to_insert or self._to_delete):
            return
        database = self._database
        try:
            # A deletion need not wait for the disk: if a power cut undoes it, an alert only arrives twice.
            database.execute(f"PRAGMA synchronous = {'FULL' if self._to_insert else 'NORMAL'}")
            with database:
                database.executemany("DELETE FROM waiting WHERE number = ?", zip(self._to_delete))
                database.executemany(
                    "INSERT OR REPLACE INTO waiting VALUES (?, ?, ?)", self._to_insert.values()
                )
        except sqlite3.Error as error:
            if not self._failing:
                log.error("%s cannot be written: %s; alerts wait in memory", self._path, error)
            self._failing = True
        else:
            self._to_insert, self._to_delete, self._failing = {}, [], False


def _opened(path: Path | None) -> sqlite3.Connection:
    if path:
        path.touch(0o600)  # it says who spoke to whom
    database = sqlite3.connect(path or ":memory:", check_same_thread=False)
    # The log then needs no shared-memory file, which could not be made on a full disk.
    database.execute("PRAGMA locking_mode = EXCLUSIVE")
    if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
        database.executescript(_SCHEMA)
    if (found := database.execute("PRAGMA user_version").fetchone()[0]) != FORMAT:
        database.close()
        raise InputError(f"{path} has format {found}; this dohwatch reads format {FORMAT}")
    database.execute("PRAGMA journal_mode = WAL")
    return database

"""What each run of `federate` has spent, and on which connections, so that later runs continue its ledger."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from dohwatch.datasets.federated import fingerprints
from dohwatch.runtime.state import NoDefaultFolder, default_folder
from dohwatch_models.features import Ints
from dohwatch_models.federated import durable
from dohwatch_models.federated.ledger import History, Spending
from dohwatch_models.federated.records import Labelled

FOLDER = "budgets"
FORMAT = 1
_IDENTITY_FILE = "run.json"  # within a run's state
_HASH = np.dtype("<u8")


class _Identity(durable.Versioned):
    began_ns: Annotated[int, Meta(ge=0)]


class _Run(durable.Versioned):
    """The runs that share a --state are one."""

    fingerprints: bytes
    history: list[Spending]
    new_budget: bool


class Past(NamedTuple):
    """What other runs have spent on some of the rows."""

    rows: Ints
    history: History  # since the last new budget
    lifetime: History  # under all budgets


class RunLog:
    def __init__(self, folder: Path, state: Path, *, new_budget: bool) -> None:
        """`folder` is shared by all of a user's runs, and `state` is this run's."""
        identity = durable.read(state / _IDENTITY_FILE, _Identity, FORMAT)
        if identity is None:
            durable.write(state / _IDENTITY_FILE, identity := _Identity(FORMAT, time.time_ns()))
        self._folder, self._path = folder, folder / f"{identity.began_ns:020}.json"
        self._own = durable.read(self._path, _Run, FORMAT) or _Run(FORMAT, b"", [], False)
        self._own.new_budget |= new_budget

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold it from `pasts` to `book`, or two runs that start together would both find the budget free."""
        with (self._folder / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def pasts(self, data: Labelled) -> list[Past]:
        """The rows, grouped by the other runs that their connections were in."""
        marks, connection = fingerprints(data), np.unique(data.connection, return_inverse=True)[1]
        groups = [Past(np.arange(len(data)), (), ())]
        for path in sorted({*self._folder.glob("*.json"), self._path}):
            if path == self._path:
                if self._own.new_budget:
                    groups = [group._replace(history=()) for group in groups]
            elif (run := durable.read(path, _Run, FORMAT)) and run.history:
                known = np.isin(marks, np.frombuffer(run.fingerprints, _HASH)).any(1)
                within, steps = np.isin(connection, connection[known]), tuple(run.history)
                parts = []
                for rows, history, lifetime in groups:
                    continued = steps if run.new_budget else history + steps
                    parts.append(Past(rows[within[rows]], continued, lifetime + steps))
                    parts.append(Past(rows[~within[rows]], history, lifetime))
                groups = [part for part in parts if len(part.rows)]
        return groups

    def book(self, data: Labelled, history: History) -> None:
        """Books all that the run may spend before it starts, since a killed run can book nothing."""
        marks = np.union1d(np.frombuffer(self._own.fingerprints, _HASH), fingerprints(data))
        self._own.fingerprints = marks.astype(_HASH).tobytes()
        self.settle(history)

    def settle(self, history: History) -> None:
        self._own.history = list(history)
        durable.write(self._path, self._own)


def log_folder(state: Path | None) -> Path:
    """In the user's state folder. For a user who has none, such as a container's, it is in `state`."""
    try:
        (home := default_folder()).mkdir(0o700, parents=True, exist_ok=True)
    except (NoDefaultFolder, OSError) as error:
        if state is None:
            raise NoDefaultFolder("there is no folder for the privacy ledger") from error
        home = state
    (home / FOLDER).mkdir(0o700, parents=True, exist_ok=True)
    return home / FOLDER

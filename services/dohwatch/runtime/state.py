"""The folder in which a service keeps what must survive a restart."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from dohwatch_common.errors import InputError

MAX_AGENTS = 64  # of one user on one machine, without --state


class NoDefaultFolder(InputError):
    """The user has no home, or cannot write to it."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}; name a folder for the state with --state DIR or XDG_STATE_HOME")


def default_folder() -> Path:
    base = Path(os.environ.get("XDG_STATE_HOME", ""))
    try:
        # The XDG Base Directory Specification has a relative path ignored.
        return (base if base.is_absolute() else Path.home() / ".local/state") / "dohwatch"
    except RuntimeError:
        raise NoDefaultFolder("this user has no home folder") from None


def agent_folders() -> list[Path]:
    """Where agents without --state keep theirs: the first in the default folder, and others inside it."""
    first = default_folder()
    return [first, *(first / f"agent-{number}" for number in range(2, MAX_AGENTS + 1))]


def existing_folder(given: Path | None) -> Path:
    """The state that a command works on: the one that was named, or else the default agent's."""
    folder = given or default_folder()
    if folder.is_dir():
        return folder
    if given:
        raise InputError(f"--state {given} is not a folder")
    raise InputError(f"no agent has kept its state in {folder}: give --state, or run this as its user")


@contextmanager
def claimed(folder: Path | None, service: str) -> Iterator[None]:
    """Makes the folder, for its owner alone. Two services of a kind would overwrite each other's files."""
    if folder is None:
        yield
        return
    try:
        lock = _locked(folder, service)
    except OSError as error:
        raise InputError(f"--state {folder}: {error.strerror}") from None
    if lock is None:
        raise InputError(f"--state {folder}: another {service} is using it")
    with lock:
        yield


@contextmanager
def claimed_by_default(purpose: str) -> Iterator[Path]:
    """An agent's folder: one that last served the same `purpose` if that is free, or else the first free one.

    So two agents that watch different interfaces each get their own again, in whichever order they start.
    """

    def served_another(folder: Path) -> bool:
        with suppress(OSError, UnicodeError):
            return (folder / "agent.lock").read_text() != purpose
        return True

    for folder in sorted(agent_folders(), key=served_another):
        try:
            lock = _locked(folder, "agent")
        except OSError as error:
            raise NoDefaultFolder(f"{folder}: {error.strerror}") from None
        if lock:
            with lock:
                lock.truncate(0)
                with suppress(OSError):  # a full disk is reported by what has more to write
                    os.write(lock.fileno(), purpose.encode(errors="replace"))
                yield folder
            return
    raise InputError(f"{MAX_AGENTS} agents are using {default_folder()}; give this one a --state of its own")


def _locked(folder: Path, service: str) -> IO[str] | None:
    """None if another process holds the lock."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    lock = (folder / f"{service}.lock").open("a")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return None
    return lock

"""The folder in which a service keeps what must survive a restart."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dohwatch_common.errors import InputError


@contextmanager
def claimed(folder: Path | None, service: str) -> Iterator[None]:
    """Makes the folder, for its owner alone. Two services of a kind would overwrite each other's files."""
    if folder is None:
        yield
        return
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        lock = (folder / f"{service}.lock").open("a")
    except OSError as error:
        raise InputError(f"--state {folder}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"--state {folder}: another {service} is using it") from None
        yield

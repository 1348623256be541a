"""The errors that users are meant to read."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


class InputError(ValueError):
    """Something the user supplied cannot be used. The message is one line and names the cause."""


class NoRoom(OSError):
    """A temporary file could not grow. `filename` is its folder."""


@contextmanager
def filling(file: IO[bytes], folder: Path | None = None) -> Iterator[None]:
    """Around writes to a temporary file, whose errors name no path. By default it is in TMPDIR."""
    try:
        yield
        file.flush()
    except OSError as error:
        if error.filename or error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        from tempfile import gettempdir

        with suppress(OSError):
            file.close()  # or a later close would fail again, and its error would replace this one
        cause = f"cannot hold a temporary file ({error.strerror})"
        advice = "" if folder else "; make room, or set TMPDIR to another folder"
        raise NoRoom(error.errno, cause + advice, str(folder or gettempdir())) from None

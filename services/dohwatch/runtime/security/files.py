"""Reads and writes the files of a credentials folder. No message here quotes what a file holds."""

import os
import re
from pathlib import Path
from tempfile import NamedTemporaryFile

from dohwatch_common.errors import InputError

SHORTEST_SECRET = 16
_SECRET = re.compile(rf"[!-~]{{{SHORTEST_SECRET},512}}")


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; `dohwatch credentials` makes this file") from None


def write_private(path: Path, content: bytes) -> None:
    """For its owner only. It appears whole or not at all."""
    with NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
        try:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            Path(file.name).replace(path)
        finally:
            Path(file.name).unlink(missing_ok=True)


def read_secret(path: Path) -> str:
    return checked_secret(read(path).decode("utf-8-sig", "replace"), str(path))


def checked_secret(text: str, source: str) -> str:
    if not _SECRET.fullmatch(secret := text.strip()):
        raise InputError(f"{source} must be {SHORTEST_SECRET} to 512 ASCII characters, without spaces")
    return secret

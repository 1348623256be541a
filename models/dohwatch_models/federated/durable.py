"""Small JSON files that carry a format version, and that a crash leaves either old or new."""

import os
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from dohwatch_common.errors import InputError


class Versioned(Struct):
    format: int


Stored = TypeVar("Stored", bound=Versioned)


def read(path: Path, kind: type[Stored], known_format: int) -> Stored | None:
    """None if there is no such file."""
    try:
        text = path.read_bytes()
        if (found := msgspec.json.decode(text, type=Versioned).format) != known_format:
            raise InputError(f"{path} has format {found}; this dohwatch reads format {known_format}")
        return msgspec.json.decode(text, type=kind)
    except FileNotFoundError:
        return None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def write(path: Path, stored: Versioned) -> None:
    """Returns once it is on the disk."""
    fresh = path.with_name(f"{path.name}.new")
    fresh.write_bytes(msgspec.json.encode(stored) + b"\n")
    sync(fresh)
    fresh.replace(path)
    sync(path.parent)


def sync(path: Path) -> None:
    """Waits until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

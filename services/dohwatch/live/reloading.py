"""A list that is read again when its file changes."""

import asyncio
import logging
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from dohwatch_common.errors import InputError

Listed = TypeVar("Listed")

log = logging.getLogger(__name__)


class Reloading(Generic[Listed]):
    """A file that is broken or gone leaves the last good list in force, and `problem` set."""

    def __init__(self, path: Path | None, read: Callable[[Path], Listed], value: Listed) -> None:
        self.path, self.value = path, value
        self.problem: str | None = None
        self._read = read
        self._loaded = self._seen = self._version()

    async def refresh(self) -> bool:
        """Returns whether the list is new. A file must be the same at two calls: writing takes time."""
        steady = self._seen == (version := self._version())
        self._seen = version
        if self.path is None or not steady or version == self._loaded:
            return False
        self._loaded = version
        try:
            self.value = await asyncio.to_thread(self._read, self.path)
        except InputError as error:
            self.problem = str(error)
            log.error("%s; the last good list stays in force", error)
            return False
        self.problem = None
        log.info("read %s again", self.path)
        return True

    def _version(self) -> tuple[int, ...] | None:
        try:
            found = self.path and self.path.stat()
        except OSError:
            return None
        if not found or not stat.S_ISREG(found.st_mode):  # a pipe can be read only once
            return ()
        return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns

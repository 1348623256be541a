"""The lists that are in force, read again when their files change."""

import logging
import stat
from collections.abc import Callable, Sequence
from dataclasses import replace
from ipaddress import ip_network
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from dohwatch.detect.lists import Lists, Ranges
from dohwatch.lists.allow import read_allow_list
from dohwatch.lists.resolvers import read_resolvers
from dohwatch_common.errors import InputError

Listed = TypeVar("Listed")

log = logging.getLogger(__name__)


CHECK_EVERY_S = 0.5


class ListSources(NamedTuple):
    """The lists as a user names them."""

    resolvers: Path | None = None
    allow: Path | None = None
    proxies: Sequence[str] = ()
    own_resolvers: Sequence[str] = ()


class ListFiles:
    """`current` is another object after each change."""

    def __init__(self, sources: ListSources) -> None:
        self._resolvers = _ListFile(sources.resolvers, read_resolvers)
        self._allow = _ListFile(sources.allow, read_allow_list)
        proxies, own = _ranges(sources.proxies, "--proxy"), _ranges(sources.own_resolvers, "--own-resolvers")
        self.current = Lists(self._resolvers.value, self._allow.value, proxies, own)

    @property
    def problems(self) -> dict[str, str | None]:
        """For each file that was given, why an older version of it is in force."""
        files: dict[str, _ListFile[Any]] = {"resolvers": self._resolvers, "allow": self._allow}
        return {name: file.problem for name, file in files.items() if file.path}

    async def keep_current(self) -> None:
        """Runs until cancelled."""
        import asyncio  # here, since it would slow the start of every scan

        while True:
            await asyncio.sleep(CHECK_EVERY_S)
            if await self._resolvers.refresh() | await self._allow.refresh():
                self.current = replace(self.current, resolvers=self._resolvers.value, allow=self._allow.value)


def read_lists(sources: ListSources) -> Lists:
    return ListFiles(sources).current


def _ranges(given: Sequence[str], option: str) -> Ranges:
    """Each item may itself list several, with commas between."""
    try:
        return Ranges(ip_network(text) for item in given for text in item.replace(",", " ").split())
    except ValueError as error:
        raise InputError(f"{option} takes addresses and ranges such as 192.0.2.0/24: {error}") from None


class _ListFile(Generic[Listed]):
    """A file that is broken or gone leaves the last good list in force, and `problem` set."""

    def __init__(self, path: Path | None, read: Callable[[Path | None], Listed]) -> None:
        self.path = path
        self.problem: str | None = None
        self._read = read
        self._loaded = self._seen = self._version()
        self.value = read(path)

    async def refresh(self) -> bool:
        """Returns whether the list is new. A file must be the same at two calls: writing takes time."""
        import asyncio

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

"""Keeps a running agent's findings and its state file in step, without holding up the event loop."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import time
from typing import TypeVar

from msgspec.json import encode

from dohwatch.detect.finding import Severity
from dohwatch.detect.finding_filter import FindingFilter
from dohwatch.detect.lists import Sanctions
from dohwatch.monitor.alerts.tracker import AlertTracker
from dohwatch.monitor.finding_tables import joined, select_in_memory
from dohwatch.monitor.owners import OwnerFinder
from dohwatch.monitor.store import Overview, SavedPool, StateFile, StoreError

Answer = TypeVar("Answer")

log = logging.getLogger(__name__)


class LiveStore:
    """Findings go from the tracker to the file, and marks from the file to the tracker."""

    def __init__(self, file: StateFile, alerts: AlertTracker, sanctions: Sanctions) -> None:
        self._file, self._alerts = file, alerts
        self.failures, self.problem = 0, ""
        self.sanctions = self._saved_sanctions = sanctions
        self._unsaved: dict[str, bytes | None] = {}
        self._unsaved_pool: SavedPool | None = None
        self._saving, self._owners = asyncio.Lock(), OwnerFinder()
        # Threads of its own: uploads can occupy all of the loop's, and a long answer must not delay alerts.
        self._writer, self._reader = ThreadPoolExecutor(1, "state"), ThreadPoolExecutor(1, "findings")
        file.save_sanctions(sanctions, time())
        self._use(file.overview(time()))

    def open_counts(self) -> dict[Severity, int]:
        return self._overview.open_counts

    async def save(self, pool: SavedPool | None = None) -> None:
        """What cannot be written is kept for the next call, and `problem` says why."""
        self._unsaved_pool = pool or self._unsaved_pool
        async with self._saving:
            changed = self._alerts.take_unsaved()
            try:  # here, since an alert waits until its finding is saved
                await self._owners.name(each.finding for each in changed.values() if each)
            finally:  # a cancelled save leaves them to the next
                encoded = {key: encode(each) if each else None for key, each in changed.items()}
                self._unsaved = self._unsaved | encoded
            pool, sanctions = self._unsaved_pool, self.sanctions
            try:
                self._use(await self._on(self._writer, self._write, self._unsaved, pool, sanctions))
            except StoreError as error:
                self.failures += 1
                if str(error) != self.problem:
                    log.error("%s; trying again", error)
                self.problem = str(error)
                return
            self._unsaved, self.problem = {}, ""
            if self._unsaved_pool is pool:
                self._unsaved_pool = None

    async def save_after(self, work: Callable[[], None]) -> None:
        """`work` may wait for the disk. It ends before anything more is saved, even on a cancel."""
        await asyncio.shield(asyncio.get_running_loop().run_in_executor(self._writer, work))
        await self.save()

    async def revision(self) -> str:
        """Saves, and returns a word that changes whenever a finding or a mark does."""
        await self.save()
        return f"{self._overview.revision}-{self.failures}"

    async def select(self, wanted: FindingFilter) -> bytes:
        """A `Summary` as JSON. It includes the findings that could not be saved, as on a full disk."""
        unsaved, marks = self._unsaved if self.problem else {}, self._overview.marks

        def selected(file: StateFile, now: float) -> bytes:
            if not unsaved:
                return file.select(wanted, now).encoded()
            stored = file.select(wanted, now).decoded()
            stored.findings = [row for row in stored.findings if row.alert_id not in unsaved]
            return encode(joined([stored, select_in_memory(unsaved, wanted, marks, now)], wanted.limit))

        return await self.read(selected)

    async def read(self, query: Callable[[StateFile, float], Answer]) -> Answer:
        """`query` is given the file and the time, on another thread."""
        return await self._on(self._reader, query, self._file, time())

    async def change(self, change: Callable[[StateFile, float], Answer]) -> Answer:
        """As `read`, for a change of marks, which is in force when this returns."""
        await self.save()
        answer = await self._on(self._writer, change, self._file, time())
        await self.save()
        return answer

    async def close(self) -> None:
        self._owners.close()
        for threads in (self._reader, self._writer):
            await asyncio.to_thread(threads.shutdown)

    def _write(
        self, changed: dict[str, bytes | None], pool: SavedPool | None, sanctions: Sanctions
    ) -> Overview:
        if changed or pool:
            self._file.save(changed, pool, time())
        if sanctions is not self._saved_sanctions:
            self._file.save_sanctions(sanctions, time())
            self._saved_sanctions = sanctions
        return self._file.overview(time())

    def _use(self, overview: Overview) -> None:
        self._overview, self._alerts.marks = overview, overview.marks

    @staticmethod
    async def _on(threads: ThreadPoolExecutor, work: Callable[..., Answer], *arguments: object) -> Answer:
        return await asyncio.get_running_loop().run_in_executor(threads, work, *arguments)

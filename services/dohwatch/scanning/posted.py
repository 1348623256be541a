"""Scans a posted capture in a thread, with its windows scheduled like any others."""

import asyncio
import io
from collections.abc import Callable, Iterable
from itertools import chain, islice
from threading import Event
from typing import Any, BinaryIO, cast

from dohwatch.detect.lists import Lists
from dohwatch.detect.report import Report
from dohwatch.inference.engine import Engine
from dohwatch.inference.pipeline import Pipeline
from dohwatch.inference.placement import account
from dohwatch.lists.files import ListSources, read_lists
from dohwatch.scanning.captures import Scan
from dohwatch.schema import MAX_CAPTURE_BYTES, MAX_CAPTURE_ROWS, ScanOptions
from dohwatch_common.errors import InputError
from dohwatch_flows.capture.reader import TooLarge
from dohwatch_flows.meter import Meter
from dohwatch_flows.slices import Slices
from dohwatch_models.features import Floats, Ints, Windows
from dohwatch_scheduler.decision import Decision


class Cancelled(Exception):
    """Nobody wants the scan's result any more."""


class _Cancellable(io.RawIOBase):
    """A file that ends as soon as `cancel` is set."""

    def __init__(self, file: BinaryIO, cancel: Event) -> None:
        self._file, self._cancel = file, cancel

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        return 0 if self._cancel.is_set() else cast(io.BufferedIOBase, self._file).readinto(buffer)


class CaptureScanner:
    """With a `pipeline`, the windows go through it. `record` is given each capture's slices too."""

    def __init__(
        self,
        engine: Engine,
        pipeline: Pipeline | None,
        lists: Callable[[], Lists],
        record: Callable[[Iterable[Slices]], None] | None,
    ) -> None:
        self._engine, self._pipeline, self._lists, self._record = engine, pipeline, lists, record
        self._loop = asyncio.get_running_loop()

    async def __call__(self, file: BinaryIO, options: ScanOptions, cancel: Event) -> Report:
        """Once `cancel` is set, no more is read or scored, and this raises `Cancelled`."""
        try:
            return await asyncio.to_thread(
                self._scan, cast(BinaryIO, _Cancellable(file, cancel)), options, cancel
            )
        except InputError:  # a cancelled file can look empty or broken
            _end_if(cancel)
            raise

    def _lists_for(self, options: ScanOptions) -> Lists:
        """The agent's allow-list is for watched traffic. Whoever posts a capture applies their own."""
        own = self._lists()
        given = read_lists(ListSources(proxies=[options.proxies], own_resolvers=[options.own_resolvers]))
        return Lists(
            own.resolvers,
            proxies=given.proxies or own.proxies,
            own_resolvers=given.own_resolvers or own.own_resolvers,
        )

    def _scan(self, file: BinaryIO, options: ScanOptions, cancel: Event) -> Report:
        tasks: list[tuple[Ints, Decision]] = []
        model, pipeline, start = self._engine.model, self._pipeline, file.tell()

        def score(windows: Windows, connections: Ints) -> Floats:
            assert pipeline and model.split
            _end_if(cancel)
            scoring = pipeline.score(windows, model=model.split)
            scores, placed = asyncio.run_coroutine_threadsafe(scoring, self._loop).result()
            tasks.extend((connections[rows], decision) for rows, decision in placed)
            return scores

        scan = Scan(
            model,
            self._lists_for(options),
            all_rows=options.all,
            names=options.names,
            samples=options.samples or options.grouped,
            score=score if pipeline else None,
        )
        rows = list(islice(scan.read_file(file, MAX_CAPTURE_BYTES).rows(), MAX_CAPTURE_ROWS + 1))
        _end_if(cancel)
        if len(rows) > MAX_CAPTURE_ROWS:
            raise TooLarge(
                f"the capture gives over {MAX_CAPTURE_ROWS:,} rows; use `dohwatch scan` without an agent"
            )
        if self._record:
            file.seek(start)
            meter = Meter()
            self._record(chain(meter.read(file), meter.finish()))
        position = {row.id: number for number, row in enumerate(rows)}
        listed = [
            ([position[id] for id in ids.tolist() if id in position], decision) for ids, decision in tasks
        ]
        return Report(account(rows, listed), scan.coverage)


def _end_if(cancel: Event) -> None:
    if cancel.is_set():
        raise Cancelled("the scan was cancelled")

"""Scans a posted capture in a thread, with its windows scheduled like any others."""

import asyncio
from itertools import chain, islice
from typing import BinaryIO

from dohwatch.agent.account import account
from dohwatch.agent.pipeline import Pipeline
from dohwatch.agent.schema import MAX_CAPTURE_BYTES, MAX_CAPTURE_ROWS, ScanOptions
from dohwatch.findings.judge import Judge
from dohwatch.findings.report import Report
from dohwatch.scanning import Scan
from dohwatch_flows.capture.reader import TooLarge
from dohwatch_flows.meter import Meter
from dohwatch_models.features import Floats, Ints, Windows
from dohwatch_scheduler.decision import Decision


def scan_capture(
    file: BinaryIO,
    options: ScanOptions,
    judge: Judge,
    pipeline: Pipeline | None,
    loop: asyncio.AbstractEventLoop,
) -> Report:
    tasks: list[tuple[Ints, Decision]] = []
    judge = pipeline.judge if pipeline else judge
    start = file.tell()

    def score(windows: Windows, connections: Ints) -> Floats:
        assert pipeline is not None
        scoring = pipeline.score(windows, model=judge.model)
        scores, placed = asyncio.run_coroutine_threadsafe(scoring, loop).result()
        tasks.extend((connections[rows], decision) for rows, decision in placed)
        return scores

    scan = Scan(
        judge,
        all_rows=options.all,
        names=options.names,
        samples=options.samples or options.grouped,
        score=score if pipeline else None,
    )
    rows = list(islice(scan.read_file(file, MAX_CAPTURE_BYTES).rows(), MAX_CAPTURE_ROWS + 1))
    if len(rows) > MAX_CAPTURE_ROWS:
        raise TooLarge(
            f"the capture gives over {MAX_CAPTURE_ROWS:,} rows; use `dohwatch scan` without an agent"
        )
    if pipeline and pipeline.keeper:
        file.seek(start)
        meter = Meter()
        pipeline.keeper.add_capture(chain(meter.read(file), meter.finish()))
    position = {row.id: number for number, row in enumerate(rows)}
    listed = [([position[id] for id in ids.tolist() if id in position], decision) for ids, decision in tasks]
    return Report(account(rows, listed), scan.coverage)

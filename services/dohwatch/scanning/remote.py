"""Has an agent scan captures, one upload each, and joins its reports."""

import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from dohwatch.client import Client, caller_access
from dohwatch.detect.lists import Lists
from dohwatch.detect.report import Report, ScanCoverage, Traffic, Unexamined
from dohwatch.detect.result import Connection
from dohwatch_common.errors import InputError
from dohwatch_common.streams import STANDARD_INPUT, Named
from dohwatch_flows.sources import in_order


def scan_remotely(
    url: str,
    sources: Iterable[Named],
    *,
    all_rows: bool,
    names: bool,
    lists: Lists,
    samples: bool = False,
    credentials: Path | None = None,
) -> Report:
    notices: list[str] = []
    rows: list[Connection] = []
    verdicts: Counter[str] = Counter()
    flawed: Counter[str] = Counter()
    unexamined: Counter[str] = Counter()
    traffic: dict[str, Traffic] = {}
    captures = in_order(sources, notices)
    damaged, allowed, model = captures.damaged, 0, ""
    with Client(url, **caller_access(credentials)) as client:
        for source in captures:
            capture = sys.stdin.buffer if source == STANDARD_INPUT else Path(source)
            try:
                report = client.scan(capture, all=all_rows, names=names, samples=samples)
            except InputError:
                if not (fault := _fault_of(source)):
                    raise
                notices.append(fault)
                damaged += 1
                continue
            earlier = verdicts.total()  # each report numbers its connections from 0
            rows += [replace(row, id=earlier + int(row.id or 0)) for row in report.results]
            verdicts.update(report.coverage.verdicts)
            flawed.update(report.coverage.flawed)
            damaged += report.coverage.damaged
            allowed += report.coverage.allowed
            model = report.coverage.model
            if most := report.coverage.unexamined:
                unexamined[most.label] += most.packets
            notices += [f"{source}: {line}" for line in report.coverage.notices]
            for more in report.coverage.traffic:
                known = traffic.get(more.kind, replace(more, packets=0, bytes=0))
                traffic[more.kind] = replace(
                    known, packets=known.packets + more.packets, bytes=known.bytes + more.bytes
                )
    already = sum(row.allowed for row in rows)
    for row in rows:
        row.allowed = row.allowed or lists.allows(row)
    allowed += sum(row.allowed for row in rows) - already
    largest = next((Unexamined(*each) for each in unexamined.most_common(1)), None)
    coverage = ScanCoverage(
        list(traffic.values()),
        dict(verdicts),
        allowed,
        notices,
        dict(flawed),
        damaged,
        largest,
        names=names,
        model=model,
    )
    return Report([row for row in rows if all_rows or not row.allowed], coverage)


def _fault_of(source: Named) -> str | None:
    """Of a file that was sound at the start, if a ring of files or a clean-up has overtaken the uploads."""
    try:
        in_order([source], [])
    except InputError as error:
        return str(error)
    return None

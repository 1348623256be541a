"""Has an agent scan captures: as one upload if its limits allow, and otherwise as few as they do."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO

from msgspec.structs import asdict, replace

from dohwatch import schema
from dohwatch.client import AgentError, Client, caller_access
from dohwatch.detect.lists import Lists
from dohwatch.detect.report import (
    MAX_PLAIN_RESOLVERS,
    PlainResolver,
    Report,
    ScanCoverage,
    Traffic,
    Unexamined,
)
from dohwatch.detect.result import Connection
from dohwatch_common.errors import filling
from dohwatch_common.streams import STANDARD_INPUT, UNNAMED, Named, name_of
from dohwatch_flows.capture.batches import Batcher, Part, split
from dohwatch_flows.sources import Ordered, in_order

Upload = Callable[[Path | BinaryIO], Report]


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
    captures = in_order(sources, notices)
    with Client(url, **caller_access(credentials)) as client:
        upload = partial(
            client.scan,
            all=all_rows,
            names=names,
            samples=samples,
            own_resolvers=lists.own_resolvers.texts(),
            proxies=lists.proxies.texts(),
        )
        report = (_of_one if len(captures) == 1 else _of_several)(upload, captures)
    rows, coverage = report.results, report.coverage
    newly_allowed = [row for row in rows if not row.allowed and lists.allows(row)]
    for row in newly_allowed:
        row.allowed = True
    coverage = _amended(coverage, allowed=coverage.allowed + len(newly_allowed))
    coverage.notices[:0] = notices
    return Report([row for row in rows if all_rows or not row.allowed], coverage)


def _of_one(upload: Upload, captures: Ordered) -> Report:
    """The file goes as it is, which keeps its compression."""
    (source,) = captures
    report = upload(sys.stdin.buffer if source == STANDARD_INPUT else Path(source))
    notices = [line.replace(f"{UNNAMED}:", f"{name_of(source)}:", 1) for line in report.coverage.notices]
    damaged = report.coverage.damaged + captures.damaged
    return Report(report.results, _amended(report.coverage, notices=notices, damaged=damaged))


def _of_several(upload: Upload, captures: Ordered) -> Report:
    batcher = Batcher()

    def reports_of(batch: list[Part]) -> Iterator[Report]:
        try:
            with TemporaryFile() as file:
                with filling(file):
                    batcher.write(batch, file)
                file.seek(0)
                yield upload(file)
        except AgentError as error:  # only the agent can tell that an upload gives too many rows
            if error.status != HTTPStatus.REQUEST_ENTITY_TOO_LARGE or len(batch) < 2:
                raise
            for half in split(batch, len(batch) // 2):
                yield from reports_of(half)

    batches = batcher.batches(captures, schema.MAX_CAPTURE_BYTES)
    reports = [report for batch in batches for report in reports_of(batch)]
    rows: list[Connection] = []
    first_id = 0
    for report in reports:  # each numbers its rows from 0
        rows += [replace(row, id=first_id + int(row.id or 0)) for row in report.results]
        first_id += 1 + max((int(row.id or 0) for row in report.results), default=-1)
    coverage = _summed([report.coverage for report in reports])
    notices, damaged = batcher.series.notices + coverage.notices, batcher.series.damaged + coverage.damaged
    return Report(rows, _amended(coverage, notices=notices, damaged=damaged))


def _summed(coverages: Sequence[ScanCoverage]) -> ScanCoverage:
    if len(coverages) == 1:
        return coverages[0]
    traffic: dict[str, Traffic] = {}
    unexamined: Counter[str] = Counter()
    queries: Counter[str] = Counter()
    clients: Counter[str] = Counter()  # the most in one upload, since the same client may be in several
    notices = [
        f"the captures exceed what an agent takes at once, so they went as {len(coverages):,} uploads that "
        "were judged apart; scan without --agent to judge them together"
    ]
    for number, coverage in enumerate(coverages, 1):
        notices += [f"upload {number:,}: {line}" for line in coverage.notices]
        for more in coverage.traffic:
            known = traffic.get(more.kind, replace(more, packets=0, bytes=0))
            traffic[more.kind] = replace(
                known, packets=known.packets + more.packets, bytes=known.bytes + more.bytes
            )
        if most := coverage.unexamined:
            unexamined[most.label] += most.packets
        queries.update({each.address: each.queries for each in coverage.plain_resolvers})
        clients |= Counter({each.address: each.clients for each in coverage.plain_resolvers})
    return _amended(
        coverages[0],
        traffic=list(traffic.values()),
        verdicts=_totals(each.verdicts for each in coverages),
        allowed=sum(each.allowed for each in coverages),
        suspected=sum(each.suspected for each in coverages),
        notices=notices,
        flawed=_totals(each.flawed for each in coverages),
        damaged=sum(each.damaged for each in coverages),
        unexamined=next((Unexamined(*each) for each in unexamined.most_common(1)), None),
        plain_verdicts=_totals(each.plain_verdicts for each in coverages),
        plain_resolvers=[
            PlainResolver(address, count, clients[address])
            for address, count in queries.most_common(MAX_PLAIN_RESOLVERS)
        ],
    )


def _totals(counts: Iterable[dict[str, int]]) -> dict[str, int]:
    return dict(sum(map(Counter, counts), Counter[str]()))


def _amended(coverage: ScanCoverage, **changes: Any) -> ScanCoverage:
    """Made anew, so that `incomplete` follows."""
    return ScanCoverage(**asdict(coverage) | changes)

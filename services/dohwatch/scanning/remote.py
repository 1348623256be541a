"""Has an agent scan captures, one upload each, and joins its reports."""

import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from dohwatch.client import Client, caller_access
from dohwatch.findings.allow import AllowList
from dohwatch.findings.report import Report, ScanCoverage, Traffic
from dohwatch.findings.result import Connection
from dohwatch_common.errors import InputError
from dohwatch_common.streams import STANDARD_INPUT, Named
from dohwatch_flows.sources import in_order


def scan_remotely(
    url: str,
    sources: Iterable[Named],
    *,
    all_rows: bool,
    names: bool,
    allow: AllowList,
    samples: bool = False,
    credentials: Path | None = None,
) -> Report:
    notices: list[str] = []
    rows: list[Connection] = []
    verdicts: Counter[str] = Counter()
    traffic: dict[str, Traffic] = {}
    with Client(url, **caller_access(credentials)) as client:
        for source in in_order(sources, notices):
            capture = sys.stdin.buffer if source == STANDARD_INPUT else Path(source)
            try:
                report = client.scan(capture, all=all_rows, names=names, samples=samples)
            except InputError:
                if not (fault := _fault_of(source)):
                    raise
                notices.append(fault)
                continue
            earlier = verdicts.total()  # each report numbers its connections from 0
            rows += [replace(row, id=earlier + int(row.id or 0)) for row in report.results]
            verdicts.update(report.coverage.verdicts)
            notices += [f"{source}: {line}" for line in report.coverage.notices]
            for more in report.coverage.traffic:
                known = traffic.get(more.kind, replace(more, packets=0, bytes=0))
                traffic[more.kind] = replace(
                    known, packets=known.packets + more.packets, bytes=known.bytes + more.bytes
                )
    for row in rows:
        row.allowed = row.verdict == "dns" and allow.allows(row.client_ip, row.server_ip, row.target)
    coverage = ScanCoverage(list(traffic.values()), dict(verdicts), sum(row.allowed for row in rows), notices)
    return Report([row for row in rows if all_rows or not row.allowed], coverage)


def _fault_of(source: Named) -> str | None:
    """Of a file that was sound at the start, if a ring of files or a clean-up has overtaken the uploads."""
    try:
        in_order([source], [])
    except InputError as error:
        return str(error)
    return None

"""`dohwatch scan`."""

import sys
from collections.abc import Callable, Iterable
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from dohwatch.cli.options import (
    DEFAULT_MODEL,
    AgentUrl,
    Captures,
    Model,
    NoNames,
    OutputFormat,
    ResolverList,
    check_for_agent,
)
from dohwatch.cli.output import Format, announce_compiling, notice, progress, write_csv, write_jsonl

if TYPE_CHECKING:
    from dohwatch.findings.report import ScanCoverage
    from dohwatch.findings.result import Connection


def scan(
    captures: Captures,
    output_format: OutputFormat = Format.TABLE,
    all_rows: Annotated[
        bool,
        Option("--all", envvar="DOHWATCH_ALL", help="List other, undecided and allowed connections too."),
    ] = False,
    no_names: NoNames = False,
    model: Model = DEFAULT_MODEL,
    resolvers: ResolverList = None,
    allow: Annotated[
        Path | None,
        Option(envvar="DOHWATCH_ALLOW", metavar="FILE", help="CSV of sanctioned `client,server` ranges."),
    ] = None,
    agent: AgentUrl = None,
) -> None:
    """Find encrypted DNS and tunnels in captures."""
    from dohwatch.lists import read_allow_list, read_resolvers

    allowed = read_allow_list(allow)
    if agent:
        from dohwatch.scanning.remote import scan_remotely

        check_for_agent(model, resolvers)
        report = scan_remotely(agent, captures, all_rows=all_rows, names=not no_names, allow=allowed)
        _write(report.results, lambda: report.coverage, output_format)
        return

    from dohwatch.findings.judge import Judge
    from dohwatch.scanning import Scan
    from dohwatch_flows.sources import total_bytes
    from dohwatch_models.bundle import load

    judge = Judge(load(model), read_resolvers(resolvers))
    scanning = Scan(
        judge, all_rows=all_rows, names=not no_names, allow=allowed, on_compile=announce_compiling
    )
    with progress("Scanning", total_bytes(captures)) as advance:
        scanning.read(captures, advance)
    _write(scanning.rows(), lambda: scanning.coverage, output_format)


def _write(
    rows: "Iterable[Connection]", coverage: "Callable[[], ScanCoverage]", output_format: Format
) -> None:
    """`coverage` is asked for last, since it counts the rows."""
    from dohwatch.findings.result import Connection

    if output_format is Format.TABLE:
        from dohwatch.cli.summary import show_findings

        show_findings(rows)
    elif output_format is Format.JSONL:
        write_jsonl(rows)
    else:
        fields = [field for field in Connection.__struct_fields__ if field not in ("placement", "schedule")]
        write_csv(fields, map(attrgetter(*fields), rows))
    sys.stdout.flush()
    covered = coverage()
    for line in covered.notices:
        notice(line)
    if output_format is Format.TABLE:
        print("", *covered.lines(), sep="\n")
    else:
        print(*covered.lines(), sep="\n", file=sys.stderr)

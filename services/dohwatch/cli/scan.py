"""`dohwatch scan`."""

import gc
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from dohwatch.cli.options import (
    DEFAULT_MODEL,
    AgentUrl,
    AllowFile,
    Captures,
    CredentialsFolder,
    FindingsState,
    Model,
    NoNames,
    OutputFormat,
    OwnResolvers,
    Proxies,
    ResolverList,
    check_for_agent,
)
from dohwatch.cli.output import Format, batched, check_is_no_capture, notice, progress, write_csv, write_jsonl
from dohwatch_common.errors import InputError

if TYPE_CHECKING:
    from dohwatch.detect.finding import GroupLimit
    from dohwatch.detect.marks import Mark
    from dohwatch.detect.report import ScanCoverage
    from dohwatch.detect.result import Connection
    from dohwatch.scanning.captures import Scan

FOUND_STATUS = 3  # 1 and 2 are errors, which a script must be able to tell from a finding
INCOMPLETE_STATUS = 4


class FailOn(StrEnum):
    DNS = "dns"
    TUNNEL = "tunnel"


def scan(
    captures: Captures,
    output_format: OutputFormat = Format.TABLE,
    all_rows: Annotated[
        bool,
        Option("--all", envvar="DOHWATCH_ALL", help="List other, undecided, allowed and marked rows too."),
    ] = False,
    no_names: NoNames = False,
    model: Model = DEFAULT_MODEL,
    resolvers: ResolverList = None,
    allow: AllowFile = None,
    own_resolvers: OwnResolvers = None,
    proxy: Proxies = None,
    marks: Annotated[
        bool,
        Option(
            "--marks",
            envvar="DOHWATCH_MARKS",
            help="Treat as allowed what the marks in the state folder cover, or with --agent that agent's.",
        ),
    ] = False,
    state: FindingsState = None,
    agent: AgentUrl = None,
    credentials: CredentialsFolder = None,
    report: Annotated[
        Path | None,
        Option(envvar="DOHWATCH_REPORT", metavar="FILE", help="Also write the findings as one HTML page."),
    ] = None,
    # No variable: one that was set for an agent would put old captures' findings into a live feed.
    eve: Annotated[
        Path | None, Option(metavar="FILE", help="Also append the findings here as Suricata EVE records.")
    ] = None,
    fail_on: Annotated[
        FailOn | None,
        Option(
            envvar="DOHWATCH_FAIL_ON",
            case_sensitive=False,
            help=f"Exit with {FOUND_STATUS} on a tunnel, or with `dns` on DNS that is not allowed too. "
            f"Without such a finding, exit with {INCOMPLETE_STATUS} if the scan was incomplete.",
        ),
    ] = None,
) -> None:
    """Find who bypasses the network's DNS, and who tunnels through DNS, in captures."""
    gc.set_threshold(500_000)  # a scan makes no cycles, and one search among its imports takes 40 ms
    from dohwatch.detect.finding import GroupLimit
    from dohwatch.lists.files import ListSources, read_lists

    if agent:
        check_for_agent(model, resolvers)
    lists = read_lists(ListSources(resolvers, allow, proxy or (), own_resolvers or ()))
    if state and not marks and "DOHWATCH_STATE" not in os.environ:
        raise InputError("a scan reads only marks from --state; add --marks")
    stored_marks = _stored_marks(state, agent, credentials) if marks else []
    with ExitStack() as stack:
        page = eve_file = None
        if eve:
            from dohwatch.monitor.alerts.scan_eve import EveFile

            check_is_no_capture("--eve", eve)
            eve_file = EveFile(eve)
        if report:
            from dohwatch.web.report import ReportFile

            page = stack.enter_context(ReportFile(report, captures))
        wanted: dict[str, Any] = {
            "all_rows": all_rows,
            "names": not no_names,
            "lists": lists,
            "samples": bool(page),
        }
        coverage: Callable[[], ScanCoverage]
        limit = GroupLimit()
        if agent:
            from dohwatch.scanning.remote import scan_remotely

            remote = scan_remotely(agent, captures, credentials=credentials, **wanted)
            rows, coverage = iter(remote.results), lambda: remote.coverage
        else:
            scanning = _scanned(captures, model, **wanted)
            table_only = output_format is Format.TABLE and not (page or eve or stored_marks)
            rows, coverage = scanning.rows(limit if table_only else None), lambda: scanning.coverage
        if stored_marks:
            from dohwatch.detect.marked_rows import MarkedRows
            from dohwatch.detect.marks import Marks

            marked, unmarked = (
                MarkedRows(Marks(stored_marks, lists.proxies), time(), all_rows=all_rows),
                coverage,
            )
            rows, coverage = marked.rows(rows), lambda: marked.coverage(unmarked())
        rows = page.noting(rows) if page else rows
        rows = eve_file.noting(rows) if eve_file else rows
        try:
            _write(rows, coverage, output_format, limit)
            _write_coverage(coverage(), output_format)
        except BrokenPipeError:  # as `head` leaves it; the files and the status are still owed
            if not (page or eve or fail_on):
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            deque(rows, 0)
        covered = coverage()  # only now, since it counts the rows
        if page:
            page.write(covered)
        if eve_file and (left_out := eve_file.write()):
            notice(f"{eve} lacks {left_out:,} connections, since there were too many findings")
    if fail_on and (covered.found("tunnel") or covered.found(fail_on)):
        raise Exit(FOUND_STATUS)
    if fail_on and covered.incomplete:
        raise Exit(INCOMPLETE_STATUS)


def _stored_marks(state: Path | None, agent: str | None, credentials: Path | None) -> "list[Mark]":
    from dohwatch.cli.finding_sources import SourceOptions

    typed_state = state and "DOHWATCH_STATE" not in os.environ
    with SourceOptions(state, None if typed_state else agent, credentials).opened() as stored:
        return stored.marks()


def _scanned(captures: list[str], model: str, **options: Any) -> "Scan":
    from dohwatch.scanning.captures import Scan
    from dohwatch_flows.sources import total_bytes
    from dohwatch_models.bundle import load

    scanning = Scan(load(model), **options)
    with progress("Scanning", total_bytes(captures)) as advance:
        return scanning.read(captures, advance)


def _write(
    rows: "Iterable[Connection]",
    coverage: "Callable[[], ScanCoverage]",
    output_format: Format,
    limit: "GroupLimit",
) -> None:
    from dohwatch.detect.result import Connection, table_fields

    if output_format is Format.TABLE:
        from dohwatch.cli.summary import show_findings

        show_findings(rows, coverage, limit)
    elif output_format is Format.JSONL:
        write_jsonl(rows)
    else:
        write_csv(table_fields(Connection), batched(rows))
    sys.stdout.flush()


def _write_coverage(coverage: "ScanCoverage", output_format: Format) -> None:
    for line in coverage.notices:
        notice(line)
    if output_format is Format.TABLE:
        print("", *coverage.lines(), sep="\n", flush=True)  # or a closed pipe would be an error at exit
    else:
        print(*filter(None, [coverage.warning]), *coverage.lines(), sep="\n", file=sys.stderr)

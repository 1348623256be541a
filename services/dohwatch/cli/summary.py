"""Findings as people read them: who talked to whom, when and how much, the verdict and why."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable

import typer

from dohwatch.detect.finding import FindingRow, Findings, GroupLimit
from dohwatch.detect.report import ScanCoverage
from dohwatch.detect.result import FOUND, Connection
from dohwatch.detect.times import duration_text, time_text
from dohwatch.runtime.text import aligned, printable

MAX_LINES = 200
_HEADINGS = ("Verdict", "Client", "Server", "Conns", "First seen (UTC)", "For", "Up", "Down", "Why")
_STYLES = {"tunnel": "bold red", "dns": "yellow", "undecided": "dim", "other": "dim"}
_PROTOCOLS = {"doh": "DoH", "dot": "DoT", "doq": "DoQ", "do53": "plain", "dnscrypt": "DNSCrypt", None: ""}


def show_findings(
    rows: Iterable[Connection],
    coverage: Callable[[], ScanCoverage],
    limit: GroupLimit | None = None,
) -> None:
    """`coverage` is called once the rows are used up.

    `limit` is the one that the rows have already passed, if any.
    """
    findings = Findings(rows)
    if headline := coverage().warning:
        ending = "" if findings.connections else " Nothing was found in the rest, which is no all-clear."
        typer.secho(headline + ending, bold=True)
    if not findings.connections:
        if not headline:
            print(
                "No encrypted DNS to report in the traffic that could be judged, and no tunnel in plain DNS."
            )
        if coverage().suspected:
            print("Some undecided connections fit DNS, so this is no all-clear until they are probed.")
        return
    ranked = findings.ranked()
    _show([finding.row() for finding in ranked[:MAX_LINES]], stored=False)
    connections = findings.connections + (limit.left_out if limit else 0)
    if left := connections - sum(finding.connections for finding in ranked[:MAX_LINES]):
        print(f"... and {left:,} more connections; --format jsonl or csv lists each one.")
    found = (row for each in ranked if (row := each.example).verdict in FOUND and not row.domain)
    if unlisted := Counter(row.sni or row.target or row.server_ip for row in found if row.listed is False):
        names = [name for name, _ in unlisted.most_common(10)] + ["..."] * (len(unlisted) > 10)
        typer.secho(printable(f"Resolvers on no list ({len(unlisted):,}): {', '.join(names)}"), bold=True)


def show_stored(findings: list[FindingRow]) -> None:
    """With the id and the status of each."""
    _show(findings, stored=True)


def _show(findings: list[FindingRow], *, stored: bool) -> None:
    if sys.stdout.isatty():
        _show_fitted(findings, stored)
        return
    # Each finding is whole on one line, where `grep` can find it.
    lines = [
        ("Id", "Status", *_HEADINGS),
        *((str(row.alert_id), row.status, *_cells(row)) for row in findings),
    ]
    print(*aligned(lines if stored else [line[2:] for line in lines]), sep="\n")


def _cells(row: FindingRow) -> tuple[str, ...]:
    address = f"[{row.server_ip}]" if ":" in row.server_ip else row.server_ip
    name = (
        row.sni or (row.domain and f"{row.domain} via") or (row.looked_up and f"{row.looked_up} (looked up)")
    )
    through = row.target and f"{row.target} via"
    remarks = [
        row.owners and f"held by {', '.join(map(str, row.owners))}",
        row.allowed and "allowed",
        row.until and f"marked until {time_text(row.until)} UTC",
        row.note and f"note: {row.note}",
    ]
    return (
        f"{row.verdict} {_PROTOCOLS[row.protocol]}".strip(),
        printable(row.client_ip) + (f" (VLAN {row.vlan})" if row.vlan else ""),
        printable(" ".join(filter(None, [name, through, f"{address}:{row.server_port}"]))),
        f"{row.connections:,}",
        time_text(row.first_ts),
        duration_text(row.last_ts - row.first_ts),
        _size_text(row.bytes_up),
        _size_text(row.bytes_down),
        printable(row.reason + "".join(f" ({remark})" for remark in remarks if remark)),
    )


def _size_text(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.{int(count < 9.95 and unit != 'B')}f} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def _show_fitted(findings: list[FindingRow], stored: bool) -> None:
    """A terminal is too narrow for all the columns, so the time and the volume stand below the reason."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    verdict, client, server, connections, *_, why = _HEADINGS
    table = Table(
        Column(verdict, no_wrap=True),
        Column(client, overflow="fold"),
        Column(server, overflow="fold", min_width=20),
        Column(connections, justify="right"),
        Column(why),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        padding=(0, 1, 0, 0),
    )
    for row in findings:
        first, *others, since, lasted, up, down, reason = _cells(row)
        state = f"\n{row.status}\n{row.alert_id}" if stored else ""
        amounts = f"\n{since} UTC\n{lasted}: {up} up, {down} down"
        table.add_row(
            Text.assemble((first, _STYLES[row.verdict] if row.status == "open" else "dim"), state),
            *map(Text, others),
            Text.assemble(reason, (amounts, "dim")),
        )
    Console().print(table)

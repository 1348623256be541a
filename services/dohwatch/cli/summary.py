"""A scan as people read it: who talked to whom, the verdict and why."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable

import typer

from dohwatch.detect.finding import Finding, Findings
from dohwatch.detect.result import FOUND, Connection
from dohwatch.runtime.text import aligned, printable

MAX_LINES = 200
_HEADINGS = ("Verdict", "Client", "Server", "Conns", "Why")
_STYLES = {"tunnel": "bold red", "dns": "yellow", "undecided": "dim", "other": "dim"}
_PROTOCOLS = {"doh": "DoH", "dot": "DoT", "doq": "DoQ", "do53": "plain", "dnscrypt": "DNSCrypt", None: ""}


def show_findings(rows: Iterable[Connection], warning: Callable[[], str | None] = lambda: None) -> None:
    """`warning` gives the headline of an incomplete scan, once the rows are used up."""
    findings = Findings(rows)
    if headline := warning():
        ending = "" if findings.connections else " Nothing was found in the rest, which is no all-clear."
        typer.secho(headline + ending, bold=True)
    if not findings.connections:
        if not headline:
            print(
                "No encrypted DNS to report in the traffic that could be judged, and no tunnel in plain DNS."
            )
        return
    ranked = findings.ranked()
    if sys.stdout.isatty():
        _show_fitted(ranked[:MAX_LINES])
    else:  # each finding whole on one line, where `grep` can find it
        print(*aligned([_HEADINGS, *map(_cells, ranked[:MAX_LINES])]), sep="\n")
    if left := findings.connections - sum(finding.connections for finding in ranked[:MAX_LINES]):
        print(f"... and {left:,} more connections; --format jsonl or csv lists each one.")
    found = (each.example for each in ranked if each.verdict in FOUND and not each.example.domain)
    if unlisted := Counter(row.sni or row.target or row.server_ip for row in found if row.listed is False):
        names = [name for name, _ in unlisted.most_common(10)] + ["..."] * (len(unlisted) > 10)
        typer.secho(printable(f"Resolvers on no list ({len(unlisted):,}): {', '.join(names)}"), bold=True)


def _cells(finding: Finding) -> tuple[str, ...]:
    row = finding.example
    address = f"[{row.server_ip}]" if ":" in row.server_ip else row.server_ip
    name = (
        row.sni or (row.domain and f"{row.domain} via") or (row.looked_up and f"{row.looked_up} (looked up)")
    )
    through = row.target and f"{row.target} via"
    return (
        f"{row.verdict} {_PROTOCOLS[row.protocol]}".strip(),
        printable(row.client_ip),
        printable(" ".join(filter(None, [name, through, f"{address}:{row.server_port}"]))),
        f"{finding.period.connections:,}",
        printable(row.reason + " (allowed)" * row.allowed),
    )


def _show_fitted(findings: list[Finding]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    verdict, client, server, connections, why = _HEADINGS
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
    for finding in findings:
        first, *others = _cells(finding)
        table.add_row(Text(first, _STYLES[finding.example.verdict]), *map(Text, others))
    Console().print(table)

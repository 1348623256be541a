"""A scan as people read it: who talked to whom, the verdict and why."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from dohwatch.cli.output import printable
from dohwatch.findings.result import Connection

MAX_LINES = 200
_MAX_GROUPS = 50_000  # of each verdict
_PIPE_WIDTH = 200
_STYLES = {"tunnel": "bold red", "dns": "yellow", "undecided": "dim", "other": "dim"}  # worst first
_PROTOCOLS = {"doh": "DoH", "dot": "DoT", "doq": "DoQ", None: ""}


@dataclass(slots=True)
class _Group:
    """The connections of one client to one server that share a verdict."""

    surest: Connection
    connections: int = 0


def show_findings(rows: Iterable[Connection]) -> None:
    groups: dict[str, dict[tuple[object, ...], _Group]] = {verdict: {} for verdict in _STYLES}
    total = 0
    for row in rows:
        total += 1
        own, key = (
            groups[row.verdict],
            (row.client_ip, row.server_ip, row.server_port, row.sni, row.target, row.protocol),
        )
        if key in own or len(own) < _MAX_GROUPS:
            group = own.setdefault(key, _Group(row))
            group.connections += 1
            if (row.p_dns or 0) > (group.surest.p_dns or 0):
                group.surest = row
    console = _console()
    if not total:
        console.print("No encrypted DNS to report in the traffic that could be judged.")
        return
    # Within a verdict, resolvers that no list knows come first: other tools miss them.
    ranked = [
        group
        for own in groups.values()
        for group in sorted(own.values(), key=lambda group: (bool(group.surest.listed), -group.connections))
    ]
    console.print(_table(ranked[:MAX_LINES]))
    if left := total - sum(group.connections for group in ranked[:MAX_LINES]):
        console.print(f"... and {left:,} more connections; --format jsonl or csv lists each one.")
    found = (group.surest for verdict in ("tunnel", "dns") for group in groups[verdict].values())
    if unlisted := Counter(row.sni or row.target or row.server_ip for row in found if row.listed is False):
        names = [name for name, _ in unlisted.most_common(10)] + ["..."] * (len(unlisted) > 10)
        console.print(
            printable(f"Resolvers on no list ({len(unlisted):,}): {', '.join(names)}"), style="bold"
        )


def _console() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console


def _table(groups: list[_Group]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    table.add_column("Verdict", no_wrap=True)
    table.add_column("Client", overflow="fold")
    table.add_column("Server", overflow="fold", min_width=20)
    table.add_column("Conns", justify="right")
    table.add_column("Why")
    for group in groups:
        row = group.surest
        address = f"[{row.server_ip}]" if ":" in row.server_ip else row.server_ip
        through = row.target and f"{row.target} via"
        table.add_row(
            Text(f"{row.verdict} {_PROTOCOLS[row.protocol]}".strip(), _STYLES[row.verdict]),
            Text(printable(row.client_ip)),
            Text(printable(" ".join(filter(None, [row.sni, through, f"{address}:{row.server_port}"])))),
            f"{group.connections:,}",
            Text(printable(row.reason + " (allowed)" * row.allowed)),
        )
    return table

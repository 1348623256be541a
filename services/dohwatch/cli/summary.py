"""A scan as people read it: who talked to whom, the verdict and why."""

from collections import Counter
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from dohwatch.findings.groups import Group, Groups
from dohwatch.findings.result import Connection
from dohwatch.text import printable

MAX_LINES = 200
_PIPE_WIDTH = 200
_STYLES = {"tunnel": "bold red", "dns": "yellow", "undecided": "dim", "other": "dim"}
_PROTOCOLS = {"doh": "DoH", "dot": "DoT", "doq": "DoQ", None: ""}


def show_findings(rows: Iterable[Connection]) -> None:
    groups = Groups(rows)
    console = _console()
    if not groups.connections:
        console.print("No encrypted DNS to report in the traffic that could be judged.")
        return
    ranked = groups.ranked()
    console.print(_table(ranked[:MAX_LINES]))
    if left := groups.connections - sum(group.connections for group in ranked[:MAX_LINES]):
        console.print(f"... and {left:,} more connections; --format jsonl or csv lists each one.")
    found = (group.telling for group in ranked if group.telling.verdict in ("tunnel", "dns"))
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


def _table(groups: list[Group]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    table.add_column("Verdict", no_wrap=True)
    table.add_column("Client", overflow="fold")
    table.add_column("Server", overflow="fold", min_width=20)
    table.add_column("Conns", justify="right")
    table.add_column("Why")
    for group in groups:
        row = group.telling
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

"""Reads the lists that users keep: resolver names, and the allow-list."""

import re
from ipaddress import ip_network
from pathlib import Path

from dohwatch.findings.allow import AllowList, Network
from dohwatch.findings.names import Resolvers
from dohwatch_flows.tables.table import Row, Table
from dohwatch_flows.tables.text import items, open_text, quoted

# A name, which lists of resolvers also write as `*.name` or inside a URL.
_NAME = re.compile(
    r"""["']?(?:[a-z0-9]+://)?(?:\*?\.)?((?:[\w-]{1,63}\.)+[\w-]{1,63})\.?(?::\d+)?(?:/\S*?)?["']?[,;]*""",
    re.ASCII,
)


def read_resolvers(path: Path | None) -> Resolvers:
    """The built-in names, and those in the file."""
    names: list[str] = []
    if path is not None:
        with open_text(path) as text:
            for line, item in items(text):
                if found := _NAME.fullmatch(item.lower()):
                    names.append(found[1])
                elif item.strip(",;") and (names or "." in item):  # else an empty row, or a heading
                    raise text.error(line, f"{quoted(item)} is not a server name; write one a line")
            if not names:
                raise text.error(1, "the file holds no server name")
    return Resolvers(names)


def read_allow_list(path: Path | None) -> AllowList:
    if path is None:
        return AllowList()
    with open_text(path) as text:
        rows = Table(text, (), required=["client", "server"]).rows()
        return AllowList((_network(row, "client"), _network(row, "server")) for row in rows)


def _network(row: Row, column: str) -> Network:
    try:
        return ip_network(row.text(column), strict=False)
    except ValueError:
        raise row.error(f"{quoted(row.text(column))} in {column} is not an address or a CIDR range") from None

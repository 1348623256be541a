"""Reads the allow-list."""

from ipaddress import ip_network
from pathlib import Path

from dohwatch.detect.allow import AllowList
from dohwatch.detect.matching import Network, Selector
from dohwatch_common.text.lines import open_text, quoted
from dohwatch_common.text.table import Row, Table


def read_allow_list(path: Path | None) -> AllowList:
    if path is None:
        return AllowList()
    with open_text(path) as text:
        rows = Table(text, (), required=["client", "server"]).rows()
        return AllowList(Selector(_network(row, "client"), _network(row, "server")) for row in rows)


def _network(row: Row, column: str) -> Network:
    try:
        return ip_network(row.text(column), strict=False)
    except ValueError:
        raise row.error(f"{quoted(row.text(column))} in {column} is not an address or a CIDR range") from None

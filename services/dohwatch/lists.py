"""Reads the lists that users keep: resolver names, and the allow-list."""

import re
from ipaddress import ip_network
from pathlib import Path
from urllib.parse import urlsplit

from dohwatch.findings.allow import AllowList, Network
from dohwatch.findings.names import Resolvers
from dohwatch_common.text.lines import items, open_text, quoted
from dohwatch_common.text.table import Row, Table
from dohwatch_flows.addresses import packed

_NAME = re.compile(r"(?:[\w-]{1,63}\.)+[a-z][\w-]{0,62}", re.ASCII)
# Several servers, a range, or unbound's address@port: a URL parser would keep a part and drop the rest.
_NO_ONE_SERVER = re.compile(r"[\s,;@]|^[\d.]+/\d+$|^[\da-f]*:[\da-f:]*/\d+$")


def read_resolvers(path: Path | None) -> Resolvers:
    """The built-in resolvers, and those in the file."""
    names: list[str] = []
    addresses: list[str] = []
    if path is not None:
        with open_text(path) as text:
            for line, item in items(text):
                host = _host(item.strip("\"',;").lower())
                if _NAME.fullmatch(host):
                    names.append(host)
                elif _is_address(host):
                    addresses.append(host)
                # What is left over is an empty row, or a heading.
                elif host and (names or addresses or "." in item or "://" in item):
                    raise text.error(
                        line, f"{quoted(item)} is not a server's name or address; write one a line"
                    )
            if not names and not addresses:
                raise text.error(1, "the file holds no server name")
    return Resolvers(names, addresses)


def _host(item: str) -> str:
    """Lists of resolvers also write a host as `*.name`, with a port, or inside a URL."""
    if _is_address(item) or _NO_ONE_SERVER.search(item):
        return item
    try:
        return (urlsplit(item if "://" in item else f"//{item}").hostname or item).strip("*.")
    except ValueError:
        return item


def _is_address(text: str) -> bool:
    try:
        packed(text)
    except (OSError, ValueError):
        return False
    return True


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

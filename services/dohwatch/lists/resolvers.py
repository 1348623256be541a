"""Reads a list of resolvers."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from dohwatch.detect.names import Resolvers
from dohwatch_common.text.lines import items, open_text, quoted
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

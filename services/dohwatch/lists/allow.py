"""Reads the allow-list: CSV with the columns `client` and `server`, and perhaps `port` and `name`."""

import re
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

from dohwatch.detect.allow import AllowList
from dohwatch.detect.matching import Selector, is_like_an_address, parse_name, parse_range
from dohwatch_common.errors import InputError
from dohwatch_common.text.lines import Text, folded, open_text, quoted
from dohwatch_common.text.table import SEPARATORS, Table

_NEEDED, _OPTIONAL = ("client", "server"), ("port", "name")
_ANY_CLIENT = "*"
_SEPARATOR = re.compile(f"[{SEPARATORS}]")
# Outside quotes, and not as in `ticket #12`.
_BEFORE_COMMENT = re.compile(r'((?:[^"]|"[^"]*")*?)\s#(?!\d)')
_WITH_PORT = re.compile(r"(\[.*]|[^:]*):(\d+)")


def read_allow_list(path: Path | None) -> AllowList:
    if path is None:
        return AllowList()
    with open_text(path) as text:
        lines = [line for _, block in text.blocks() for line in block]
    if not any(map(str.strip, lines)):
        raise InputError(f"{text.name} is empty")
    rules = []
    for number, cells in _rows(text, list(map(_uncommented, lines))):
        try:
            rules.append(_rule(**cells))
        except InputError as error:
            raise text.error(number, str(error)) from None
    return AllowList(rules)


def _uncommented(line: str) -> str:
    if line.lstrip(' \t"').startswith("#"):
        return line if set(_NEEDED) <= set(map(folded, _cells(line))) else ""  # a header may start so too
    return found[1] if "#" in line and (found := _BEFORE_COMMENT.match(line)) else line


def _cells(line: str) -> list[str]:
    return [cell.strip().strip('"').strip() for cell in _SEPARATOR.split(line.strip())]


def _rows(source: Text, lines: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each line's number and cells. Without a header, the columns are in their usual order."""
    if any(folded(cell) in _NEEDED for line in lines for cell in _cells(line)):
        text = Text(source.name, BytesIO("\n".join(lines).encode()).readinto, live=False)
        for row in Table(text, _OPTIONAL, required=_NEEDED).rows():
            yield row.line, {column: row.text(column) for column in row.cells}
        return
    columns = (*_NEEDED, *_OPTIONAL)
    for number, cells in enumerate(map(_cells, lines), 1):
        if any(cells):
            if len(cells) < len(_NEEDED) or any(cells[len(columns) :]):
                raise source.error(number, f"expected client,server or {','.join(columns)}")
            yield number, dict(zip(columns, cells, strict=False))


def _rule(client: str, server: str, port: str = "", name: str = "") -> Selector:
    if "." not in name or " " in name:  # a label for people, such as Quad9
        name = ""
    port = port.removesuffix(".0")  # as pandas writes a column that has gaps
    if with_port := _WITH_PORT.fullmatch(server):
        if port not in ("", with_port[2]):
            raise InputError(f"two ports are given, {with_port[2]} and {quoted(port)}")
        server, port = with_port.groups()
    if server and not is_like_an_address(server):
        if name or "." not in server:
            raise InputError(
                f"{quoted(server)} is not an address{'' if name else ', a range or a full name'}"
            )
        server, name = "", server
    if port and not (re.fullmatch("[0-9]{1,5}", port) and 0 < int(port) < 1 << 16):
        raise InputError(f"{quoted(port)} is not a port")
    return Selector(
        None if client == _ANY_CLIENT else parse_range(client),
        parse_range(server) if server or not name else None,
        int(port) if port else None,
        parse_name(name) if name else None,
    )

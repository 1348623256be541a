"""The CSV file that labels the connections in captures."""

from collections.abc import Callable, Sequence
from ipaddress import ip_address
from itertools import product
from pathlib import Path, PurePath
from typing import NamedTuple

from dohwatch_common.errors import InputError
from dohwatch_common.streams import Named
from dohwatch_common.text.lines import open_text, quoted
from dohwatch_common.text.table import Row, Table
from dohwatch_flows.rows import FlowRow
from dohwatch_models.examples import LABELS

_UNKNOWN = "unknown"
_NOTES = ("protocol", "tool", "source")
# Columns that are meant to pick connections: ignoring one would label too many.
_VAGUE = ("client", "server", "host", "ip", "port", "name", "src", "dst", "destination", "capture")
_PROTOCOLS = ("doh", "dot", "doq")


def _one_of(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in words:
            raise ValueError
        return text.lower()

    return parse


# The columns that pick connections, each with what turns a cell into the meter's spelling.
_KEYS: dict[str, Callable[[str], object]] = {
    "file": lambda text: PurePath(text.replace("\\", "/")).parts,
    "transport": lambda text: _one_of("tcp", "quic", "udp")(text).replace("udp", "quic"),
    "client_ip": lambda text: str(ip_address(text)),
    "client_port": lambda text: int(text.removesuffix(".0")),
    "server_ip": lambda text: str(ip_address(text)),
    "server_port": lambda text: int(text.removesuffix(".0")),
    "sni": str.lower,
}


class _Line(NamedTuple):
    cells: int  # that pick connections
    number: int
    fields: dict[str, str | None]  # the label and the notes


class Labels:
    """A row labels the connections that match all its filled cells; the row with the most of them wins."""

    def __init__(self, path: Named) -> None:
        # By the columns that a row fills, then by their values.
        self._lines: dict[tuple[str, ...], dict[tuple[object, ...], _Line]] = {}
        self._sources: dict[object, set[str]] = {}  # by `file`
        with open_text(path) as text:
            self._name = text.name
            table = Table(text, (*_KEYS, *_NOTES, *_VAGUE), required=["label"])
            self.columns = [name for name in _KEYS if name in table.columns]
            if not self.columns:
                raise table.error(f"the header has no column that picks connections: {', '.join(_KEYS)}")
            if vague := [name for name in _VAGUE if name in table.columns]:
                raise table.error(f"name the column `{vague[0]}` by what it holds: {', '.join(_KEYS)}")
            for row in table.rows():
                self._add(row)

    def of(self, files: Sequence[Path], connection: FlowRow) -> dict[str, str | None] | None:
        """The label and notes of a connection that is in these files, or None if it has no label.

        Where rows for different files match equally well, the file in which it began decides.
        """
        lines = [line for file in files if (line := self._best_line(file, connection))]
        best = max(lines, key=lambda line: line.cells, default=None)
        return None if best is None or best.fields["label"] == _UNKNOWN else best.fields

    def sources_of(self, file: Path) -> set[str] | None:
        """The sources that the rows for this file give, or None if no row names it."""
        named = [self._sources[ending] for ending in _endings(file) if ending in self._sources]
        return set[str]().union(*named) if named else None

    def _best_line(self, file: Path, connection: FlowRow) -> _Line | None:
        endings = _endings(file)
        matches: list[_Line] = []
        for columns, lines in self._lines.items():
            choices = [endings if column == "file" else [getattr(connection, column)] for column in columns]
            matches += [lines[key] for key in product(*choices) if key in lines]
        if not matches:
            return None
        best, *others = sorted(matches, key=lambda line: (-line.cells, line.number))
        for other in others:
            if other.cells == best.cells and other.fields["label"] != best.fields["label"]:
                raise InputError(
                    f"{self._name}: lines {best.number} and {other.number} give one connection "
                    "different labels; fill in more cells of the one that should win"
                )
        return best

    def _add(self, row: Row) -> None:
        columns = tuple(column for column in _KEYS if row.text(column))
        key = tuple(_cell(row, column, _KEYS[column]) for column in columns)
        fields: dict[str, str | None] = {note: row.text(note) or None for note in _NOTES}
        fields["label"] = str(_cell(row, "label", _one_of(*LABELS, _UNKNOWN)))
        if fields["protocol"]:
            fields["protocol"] = str(_cell(row, "protocol", _one_of(*_PROTOCOLS)))
        first = self._lines.setdefault(columns, {}).setdefault(key, _Line(len(columns), row.line, fields))
        if first.fields["label"] != fields["label"]:
            raise row.error(f"line {first.number} gives the same connections another label")
        if "file" in columns:
            self._sources.setdefault(key[columns.index("file")], set()).update(
                filter(None, [fields["source"]])
            )


def _endings(file: Path) -> list[tuple[str, ...]]:
    return [file.parts[first:] for first in range(len(file.parts))]


def _cell(row: Row, column: str, parse: Callable[[str], object]) -> object:
    try:
        return parse(row.text(column))
    except ValueError:
        choices = f" ({', '.join(LABELS)} or {_UNKNOWN})" if column == "label" else ""
        raise row.error(f"{quoted(row.text(column))} is not a valid {column}{choices}") from None

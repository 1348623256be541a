"""Reads labelled flows: from JSONL, or from captures and a labels file."""

from collections.abc import Callable, Iterable, Iterator
from ipaddress import ip_address
from itertools import product
from pathlib import Path, PurePath
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict

from dohwatch_common.errors import InputError
from dohwatch_common.streams import Named
from dohwatch_common.text.jsonl import read_jsonl
from dohwatch_common.text.lines import Text, open_text, quoted
from dohwatch_common.text.table import Row, Table
from dohwatch_flows.meter import Meter
from dohwatch_flows.rows import FlowRow, flow_rows
from dohwatch_flows.sources import in_order, series_name
from dohwatch_models.examples import LABELS, Example

RECORDS_KEPT = 1024  # of each connection in a capture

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


def is_capture(source: Named) -> bool:
    """Whether it is a capture file, or a folder. A pipe is not looked into."""
    if not Path(source).is_file():
        return source != "" and Path(source).is_dir()
    try:
        in_order([source], [])
    except InputError:
        return False
    return True


def from_jsonl(text: Text) -> Iterator[Example]:
    """Flows that name no source count as one source, the file."""
    for batch in read_jsonl(text, Example):
        for example in batch:
            if example.sizes is None:
                raise InputError(f"{text.name}: a flow has no `sizes`; give DoHLyzer's columns as CSV")
            example.source = example.source or PurePath(text.name).name
            yield example


class _Line(NamedTuple):
    cells: int  # that pick connections
    number: int
    fields: dict[str, str | None]  # the label and the notes


class Labels:
    """A row labels the connections that match all its filled cells; the row with the most of them wins."""

    def __init__(self, path: Named) -> None:
        # By the columns that a row fills, then by their values.
        self._lines: dict[tuple[str, ...], dict[tuple[object, ...], _Line]] = {}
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

    def of(self, file: Path, connection: FlowRow) -> dict[str, str | None] | None:
        """The connection's label and notes, or None if it has no label."""
        endings = [file.parts[first:] for first in range(len(file.parts))]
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
        return None if best.fields["label"] == _UNKNOWN else best.fields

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


def _cell(row: Row, column: str, parse: Callable[[str], object]) -> object:
    try:
        return parse(row.text(column))
    except ValueError:
        choices = f" ({', '.join(LABELS)} or {_UNKNOWN})" if column == "label" else ""
        raise row.error(f"{quoted(row.text(column))} is not a valid {column}{choices}") from None


def from_captures(
    sources: Iterable[Named], labels: Labels, notice: Callable[[str], None]
) -> Iterator[Example]:
    """The labelled connections. A capture, rotated or not, is one source unless the labels name another."""
    notices: list[str] = []
    unlabelled = 0
    patterns: dict[str, str] = {}  # that name each series, such as ring*.pcap
    for source in in_order(sources, notices):
        meter, file = Meter(RECORDS_KEPT), Path(source).absolute()
        series = patterns.setdefault(series_name(file), series_name(file, "*"))
        for slices in meter.read_all([source]):
            for row, index in zip(flow_rows(slices), slices.facts["slice"], strict=True):
                if index or not row.sizes:
                    continue
                if (found := labels.of(file, row)) is None:
                    unlabelled += 1
                    continue
                origin = {"source": found["source"] or series, "capture": str(file.parent / series)}
                yield msgspec.convert(asdict(row) | found | origin, Example)
        notices += meter.coverage.notices
    notice(f"labels were matched on: {', '.join(labels.columns)}")
    for line in notices + [f"connections without a label, left out: {unlabelled:,}"] * bool(unlabelled):
        notice(line)

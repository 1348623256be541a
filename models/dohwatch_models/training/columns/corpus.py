"""The rows from which the shipped `trees` is trained, each with its source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.addresses import address_text
from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_flows.dohlyzer.meter import DohlyzerMeter
from dohwatch_flows.tables.table import Table
from dohwatch_flows.tables.text import open_text
from dohwatch_models.training.columns.data import read_sheets
from dohwatch_models.training.columns.inputs import Matrix

LABELS = OTHER, BENIGN, TUNNEL = "other", "dns", "tunnel"
CAPTURES, CIRA = "captures", "cira"
FOLDS = 3
_TOOLS = ("dns2tcp", "iodine")
_ENDS = (("client_ip", "client_port"), ("server_ip", "server_port"))


@dataclass(frozen=True)
class Corpus:
    values: Matrix
    label: NDArray[np.str_]
    source: NDArray[np.str_]  # "family/name"
    tool: NDArray[np.str_]  # of a tunnel, where known

    @classmethod
    def of(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def take(self, rows: NDArray[np.bool_]) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def family(self) -> NDArray[np.str_]:
        return np.char.partition(self.source, "/")[:, 0]

    @property
    def whole(self) -> NDArray[np.bool_]:
        """Which rows have more than the five volume columns."""
        return ~np.isnan(self.values[:, STATISTICS.index("PacketLengthMean")])

    def folds_by_source(self) -> NDArray[np.int64]:
        return np.unique(self.source, return_inverse=True)[1] % FOLDS

    def folds_by_tool(self) -> NDArray[np.int64]:
        """As by source, but all of a tool's tunnels share a fold. Most of CIRA's were made with dns2tcp."""
        tools = np.unique(np.where(self.tool == "", "dns2tcp", self.tool), return_inverse=True)[1]
        return np.where(self.label == TUNNEL, tools % FOLDS, self.folds_by_source())


def from_captures(labels: Path) -> Iterator[Corpus]:
    """The rows of the connections that `labels` lists, from the captures beside it."""
    known: dict[str, dict[frozenset[tuple[str, int]], str]] = {}
    with open_text(labels) as text:
        for row in Table(text, (), ["file", "label", *_ENDS[0], *_ENDS[1]]).rows():
            if row.text("label") in LABELS:
                key = frozenset((row.text(address), int(row.number(port))) for address, port in _ENDS)
                known.setdefault(row.text("file"), {})[key] = row.text("label")
    meter = DohlyzerMeter(look_inside=True)
    for file, connections in known.items():
        tool = next((tool for tool in _TOOLS if tool in file), "")
        for rows in meter.read_all([labels.parent / file]):
            keys = (
                frozenset([(address_text(source), source_port), (address_text(target), target_port)])
                for source, target, source_port, target_port, _ in rows.keys.tolist()
            )
            label = np.array([connections.get(key, "") for key in keys])
            notes = np.full(len(rows), f"{CAPTURES}/{file}"), np.full(len(rows), tool)
            yield Corpus(rows.values.astype(np.float32), label, *notes).take(label != "")


def from_table(path: str) -> Corpus:
    """A file without a `source` column is CIRA's, whose stretches of rows stand in for sources."""
    with open_text(path) as text:
        (sheet,) = read_sheets([text])
    dns, tunnel = sheet.labels["dns"], sheet.labels["tunnel"]
    label = np.select([dns == 0, tunnel == 0, tunnel == 1], LABELS, "")
    stretch = np.zeros(len(label), int)
    for each in LABELS:
        count = int(np.count_nonzero(label == each))
        stretch[label == each] = np.arange(count) * FOLDS // max(count, 1)
    source = np.array(sheet.notes.get("source", [f"{CIRA}/{number}" for number in stretch]))
    rows = Corpus(sheet.values, label, source, np.array(sheet.notes.get("tool", [""] * len(label))))
    # CIRA's DoH rows that have only the volume columns mostly repeat its whole ones.
    return rows.take((label != "") & (rows.whole | (label == OTHER)))

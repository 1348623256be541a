"""The rows from which the shipped `trees` is trained, each with its source."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from random import Random
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dohwatch.datasets.flows import read_flows
from dohwatch.datasets.sheets import read_sheets
from dohwatch_common.text.lines import open_text
from dohwatch_common.text.table import Table
from dohwatch_flows.addresses import address_text
from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_flows.dohlyzer.meter import DohlyzerMeter
from dohwatch_models.examples import LABELS
from dohwatch_models.training.columns.inputs import Matrix
from lab.trees.simulated.conversations import drawn, recorded
from lab.trees.simulated.rows import metered

OTHER, BENIGN, TUNNEL = LABELS
# Origins of rows. Those of a lab table take its file's name.
CAPTURES, CIRA, REPLAYED, SIMULATED = "captures", "cira", "replayed", "simulated"
MIXED = "mixed"  # the tool of CIRA's tunnels: its rows do not say which of iodine, dns2tcp and dnscat2

_STRETCHES = 3
_CAPTURES_EACH = 3  # of a conversation that is put through simulated TCP
_NAMED_TOOLS = ("dns2tcp", "iodine")
_ENDS = (("client_ip", "client_port"), ("server_ip", "server_port"))

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Corpus:
    values: Matrix
    label: NDArray[np.str_]
    origin: NDArray[np.str_]
    source: NDArray[np.str_]  # what is left out together
    tool: NDArray[np.str_]  # of a tunnel

    @classmethod
    def noted(cls, values: Matrix, label: ArrayLike, origin: str, source: ArrayLike, tool: ArrayLike) -> Self:
        """One text stands for every row's."""
        notes = label, origin, source, np.where(np.asarray(label) == TUNNEL, tool, "")
        return cls(values, *(np.broadcast_to(np.asarray(note, str), len(values)) for note in notes))

    @classmethod
    def of(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def take(self, rows: Mask) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def whole(self) -> Mask:
        """Which rows have more than the five volume columns."""
        return ~np.isnan(self.values[:, STATISTICS.index("PacketLengthMean")])

    @property
    def measured(self) -> Mask:
        """Which rows come from packets that were really sent."""
        return ~np.isin(self.origin, (REPLAYED, SIMULATED))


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
        tool = next((tool for tool in _NAMED_TOOLS if tool in file), MIXED)
        for rows in meter.read_all([labels.parent / file]):
            keys = (
                frozenset([(address_text(source), source_port), (address_text(target), target_port)])
                for source, target, source_port, target_port, _ in rows.keys.tolist()
            )
            label = np.array([connections.get(key, "") for key in keys])
            values = rows.values.astype(np.float32)
            yield Corpus.noted(values, label, CAPTURES, f"{CAPTURES}/{file}", tool).take(label != "")


def from_table(path: Path) -> Corpus:
    """A file without a `source` column is CIRA's, whose stretches of rows stand in for sources."""
    (sheet,) = read_sheets([path])
    label = np.where(np.isin(sheet.classes, LABELS), sheet.classes, "")
    if "source" in sheet.notes:
        origin = f"lab/{path.name.partition('.')[0]}"
        return Corpus.noted(sheet.values, label, origin, sheet.notes["source"], sheet.notes["tool"])
    stretch = np.zeros(len(label), int)
    for each in LABELS:
        count = int(np.count_nonzero(label == each))
        stretch[label == each] = np.arange(count) * _STRETCHES // max(count, 1)
    rows = Corpus.noted(sheet.values, label, CIRA, [f"{CIRA}/{number}" for number in stretch], MIXED)
    # CIRA's DoH rows that have only the volume columns mostly repeat its whole ones.
    return rows.take((label != "") & (rows.whole | (label == OTHER)))


def repositories(listing: Path) -> set[str]:
    with open_text(listing) as text:
        return {row.text("repo") for row in Table(text, (), ["repo"]).rows()}


def from_flows(path: Path, measured: Collection[str]) -> Corpus:
    """Real connections' records, replayed over simulated TCP.

    Flows of the `measured` sources may be in the corpus already, and would then be in two folds. The
    tunnels are all of that kind.
    """
    with open_text(path) as text:
        flows = [
            flow
            for flow in read_flows(text)
            if flow.transport == "tcp" and flow.times_ms
            if flow.source not in measured and flow.label != TUNNEL
        ]
    conversations = (recorded(np.array(flow.times_ms), np.array(flow.sizes)) for flow in flows)
    values, numbers = metered(conversations, _CAPTURES_EACH, Random(0))
    label, source = np.array([(flow.label, f"{REPLAYED}/{flow.source or path.name}") for flow in flows])[
        numbers
    ].T
    return Corpus.noted(values, label, REPLAYED, source, "")


def from_simulation(count: int) -> Corpus:
    rng = Random(0)
    labels = rng.choices(LABELS, k=count)
    values, numbers = metered((drawn(label, rng) for label in labels), _CAPTURES_EACH, rng)
    return Corpus.noted(values, np.array(labels)[numbers], SIMULATED, SIMULATED, SIMULATED)

"""Trains the shipped `trees` bundle, which must not learn the link header or any one network.

python -m dohwatch_models.training.columns.shipped OUT CAPTURES/labels.csv ROWS.csv...
"""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.addresses import address_text
from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_flows.dohlyzer.meter import DohlyzerMeter
from dohwatch_flows.tables.table import Table
from dohwatch_flows.tables.text import open_text
from dohwatch_models.training.columns.data import read_sheets
from dohwatch_models.training.columns.headers import shifted
from dohwatch_models.training.columns.inputs import DERIVED, Inputs, Matrix
from dohwatch_models.training.columns.learners import xgboost
from dohwatch_models.training.columns.stages import Stage
from dohwatch_models.training.columns.train import bar_for, write_bundle

LABELS = OTHER, BENIGN, TUNNEL = "other", "dns", "tunnel"
CIRA = "cira"
FOLDS = 3
# Against Ethernet and IPv4: from bare IP packets to Linux's longest header, a VLAN tag and IPv6.
HEADER_CHANGES = (-14, 30)
COPIES = 4
FALSE_ALARMS = {"dns": 0.02, "tunnel": 0.008}
SETTINGS = {"n_estimators": 160, "max_depth": 6, "learning_rate": 0.1, "colsample_bynode": 0.3}
# These move with the header, byte for byte, and differences of them are among the derived features.
_ABSOLUTE = ("PacketLengthMedian", "PacketLengthMode", "PacketLengthCoefficientofVariation")
FEATURES = [name for name in (*STATISTICS, *DERIVED) if name not in _ABSOLUTE and "Variance" not in name]


@dataclass(frozen=True)
class Corpus:
    values: Matrix
    label: NDArray[np.str_]
    source: NDArray[np.str_]  # "family/name"; rows of one source stay on one side of a split
    tool: NDArray[np.str_]  # of a tunnel, where known

    @classmethod
    def of(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def take(self, rows: NDArray[np.bool_]) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def family(self) -> NDArray[np.str_]:
        return np.char.partition(self.source, "/")[:, 0]


def from_captures(labels: Path) -> Iterator[Corpus]:
    """The rows of the connections that `labels` lists, from the captures beside it."""
    known: dict[str, dict[frozenset[tuple[str, int]], str]] = {}
    ends = [("client_ip", "client_port"), ("server_ip", "server_port")]
    with open_text(labels) as text:
        for row in Table(text, (), ["file", "label", *ends[0], *ends[1]]).rows():
            if row.text("label") in LABELS:
                key = frozenset((row.text(address), int(row.number(port))) for address, port in ends)
                known.setdefault(row.text("file"), {})[key] = row.text("label")
    meter = DohlyzerMeter(look_inside=True)
    for file, connections in known.items():
        tool = next((tool for tool in ("dns2tcp", "iodine") if tool in file), "")
        for rows in meter.read_all([labels.parent / file]):
            label = np.array([
                connections.get(frozenset([(address_text(a), a_port), (address_text(b), b_port)]), "")
                for a, b, a_port, b_port, _ in rows.keys.tolist()
            ])  # fmt: skip
            notes = np.full(len(rows), f"captures/{file}"), np.full(len(rows), tool)
            yield Corpus(rows.values.astype(np.float32), label, *notes).take(label != "")


def from_tables(paths: Sequence[str]) -> Iterator[Corpus]:
    """A file without a `source` column is CIRA's. Its tunnels' tools are not known."""
    for path in paths:
        with open_text(path) as text:
            (sheet,) = read_sheets([text])
        dns, tunnel = sheet.labels["dns"], sheet.labels["tunnel"]
        label = np.select([dns == 0, tunnel == 0, tunnel == 1], LABELS, "")
        # Consecutive stretches are the nearest thing to sources that it has.
        place = np.where(label == TUNNEL, (label == TUNNEL).cumsum(), (label != TUNNEL).cumsum()) - 1
        size = np.where(label == TUNNEL, (label == TUNNEL).sum(), (label != TUNNEL).sum())
        stretches = np.char.add(f"{CIRA}/", (place * FOLDS // size).astype(str))
        source = np.array(sheet.notes.get("source", stretches))
        tool = np.array(sheet.notes.get("tool", [""] * len(label)))
        yield Corpus(sheet.values, label, source, tool).take(label != "")


def fit(corpus: Corpus) -> dict[str, Stage]:
    random, stages = np.random.default_rng(0), {}
    for name, rows, positive in (
        ("dns", corpus, (BENIGN, TUNNEL)),
        ("tunnel", corpus.take(corpus.label != OTHER), (TUNNEL,)),
    ):
        changes = random.integers(*HEADER_CHANGES, (COPIES, len(rows.label)), endpoint=True)
        changes[0] = 0
        values = np.concatenate([shifted(rows.values, change) for change in changes])
        truth = np.isin(rows.label, positive)
        inputs = Inputs.fit(FEATURES, values, smooth=False)
        weights = np.tile(_weights(rows, truth), COPIES)
        stages[name] = Stage(inputs, xgboost(inputs(values), np.tile(truth, COPIES), 0, weights, **SETTINGS))
    return stages


def _weights(rows: Corpus, truth: NDArray[np.bool_]) -> Matrix:
    """A source counts as the square root of its rows, so that no large one drowns the variety."""
    keys = list(zip(rows.source.tolist(), rows.label.tolist(), strict=True))
    counts = Counter(keys)
    weights = np.array([counts[key] for key in keys]) ** -0.5
    totals = np.bincount(truth, weights)[truth.astype(int)]
    return (weights / totals * len(truth) / 2 / COPIES).astype(np.float32)


def folds_of(corpus: Corpus) -> NDArray[np.int64]:
    """Each fold holds a third of the sources, and all the tunnels of one tool.

    CIRA's tunnels go with dns2tcp, which made most of that data set's.
    """
    _, number = np.unique(corpus.source, return_inverse=True)
    tools, tool = np.unique(np.where(corpus.tool == "", "dns2tcp", corpus.tool), return_inverse=True)
    assert len(tools) >= FOLDS
    return np.where(corpus.label == TUNNEL, tool, number) % FOLDS


def left_out(corpus: Corpus) -> tuple[dict[str, float], dict[str, Any]]:
    """Thresholds, and the share of rows flagged at them, from models that saw neither source nor tool."""
    folds, changes = folds_of(corpus), (0, -2, 2)
    logits = {name: np.empty((len(changes), len(folds)), np.float32) for name in FALSE_ALARMS}
    for fold in range(FOLDS):
        held = folds == fold
        for name, stage in fit(corpus.take(~held)).items():
            logits[name][:, held] = [stage.logits(shifted(corpus.values[held], each)) for each in changes]
    bars = {
        name: max(bar_for(logits[name][0, corpus.label == negative], FALSE_ALARMS[name]), 0.0)
        for name, negative in (("dns", OTHER), ("tunnel", BENIGN))
    }
    dns = logits["dns"] >= bars["dns"]
    stage_two = logits["tunnel"] >= bars["tunnel"]
    groups = np.char.strip(
        corpus.family + " " + corpus.label + " " + np.where(corpus.label == TUNNEL, corpus.tool, "")
    )
    report = {
        str(group): {
            "rows": int(np.count_nonzero(rows := groups == group)),
            "called_dns": round(float(dns[0, rows].mean()), 4),
            "called_tunnel_if_dns": round(float(stage_two[0, rows].mean()), 4),
            "called_tunnel": round(float((dns & stage_two)[0, rows].mean()), 4),
            "with_header_2_shorter_and_longer": (dns & stage_two)[1:, rows].mean(1).round(4).tolist(),
        }
        for group in np.unique(groups)
    }
    return bars, report


def main(out: str, labels: str, *tables: str) -> None:
    corpus = Corpus.of([*from_captures(Path(labels)), *from_tables(tables)])
    bars, report = left_out(corpus)
    for group, figures in report.items():
        print(f"{group:<26}", *figures.values())
    sources = [
        "CIRA-CIC-DoHBrw-2020 (MontazeriShatoori, Davidson, Kaur and Lashkari, 2020)",
        "public captures: "
        + ", ".join(sorted({name.split("/")[1] for name in corpus.source[corpus.family == "captures"]})),
        "the lab",
    ]
    training = {"settings": SETTINGS, "false_alarm_rates": FALSE_ALARMS, "left_out": report}
    write_bundle(Path(out), fit(corpus), bars, corpus.values, sources, training)


if __name__ == "__main__":
    main(*sys.argv[1:])

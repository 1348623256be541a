"""Scores a capture's connections with a model of DoHLyzer's columns.

DoHLyzer's rows are neither connections nor complete when one ends. So a first pass scores the rows, and
the meter's pass then finds each connection's by its addresses, ports and time.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from dohwatch.detect.scored import ScoredConnections
from dohwatch.inference.slices import whole
from dohwatch.scanning.scoring import Reading
from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_flows.dohlyzer.meter import DohlyzerMeter, Statistics
from dohwatch_flows.meter import Meter
from dohwatch_flows.slices import Slices
from dohwatch_models.columns import ALWAYS_HTTP, ColumnsModel
from dohwatch_models.evidence import DNS, EVIDENCE, TUNNEL, Evidence, Scores

UNMETERED = "not TCP on port 443, which is all that a model of DoHLyzer's columns reads"
PORT = 443
LEAST_PACKETS = 4  # a flood of smaller flows must not fill the memory

_END = np.dtype([("address", "V16"), ("port", np.uint16)])
_ROW = np.dtype(
    [
        ("ends", f"S{2 * _END.itemsize}"),
        ("first", np.float64),
        ("last", np.float64),
        ("packets", np.float32),
        ("bytes", np.int64, 2),  # sent and received
        ("scores", np.float32, 2),
    ]
)
_SLACK_S = 1e-3  # for the rounding of times


class RowScores:
    def __init__(self, model: ColumnsModel, batches: Iterable[Statistics]) -> None:
        rows = np.concatenate([np.empty(0, _ROW), *(_scored(model, batch) for batch in batches)])
        self._rows = rows[np.lexsort((rows["first"], rows["ends"]))]
        self._ends = np.ascontiguousarray(self._rows["ends"])

    def evidence(self, slices: Slices) -> Evidence:
        """From the rows that overlap each slice's connection; as for windows, the worst tunnel counts."""
        facts, evidence = slices.facts, np.zeros(len(slices), EVIDENCE)
        ends, lengths = _ends(facts, "client", "server"), slices.flows.lengths
        starts, stops = self._ends.searchsorted(ends), self._ends.searchsorted(ends, side="right")
        for at in np.flatnonzero((stops > starts) & ~slices.flows.quic).tolist():
            rows = self._rows[starts[at] : stops[at]]
            began, ended = facts["ts"][at] - _SLACK_S, facts["last_ts"][at] + _SLACK_S
            if len(rows := rows[(rows["last"] >= began) & (rows["first"] <= ended)]):
                dns = rows["scores"][:, DNS] @ rows["packets"] / rows["packets"].sum()
                tunnel = rows["scores"][:, TUNNEL].max()
                evidence[at] = Scores(lengths[at], dns, tunnel, ALWAYS_HTTP, *rows["bytes"][0])
        return evidence


class ColumnScoring:
    passes = 2

    def __init__(self, model: ColumnsModel) -> None:
        self.card = model.card._replace(unscored=f"too short, or {UNMETERED}")
        self._model = model
        self._unmetered = 0

    def connections(self, meter: Meter, read: Reading, *, samples: bool) -> Iterator[ScoredConnections]:
        rows = RowScores(self._model, read(DohlyzerMeter(look_inside=True)))
        for ended in whole(
            ((slices, rows.evidence(slices)) for slices in read(meter)), self.card, samples=samples
        ):
            on_port = (ended.facts["client_port"] == PORT) | (ended.facts["server_port"] == PORT)
            self._unmetered += int(np.count_nonzero(ended.quic | ~on_port))
            yield ended

    @property
    def notices(self) -> list[str]:
        unmetered = [f"connections that are {UNMETERED}: {self._unmetered:,}"] if self._unmetered else []
        return [*self._model.limits, *unmetered]


def _scored(model: ColumnsModel, batch: Statistics) -> NDArray[np.void]:
    column = dict(zip(STATISTICS, batch.values.T, strict=True))
    volumes = np.column_stack([column["FlowBytesSent"], column["FlowBytesReceived"]])
    packets = np.rint(volumes.sum(1) / column["PacketLengthMean"])
    kept = packets >= LEAST_PACKETS
    rows = np.empty(kept.sum(), _ROW)
    rows["ends"], rows["packets"] = _ends(batch.keys[kept], "source", "destination"), packets[kept]
    rows["first"], rows["bytes"] = batch.keys["ts"][kept], volumes[kept]
    rows["last"] = rows["first"] + column["Duration"][kept]
    rows["scores"] = model.score(np.column_stack([column[name][kept] for name in model.columns]))
    return rows


def _ends(records: NDArray[np.void], *sides: str) -> NDArray[np.bytes_]:
    """The same for either direction, since a row's source may be the server."""
    ends = np.empty((len(records), len(sides)), _END)
    for index, side in enumerate(sides):
        ends["address"][:, index], ends["port"][:, index] = records[f"{side}_ip"], records[f"{side}_port"]
    return np.sort(ends.view(f"S{_END.itemsize}")).view(_ROW["ends"])[:, 0]

"""Judges flows one by one, as `classify` and `/classify` do."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from dohwatch.findings.names import NO_CLUE, Clue, Resolvers
from dohwatch.findings.result import Result
from dohwatch.findings.rows import RowJudge
from dohwatch.findings.verdicts import Rule
from dohwatch_common.errors import InputError
from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.flow import Flow
from dohwatch_models import bundle
from dohwatch_models.columns import ColumnsModel
from dohwatch_models.evidence import weigh
from dohwatch_models.features import Floats, Windows
from dohwatch_models.split import SplitModel


@dataclass(frozen=True, slots=True)
class Prepared:
    flows: Sequence[Flow]
    windows: Windows
    without_sizes: list[int]  # which of the flows have only `stats`
    values: NDArray[np.float64] | None  # their columns, if there are any


class Judge:
    """`prepare` and `conclude` are apart so that the windows can be scored anywhere in between.

    `prepare` raises whatever is wrong with the flows. It is for a split model; `classify` is for any.
    """

    def __init__(self, model: bundle.Model, resolvers: Resolvers | None = None) -> None:
        self.model = model
        self.resolvers = resolvers or Resolvers()
        self.rule = Rule(model.manifest.thresholds)

    @property
    def columns_model(self) -> ColumnsModel:
        """What judges DoHLyzer's columns: the model itself if it can, else the shipped `trees`."""
        return self._rows.model

    @cached_property
    def _rows(self) -> RowJudge:
        model = (
            self.model if isinstance(self.model, ColumnsModel) else bundle.load(bundle.DEFAULT_FOR_COLUMNS)
        )
        assert isinstance(model, ColumnsModel)
        return RowJudge(model)

    def prepare(self, flows: Sequence[Flow], batch: FlowBatch | None = None) -> Prepared:
        """Given `batch`, the flows' records are taken from there."""
        assert isinstance(self.model, SplitModel)
        if batch is not None:
            return Prepared(flows, self.model.windows(batch), [], None)
        without_sizes = [at for at, flow in enumerate(flows) if flow.sizes is None]
        values = self._values([flows[at] for at in without_sizes]) if without_sizes else None
        return Prepared(flows, self.model.windows(FlowBatch.of(flows)), without_sizes, values)

    def conclude(self, prepared: Prepared, scores: Floats) -> list[Result]:
        flows, name = prepared.flows, self.model.name
        evidence = weigh(prepared.windows, scores, len(flows))
        quic = [flow.transport == "quic" for flow in flows]
        decisions = self.rule.decide_all(evidence, quic, map(self._clue, flows, evidence["records"].tolist()))
        results = [
            Result(flow.id, verdict, protocol, p_dns, p_tunnel, basis, reason, name)
            for flow, (verdict, protocol, p_dns, p_tunnel, basis, reason) in zip(
                flows, decisions, strict=True
            )
        ]
        if prepared.values is not None:
            judged = self._by_columns([flows[at] for at in prepared.without_sizes], prepared.values)
            for at, result in zip(prepared.without_sizes, judged, strict=True):
                results[at] = result
        return results

    def classify(self, flows: Sequence[Flow]) -> list[Result]:
        if isinstance(self.model, ColumnsModel):
            return self._by_columns(flows, self._values(flows))
        prepared = self.prepare(flows)
        return self.conclude(prepared, self.model.score(prepared.windows))

    def classify_rows(self, values: NDArray[np.floating], ids: Iterable[str | int | None]) -> list[Result]:
        """For rows of `columns_model.columns`, as a table has them."""
        return self._rows.results(values, ids, repeat(NO_CLUE))

    def _values(self, flows: Sequence[Flow]) -> NDArray[np.float64]:
        stats = [flow.stats for flow in flows if flow.stats is not None]
        if len(stats) < len(flows):
            raise InputError(
                f"model {self.model.name!r} reads DoHLyzer's columns (`stats`), but a flow has only `sizes`"
            )
        return self.columns_model.values(stats)

    def _by_columns(self, flows: Sequence[Flow], values: NDArray[np.float64]) -> list[Result]:
        return self._rows.results(values, (flow.id for flow in flows), map(self._clue, flows))

    def _clue(self, flow: Flow, scored: int = 0) -> Clue:
        if flow.sni is None and flow.alpn is None and flow.server_port is None:
            return NO_CLUE
        if not scored and flow.stats is None:
            return NO_CLUE  # a flow of a single record is never judged
        alpn = (flow.alpn,) if isinstance(flow.alpn, str) else flow.alpn or ()
        return self.resolvers.clue(flow.sni, alpn, flow.server_port, flow.transport == "quic")

"""Takes flows through a model to the detector, as `classify` and `/classify` do."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dohwatch.detect.detector import Detector
from dohwatch.detect.lists import Lists
from dohwatch.detect.result import Result
from dohwatch_common.errors import InputError
from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.flow import Flow
from dohwatch_models import bundle
from dohwatch_models.columns import ColumnsModel
from dohwatch_models.evidence import weigh
from dohwatch_models.features import Floats, Windows


@dataclass(frozen=True, slots=True)
class Prepared:
    flows: Sequence[Flow]
    batch: FlowBatch
    windows: Windows
    without_sizes: list[int]  # which of the flows have only `stats`
    values: NDArray[np.float64] | None  # their columns, if there are any


class Classifier:
    """`prepare` and `conclude` are apart so that the windows can be scored anywhere in between.

    `prepare` raises whatever is wrong with the flows. It is for a split model; `classify` is for any.
    """

    def __init__(self, model: bundle.Model, lists: Lists | None = None) -> None:
        self.model = model
        self._detector = Detector(model.card, lists)
        self.lists = self._detector.lists

    @cached_property
    def columns_model(self) -> ColumnsModel:
        return bundle.require_columns(self.model)

    @cached_property
    def _columns_detector(self) -> Detector:
        return Detector(self.columns_model.card, self.lists)

    def prepare(self, flows: Sequence[Flow], batch: FlowBatch | None = None) -> Prepared:
        """Given `batch`, the flows' records are taken from there."""
        model = bundle.require_split(self.model, "scoring windows")
        if batch is not None:
            return Prepared(flows, batch, model.windows(batch), [], None)
        without_sizes = [at for at, flow in enumerate(flows) if flow.sizes is None]
        values = self._values([flows[at] for at in without_sizes]) if without_sizes else None
        batch = FlowBatch.of(flows)
        return Prepared(flows, batch, model.windows(batch), without_sizes, values)

    def conclude(self, prepared: Prepared, scores: Floats) -> list[Result]:
        flows = prepared.flows
        results = self._detector.decide_flows(
            flows, weigh(prepared.windows, scores, len(flows)), prepared.batch
        )
        if prepared.values is not None:
            judged = self._by_columns([flows[at] for at in prepared.without_sizes], prepared.values)
            for at, result in zip(prepared.without_sizes, judged, strict=True):
                results[at] = result
        return results

    def classify(self, flows: Sequence[Flow]) -> list[Result]:
        if (model := self.model.split) is None:
            return self._by_columns(flows, self._values(flows))
        prepared = self.prepare(flows)
        return self.conclude(prepared, model.score(prepared.windows))

    def classify_rows(self, values: NDArray[np.floating], ids: Iterable[str | int | None]) -> list[Result]:
        """For rows of `columns_model.columns`, as a table has them."""
        return self._columns_detector.decide_unnamed(ids, self.columns_model.evidence(values))

    def _values(self, flows: Sequence[Flow]) -> NDArray[np.float64]:
        stats = [flow.stats for flow in flows if flow.stats is not None]
        if len(stats) < len(flows):
            raise InputError(
                f"model {self.model.name!r} reads DoHLyzer's columns (`stats`), but a flow has only `sizes`"
            )
        return self.columns_model.values(stats)

    def _by_columns(self, flows: Sequence[Flow], values: NDArray[np.float64]) -> list[Result]:
        return self._columns_detector.decide_flows(flows, self.columns_model.evidence(values))

"""A model of DoHLyzer's columns at run time: a stage for "is it DoH?" and one for "is it a tunnel?"."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.errors import InputError
from dohwatch_common.text.lines import folded
from dohwatch_models.card import ModelCard
from dohwatch_models.evidence import DNS, EVIDENCE, SURE, TUNNEL, Evidence
from dohwatch_models.features import WINDOW
from dohwatch_models.manifest import Manifest
from dohwatch_models.pair_model import MARGIN_ALONE
from dohwatch_models.runtime import CHECKS_FILE, Graph, verify
from dohwatch_models.trees import Trees

VERSION = 1
STAGES = {"dns": DNS, "tunnel": TUNNEL}
# A stage is one graph from columns to a logit. One of trees also comes in two parts, which run faster.
GRAPH_FILE, INPUTS_FILE, TREES_FILE = "{}.onnx", "{}.inputs.onnx", "{}.trees.npz"
COLUMNS_FILE = "columns.txt"
ALWAYS_HTTP = SURE  # DoHLyzer meters only port 443, where DNS is DoH
UNSCORED = "none of the model's columns has a value"
_LARGEST = np.finfo(np.float32).max
_ROWS = 2048


class _TreeGraph(Graph):
    """Gives the answers of a stage's whole graph, as the checks at load confirm."""

    def __init__(self, inputs: bytes, trees: bytes) -> None:
        super().__init__(inputs, rows=_ROWS)
        self._walk = Trees.from_bytes(trees).walker()

    def __call__(self, *inputs: NDArray[Any]) -> NDArray[Any]:
        (values,) = inputs
        logits = np.empty((len(values), 1), np.float32)
        for first in range(0, len(values), _ROWS):
            part = slice(first, first + _ROWS)
            logits[part, 0] = self._walk(super().__call__(values[part]))
        return logits


def open_stage(stage: str, contents: Mapping[str, bytes]) -> Graph:
    if trees := contents.get(TREES_FILE.format(stage)):
        return _TreeGraph(contents[INPUTS_FILE.format(stage)], trees)
    return Graph(contents[GRAPH_FILE.format(stage)])


def as_input(values: NDArray[np.floating]) -> NDArray[np.float32]:
    return np.ascontiguousarray(values.clip(-_LARGEST, _LARGEST), np.float32)


class ColumnsModel:
    split = None

    def __init__(self, manifest: Manifest, contents: Mapping[str, bytes]) -> None:
        if manifest.features != VERSION:
            raise InputError(
                f"bundle {manifest.name!r} reads version {manifest.features} of the columns; "
                f"this dohwatch gives version {VERSION}"
            )
        self.manifest = manifest
        self.name = manifest.name
        self.columns = manifest.columns
        self.stages = {
            stage: open_stage(stage, contents) for stage in STAGES if GRAPH_FILE.format(stage) in contents
        }
        # The hashes cover the graphs but not the manifest, whose columns must stay in the graphs' order.
        if not self.stages or contents.get(COLUMNS_FILE, b"").decode().split() != self.columns:
            raise InputError(f"bundle {self.name!r} is damaged: its manifest does not describe its graphs")
        verify(self.stages, contents[CHECKS_FILE])
        self._picker = lru_cache(maxsize=16)(self._make_picker)
        knows = "dns" in self.stages, "tunnel" in self.stages
        self.card = ModelCard(
            self.name, manifest.thresholds, manifest.prior_shift, False, *knows, UNSCORED, MARGIN_ALONE
        )

    @property
    def of_columns(self) -> Self:
        return self

    @property
    def limits(self) -> list[str]:
        """What users must be told of a model whose training rows posed only one of the two questions."""
        lacks = {
            "dns": "saw only DoH in training, so it takes every row for DoH",
            "tunnel": "did not see both benign and malicious DoH in training, so it finds no tunnels",
        }
        return [f"model {self.name!r} {text}" for stage, text in lacks.items() if stage not in self.stages]

    def require(self, present: Collection[str], where: str) -> None:
        if missing := [column for column in self.columns if column not in present]:
            raise InputError(f"{where} lacks columns that model {self.name!r} reads: {', '.join(missing)}")

    def values(self, rows: Sequence[Mapping[str, float | None]]) -> NDArray[np.float64]:
        """The model's columns out of the `stats` of flows, whose keys may be in any letter case."""
        picked = [self._picker(tuple(row))(row) for row in rows]
        values = np.array(picked, np.float64).reshape(len(rows), len(self.columns))
        values[np.isinf(values)] = np.nan
        return values

    def score(self, values: NDArray[np.floating]) -> NDArray[np.float32]:
        """Logits of DoH, and of a tunnel if DoH, for rows of `columns`. NaN stands for a missing value."""
        given = as_input(values)
        scores = np.empty((len(given), len(STAGES)), np.float32)
        scores[:, DNS], scores[:, TUNNEL] = SURE, -SURE  # see `limits`
        for stage, graph in self.stages.items():
            scores[:, STAGES[stage]] = graph(given)[:, 0].clip(-SURE, SURE)
        return scores

    def evidence(self, values: NDArray[np.floating]) -> Evidence:
        """A row does not say how many records it stands for, so any with a value counts as a full window."""
        evidence = np.zeros(len(values), EVIDENCE)
        evidence["records"], evidence["http"] = np.where(np.isnan(values).all(1), 0, WINDOW), ALWAYS_HTTP
        evidence["dns"], evidence["tunnel"] = self.score(values).T
        return evidence

    def _make_picker(self, keys: tuple[str, ...]) -> "itemgetter[Any]":
        spelled = {folded(key): key for key in keys}
        self.require([column for column in self.columns if folded(column) in spelled], "a flow's `stats`")
        return itemgetter(*(spelled[folded(column)] for column in self.columns))

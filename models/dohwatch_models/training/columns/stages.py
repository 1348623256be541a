"""Fits one stage, from the choice of columns to the files of a bundle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from warnings import catch_warnings

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from dohwatch_flows.dohlyzer.columns import STATISTICS, VOLUMES
from dohwatch_models.columns import COLUMNS_FILE, GRAPH_FILE, INPUTS_FILE, TREES_FILE, open_stage
from dohwatch_models.runtime import CHECKS_FILE, Graph, record_checks
from dohwatch_models.training.columns import ensembles
from dohwatch_models.training.columns.data import StageRows
from dohwatch_models.training.columns.graphs import chained, serialised
from dohwatch_models.training.columns.inputs import Inputs, Matrix, columns_of
from dohwatch_models.training.columns.learners import Algorithm, Fitted, new_forest
from dohwatch_models.trees import Trees

SELECTED = (6, 12)  # numbers of columns to try before taking them all; the paper keeps six
AFFORDABLE_LOSS = 0.002  # of accuracy, for the sake of fewer columns
VARIANCE_KEPT = 0.999
BYTE_BALANCE = ("SentShare", "SentSurplus")
_SELECTION_ROWS = 10_000
_CHECKED_ROWS = 64


@dataclass(frozen=True)
class Stage:
    inputs: Inputs
    fitted: Fitted

    @property
    def columns(self) -> list[str]:
        return columns_of(self.inputs.features)

    def files(self, name: str, columns: Sequence[str]) -> dict[str, bytes]:
        """For a bundle whose graphs take these columns."""
        front, model, parts = self.inputs.graph(columns), self.fitted.model, {}
        if isinstance(model, Trees):
            parts = {INPUTS_FILE.format(name): serialised(front), TREES_FILE.format(name): model.to_bytes()}
            model = ensembles.graph_of(model, len(self.inputs.features))
        return {GRAPH_FILE.format(name): serialised(chained(front, model)), **parts}

    def logits(self, values: Matrix) -> NDArray[np.float32]:
        """As served, for rows of all DoHLyzer's columns."""
        return open_stage("stage", self.files("stage", STATISTICS))(values)[:, 0]


def fit_stage(
    learner: Algorithm, examples: StageRows, seed: int, columns: Sequence[str] | None = None
) -> Stage:
    if columns is None:
        columns = select_columns(examples, seed) if learner.selects else examples.columns
    balance = BYTE_BALANCE if set(columns_of(BYTE_BALANCE)) <= set(columns) else ()
    inputs = Inputs.fit([*columns, *balance], examples.values, smooth=learner.smooth)
    return Stage(inputs, learner.fit(inputs(examples.values), examples.truth, seed))


def select_columns(examples: StageRows, seed: int) -> list[str]:
    """The fewest columns that cost no accuracy, out of those that PCA finds not to be redundant.

    Each leading component names the column that weighs most in it. PCA does not see the labels, so a
    forest then ranks these, and its out-of-bag accuracy says how many are enough.
    """
    columns = examples.columns
    if set(VOLUMES) <= set(columns):  # the rates then follow from the bytes and the duration
        columns = [name for name in columns if not name.endswith("Rate")]
    if len(columns) <= SELECTED[0]:
        return columns
    values, truth = examples.values[:_SELECTION_ROWS], examples.truth[:_SELECTION_ROWS]
    inputs = Inputs.fit(columns, values, smooth=True)(values).astype(np.float64)

    def forest_on(chosen: Sequence[int]) -> Any:
        return new_forest(seed, oob_score=True).fit(inputs[:, chosen], truth)

    named: list[int] = []
    # scikit-learn warns of what very few rows do to its estimates.
    with catch_warnings(action="ignore"):
        for component in PCA(VARIANCE_KEPT, svd_solver="full").fit(scale(inputs)).components_:
            named.append(next(int(at) for at in np.argsort(-np.abs(component)) if at not in named))
        ranked = [named[at] for at in np.argsort(-forest_on(named).feature_importances_)]
        needed = forest_on(range(len(columns))).oob_score_ - AFFORDABLE_LOSS
        for count in SELECTED:
            if forest_on(ranked[:count]).oob_score_ >= needed:
                return [columns[at] for at in sorted(ranked[:count])]
    return columns


def pack(stages: Mapping[str, Stage], sample: Matrix) -> tuple[list[str], dict[str, bytes]]:
    """The columns that a bundle of these stages reads, and its files but for the manifest."""
    columns = columns_of([name for stage in stages.values() for name in stage.columns])
    files = {COLUMNS_FILE: "".join(f"{name}\n" for name in columns).encode()}
    # Each cell comes from another row, so that the checks hold nobody's flow.
    rows = np.random.default_rng(0).integers(len(sample), size=(_CHECKED_ROWS, len(columns)))
    checked = sample[rows, [STATISTICS.index(name) for name in columns]]
    np.fill_diagonal(checked, np.nan)
    cases = {}
    for name, stage in stages.items():
        files |= stage.files(name, columns)
        cases[name] = Graph(files[GRAPH_FILE.format(name)]), (checked,)
    return columns, files | {CHECKS_FILE: record_checks(cases)}

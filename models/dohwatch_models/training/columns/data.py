"""Labelled DoHLyzer rows, cleaned and balanced for one stage as the second paper does it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.errors import InputError
from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_flows.dohlyzer.csv_reader import UNKNOWN
from dohwatch_models.sheet import Sheet
from dohwatch_models.training.columns.inputs import Matrix

LEAST_ROWS = 8  # of each class
ENOUGH_ROWS = 1000  # of each class: with these, more columns are worth more than more rows
MOST_ROWS = 50_000  # of each class
QUESTIONS = {"dns": "DoH or not", "tunnel": "benign or malicious"}


@dataclass(frozen=True)
class StageRows:
    """Rows for one decision."""

    columns: list[str]  # that they all have
    values: Matrix  # all of DoHLyzer's columns
    truth: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.truth)

    def take(self, rows: NDArray[np.integer] | NDArray[np.bool_]) -> Self:
        return replace(self, values=self.values[rows], truth=self.truth[rows])

    @property
    def rarest(self) -> int:
        return int(np.bincount(self.truth, minlength=2).min())

    def cleaned(self) -> Self:
        """Without repeated rows, which would put the same row in training and in test, and empty ones."""
        own = self.values[:, [STATISTICS.index(name) for name in self.columns]]
        keys = np.ascontiguousarray(np.column_stack((np.nan_to_num(own, nan=np.inf), self.truth)))
        _, first = np.unique(keys.view(f"V{keys.itemsize * keys.shape[1]}"), return_index=True)
        return self.take(np.sort(first[~np.isnan(own[first]).all(1)]))

    def balanced(self, seed: int) -> Self:
        """Randomly under-sampled to equal classes, and shuffled."""
        random, count = np.random.default_rng(seed), min(self.rarest, MOST_ROWS)
        kept = [random.choice(np.flatnonzero(self.truth == side), count, replace=False) for side in (0, 1)]
        return self.take(random.permutation(np.concatenate(kept)))


def usable_examples(sheets: Sequence[Sheet]) -> dict[str, StageRows]:
    """By stage, for those that the rows can teach."""
    found = {stage: examples for stage in QUESTIONS if (examples := _examples_for(stage, sheets))}
    if not found:
        raise InputError(
            f"training needs {LEAST_ROWS} different rows each of NonDoH and DoH, or of Benign and Malicious, "
            "with columns in common"
        )
    return found


def _examples_for(stage: str, sheets: Sequence[Sheet]) -> StageRows | None:
    """Cleaned rows, or None if too few tell the two classes apart.

    Files may differ in their columns. A gap must not give the class away, so a stage takes one set of
    columns and only the files that have them all: the widest set that leaves enough rows, else the most.
    """
    own = {sheet.columns for sheet in sheets}
    options = []
    for columns in sorted(filter(None, own | {a & b for a in own for b in own}), key=sorted):
        whole = [sheet for sheet in sheets if sheet.columns >= columns]
        labels = np.concatenate([sheet.labels[stage] for sheet in whole])
        rarest = min(np.count_nonzero(labels == side) for side in (0, 1))
        options.append(((min(rarest, ENOUGH_ROWS), len(columns)), columns, whole, labels))
    if not options:
        return None
    _, columns, whole, labels = max(options, key=lambda option: option[0])
    values = np.concatenate([sheet.values for sheet in whole])
    ordered = [name for name in STATISTICS if name in columns]
    examples = StageRows(ordered, values, labels == 1).take(labels != UNKNOWN).cleaned()
    return examples if examples.rarest >= LEAST_ROWS else None

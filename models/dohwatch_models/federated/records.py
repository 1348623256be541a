"""Labelled traffic, grouped by connection: the record that the privacy guarantee protects."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.errors import InputError
from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.dohlyzer.csv_reader import UNKNOWN
from dohwatch_models.bundle import Model
from dohwatch_models.columns import STAGES, ColumnsModel, as_input
from dohwatch_models.features import Floats, Ints
from dohwatch_models.federated import randomness
from dohwatch_models.federated.trainable import Trainable
from dohwatch_models.runtime import Graph

# Of the three outputs in the loss. They are fixed, since weights from class counts would leak the counts.
OUTPUT_WEIGHTS = np.array([1.0, 0.5, 0.2], np.float32)
MOST_ROWS = 8  # of one connection in one round. They share its clip, so more would add only work


@dataclass(frozen=True)
class Labelled:
    """Flows, or rows of DoHLyzer's `columns`. Several may be slices of one connection."""

    data: FlowBatch | Floats
    answers: NDArray[np.int8]  # [row, output]: 1, 0 or UNKNOWN
    connection: NDArray[np.uint64]
    columns: tuple[str, ...] = ()
    unit: str = "one connection, or one flow that names none"  # what rows of equal `connection` are
    unnamed: int = 0  # rows, as it was read, that name no connection and so might be slices of one

    def __len__(self) -> int:
        return len(self.answers)

    def take(self, rows: Ints) -> Self:
        data = self.data.take(rows) if isinstance(self.data, FlowBatch) else self.data[rows]
        return replace(self, data=data, answers=self.answers[rows], connection=self.connection[rows])

    def flows_for(self, name: str) -> FlowBatch:
        if not isinstance(self.data, FlowBatch):
            raise InputError(f"model {name!r} reads flows, and the data holds DoHLyzer's rows")
        return self.data

    def values_for(self, model: ColumnsModel) -> Floats:
        if isinstance(self.data, FlowBatch):
            raise InputError(f"model {model.name!r} reads DoHLyzer's rows, and the data holds flows")
        model.require(self.columns, "the data")
        return as_input(self.data[:, [self.columns.index(name) for name in model.columns]])


@dataclass(frozen=True)
class Records:
    """What the trained graphs read, with a row for each window. No row depends on another connection."""

    inputs: dict[str, Floats]
    offsets: Floats  # logits that frozen parts of the bundle add to the graphs'
    targets: Floats
    weights: Floats
    connection: NDArray[np.uint64]

    @classmethod
    def of(cls, labelled: Labelled, model: Model, trainable: Trainable) -> Self:
        offsets: Floats
        if model.split is None:
            inputs, owner = {"columns": labelled.values_for(model)}, np.arange(len(labelled))
            offsets = np.zeros((len(owner), len(STAGES)), np.float32)
        else:
            windows = model.windows(labelled.flows_for(model.name))
            enhanced, owner = model.tail(model.head(windows.steps)), windows.owner
            trained = Graph(trainable.contents[trainable.last_file])
            offsets = model.fuse(enhanced, windows.local) - trained(enhanced, windows.local)
            inputs = {"enhanced": enhanced} if len(trainable.graphs) == 1 else {"steps": windows.steps}
            inputs["local"] = windows.local
        answers = labelled.answers[owner, : offsets.shape[1]]
        weights = (answers != UNKNOWN) * OUTPUT_WEIGHTS[: offsets.shape[1]]
        return cls(inputs, offsets, (answers == 1).astype(np.float32), weights, labelled.connection[owner])

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: Ints | slice) -> Self:
        inputs = {name: values[rows] for name, values in self.inputs.items()}
        columns = self.offsets[rows], self.targets[rows], self.weights[rows]
        return type(self)(inputs, *columns, self.connection[rows])

    @cached_property
    def _groups(self) -> tuple[Ints, Ints, Ints]:
        order = np.argsort(self.connection, kind="stable")
        _, first, count = np.unique(self.connection[order], return_index=True, return_counts=True)
        return order, first, count

    def sample(self, rate: float) -> Self:
        """Each connection with probability `rate`, by up to `MOST_ROWS` of its rows from a random one on."""
        order, first, count = self._groups
        drawn = np.flatnonzero(randomness.uniform(len(first)) < rate)
        first, count, steps = first[drawn, None], count[drawn, None], np.arange(MOST_ROWS)
        start = (randomness.uniform(len(drawn))[:, None] * count).astype(np.int64)
        return self.take(order[(first + (start + steps) % count)[steps < count]])

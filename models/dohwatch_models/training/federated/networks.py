"""Untrained bundles for DoHLyzer's rows. As in the first paper, a row's columns are read as a sequence.

The networks are small, since noise is added to every weight. Nothing in them comes from the data.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dohwatch_models import manifest
from dohwatch_models.columns import COLUMNS_FILE, GRAPH_FILE, STAGES, VERSION
from dohwatch_models.federated.trainable import NETWORK_FILE
from dohwatch_models.manifest import Manifest, Thresholds
from dohwatch_models.runtime import CHECKS_FILE, Graph, record_checks
from dohwatch_models.training.columns.graphs import COLUMNS, LOGIT, Sketch, serialised

FILTERS, KERNEL, HIDDEN = 8, 3, 16
_FIRST_LOGITS = 0.0, -2.0  # until it is taught otherwise, it finds no tunnels
_WAVES = 2, 5  # in radians for each spread
_CHECKED_ROWS = 16

# The centre and spread of log(1 + x), by the first part that a column's name has. They are round figures
# for the units: the data's own means would leak.
_SCALES = {
    "Skew": (0, 1),
    "Coefficient": (0.5, 0.5),
    "Bytes": (8, 2),
    "Rate": (7, 3),
    "LengthVariance": (10, 2),
    "Length": (5, 1),
    "Response": (0, 0.5),
    "": (2, 2),  # seconds
}


class _Network(Sketch):
    def __init__(self, columns: Sequence[str], seed: int) -> None:
        super().__init__(COLUMNS, len(columns))
        self._columns, self._steps, self._random = columns, len(columns), np.random.default_rng(seed)

    def logits(self, recurrent: bool) -> str:
        features = (self._lstm if recurrent else self._tcn)(self._waves(self._standardised()))
        hidden = self.op("Tanh", self.op("Gemm", features, *self._layer(self._steps * FILTERS, HIDDEN)))
        matrix = self.constant(self._random.normal(0, 0.03, (HIDDEN, len(STAGES))))
        return self.op("Gemm", hidden, matrix, self.constant(np.array(_FIRST_LOGITS)))

    def pick(self, x: str, indices: Sequence[int]) -> str:
        return self.op("Gather", x, self.constant(np.array(indices), np.int64), axis=1)

    def _standardised(self) -> str:
        scales = [next(_SCALES[part] for part in _SCALES if part in name) for name in self._columns]
        centre, spread = np.array(scales).T
        x = self.op("Where", self.op("IsNaN", COLUMNS), self.constant(np.expm1(centre)), COLUMNS)
        size = self.op("Log", self.op("Add", self.op("Abs", x), self.constant(1.0)))
        x = self.op("Sub", self.op("Mul", self.op("Sign", x), size), self.constant(centre))
        return self.op("Mul", x, self.constant(1 / spread))

    def _waves(self, x: str) -> str:
        """[row, step, channel]. Fixed waves give sharp features, which noisy steps are slow to learn."""
        x = self._reshape(x, self._steps, 1)
        phases = self.constant(np.tile([0, np.pi / 2], len(_WAVES)))
        angles = self.op("Add", self.op("Mul", x, self.constant(np.repeat(_WAVES, 2))), phases)
        return self.op("Concat", x, self.op("Sin", angles), axis=2)

    def _tcn(self, x: str) -> str:
        first = self._convolve(x, 1 + 2 * len(_WAVES), dilation=1)
        block = self.op("Add", first, self._convolve(first, FILTERS, dilation=2))
        return self._reshape(block, self._steps * FILTERS)

    def _convolve(self, x: str, channels: int, dilation: int) -> str:
        taps = [max(step - back * dilation, 0) for step in range(self._steps) for back in range(KERNEL)]
        rows = self._reshape(self.pick(self._reshape(x, self._steps, channels), taps), KERNEL * channels)
        return self.op("Tanh", self.op("Gemm", rows, *self._layer(KERNEL * channels, FILTERS)))

    def _lstm(self, x: str) -> str:
        channels = 1 + 2 * len(_WAVES)
        layer, outputs = self._layer(channels + FILTERS, 4 * FILTERS), []
        x = self._reshape(x, self._steps * channels)
        state = cell = self.op("Mul", self.pick(x, [0] * FILTERS), self.constant(0.0))
        for step in range(self._steps):
            given = self.pick(x, range(step * channels, (step + 1) * channels))
            gates = self.op("Gemm", self.op("Concat", given, state, axis=1), *layer)
            keep, write, read, value = (
                self.op(kind, self.pick(gates, range(gate * FILTERS, (gate + 1) * FILTERS)))
                for gate, kind in enumerate(("Sigmoid", "Sigmoid", "Sigmoid", "Tanh"))
            )
            cell = self.op("Add", self.op("Mul", keep, cell), self.op("Mul", write, value))
            state = self.op("Mul", read, self.op("Tanh", cell))
            outputs.append(state)
        return self.op("Concat", *outputs, axis=1)

    def _layer(self, inputs: int, outputs: int) -> tuple[str, str]:
        matrix = self._random.normal(0, (2 / inputs) ** 0.5, (inputs, outputs))
        return self.constant(matrix), self.constant(np.zeros(outputs))

    def _reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.constant(np.array([-1, *shape]), np.int64))


def write_untrained(folder: Path, columns: Sequence[str], *, recurrent: bool = False, seed: int = 0) -> None:
    """A TCN, or with `recurrent` the paper's baseline, an LSTM."""
    network = _Network(columns, seed)
    logits = network.logits(recurrent)
    files = {
        COLUMNS_FILE: "".join(f"{name}\n" for name in columns).encode(),
        NETWORK_FILE: serialised(network.finish(logits, LOGIT, len(STAGES))),
    }
    checked = np.random.default_rng(0).lognormal(4, 3, (_CHECKED_ROWS, len(columns))).astype(np.float32)
    cases = {}
    for stage, output in STAGES.items():
        graph = serialised(network.finish(network.pick(logits, [output]), LOGIT, 1))
        files[GRAPH_FILE.format(stage)], cases[stage] = graph, (Graph(graph), (checked,))
    described = Manifest(
        format=manifest.FORMAT,
        kind="columns",
        name="lstm" if recurrent else "tcn",
        features=VERSION,
        thresholds=Thresholds(),
        columns=list(columns),
    )
    manifest.write(folder, described, files | {CHECKS_FILE: record_checks(cases)})

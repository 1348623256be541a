"""Untrained bundles for DoHLyzer's rows. Nothing in them comes from the data that they will learn.

The first paper's TCN and LSTM read a row's columns as a sequence. They are small, since noise is added to
every weight. The Fourier network trains only its last layer, and so gets more from a small budget.
"""

import gzip
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_models import manifest
from dohwatch_models.columns import COLUMNS_FILE, GRAPH_FILE, STAGES, VERSION
from dohwatch_models.federated.plan import Network
from dohwatch_models.federated.trainable import NETWORK_FILE
from dohwatch_models.manifest import Manifest, Thresholds
from dohwatch_models.runtime import CHECKS_FILE, Graph, record_checks
from dohwatch_models.training.columns.graphs import COLUMNS, LOGIT, Sketch, serialised

FILTERS, KERNEL, HIDDEN = 8, 3, 16
_FIRST_LOGITS = 0.0, -2.0  # until it is taught otherwise, it finds no tunnels
_WAVES = 2, 5  # in radians for each spread
_CHECKED_ROWS = 16

COVARIANCE_FILE = Path(__file__).with_name("covariance.json.gz")  # of the standardised columns, in the lab
_FREQUENCIES = 256  # each gives a sine and a cosine
_RIDGE = 0.02  # keeps whitening from blowing up what hardly varies in the lab
_RADIANS = 1.8  # by which a wave's phase typically varies over the lab's rows
_FEATURE_LENGTH = 7.0  # of a row's features together: rows that are wrong by more than 1 in 7 are clipped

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


def scales_of(columns: Sequence[str]) -> NDArray[np.float64]:
    """The columns' centres, and their spreads."""
    return np.array([next(_SCALES[part] for part in _SCALES if part in name) for name in columns]).T


class _Network(Sketch):
    def __init__(self, columns: Sequence[str], seed: int) -> None:
        super().__init__(COLUMNS, len(columns))
        self._columns, self._steps, self._random = columns, len(columns), np.random.default_rng(seed)

    def logits(self, kind: Network) -> str:
        if kind == Network.FOURIER:
            hidden, matrix = self._fourier(self._standardised()), np.zeros((2 * _FREQUENCIES, len(STAGES)))
        else:
            features = (self._lstm if kind == Network.LSTM else self._tcn)(self._waves(self._standardised()))
            hidden = self.op("Tanh", self.op("Gemm", features, *self._layer(self._steps * FILTERS, HIDDEN)))
            matrix = self._random.normal(0, 0.03, (HIDDEN, len(STAGES)))
        return self.op("Gemm", hidden, self.constant(matrix), self.constant(np.array(_FIRST_LOGITS)))

    def pick(self, x: str, indices: Sequence[int]) -> str:
        return self.op("Gather", x, self.constant(np.array(indices), np.int64), axis=1)

    def _standardised(self) -> str:
        centre, spread = scales_of(self._columns)
        x = self.op("Where", self.op("IsNaN", COLUMNS), self.constant(np.expm1(centre)), COLUMNS)
        size = self.op("Log", self.op("Add", self.op("Abs", x), self.constant(1.0)))
        x = self.op("Sub", self.op("Mul", self.op("Sign", x), size), self.constant(centre))
        return self.op("Mul", x, self.constant(1 / spread))

    def _fourier(self, x: str) -> str:
        """Random Fourier features of the whitened columns, which stand for a Gaussian kernel."""
        known = json.loads(gzip.decompress(COVARIANCE_FILE.read_bytes()))
        covariance = np.array([known[name] for name in self._columns])
        variances, axes = np.linalg.eigh(covariance[:, list(map(STATISTICS.index, self._columns))])
        whitening = axes / np.sqrt(variances + _RIDGE) @ axes.T
        scale = _RADIANS / np.sqrt(np.sum(variances / (variances + _RIDGE)))
        frequencies = whitening @ self._random.normal(0, scale, (self._steps, _FREQUENCIES))
        phases = self.op("MatMul", x, self.constant(frequencies))
        waves = self.op("Concat", self.op("Sin", phases), self.op("Cos", phases), axis=1)
        return self.op("Mul", waves, self.constant(_FEATURE_LENGTH / np.sqrt(_FREQUENCIES)))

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


def write_untrained(folder: Path, columns: Sequence[str], kind: Network, seed: int = 0) -> None:
    network = _Network(columns, seed)
    logits = network.logits(kind)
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
        name=kind.value,
        features=VERSION,
        thresholds=Thresholds(),
        columns=list(columns),
    )
    manifest.write(folder, described, files | {CHECKS_FILE: record_checks(cases)})

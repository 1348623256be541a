"""Holds a split TCN to what it knew, by its own answers on simulated flows, at no cost in privacy.

A site's labels are often all of one class, and those alone are best fitted by calling everything that class.
The cloud has no torch, so the gradient is written out, for the last graph: dense layers with ReLU between.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from dohwatch_models.evidence import DNS, OUTPUTS, SURE, logit, sigmoid
from dohwatch_models.federated.aggregators import CLIP, Matrix, Vector
from dohwatch_models.federated.kernel import before_first_layer
from dohwatch_models.federated.records import OUTPUT_WEIGHTS
from dohwatch_models.federated.trainable import Trainable
from dohwatch_models.runtime import Graph
from dohwatch_models.simulation.flows import simulated
from dohwatch_models.split import SplitModel

_FLOWS, _BATCH = 4000, 512
_FULL_LENGTH = 6.0  # in clips, of a typical window's gradient if its answer is wholly wrong

_simulated = cache(simulated)


class Rehearsal:
    def __init__(self, model: SplitModel, start: Trainable) -> None:
        examples = _simulated(_FLOWS, 0)
        windows = model.windows(examples.flows)
        enhanced = model.tail(model.head(windows.steps))
        self._layers = [layer for layer in start.layers if layer.file == start.last_file]
        graph, local = start.contents[start.last_file], windows.local
        self._inputs = Graph(before_first_layer(graph).SerializeToString())(enhanced, local)
        # Counted from the thresholds, since changes matter most near those.
        thresholds = model.manifest.thresholds
        margins = model.fuse(enhanced, local) - np.clip(
            [logit(thresholds.dns), logit(thresholds.tunnel), 0], -SURE, SURE
        )
        self._offsets, self._temperature = margins - Graph(graph)(enhanced, local), start.temperature
        self._known = sigmoid(margins / self._temperature)
        truth = np.column_stack([examples.is_dns, examples.is_tunnel, examples.protocol == "doh"])
        self._right = np.where(truth[windows.owner], 1, -1)  # the way in which each logit gets better
        self._weights = OUTPUT_WEIGHTS * (truth[windows.owner, DNS, None] | (np.arange(OUTPUTS) == DNS))

        # Unscaled, the last of several layers takes nearly all of the clip, and it has least to learn.
        logits, given = self._forward(start.weights, self._inputs[:_BATCH])
        slopes = self._backward(start.weights, given, np.eye(OUTPUTS)[[DNS] * len(logits)])
        typical = np.maximum(np.median(_lengths(given, slopes), axis=1), 1e-3)
        self._gains = _FULL_LENGTH * CLIP / np.sqrt(len(typical)) / typical
        convolutions = [self._gains.min()] * (len(start.layers) - len(self._layers))
        self.gains = tuple(float(f"{gain:.3g}") for gain in (*convolutions, *self._gains))

    def gradient(self, weights: Vector, seed: int) -> Vector:
        """The mean over a batch of windows, each scaled and clipped as a terminal's is."""
        rows = np.random.default_rng(seed).integers(len(self._inputs), size=_BATCH)
        logits, given = self._forward(weights, self._inputs[rows])
        right = self._right[rows]
        errors = sigmoid((logits + self._offsets[rows]) / self._temperature) - self._known[rows]
        # An answer may get better freely, or the bundle's mistakes would be rehearsed too.
        slopes = self._backward(weights, given, errors * (errors * right < 0) * self._weights[rows])
        slopes = [gain * slope for gain, slope in zip(self._gains, slopes, strict=True)]
        shrink = CLIP / np.maximum(np.linalg.norm(_lengths(given, slopes), axis=0), CLIP) / _BATCH
        gradient = np.zeros_like(weights)
        for layer, inputs, slope in zip(self._layers, given, slopes, strict=True):
            layer.of(gradient)[:] = inputs.T @ (slope * shrink[:, None])
        return gradient

    def _forward(self, weights: Vector, x: NDArray[np.floating]) -> tuple[Matrix, list[Matrix]]:
        """The logits, and each layer's input with a 1 for its bias."""
        given: list[Matrix] = []
        for layer in self._layers:
            given.append(np.column_stack([np.maximum(x, 0) if given else x, np.ones(len(x))]))
            x = given[-1] @ layer.of(weights)
        return np.asarray(x, np.float64), given

    def _backward(self, weights: Vector, given: list[Matrix], errors: Matrix) -> list[Matrix]:
        """The loss's gradient at each layer's output."""
        slopes = [errors]
        for layer, inputs in zip(self._layers[:0:-1], given[:0:-1], strict=True):
            slopes.insert(0, (slopes[0] @ layer.of(weights).T * (inputs > 0))[:, :-1])
        return slopes


def _lengths(given: list[Matrix], slopes: list[Matrix]) -> Matrix:
    """Of each layer's gradient for each window."""
    pairs = zip(given, slopes, strict=True)
    return np.array([np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1) for left, right in pairs])

"""Differentiates a bundle's own ONNX graphs, one connection at a time, and makes the result private."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn import functional

from dohwatch_common.errors import InputError
from dohwatch_models.features import Floats
from dohwatch_models.federated import randomness
from dohwatch_models.federated.aggregators import CLIP, Vector
from dohwatch_models.federated.records import Records
from dohwatch_models.federated.trainable import Layer, Trainable, constants

_CONNECTIONS_AT_ONCE = 128
_LONGEST = 1e20  # of a gradient that is used. Far beyond, the factor that clips it would be too coarse
_ROUNDING = 1 - 2e-4  # keeps a clipped gradient within `CLIP` in single precision


_Factors = dict[Layer, tuple[Tensor, Tensor]]  # a row's gradient is the outer product of its rows in the two


def _products(factors: _Factors, these: Tensor | slice, those: Tensor | slice) -> Tensor:
    """Inner products of rows' gradients, in double precision, where no product of floats overflows."""

    def inner(side: Tensor) -> Tensor:
        return torch.einsum("ij,ij->i", side[these].double(), side[those].double())

    return torch.stack([inner(left) * inner(right) for left, right in factors.values()]).sum(0)


def _shrinking(factors: _Factors, lengths: Tensor, connection: Tensor) -> Tensor:
    """For each row, the factor that brings the sum of its connection's rows within `CLIP`.

    Each row is clipped first. Long rows that cancel would leave a rounding error longer than the clip.
    """
    own = (CLIP / lengths).clamp(max=1)
    these, those = (connection[:, None] == connection).triu(1).nonzero().T
    crossed = 2 * own[these] * own[those] * _products(factors, these, those)
    parts = (own * lengths).square().index_add(0, these, crossed)
    squares = torch.bincount(connection, parts)[connection]
    return own * (CLIP * _ROUNDING / squares.clamp(min=0).sqrt()).clamp(max=1)


def _quantise(x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    levels = x / scale
    return levels + (levels.round() - levels).detach() + zero  # gradients pass straight through


_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Cos": torch.cos,
    "DequantizeLinear": lambda x, scale, zero: (x - zero) * scale,
    "Gather": lambda x, indices, axis: x.index_select(axis, indices),
    "Gemm": lambda x, matrix, bias: torch.addmm(bias, x, matrix),
    "Identity": lambda x: x,
    "IsNaN": torch.isnan,
    "Log": torch.log,
    "MatMul": torch.matmul,
    "Mul": torch.mul,
    "QuantizeLinear": _quantise,
    "Relu": torch.relu,
    "Reshape": lambda x, shape: x.reshape(shape.tolist()),
    "Shrink": lambda x, bias, lambd: x,  # nothing could be learned within the dead zone
    "Sigmoid": torch.sigmoid,
    "Sign": torch.sign,
    "Sin": torch.sin,
    "Sub": torch.sub,
    "Tanh": torch.tanh,
    "Where": torch.where,
}


class ClippedGradients:
    """Runs a bundle's graphs in torch, for the gradient of each connection, clipped and summed."""

    def __init__(self, trainable: Trainable, gains: Sequence[float] = ()) -> None:
        torch.set_num_threads(1)  # the agent beside it has the better claim on the cores
        self.trainable = trainable
        self._gains = dict(zip(trainable.layers, gains, strict=False))
        self._layers = {(layer.file, layer.matrix): layer for layer in trainable.layers}
        self._constants: dict[str, dict[str, Tensor]] = {}
        self._nodes: dict[str, list[tuple[str, list[str], str, dict[str, Any]]]] = {}
        for file, graph in trainable.graphs.items():
            nodes = [node for node in graph.node if node.op_type != "Constant"]
            if unknown := {node.op_type for node in nodes} - _OPERATORS.keys():
                raise InputError(f"{file} cannot be trained: it uses {', '.join(sorted(unknown))}")
            self._constants[file] = {
                name: torch.tensor(numpy_helper.to_array(tensor)) for name, tensor in constants(graph).items()
            }
            self._nodes[file] = [
                (
                    node.op_type,
                    list(node.input),
                    node.output[0],
                    {given.name: helper.get_attribute_value(given) for given in node.attribute},
                )
                for node in nodes
            ]

    def update(self, weights: Floats, records: Records, sample_rate: float, noise: float) -> Vector:
        """One step of the sampled Gaussian mechanism.

        It is a sum: a mean would tell how many connections there are. With none, it is noise alone.
        """
        batch = records.sample(sample_rate)
        total = self.clipped_sums(weights, batch, np.ones((1, len(batch)), np.float32))[0]
        return np.asarray(total + randomness.normal(len(weights)) * (noise * CLIP))

    def clipped_sums(self, weights: Floats, batch: Records, groups: Floats) -> NDArray[np.float64]:
        """For each row of `groups`, a mask over the batch, the sum of its connections' clipped gradients."""
        sums = np.zeros((len(groups), len(weights)))
        number = np.unique(batch.connection, return_inverse=True)[1]
        for chunk in np.unique(chunks := number // _CONNECTIONS_AT_ONCE):
            rows = np.flatnonzero(chunks == chunk)
            factors = self._gradients(weights, batch.take(rows))
            lengths = _products(factors, slice(None), slice(None)).sqrt()
            # Whatever the weights are. A NaN would pass through the noise, and tell that a row caused it.
            sound = lengths < _LONGEST
            factors = {layer: (left[sound], right[sound]) for layer, (left, right) in factors.items()}
            rows = rows[sound.numpy()]
            shrink = _shrinking(factors, lengths[sound], torch.from_numpy(number[rows])).float()[:, None]
            mask = torch.from_numpy(groups[:, rows] != 0)
            for layer, (left, right) in factors.items():
                for total, own in zip(sums, mask, strict=True):
                    layer.of(total)[:] += (
                        (left[own].T @ (right[own] * shrink[own])).numpy().reshape(-1, layer.outputs)
                    )
        return sums

    def _gradients(self, weights: Floats, batch: Records) -> _Factors:
        logits, tape = self.forward(weights, batch)
        loss = functional.binary_cross_entropy_with_logits(
            logits / self.trainable.temperature,
            torch.from_numpy(batch.targets),
            torch.from_numpy(batch.weights),
            reduction="sum",
        )
        uses: dict[Layer, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        backward = torch.autograd.grad(loss * self.trainable.temperature, [output for _, _, output in tape])
        for (layer, given, _), gradient in zip(tape, backward, strict=True):
            # A convolution has a row for each step, and a recurrent layer a product for each.
            steps = functional.pad(given.detach(), (0, 1), value=1).view(len(batch), -1, given.shape[1] + 1)
            slopes = self._gains.get(layer, 1) * gradient.reshape(len(batch), -1, layer.outputs)
            uses[layer].append((steps, slopes))
        factors = {}
        for layer, pairs in uses.items():
            left, right = (torch.cat(side, 1) for side in zip(*pairs, strict=True))
            if left.shape[1] == 1:  # never multiplied out, which saves most of the work
                factors[layer] = left[:, 0], right[:, 0]
            else:
                factors[layer] = torch.ones(len(batch), 1), (left.mT @ right).flatten(1)
        return factors

    def forward(self, weights: Floats, batch: Records) -> tuple[Tensor, list[tuple[Layer, Tensor, Tensor]]]:
        """The logits, and each trained product with its input and output."""
        values = {name: torch.from_numpy(given) for name, given in batch.inputs.items()}
        tape = []
        for file, nodes in self._nodes.items():
            values |= self._constants[file]
            for kind, inputs, output, attributes in nodes:
                operands = [values[name] for name in inputs]
                layer = self._layers.get((file, inputs[1])) if kind == "Gemm" else None
                if layer:
                    rows = torch.tensor(layer.of(weights))
                    operands[1:] = rows[:-1], rows[-1]
                values[output] = result = _OPERATORS[kind](*operands, **attributes)
                if layer:
                    tape.append((layer, operands[0], result.requires_grad_()))
        return result + torch.from_numpy(batch.offsets), tape

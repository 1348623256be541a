"""Differentiates a bundle's own ONNX graphs, one connection at a time, and makes the result private."""

from collections import defaultdict
from collections.abc import Callable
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

_ROWS_AT_ONCE = 1024
_LONGEST = 1e20  # of a gradient that is used. Far beyond, the factor that clips it would be too coarse
_ROUNDING = 1 - 2e-4  # keeps a clipped gradient within `CLIP` in single precision


def _square(rows: Tensor) -> Tensor:
    """Of each row's length, in double precision, where no square of a finite float overflows or vanishes."""
    return torch.square(torch.linalg.vector_norm(rows, dim=1, dtype=torch.float64))


def _quantise(x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    levels = x / scale
    return levels + (levels.round() - levels).detach() + zero  # gradients pass straight through


_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "DequantizeLinear": lambda x, scale, zero: (x - zero) * scale,
    "Gather": lambda x, indices, axis: x.index_select(axis, indices),
    "Gemm": lambda x, matrix, bias: torch.addmm(bias, x, matrix),
    "Identity": lambda x: x,
    "IsNaN": torch.isnan,
    "Log": torch.log,
    "Mul": torch.mul,
    "QuantizeLinear": _quantise,
    "Relu": torch.relu,
    "Reshape": lambda x, shape: x.reshape(shape.tolist()),
    "Sigmoid": torch.sigmoid,
    "Sign": torch.sign,
    "Sin": torch.sin,
    "Sub": torch.sub,
    "Tanh": torch.tanh,
    "Where": torch.where,
}


class ClippedGradients:
    """Runs a bundle's graphs in torch, for the gradient of each row, clipped and summed."""

    def __init__(self, trainable: Trainable) -> None:
        torch.set_num_threads(1)  # the agent beside it has the better claim on the cores
        self.trainable = trainable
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
        """For each row of `groups`, a mask over the batch, the sum of those rows' clipped gradients."""
        sums = np.zeros((len(groups), len(weights)))
        for first in range(0, len(batch), _ROWS_AT_ONCE):
            part = slice(first, first + _ROWS_AT_ONCE)
            factors = self._gradients(weights, batch.take(part))
            squares = [_square(left) * _square(right) for left, right in factors.values()]
            lengths = torch.stack(squares).sum(0).sqrt()
            # Whatever the weights are. A NaN would pass through the noise, and tell that a row caused it.
            sound = lengths < _LONGEST
            shrink = (CLIP * _ROUNDING / lengths[sound]).clamp(max=1).float()[:, None]
            mask = torch.from_numpy(groups[:, part])[:, sound]
            for layer, (left, right) in factors.items():
                products = (mask[:, None] * left[sound].T).flatten(0, 1) @ (right[sound] * shrink)
                sums[:, layer.first : layer.end] += products.view(len(groups), -1).numpy()
        return sums

    def _gradients(self, weights: Floats, batch: Records) -> dict[Layer, tuple[Tensor, Tensor]]:
        """For each layer, two matrices: a row's gradient is the outer product of its rows in them."""
        logits, tape = self.forward(weights, batch)
        loss = functional.binary_cross_entropy_with_logits(
            logits, torch.from_numpy(batch.targets), torch.from_numpy(batch.weights), reduction="sum"
        )
        uses: dict[Layer, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        backward = torch.autograd.grad(loss, [output for _, _, output in tape])
        for (layer, given, _), gradient in zip(tape, backward, strict=True):
            # A convolution has a row for each step, and a recurrent layer a product for each.
            steps = functional.pad(given.detach(), (0, 1), value=1).view(len(batch), -1, given.shape[1] + 1)
            uses[layer].append((steps, gradient.reshape(len(batch), -1, layer.outputs)))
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

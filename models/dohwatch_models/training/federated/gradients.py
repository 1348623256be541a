"""Differentiates a bundle's own ONNX graphs, one connection at a time, and makes the result private."""

from collections.abc import Callable
from typing import Any

import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn import functional

from dohwatch_flows.errors import InputError
from dohwatch_models.features import Floats
from dohwatch_models.federated import randomness
from dohwatch_models.federated.aggregators import CLIP, Vector
from dohwatch_models.federated.records import Records
from dohwatch_models.federated.trainable import Layer, Trainable, constants

_VALUES_AT_ONCE = 1 << 21  # of gradients held in memory
_ROUNDING = 1 - 1e-5  # keeps a clipped gradient within `CLIP` in single precision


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
    "Sub": torch.sub,
    "Tanh": torch.tanh,
    "Where": torch.where,
}


class Learner:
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
        batch, rows = records.sample(sample_rate), max(_VALUES_AT_ONCE // len(weights), 1)
        total = randomness.normal(len(weights)) * (noise * CLIP)
        for first in range(0, len(batch), rows):
            total += self.clipped(weights, batch.take(slice(first, first + rows))).sum(0)
        return total

    def clipped(self, weights: Floats, batch: Records) -> Floats:
        """Each row's gradient, no longer than `CLIP` whatever the weights are."""
        gradients = self.gradients(weights, batch)
        lengths = torch.linalg.vector_norm(gradients, dim=1, keepdim=True)
        # A NaN would pass through the noise, and tell that some connection caused it.
        if not (sound := lengths[:, 0].isfinite()).all():
            gradients[~sound], lengths[~sound] = 0, 0
        return gradients.mul_((CLIP * _ROUNDING / lengths).clamp(max=1)).numpy()

    def gradients(self, weights: Floats, batch: Records) -> Tensor:
        """Of each row's loss. For a product, that is its input times the gradient of its output."""
        logits, tape = self.forward(weights, batch)
        loss = functional.binary_cross_entropy_with_logits(
            logits, torch.from_numpy(batch.targets), torch.from_numpy(batch.weights), reduction="sum"
        )
        backward = torch.autograd.grad(loss, [output for _, _, output in tape])
        parts: dict[int, Tensor] = {}
        for (layer, given, _), gradient in zip(tape, backward, strict=True):
            # A convolution has a row for each step, and a recurrent layer a product for each.
            steps = functional.pad(given.detach(), (0, 1), value=1).view(len(batch), -1, given.shape[1] + 1)
            part = (steps.mT @ gradient.reshape(len(batch), -1, layer.outputs)).flatten(1)
            at = layer.span.start
            parts[at] = parts[at] + part if at in parts else part
        return torch.cat([parts[at] for at in sorted(parts)], 1)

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

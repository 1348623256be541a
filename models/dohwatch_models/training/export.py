"""Writes a network as three ONNX graphs, in the form that runs fastest.

Each convolution becomes a gather and a matrix product over just the steps that the output needs.
With `int8`, the wide layers run on bytes. Their scales are fixed here, from sample windows:
scales chosen at run time would make an answer depend on its batch-mates.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor, nn

from dohwatch_models.evidence import OUTPUTS
from dohwatch_models.features import STEP_CHANNELS, WINDOW, Floats
from dohwatch_models.training.network import Block, Network, Standardise
from dohwatch_models.training.pruned import Steps, plan, reach, rows, taps

_OPSET, _IR_VERSION, _CONTRIB = 17, 8, "com.microsoft"
# Without VNNI, x86 adds two byte products in 16 bits. 2 * 255 * 63 fits; 2 * 255 * 127 saturates.
_WEIGHT_LEVELS = 63
_FLOAT, _BYTE = TensorProto.FLOAT, TensorProto.UINT8


@dataclass(frozen=True)
class _Value:
    """A tensor in the graph, with a row per window and step, beside its values on the sample."""

    name: str
    steps: Steps
    sample: Floats  # [window, step, channel]
    scale: float | None = None  # what one level is worth, if the tensor holds bytes


class _Builder:
    def __init__(self, int8: bool = False) -> None:
        self._int8 = int8
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def op(self, kind: str, *inputs: str | NDArray[Any] | np.generic, **attributes: Any) -> str:
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        output = f"{kind}{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _constant(self, value: NDArray[Any] | np.generic) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self._constants)}"))
        return self._constants[-1].name

    def reshape(self, name: str, *shape: int) -> str:
        return self.op("Reshape", name, np.array([-1, *shape], np.int64))

    def standardise(self, name: str, layer: Standardise, steps: int = 1) -> str:
        """For rows of `steps` steps side by side: broadcasting over a few channels is slow."""
        mean, scale = (np.tile(_array(part), steps) for part in (layer.mean, layer.scale))
        return self.op("Mul", self.op("Sub", name, mean), scale)

    def gather(self, x: _Value, steps: Steps, backs: Steps = (0,)) -> _Value:
        """For each of `steps`, the channels of the steps `backs` before it, side by side."""
        found = rows(x.steps, steps, backs)
        if found == list(range(len(x.steps))) and len(backs) == 1:
            return x
        count, _, channels = x.sample.shape
        picked = self.op(
            "Gather", self.reshape(x.name, len(x.steps), channels), np.array(found, np.int64), axis=1
        )
        sample = x.sample[:, found].reshape(count, len(steps), -1)
        return _Value(self.reshape(picked, len(backs) * channels), steps, sample, x.scale)

    def convolve(self, x: _Value, layer: nn.Conv1d, steps: Steps, *, relu: bool = True) -> _Value:
        x = self.gather(x, steps, taps(layer))
        assert layer.bias is not None
        weight, bias = _array(layer.weight.permute(2, 1, 0).flatten(0, 1)), _array(layer.bias)
        sample = x.sample @ weight + bias
        sample = np.maximum(sample, 0) if relu else sample
        scale = _scale(sample) if self._int8 and relu else None
        # Bytes stop at zero, so quantising the output is the ReLU.
        if x.scale is None:
            name = self.op("Gemm", x.name, weight, bias)
            if scale:
                name = self.op("QuantizeLinear", name, *_quantisation(scale))
            elif relu:
                name = self.op("Relu", name)
            return _Value(name, steps, sample, scale)
        weight_scale = np.maximum(np.abs(weight).max(0), 1e-6) / np.float32(_WEIGHT_LEVELS)
        name = self.op(
            "QGemm",
            x.name,
            *_quantisation(x.scale),
            np.rint(weight / weight_scale).astype(np.int8),
            weight_scale,
            np.zeros(len(bias), np.int8),
            np.rint(bias.astype(np.float64) / (x.scale * weight_scale))
            .clip(-(2**30), 2**30)
            .astype(np.int32),
            *(_quantisation(scale) if scale else ()),
            domain=_CONTRIB,
        )
        return _Value(name, steps, sample, scale)

    def block(self, x: _Value, block: Block, steps: Steps) -> _Value:
        y = self.convolve(self.convolve(x, block.first, reach(steps, block.second)), block.second, steps)
        skip = self.gather(x, steps) if block.skip is None else self.convolve(x, block.skip, steps)
        sample = y.sample + skip.sample
        if y.scale is None:
            return _Value(self.op("Add", y.name, skip.name), steps, sample)
        assert skip.scale is not None
        scale = _scale(sample)
        operands = y.name, *_quantisation(y.scale), skip.name, *_quantisation(skip.scale)
        return _Value(
            self.op("QLinearAdd", *operands, *_quantisation(scale), domain=_CONTRIB), steps, sample, scale
        )

    def finish(
        self, inputs: Mapping[str, tuple[int, list[int]]], last: str, output: str, kind: int, width: int
    ) -> bytes:
        self._nodes.append(helper.make_node("Identity", [last], [output]))
        graph = helper.make_graph(
            self._nodes,
            output,
            [
                helper.make_tensor_value_info(name, of, ["windows", *shape])
                for name, (of, shape) in inputs.items()
            ],
            [helper.make_tensor_value_info(output, kind, ["windows", width])],
            self._constants,
        )
        opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(_CONTRIB, 1)]
        return bytes(
            helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION).SerializeToString()
        )


def _array(tensor: Tensor) -> Floats:
    return np.ascontiguousarray(tensor.detach().numpy(), np.float32)


def _scale(sample: Floats) -> float:
    return max(float(sample.max()), 1e-3) / 255


def _quantisation(scale: float, zero: int = 0) -> tuple[np.float32, np.uint8]:
    return np.float32(scale), np.uint8(zero)


def _fuse(network: Network) -> bytes:
    graph = _Builder()
    edge, local = network.join.weight.tensor_split([len(network.centre)], 1)
    layers = [
        (torch.cat([edge @ network.components, local], 1), network.join.bias + edge @ network.centre),
        (network.mix.weight, network.mix.bias),
        (network.decide.weight, network.decide.bias),
    ]
    x = graph.op("Concat", "enhanced", graph.standardise("local", network.standardise_local), axis=1)
    for number, (weight, bias) in enumerate(layers):
        x = graph.op("Gemm", graph.op("Relu", x) if number else x, _array(weight.T), _array(bias))
    inputs = {"enhanced": (_FLOAT, [network.components.shape[1]]), "local": (_FLOAT, [local.shape[1]])}
    return graph.finish(inputs, x, "logits", _FLOAT, OUTPUTS)


@torch.no_grad()
def export(network: Network, sample: Floats) -> dict[str, bytes]:
    """The graphs by part. `sample` holds the steps of typical windows, which set the int8 scales."""
    shape = network.architecture
    planned = plan(network)
    half = shape.cut_levels // 2

    head = _Builder(shape.int8)
    flat = head.reshape("steps", WINDOW * STEP_CHANNELS)
    standardised = head.reshape(head.standardise(flat, network.standardise_steps, WINDOW), STEP_CHANNELS)
    x = _Value(standardised, range(WINDOW), _array(network.standardise_steps(torch.from_numpy(sample))))
    for block, steps in planned[: shape.k]:
        x = head.block(x, block, steps)
    x = head.convolve(x, network.bottleneck, x.steps, relu=False)
    cut_bytes = len(x.steps) * shape.cut_channels
    cut = head.reshape(
        head.op("QuantizeLinear", head.op("Tanh", x.name), *_quantisation(1 / half, half)), cut_bytes
    )

    tail = _Builder(shape.int8)
    levels = tail.op(
        "DequantizeLinear", tail.reshape("cut", shape.cut_channels), *_quantisation(1 / half, half)
    )
    x = replace(x, name=levels, sample=np.rint(np.tanh(x.sample) * half) / np.float32(half))
    for block, steps in planned[shape.k :]:
        x = tail.block(x, block, steps)
    read = x.name if x.scale is None else tail.op("DequantizeLinear", x.name, *_quantisation(x.scale))
    # One product takes the mean over the steps and projects it.
    projection = _array(network.components.repeat(len(x.steps), 1) / len(x.steps))
    offset = _array(-network.centre @ network.components)
    enhanced = tail.op("Gemm", tail.reshape(read, len(projection)), projection, offset)

    return {
        "head": head.finish({"steps": (_FLOAT, [WINDOW, STEP_CHANNELS])}, cut, "cut", _BYTE, cut_bytes),
        "tail": tail.finish({"cut": (_BYTE, [cut_bytes])}, enhanced, "enhanced", _FLOAT, len(offset)),
        "fuse": _fuse(network),
    }

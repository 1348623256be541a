"""Writes a network as three ONNX graphs, in the form that runs fastest.

Each convolution becomes a gather and a matrix product over just the steps that the output needs.
With `int8`, they run on bytes. Their scales are fixed here, from sample windows:
scales chosen at run time would make an answer depend on its batch-mates.
"""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor, nn

from dohwatch_models.evidence import OUTPUTS
from dohwatch_models.features import STEP_CHANNELS, WINDOW, Floats
from dohwatch_models.training.layers import Layers, Levels, Value
from dohwatch_models.training.network import Block, Network
from dohwatch_models.training.pruned import Steps, plan, reach, taps

_FLOAT, _BYTE = TensorProto.FLOAT, TensorProto.UINT8


@torch.no_grad()
def export(network: Network, sample: Floats) -> dict[str, bytes]:
    """The graphs by part. `sample` holds the steps of typical windows, which set the int8 scales."""
    head, activations = _head(_evened(network, sample) if network.architecture.int8 else network, sample)
    return {"head": head, "tail": _tail(network, activations), "fuse": _fuse(network)}


def _evened(network: Network, sample: Floats) -> Network:
    """The same function, from channels that all span 0 to 1, so that each gets the whole of a byte."""
    network = deepcopy(network)
    standardise, block = network.standardise_steps, plan(network)[0][0]
    if block.skip is not None:
        least, most = standardise(torch.from_numpy(sample)).flatten(0, 1).aminmax(dim=0)
        span = torch.maximum(most - least, standardise.scale)  # even a flag that the sample never sets
        standardise.mean += least / standardise.scale
        standardise.scale /= span
        for layer in (block.first, block.skip):
            assert layer.bias is not None
            layer.bias += layer.weight.sum(2) @ least
            layer.weight *= span[:, None]
    return network


def _head(network: Network, sample: Floats) -> tuple[bytes, Value]:
    """The graph, and the activations that it gives."""
    shape, graph = network.architecture, Layers()
    x = Value("steps", range(WINDOW), sample, shortened=True)
    x = graph.standardise(x, _array(network.standardise_steps.mean), _array(network.standardise_steps.scale))
    if shape.int8:
        x = graph.quantise(x, Levels.spanning(x.sample))
    for block, steps in plan(network)[: shape.k]:
        x = _block(graph, x, block, steps)
    x = _convolve(graph, x, network.bottleneck, x.steps, relu=False)
    half = shape.cut_levels // 2
    x = replace(x, name=graph.op("Tanh", x.name), sample=np.rint(np.tanh(x.sample) * half) / np.float32(half))
    activations = graph.written_out(graph.quantise(x, Levels(np.float32(1 / half), np.uint8(half))))
    inputs = {"steps": (_FLOAT, [None, STEP_CHANNELS])}
    flat = graph.reshape(activations.name, activations.width)
    return graph.finish(inputs, flat, "cut", _BYTE, activations.width), activations


def _tail(network: Network, activations: Value) -> bytes:
    shape, graph = network.architecture, Layers()
    x = replace(activations, name="cut")
    if not shape.int8:
        x = graph.dequantise(x)
    for block, steps in plan(network)[shape.k :]:
        x = _block(graph, x, block, steps)
    x = graph.written_out(graph.dequantise(x))
    # One product takes the mean over the steps and projects it.
    projection = _array(network.components.repeat(len(x.steps), 1) / len(x.steps))
    offset = _array(-network.centre @ network.components)
    enhanced = graph.op("Gemm", graph.reshape(x.name, x.width), projection, offset)
    return graph.finish({"cut": (_BYTE, [activations.width])}, enhanced, "enhanced", _FLOAT, len(offset))


def _fuse(network: Network) -> bytes:
    graph = Layers()
    edge, local = network.join.weight.tensor_split([len(network.centre)], 1)
    layers = [
        (torch.cat([edge @ network.components, local], 1), network.join.bias + edge @ network.centre),
        (network.mix.weight, network.mix.bias),
        (network.decide.weight, network.decide.bias),
    ]
    mean, scale = _array(network.standardise_local.mean), _array(network.standardise_local.scale)
    x = graph.op("Concat", "enhanced", graph.op("Mul", graph.op("Sub", "local", mean), scale), axis=1)
    for number, (weight, bias) in enumerate(layers):
        x = graph.op("Gemm", graph.op("Relu", x) if number else x, _array(weight.T), _array(bias))
    inputs = {"enhanced": (_FLOAT, [network.components.shape[1]]), "local": (_FLOAT, [local.shape[1]])}
    return graph.finish(inputs, x, "logits", _FLOAT, OUTPUTS)


def _block(graph: Layers, x: Value, block: Block, steps: Steps) -> Value:
    y = _convolve(graph, _convolve(graph, x, block.first, reach(steps, block.second)), block.second, steps)
    return graph.add(
        y, graph.gather(x, steps) if block.skip is None else _convolve(graph, x, block.skip, steps)
    )


def _convolve(graph: Layers, x: Value, layer: nn.Conv1d, steps: Steps, *, relu: bool = True) -> Value:
    assert layer.bias is not None
    weight = _array(layer.weight.permute(2, 1, 0).flatten(0, 1))
    return graph.convolve(x, steps, taps(layer), weight, _array(layer.bias), relu=relu)


def _array(tensor: Tensor) -> Floats:
    return np.ascontiguousarray(tensor.detach().numpy(), np.float32)

"""What a federation adds to a split TCN: a linear layer on random Fourier features of the input of `fuse`.

The features stand for a Gaussian kernel, so what is learned about some windows moves only their like. Its
output has a dead zone. Privacy noise moves every logit a little, and what many connections teach moves a few
logits far, so the dead zone drops the first and keeps the second.
"""

from functools import cache

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, helper, numpy_helper

from dohwatch_models.evidence import OUTPUTS
from dohwatch_models.runtime import Graph
from dohwatch_models.simulation.flows import simulated
from dohwatch_models.split import SplitModel

NAME = "kernel-1"  # any change to the features needs another
_FREQUENCIES = 512  # each gives a sine and a cosine
# Radians of phase for one standard deviation in every input. Fewer carry a new client's look farther,
# and more tell one application from the DNS that it resembles.
_RADIANS = 2.25
# Divides the logits in the loss. Connections that are only just right then go on teaching, and a sum of
# many stands out from the noise better than one of the few that are wrong. Higher values forget more.
TEMPERATURE = 1.5
_CENTRING_FLOWS = 1000

_simulated = cache(simulated)


def before_first_layer(graph: bytes) -> ModelProto:
    """The part of a graph that prepares the input of its first dense layer."""
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph))
    first = next(node for node in model.graph.node if node.op_type == "Gemm")
    return onnx.utils.Extractor(model).extract_model(
        [port.name for port in model.graph.input], first.input[:1]
    )


def untrained(start: SplitModel, fuse: bytes) -> bytes:
    """It adds nothing yet. Every member makes the same one from the same bundle.

    The features are centred on simulated flows, or what all windows share would take much of the clip.
    """
    model, windows = before_first_layer(fuse), start.windows(_simulated(_CENTRING_FLOWS, 0).flows)
    typical = Graph(model.SerializeToString())(start.tail(start.head(windows.steps)), windows.local)
    graph, joined = model.graph, model.graph.output.pop()
    width = joined.type.tensor_type.shape.dim[1].dim_value
    # Unlike a Generator's, this stream is the same in every version of NumPy.
    frequencies = np.random.RandomState(0).normal(size=(width, _FREQUENCIES))
    frequencies *= _RADIANS / np.sqrt(width)
    phases = typical @ frequencies
    arrays = {
        "frequencies": frequencies,
        "mean_waves": np.concatenate([np.sin(phases).mean(0), np.cos(phases).mean(0)]),
        "matrix": np.zeros((2 * _FREQUENCIES, OUTPUTS)),
        "bias": np.zeros(OUTPUTS),
    }
    graph.initializer.extend(
        numpy_helper.from_array(each.astype(np.float32), name) for name, each in arrays.items()
    )
    graph.node.extend(
        [
            helper.make_node("MatMul", [joined.name, "frequencies"], ["phases"]),
            helper.make_node("Sin", ["phases"], ["sines"]),
            helper.make_node("Cos", ["phases"], ["cosines"]),
            helper.make_node("Concat", ["sines", "cosines"], ["waves"], axis=1),
            helper.make_node("Sub", ["waves", "mean_waves"], ["centred"]),
            helper.make_node("Gemm", ["centred", "matrix", "bias"], ["learned"]),
            helper.make_node("Shrink", ["learned"], ["shifts"], bias=0.0, lambd=0.0),
        ]
    )
    graph.output.append(helper.make_tensor_value_info("shifts", TensorProto.FLOAT, ["rows", OUTPUTS]))
    return bytes(model.SerializeToString())


def with_dead_zone(graph: bytes, logits: float) -> bytes:
    """Shifts of up to so many logits become 0, and the others are that much smaller."""
    model = onnx.load_from_string(graph)
    for attribute in model.graph.node[-1].attribute:
        attribute.f = logits
    return bytes(model.SerializeToString())

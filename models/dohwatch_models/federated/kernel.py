"""What a federation adds to a split TCN: a linear layer on random Fourier features of the input of `fuse`.

The features stand for a Gaussian kernel, so what is learned about some windows moves only their like. Its
output has a dead zone. Privacy noise moves every logit a little, and what many connections teach moves a few
logits far, so the dead zone drops the first and keeps the second.
"""

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, helper, numpy_helper

from dohwatch_models.evidence import OUTPUTS

NAME = "kernel-1"  # any change to the features needs another
_FREQUENCIES = 512  # each gives a sine and a cosine
# Radians of phase for one standard deviation in every input. Wide waves carry a new client's look to its
# like, and narrow ones tell one application from the DNS that it resembles.
_RADIANS = 1.5, 3, 3, 3


def before_first_layer(graph: bytes) -> ModelProto:
    """The part of a graph that prepares the input of its first dense layer."""
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph))
    first = next(node for node in model.graph.node if node.op_type == "Gemm")
    return onnx.utils.Extractor(model).extract_model(
        [port.name for port in model.graph.input], first.input[:1]
    )


def untrained(fuse: bytes) -> bytes:
    """It adds nothing yet. Every member makes the same one from the same bundle."""
    model = before_first_layer(fuse)
    graph, joined = model.graph, model.graph.output.pop()
    width = joined.type.tensor_type.shape.dim[1].dim_value
    # Unlike a Generator's, this stream is the same in every version of NumPy.
    frequencies = np.random.RandomState(0).normal(size=(width, _FREQUENCIES))
    frequencies *= np.resize(_RADIANS, _FREQUENCIES) / np.sqrt(width)
    arrays = {
        "frequencies": frequencies,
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
            helper.make_node("Gemm", ["waves", "matrix", "bias"], ["learned"]),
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

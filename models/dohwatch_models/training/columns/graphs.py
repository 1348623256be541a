"""Writes ONNX graphs with one input and one output, each with a row per flow."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, TensorProto, compose, helper, numpy_helper

OPSET = 17
ML = "ai.onnx.ml"
COLUMNS, INPUTS, LOGIT = "columns", "inputs", "logit"


class Sketch:
    def __init__(self, source: str, width: int) -> None:
        self.source = source
        self._input = _port(source, width)
        self._nodes: list[NodeProto] = []

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        output = f"{self.source}.{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def constant(self, value: NDArray[Any] | float, dtype: type = np.float32) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    def finish(self, last: str, output: str, width: int) -> GraphProto:
        nodes = [*self._nodes, helper.make_node("Identity", [last], [output])]
        return helper.make_graph(nodes, output, [self._input], [_port(output, width)])


def chained(first: GraphProto, second: GraphProto) -> GraphProto:
    return compose.merge_graphs(first, second, [(INPUTS, INPUTS)])


def serialised(graph: GraphProto) -> bytes:
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(ML, 3)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString())


def _port(name: str, width: int) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width])

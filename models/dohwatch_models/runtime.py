"""Runs a bundle's ONNX graphs, and checks that this machine gets the answers that the bundle recorded."""

import io
import json
from collections.abc import Mapping
from copy import copy
from typing import Any, Self

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from dohwatch_common.errors import InputError
from dohwatch_models.features import WINDOW

CHECKS_FILE = "checks.npz"
PLANS_KEY = "short_windows_1"  # in a graph's metadata
_ERRORS_ONLY = 3
_DTYPES = {"tensor(uint8)": np.uint8, "tensor(int64)": np.int64, "tensor(float)": np.float32}

# For a program that imported onnxruntime before dohwatch could set ORT_DISABLE_TELEMETRY.
onnxruntime.disable_telemetry_events()


class Graph:
    """One ONNX graph with one output, whose inputs and output have a row per example.

    It runs on the caller's thread, without the GIL, and several threads may call it at once.
    """

    def __init__(self, content: bytes, *, rows: int = 1024) -> None:
        """A larger batch than `rows` runs in parts, so that activations stay in the CPU's cache."""
        options = onnxruntime.SessionOptions()
        # No pool of its own, which would be sized from the host, not the container, and spin while idle.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False  # it would keep a layout for every batch size that it meets
        options.log_severity_level = _ERRORS_ONLY
        self._session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        self._inputs = [given.name for given in self._session.get_inputs()]
        (output,) = self._session.get_outputs()
        self._outputs = [output.name]
        self._dtype = _DTYPES[output.type]
        self._plan: dict[str, NDArray[Any]] = {}
        self.rows = rows
        self.width: int = output.shape[1]
        self.last_input_width: int = self._session.get_inputs()[-1].shape[-1]

    def plans(self) -> dict[int, Self]:
        """By n, this graph for windows of at most n records: the same answers, for less work.

        A head then takes just the last n + 1 steps.
        """
        graphs = {}
        dtypes = {each.name: _DTYPES[each.type] for each in self._session.get_overridable_initializers()}
        stored = self._session.get_modelmeta().custom_metadata_map.get(PLANS_KEY, "{}")
        for records, plan in json.loads(stored).items():
            graphs[int(records)] = graph = copy(self)
            graph._plan = {name: np.array(values, dtypes[name]) for name, values in plan.items()}
            graph.rows = self.rows * WINDOW // int(records)
        return graphs

    def __call__(self, *inputs: NDArray[Any]) -> NDArray[Any]:
        count = len(inputs[0])
        if 0 < count <= self.rows:
            feed = dict(zip(self._inputs, inputs, strict=True), **self._plan)
            return self._session.run(self._outputs, feed)[0]  # type: ignore[no-any-return]
        output = np.empty((count, self.width), self._dtype)
        for first in range(0, count, self.rows):
            part = slice(first, first + self.rows)
            output[part] = self(*(given[part] for given in inputs))
        return output


def record_checks(cases: Mapping[str, tuple[Graph, tuple[NDArray[Any], ...]]]) -> bytes:
    """The contents of a checks file: for each named graph, these inputs and its answer to them."""
    arrays: dict[str, Any] = {}
    for name, (graph, inputs) in cases.items():
        arrays |= {f"{name}.in{number}": given for number, given in enumerate(inputs)}
        arrays[f"{name}.out"] = graph(*inputs)
    content = io.BytesIO()
    np.savez_compressed(content, **arrays)
    return content.getvalue()


def verify(graphs: Mapping[str, Graph], checks: bytes) -> None:
    """Refuse a runtime that changes answers, as some releases have done without a word."""
    with np.load(io.BytesIO(checks)) as arrays:
        for name, graph in graphs.items():
            inputs = [arrays[key] for key in sorted(arrays) if key.startswith(f"{name}.in")]
            expected = arrays[f"{name}.out"].astype(np.float64)
            # Not value by value: another CPU may round a quantised value to the next level.
            if not np.abs(graph(*inputs) - expected).mean() <= 0.02 * np.abs(expected).mean():
                raise InputError(
                    f"onnxruntime {onnxruntime.__version__} does not give the answers that this bundle "
                    f"recorded for `{name}`; install another version of onnxruntime"
                )

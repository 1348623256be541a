"""The trained part of a bundle as one vector, read from its ONNX graphs and written back into them."""

import hashlib
import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import GraphProto, TensorProto, numpy_helper

from dohwatch_common.errors import InputError
from dohwatch_models import bundle, manifest
from dohwatch_models.columns import GRAPH_FILE, STAGES
from dohwatch_models.federated import kernel
from dohwatch_models.federated.aggregators import Vector
from dohwatch_models.federated.plan import Layers
from dohwatch_models.manifest import Manifest
from dohwatch_models.runtime import CHECKS_FILE, Graph, record_checks
from dohwatch_models.split import INT8_COPIES, KERNEL_FILE, SplitModel

NETWORK_FILE = "network.onnx"  # of a model of columns: both stages' logits from one graph
FUSE_FILE = "fuse.onnx"
_TAIL_FILE = "tail.onnx"
_SPLIT_FILES = ("head.onnx", _TAIL_FILE, FUSE_FILE)
_TORCH_FILE = "weights.npz"


class Layer(NamedTuple):
    """A matrix product. In the vector, its bias follows its matrix as one more row."""

    file: str
    matrix: str
    bias: str
    first: int
    end: int
    outputs: int

    def of(self, vector: NDArray[Any]) -> NDArray[Any]:
        return vector[self.first : self.end].reshape(-1, self.outputs)


def constants(graph: GraphProto) -> dict[str, TensorProto]:
    found = {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    return found | {tensor.name: tensor for tensor in graph.initializer}


class Trainable:
    def __init__(self, described: Manifest, contents: Mapping[str, bytes], layers: Layers) -> None:
        self.manifest, self._chosen = described, layers
        # Copies in int8 would go stale, and new scales for them would come from the data.
        stale = [f"{name}.onnx" for name in INT8_COPIES.values() if layers == Layers.ALL]
        self.contents = {name: content for name, content in contents.items() if name not in stale}
        files = self._files(layers)
        self.last_file = files[-1]  # its output is the logits, or a part of them
        self.temperature = kernel.TEMPERATURE if self.last_file == KERNEL_FILE else 1.0
        if self.last_file == KERNEL_FILE and KERNEL_FILE not in contents:
            self.contents[KERNEL_FILE] = kernel.untrained(
                SplitModel(described, contents), contents[FUSE_FILE]
            )
        self.graphs = {name: onnx.load_from_string(self.contents[name]).graph for name in files}
        self.layers: list[Layer] = []
        parts: list[NDArray[np.float32]] = []
        for file, graph in self.graphs.items():
            tensors = constants(graph)
            products = dict.fromkeys(tuple(node.input[1:]) for node in graph.node if node.op_type == "Gemm")
            # The tail ends with the PCA, which stays that of the starting bundle.
            for matrix, bias in list(products)[: -1 if file == _TAIL_FILE else None]:
                rows = np.vstack([numpy_helper.to_array(tensors[name]) for name in (matrix, bias)])
                first = sum(map(len, parts))
                self.layers.append(Layer(file, matrix, bias, first, first + rows.size, rows.shape[1]))
                parts.append(rows.ravel())
        self.weights: Vector = np.concatenate(parts, dtype=np.float64)
        frozen = self.contents | self._graphs_with(np.zeros_like(self.weights))
        if self.last_file == KERNEL_FILE:
            del frozen[KERNEL_FILE]  # by its name instead, since its bytes may vary with the version of onnx
        hashed = (frozen[name] for name in sorted(frozen) if name not in (CHECKS_FILE, _TORCH_FILE))
        # Equal for a bundle and all that a federation makes of it.
        self.family = hashlib.sha256(b"".join(hashed)).hexdigest()[:32]
        if self.last_file == KERNEL_FILE:
            self.family = f"{kernel.NAME}-{self.family}"

    @classmethod
    def open(cls, model: str | Path, layers: Layers) -> Self:
        return cls(*manifest.read(bundle.locate(model)), layers)

    def weights_of(self, described: Manifest, contents: Mapping[str, bytes]) -> Vector | None:
        """Those of another bundle, if it is of this family."""
        if described.architecture != self.manifest.architecture:
            return None
        other = Trainable(described, contents, self._chosen)
        return other.weights if other.family == self.family else None

    def files_with(self, weights: Vector, dead_zone: float = 0) -> dict[str, bytes]:
        """The files of a bundle with these weights. Whatever they do not touch is carried over."""
        files = self.contents | self._graphs_with(weights)
        if self.last_file == KERNEL_FILE:
            return files | {KERNEL_FILE: kernel.with_dead_zone(files[KERNEL_FILE], dead_zone)}
        files[CHECKS_FILE] = _rechecked(files, self.contents)
        if _TORCH_FILE in files:
            files[_TORCH_FILE] = self._torch_weights(weights - self.weights)
        return files

    def _files(self, layers: Layers) -> tuple[str, ...]:
        shape = self.manifest.architecture
        if shape is None:
            if NETWORK_FILE not in self.contents:
                raise InputError(
                    f"model {self.manifest.name!r} cannot be trained by a federation: "
                    "give a split TCN, or a model that `dohwatch federate` made"
                )
            return (NETWORK_FILE,)
        if layers == Layers.ALL and shape.int8:
            raise InputError(
                f"model {self.manifest.name!r} runs in int8, so its convolutions cannot be trained"
            )
        return {Layers.KERNEL: (KERNEL_FILE,), Layers.FUSE: (FUSE_FILE,), Layers.ALL: _SPLIT_FILES}[layers]

    def _graphs_with(self, weights: Vector) -> dict[str, bytes]:
        # A stage's graph is the network's, with one of its outputs picked.
        stages = [GRAPH_FILE.format(stage) for stage in STAGES] if NETWORK_FILE in self.graphs else []
        files = {}
        for file in (*self.graphs, *stages):
            model = onnx.load_from_string(self.contents[file])
            tensors = constants(model.graph)
            for layer in self.layers:
                if layer.file in (file, NETWORK_FILE):
                    rows = layer.of(weights).astype("<f4")
                    tensors[layer.matrix].raw_data = rows[:-1].tobytes()
                    tensors[layer.bias].raw_data = rows[-1].tobytes()
            files[file] = model.SerializeToString()
        return files

    def _torch_weights(self, change: Vector) -> bytes:
        """Undoes the export's layout, so that the torch network stays the one that the graphs hold."""
        with np.load(io.BytesIO(self.contents[_TORCH_FILE])) as stored:
            state: dict[str, Any] = dict(stored)
        for layer, name in zip(reversed(self.layers), reversed(list(self._torch_names(state))), strict=False):
            rows = layer.of(change)
            matrix, bias = rows[:-1].T, rows[-1]
            weight = state[f"{name}.weight"]
            if name == "join":
                kept = state["components"].shape[1]
                edge = matrix[:, :kept] @ state["components"].T
                matrix, bias = np.hstack([edge, matrix[:, kept:]]), bias - edge @ state["centre"]
            elif weight.ndim == 3:
                matrix = matrix.reshape(len(weight), weight.shape[2], -1).transpose(0, 2, 1)
            state[f"{name}.weight"] = (weight + matrix).astype(weight.dtype)
            state[f"{name}.bias"] = (state[f"{name}.bias"] + bias).astype(weight.dtype)
        content = io.BytesIO()
        np.savez_compressed(content, **state)
        return content.getvalue()

    def _torch_names(self, state: Mapping[str, object]) -> Iterator[str]:
        """In the order of the graphs' products."""
        shape = self.manifest.architecture
        assert shape is not None
        for block in range(len(shape.dilations)):
            names = (f"blocks.{block}.{part}" for part in ("first", "second", "skip"))
            yield from (name for name in names if f"{name}.weight" in state)
            if block + 1 == shape.k:
                yield "bottleneck"
        yield from ("join", "mix", "decide")


def _rechecked(files: Mapping[str, bytes], before: Mapping[str, bytes]) -> bytes:
    """The same made-up inputs, with the new graphs' answers."""
    with np.load(io.BytesIO(before[CHECKS_FILE])) as stored:
        arrays: dict[str, Any] = dict(stored)
    cases = {}
    for file in files:
        name = file.removesuffix(".onnx")
        if f"{name}.out" in arrays and files[file] != before[file]:
            inputs = tuple(arrays[key] for key in sorted(arrays) if key.startswith(f"{name}.in"))
            cases[name] = Graph(files[file]), inputs
    with np.load(io.BytesIO(record_checks(cases))) as renewed:
        arrays |= dict(renewed)
    content = io.BytesIO()
    np.savez_compressed(content, **arrays)
    return content.getvalue()

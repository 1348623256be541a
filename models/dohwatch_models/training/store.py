"""Turns a network into a bundle's files, and a bundle back into a torch network."""

import io
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from dohwatch_common.errors import InputError
from dohwatch_models import bundle, manifest
from dohwatch_models.features import Windows
from dohwatch_models.runtime import CHECKS_FILE, Graph, record_checks
from dohwatch_models.split import INT8_COPIES
from dohwatch_models.training.export import export
from dohwatch_models.training.network import Network

WEIGHTS_FILE = "weights.npz"
_CHECKED_WINDOWS = 8


def pack(network: Network, sample: Windows) -> dict[str, bytes]:
    """A bundle's files, but for its manifest. `sample` sets the int8 scales."""
    graphs = export(network.eval(), sample.steps)
    if not network.architecture.int8:
        narrow = deepcopy(network)
        narrow.architecture = replace(network.architecture, int8=True)
        copies = export(narrow, sample.steps)
        graphs |= {name: copies[part] for part, name in INT8_COPIES.items()}
    runs = {name: Graph(content) for name, content in graphs.items()}
    # Noise, so that a bundle that is handed on holds nobody's flows.
    noise = np.random.default_rng(0)
    steps, local = (
        noise.normal(column.mean(0), column.std(0), (_CHECKED_WINDOWS, *column.shape[1:])).astype(np.float32)
        for column in (sample.steps, sample.local)
    )
    activations = runs["head"](steps)
    inputs = {"head": (steps,), "tail": (activations,), "fuse": (runs["tail"](activations), local)}
    inputs |= {name: inputs[part] for part, name in INT8_COPIES.items()}
    checks = record_checks({name: (graph, inputs[name]) for name, graph in runs.items()})
    arrays: dict[str, Any] = {key: value.half().numpy() for key, value in network.state_dict().items()}
    weights = io.BytesIO()
    np.savez_compressed(weights, **arrays)
    files = {f"{part}.onnx": content for part, content in graphs.items()}
    return files | {CHECKS_FILE: checks, WEIGHTS_FILE: weights.getvalue()}


def load_network(model: str | Path) -> Network:
    found, contents = manifest.read(bundle.locate(model))
    if found.architecture is None or WEIGHTS_FILE not in contents:
        raise InputError(f"model {found.name!r} is not a TCN on record sizes, so it has no torch weights")
    with np.load(io.BytesIO(contents[WEIGHTS_FILE])) as arrays:
        state = {key: torch.from_numpy(arrays[key]).float() for key in arrays}
    network = Network(found.architecture, len(state["standardise_local.mean"]))
    network.components = state["components"]  # narrower than a new network's
    network.load_state_dict(state)
    return network.eval()

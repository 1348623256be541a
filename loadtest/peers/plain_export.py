"""A bundle's network as torch exports it, whole and in float32: what a peer's user would serve."""

import sys

import torch

from dohwatch_models.features import LOCAL_CHANNELS, STEP_CHANNELS, WINDOW
from dohwatch_models.training.store import load_network

if __name__ == "__main__":
    model, path = sys.argv[1:]
    torch.onnx.export(
        load_network(model),
        (torch.zeros(2, WINDOW, STEP_CHANNELS), torch.zeros(2, LOCAL_CHANNELS)),
        path,
        input_names=["steps", "local"],
        output_names=["logits"],
        dynamic_axes={name: {0: "windows"} for name in ("steps", "local", "logits")},
        dynamo=False,
    )

"""The first paper's TCN and LSTM on rows: as there, a row's columns are read as a sequence."""

import io
import warnings

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from dohwatch_models.training.columns.graphs import INPUTS, LOGIT, OPSET
from dohwatch_models.training.columns.inputs import Matrix
from dohwatch_models.training.network import Block, Standardise

WIDTH = 32
DILATIONS = (1, 2, 4)
BATCH = 128
EPOCHS = 10
STEPS = (200, 2000)  # least and most, whatever the number of rows
LEARNING_RATE = 0.01


class RowNetwork(nn.Module):
    def __init__(self, kind: str, features: int) -> None:
        super().__init__()
        self.standardise = Standardise(features)
        # Steps of a row, unlike those of a series, each mean something else: each gets its own embedding.
        self.gain = nn.Parameter(torch.randn(features, WIDTH))
        self.offset = nn.Parameter(torch.randn(features, WIDTH))
        self.body: nn.Module = (
            nn.LSTM(WIDTH, WIDTH, batch_first=True)
            if kind == "lstm"
            else nn.Sequential(*(Block(WIDTH, WIDTH, dilation, 0.0) for dilation in DILATIONS))
        )
        self.decide = nn.Linear(features * WIDTH, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        steps = self.standardise(inputs).unsqueeze(2) * self.gain + self.offset
        hidden = self.body(steps)[0] if isinstance(self.body, nn.LSTM) else self.body(steps.transpose(1, 2))
        logits: Tensor = self.decide(hidden.flatten(1))
        return logits


def fit(kind: str, inputs: Matrix, truth: NDArray[np.bool_], seed: int) -> RowNetwork:
    torch.manual_seed(seed)
    torch.set_num_threads(1)  # more only contend, on so small a network
    rows, targets = torch.from_numpy(inputs), torch.from_numpy(truth).float()
    network = RowNetwork(kind, inputs.shape[1])
    network.standardise.fit(rows)
    steps = int(np.clip(EPOCHS * len(rows) // BATCH, *STEPS))
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, total_steps=steps)
    for batch in torch.randint(len(rows), (steps, BATCH)):
        optimiser.zero_grad()
        loss = functional.binary_cross_entropy_with_logits(network(rows[batch])[:, 0], targets[batch])
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    return network.eval()


def graph_of(network: RowNetwork, features: int) -> onnx.GraphProto:
    content = io.BytesIO()
    # The exporter warns that it is the older of two, and about batch sizes, which the tests vary.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            (torch.zeros(2, features),),
            content,  # type: ignore[arg-type]
            input_names=[INPUTS],
            output_names=[LOGIT],
            dynamic_axes={INPUTS: {0: "rows"}, LOGIT: {0: "rows"}},
            opset_version=OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(content.getvalue()).graph

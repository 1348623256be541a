"""The split TCN in torch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dohwatch_models.evidence import OUTPUTS
from dohwatch_models.features import LOCAL_CHANNELS, STEP_CHANNELS, WINDOW
from dohwatch_models.manifest import Architecture

KERNEL = 3
TREES = 300

ARCHITECTURES = {
    "compact": Architecture(filters=32, dilations=(1, 2, 4), readout=4, trees=TREES),
    "paper": Architecture(
        filters=128,
        dilations=(1, 2, 4, 8) * 2,
        readout=WINDOW,
        cut_channels=4,
        cut_levels=7,
        dropout=0.2,
        int8=True,
        trees=TREES,
    ),
}


class Block(nn.Module):
    """Two causal, dilated convolutions and a skip connection, on [batch, channel, step]."""

    def __init__(self, inputs: int, filters: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.dilation = dilation
        self.first = nn.Conv1d(inputs, filters, KERNEL, dilation=dilation)
        self.second = nn.Conv1d(filters, filters, KERNEL, dilation=dilation)
        self.skip = nn.Conv1d(inputs, filters, 1) if inputs != filters else None
        self.dropout = nn.Dropout1d(dropout)  # whole channels, as is usual in a TCN

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for convolution in (self.first, self.second):
            # Repeating the first step, unlike zeros, needs no padded copy in the exported graph.
            before = y[:, :, :1].expand(-1, -1, (KERNEL - 1) * self.dilation)
            y = self.dropout(functional.relu(convolution(torch.cat([before, y], 2))))
        return y + (x if self.skip is None else functional.relu(self.skip(x)))


class Standardise(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))

    def fit(self, examples: Tensor) -> None:
        rows = examples.flatten(0, -2)
        self.mean.copy_(rows.mean(0))
        # The floor keeps a column that hardly varies in training from exploding in use.
        self.scale.copy_(1 / rows.std(0).clamp(min=0.25))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) * self.scale


class Network(nn.Module):
    centre: Tensor
    components: Tensor

    def __init__(self, architecture: Architecture, local_channels: int = LOCAL_CHANNELS) -> None:
        super().__init__()
        self.architecture = shape = architecture
        widths = [STEP_CHANNELS] + [shape.filters] * len(shape.dilations)
        widths[shape.k] = shape.cut_channels
        self.standardise_steps = Standardise(STEP_CHANNELS)
        self.blocks = nn.ModuleList(
            Block(width, shape.filters, dilation, shape.dropout)
            for width, dilation in zip(widths, shape.dilations, strict=False)
        )
        self.bottleneck = nn.Conv1d(shape.filters, shape.cut_channels, 1)
        self.register_buffer("centre", torch.zeros(widths[-1]))
        self.register_buffer("components", torch.eye(widths[-1]))  # until `fit_pca` narrows them
        self.standardise_local = Standardise(local_channels)
        self.join = nn.Linear(widths[-1] + local_channels, shape.hidden)
        self.mix = nn.Linear(shape.hidden, shape.hidden)
        self.decide = nn.Linear(shape.hidden, OUTPUTS)

    @property
    def read_steps(self) -> list[int]:
        return list(range((WINDOW - 1) % self.architecture.readout, WINDOW, self.architecture.readout))

    def head(self, steps: Tensor) -> Tensor:
        """The activations, in [-1, 1] and rounded to the architecture's levels."""
        x: Tensor = self.standardise_steps(steps).transpose(1, 2)
        for block in self.blocks[: self.architecture.k]:
            x = block(x)
        return self.quantise(self.bottleneck(x))

    def quantise(self, x: Tensor) -> Tensor:
        x = torch.tanh(x)
        half = self.architecture.cut_levels // 2
        return x + (torch.round(x * half) / half - x).detach()  # gradients pass straight through

    def edge_features(self, activations: Tensor) -> Tensor:
        for block in self.blocks[self.architecture.k :]:
            activations = block(activations)
        return activations[:, :, self.read_steps].mean(2)

    def tail(self, activations: Tensor) -> Tensor:
        return self.project(self.edge_features(activations))

    def project(self, features: Tensor) -> Tensor:
        return (features - self.centre) @ self.components

    def fuse(self, enhanced: Tensor, local: Tensor) -> Tensor:
        # Mapping back from the components lets `join` keep its meaning when PCA is fitted.
        x = torch.cat([enhanced @ self.components.T + self.centre, self.standardise_local(local)], 1)
        decided: Tensor = self.decide(functional.relu(self.mix(functional.relu(self.join(x)))))
        return decided

    def forward(self, steps: Tensor, local: Tensor) -> Tensor:
        return self.fuse(self.tail(self.head(steps)), local)

    @torch.no_grad()
    def fit_pca(self, steps: Tensor) -> None:
        features = self.edge_features(self.head(steps))
        self.centre = features.mean(0)
        directions = torch.linalg.svd(features - self.centre, full_matrices=False).Vh
        self.components = directions[: self.architecture.components].T.contiguous()

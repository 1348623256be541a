"""What an edge can learn: trains a decoder from a model's activations back to sizes and times.

usage: python -m loadtest.leakage FLOWS.jsonl MODEL...

The decoder knows the model and has flows of its own, as an edge's operator would. It is tested on other
sources than it learned from, beside the best guess that ignores them: each position's median.
An error is the geometric mean of the factor between the guess and the truth.
"""

import sys

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from dohwatch.datasets.reading import read_dataset
from dohwatch_models import bundle
from dohwatch_models.examples import Examples, folds, numbered
from dohwatch_models.features import STEP_NAMES, WINDOW, Floats
from dohwatch_models.split import SplitModel
from dohwatch_models.training.sampling import Sampler

STEPS, BATCH, WIDTH = 4000, 128, 64
SIZE_SHIFT = 4  # what the features take off a size's logarithm


def secrets(steps: Floats) -> Floats:
    """[window, what, step]: direction, log2 of the size, log2 of the gap in ms."""
    column = dict(zip(STEP_NAMES, steps.transpose(2, 0, 1), strict=True))
    return np.stack([column["from_client"], column["client_size"] + column["server_size"], column["gap"]], 1)


class Decoder(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self._channels = channels
        self.layers = nn.Sequential(
            nn.Conv1d(channels, WIDTH, 5, padding=2),
            nn.GELU(),
            nn.Conv1d(WIDTH, WIDTH, 3, padding=1),
            nn.GELU(),
            nn.Upsample(WINDOW),  # the activations may hold only every other step
        )
        self.position = nn.Parameter(torch.randn(WIDTH, WINDOW) / 4)
        self.last = nn.Sequential(
            nn.Conv1d(WIDTH, WIDTH, 5, padding=2),
            nn.GELU(),
            nn.Conv1d(WIDTH, WIDTH, 3, padding=1),
            nn.GELU(),
            nn.Conv1d(WIDTH, 3, 1),
        )

    def forward(self, activations: torch.Tensor) -> torch.Tensor:
        decoded: torch.Tensor = self.last(
            self.layers(activations.view(len(activations), -1, self._channels).mT) + self.position
        )
        return decoded


def decode(model: SplitModel, known: Examples, steps: Floats) -> Floats:
    shape = model.manifest.architecture
    assert shape is not None
    half = shape.cut_levels // 2

    def activations(of: Floats) -> torch.Tensor:
        return torch.from_numpy(model.head(of)) / half - 1

    torch.manual_seed(0)
    decoder, sampler = Decoder(shape.cut_channels), Sampler(known, 0)
    plain, random = model.windows(known.flows).steps, np.random.default_rng(0)
    optimiser = torch.optim.AdamW(decoder.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=STEPS)
    for _ in range(STEPS):
        drawn = np.concatenate([sampler.draw(BATCH // 2).windows.steps, random.choice(plain, BATCH // 2)])
        optimiser.zero_grad()
        (decoder(activations(drawn)) - torch.from_numpy(secrets(drawn))).abs().mean().backward()
        optimiser.step()
        schedule.step()
    return np.asarray(decoder(activations(steps)).detach())


def row(name: str, guessed: Floats, truth: Floats) -> str:
    def factor(what: int) -> float:
        return float(2 ** np.mean(np.abs(guessed[:, what] - truth[:, what])))

    def sizes(of: Floats) -> NDArray[np.floating]:
        return np.rint(2 ** (of[:, 1] + SIZE_SHIFT))

    directions = np.mean((guessed[:, 0] > 0) == (truth[:, 0] > 0))
    exact = np.mean(sizes(guessed) == sizes(truth))
    return f"| {name} | {directions:.0%} | {factor(1):.2f}x | {exact:.1%} | {factor(2):.2f}x |"


def main(path: str, *names: str) -> None:
    examples = read_dataset([path]).examples
    tested = folds(examples, numbered(examples.source), 3) == 0
    print("| Decoded from | Directions right | Size, typical error | Sizes exact | Gap, typical error |")
    print("|---|--:|--:|--:|--:|")
    for number, name in enumerate(names):
        model = bundle.load(name)
        assert model.split is not None
        own, others = (model.windows(examples[part].flows) for part in (tested, ~tested))
        steps = own.steps[own.records == WINDOW]
        truth = secrets(steps)
        if not number:
            guess = np.median(secrets(others.steps[others.records == WINDOW]), 0)
            print(row("nothing (guessing)", np.broadcast_to(guess, truth.shape), truth))
        print(
            row(
                f"`{model.name}`, {model.activation_bytes} bytes",
                decode(model, examples[~tested], steps),
                truth,
            )
        )


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])

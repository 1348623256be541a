"""The training loop."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from dohwatch_models.evidence import OUTPUTS
from dohwatch_models.features import Floats, Windows
from dohwatch_models.training.network import Network
from dohwatch_models.training.pruned import Pruned
from dohwatch_models.training.sampling import Sampler

BATCH = 256
SAMPLE = 4096  # windows that set the standardisation, PCA and the int8 scales
LEARNING_RATE = 5e-3
_WEIGHT_DECAY = 0.05
_BEFORE_PCA = 0.7  # of the steps; the rest adapt to the components that it keeps

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
_BFLOAT16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))  # slower than float32 where it is emulated

Advance = Callable[[int], object]


def descend(module: nn.Module, sampler: Sampler, steps: int, rate: float, after_step: Advance) -> None:
    """Train any module that maps a window's steps and statistics to logits."""
    module.to(DEVICE).train()
    optimiser = torch.optim.AdamW(module.parameters(), rate, weight_decay=_WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(20 * (step + 1) / steps, 1 - step / steps)
    )
    for step in range(steps):
        windows, *rest = sampler.draw(BATCH)
        sequence, local, targets, weights = map(_tensor, (windows.steps, windows.local, *rest))
        loss = functional.binary_cross_entropy_with_logits(module(sequence, local), targets, weights)
        optimiser.zero_grad()
        (OUTPUTS * loss).backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        after_step(step)
    module.cpu().eval()


def fit(network: Network, sampler: Sampler, steps: int, advance: Advance) -> None:
    """Train a new network, fitting its standardisation first and its PCA on the way."""
    sample = sampler.draw(SAMPLE).windows
    network.standardise_steps.fit(torch.from_numpy(sample.steps))
    network.standardise_local.fit(torch.from_numpy(sample.local))

    def after_step(step: int) -> None:
        if step == int(steps * _BEFORE_PCA):
            network.eval().fit_pca(_tensor(sample.steps))
            network.train()
        advance(1)

    # Wider layers need smaller steps.
    rate = LEARNING_RATE * (32 / network.architecture.filters) ** 0.5
    descend(Pruned(network, bfloat16=_BFLOAT16), sampler, steps, rate, after_step)


@torch.no_grad()
def predict(module: nn.Module, windows: Windows) -> Floats:
    module.to(DEVICE).eval()
    parts = (windows[first : first + BATCH] for first in range(0, len(windows), BATCH))
    logits = [module(_tensor(part.steps), _tensor(part.local)).cpu().numpy() for part in parts]
    module.cpu()
    return np.concatenate([np.empty((0, OUTPUTS), np.float32), *logits])


def _tensor(array: Floats) -> torch.Tensor:
    return torch.from_numpy(array).to(DEVICE, non_blocking=True)

"""The training loop."""

from collections.abc import Callable, Mapping
from math import sqrt

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dohwatch_models.evidence import OUTPUTS
from dohwatch_models.features import Floats, Windows
from dohwatch_models.training.network import Network
from dohwatch_models.training.pruned import Pruned
from dohwatch_models.training.sampling import Sampler

BATCH = 256
SAMPLE = 4096  # windows that set the standardisation, PCA and the int8 scales
LEARNING_RATE = 5e-3
_AFTER_PRETRAINING = 0.5  # of the learning rate
_WEIGHT_DECAY = 0.05
_WIDE = 64  # outputs of a layer
_BEFORE_PCA = 0.7  # of the steps; the rest adapt to the components that it keeps

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
_BFLOAT16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))  # slower than float32 where it is emulated

Advance = Callable[[int], object]


def descend(module: nn.Module, sampler: Sampler, steps: int, rate: float, after_step: Advance) -> None:
    """Train any module that maps a window's steps and statistics to logits."""
    module.to(DEVICE).train()
    optimisers = _optimisers(module, rate)
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(each, lambda step: min(20 * (step + 1) / steps, 1 - step / steps))
        for each in optimisers
    ]
    for step in range(steps):
        windows, *rest = sampler.draw(BATCH)
        sequence, local, targets, weights = map(_tensor, (windows.steps, windows.local, *rest))
        loss = functional.binary_cross_entropy_with_logits(module(sequence, local), targets, weights)
        module.zero_grad()
        (OUTPUTS * loss).backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            schedule.step()
        after_step(step)
    module.cpu().eval()


def _optimisers(module: nn.Module, rate: float) -> list[torch.optim.Optimizer]:
    """AdamW, but Muon for the wide layers of a large TCN, which learn sooner by it."""
    weights = list(module.parameters())
    large = any(each.ndim == 3 and len(each) >= _WIDE for each in weights)
    wide = [each for each in weights if large and each.ndim > 1 and len(each) >= _WIDE]
    rest = [each for each in weights if not any(each is other for other in wide)]
    adam = torch.optim.AdamW(rest, rate, weight_decay=_WEIGHT_DECAY, fused=True)
    if not wide:
        return [adam]
    matrices = [each.detach().flatten(1) for each in wide]  # Muon takes only these; they share the memory
    muon = torch.optim.Muon(matrices, rate, _WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw")

    def share_gradients(*_: object) -> None:
        for matrix, weight in zip(matrices, wide, strict=True):
            matrix.grad = None if weight.grad is None else weight.grad.flatten(1)

    muon.register_step_pre_hook(share_gradients)
    return [adam, muon]


def pretrain(network: Network, sampler: Sampler, steps: int, advance: Advance) -> None:
    """Train a new network, for `fit` to start from."""
    _standardise(network, sampler.draw(SAMPLE).windows)
    descend(Pruned(network, bfloat16=_BFLOAT16), sampler, steps, _rate(network), lambda _: advance(1))


def fit(
    network: Network,
    sampler: Sampler,
    steps: int,
    advance: Advance,
    start: Mapping[str, Tensor] | None = None,
) -> None:
    """Train a new network, from the state `start` if one was pretrained, and fit its PCA on the way."""
    sample, rate = sampler.draw(SAMPLE).windows, _rate(network)
    if start is None:
        _standardise(network, sample)
    else:
        network.load_state_dict(start)
        rate *= _AFTER_PRETRAINING

    def after_step(step: int) -> None:
        if step == int(steps * _BEFORE_PCA):
            network.eval().fit_pca(_tensor(sample.steps))
            network.train()
        advance(1)

    descend(Pruned(network, bfloat16=_BFLOAT16), sampler, steps, rate, after_step)


def _standardise(network: Network, sample: Windows) -> None:
    network.standardise_steps.fit(torch.from_numpy(sample.steps))
    network.standardise_local.fit(torch.from_numpy(sample.local))


def _rate(network: Network) -> float:
    """Wider layers need smaller steps."""
    return LEARNING_RATE * sqrt(32 / network.architecture.filters)


@torch.no_grad()
def predict(module: nn.Module, windows: Windows) -> Floats:
    module.to(DEVICE).eval()
    parts = (windows[first : first + BATCH] for first in range(0, len(windows), BATCH))
    logits = [module(_tensor(part.steps), _tensor(part.local)).cpu().numpy() for part in parts]
    module.cpu()
    return np.concatenate([np.empty((0, OUTPUTS), np.float32), *logits])


def _tensor(array: Floats) -> torch.Tensor:
    return torch.from_numpy(array).to(DEVICE, non_blocking=True)

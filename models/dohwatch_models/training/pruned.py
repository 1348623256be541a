"""The network's own function, computed only at the steps that its output depends on.

Training this way takes a half to a third of the time, and the export follows the same plan.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from dohwatch_models.features import WINDOW
from dohwatch_models.training.network import Block, Network

Steps = Sequence[int]


def taps(layer: nn.Conv1d) -> list[int]:
    """How many steps back each of a layer's taps reads."""
    return [back * layer.dilation[0] for back in reversed(range(layer.kernel_size[0]))]


def rows(held: Steps, steps: Steps, backs: Steps) -> list[int]:
    """Where, among the `held` steps, each tap of each of `steps` is found."""
    return [held.index(max(step - back, 0)) for step in steps for back in backs]


def reach(steps: Steps, layer: nn.Conv1d) -> list[int]:
    """The steps of a layer's input that `steps` of its output depend on."""
    return sorted({max(step - back, 0) for step in steps for back in taps(layer)})


def plan(network: Network) -> list[tuple[Block, Steps]]:
    """Each block, with the steps of its output that are needed."""
    planned: list[tuple[Block, Steps]] = []
    steps = network.read_steps
    for block in reversed(network.blocks):
        assert isinstance(block, Block)
        planned.insert(0, (block, steps))
        steps = reach(reach(steps, block.second), block.first)
    return planned


class Pruned(nn.Module):
    def __init__(self, network: Network, *, bfloat16: bool = False) -> None:
        super().__init__()
        self.network = network
        self._plan = plan(network)
        self._bfloat16 = bfloat16

    def forward(self, sequence: Tensor, local: Tensor) -> Tensor:
        network = self.network
        x: Tensor = network.standardise_steps(sequence)  # [window, step, channel]
        held: Steps = range(WINDOW)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self._bfloat16):
            for number, (block, steps) in enumerate(self._plan, 1):
                between = reach(steps, block.second)
                y = _activate(_convolve(x, held, block.first, between), block)
                y = _activate(_convolve(y, between, block.second, steps), block)
                skip = (
                    _gather(x, held, steps, [0])
                    if block.skip is None
                    else _convolve(x, held, block.skip, steps).relu()
                )
                x, held = y + skip, steps
                if number == network.architecture.k:
                    x = network.quantise(_convolve(x, held, network.bottleneck, held).float())
        return network.fuse(network.project(x.float().mean(1)), local)


def _gather(x: Tensor, held: Steps, steps: Steps, backs: Steps) -> Tensor:
    index = torch.tensor(rows(held, steps, backs), device=x.device)
    return x.index_select(1, index).view(len(x), len(steps), -1)


def _convolve(x: Tensor, held: Steps, layer: nn.Conv1d, steps: Steps) -> Tensor:
    return functional.linear(
        _gather(x, held, steps, taps(layer)), layer.weight.transpose(1, 2).flatten(1), layer.bias
    )


def _activate(x: Tensor, block: Block) -> Tensor:
    x = x.relu()
    # A mask per channel, as the block's own dropout draws.
    return (
        x * functional.dropout(torch.ones_like(x[:, :1]), block.dropout.p)
        if block.training and block.dropout.p
        else x
    )

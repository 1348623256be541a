"""The network's own function, computed only at the steps that its output depends on.

The padding before a window's first record comes out the same at every step, so it is computed once.
The export follows the same plan.
"""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dohwatch_models.features import WINDOW, Ints
from dohwatch_models.training.network import Block, Network

Steps = Sequence[int]

_ROWS_AT_ONCE = 128  # oneDNN compiles a product for each new shape, so there should be few shapes


def taps(layer: nn.Conv1d) -> list[int]:
    """How many steps back each of a layer's taps reads."""
    return [back * layer.dilation[0] for back in reversed(range(layer.kernel_size[0]))]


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


class _Layout:
    """A row for each of `steps` in each window, but one for all of them up to its last step of `padding`."""

    def __init__(self, steps: Steps, padding: Ints) -> None:
        held = np.zeros((len(padding), WINDOW), np.bool_)
        np.put_along_axis(held, np.maximum(steps, padding[:, None]), True, 1)
        rows = held.cumsum().reshape(held.shape) - 1
        self._row = np.maximum(rows, np.take_along_axis(rows, padding[:, None], 1))
        spare = -held.sum() % _ROWS_AT_ONCE
        self.window, self.step = (np.pad(each, (0, spare), "edge") for each in held.nonzero())

    def gather(self, x: Tensor, window: Ints, steps: Ints) -> Tensor:
        """From `x` in this layout: for each of `window`, the channels of its row of `steps`, side by side."""
        rows = self._row.take(window[:, None] * WINDOW + np.maximum(steps, 0))
        return _take(x, rows.ravel()).view(len(window), -1)


class Pruned(nn.Module):
    def __init__(self, network: Network, *, bfloat16: bool = False) -> None:
        super().__init__()
        self.network = network
        self._plan = plan(network)
        self._bfloat16 = bfloat16

    def forward(self, sequence: Tensor, local: Tensor) -> Tensor:
        network = self.network
        padding = (sequence == sequence[:, :1]).all(2).cumprod(1).sum(1).cpu().numpy() - 1
        layout = cache(partial(_Layout, padding=padding))
        held = layout(tuple(range(WINDOW)))
        x: Tensor = network.standardise_steps(sequence[held.window, held.step])
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self._bfloat16):
            for number, (block, steps) in enumerate(self._plan, 1):
                between, after = layout(tuple(reach(steps, block.second))), layout(tuple(steps))
                y = _activate(_convolve(x, held, block.first, between), between, block)
                y = _activate(_convolve(y, between, block.second, after), after, block)
                skip = x if after is held else held.gather(x, after.window, after.step[:, None])
                if block.skip is not None:
                    skip = _multiply(skip, block.skip).relu()
                x, held = y + skip, after
                if number == network.architecture.k:
                    x = network.quantise(_multiply(x, network.bottleneck).float())
        read = held.gather(x, np.arange(len(sequence)), np.array([network.read_steps]))
        features = torch.unflatten(read.float(), 1, (len(network.read_steps), -1)).mean(1)
        return network.fuse(network.project(features), local)


def _take(x: Tensor, rows: Ints) -> Tensor:
    return x.index_select(0, torch.from_numpy(rows).to(x.device))


def _convolve(x: Tensor, held: _Layout, layer: nn.Conv1d, wanted: _Layout) -> Tensor:
    return _multiply(held.gather(x, wanted.window, wanted.step[:, None] - taps(layer)), layer)


def _multiply(inputs: Tensor, layer: nn.Conv1d) -> Tensor:
    return functional.linear(inputs, layer.weight.transpose(1, 2).flatten(1), layer.bias)


def _activate(x: Tensor, held: _Layout, block: Block) -> Tensor:
    x = x.relu()
    if not (block.training and block.dropout.p):
        return x
    # A mask for each window and channel, as the block's own dropout draws.
    masks = functional.dropout(x.new_ones(held.window[-1] + 1, x.shape[1]), block.dropout.p)
    return x * _take(masks, held.window)

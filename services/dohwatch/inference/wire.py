"""Message conversions that an agent and an edge must agree on."""

import asyncio
from collections.abc import Callable
from math import inf
from typing import TypeVar

import numpy as np

from dohwatch_models.split import SplitModel
from dohwatch_proto import edge_pb2
from dohwatch_scheduler.edges import Load

Item = TypeVar("Item")

ENHANCED = np.dtype("<f4")
_MESSAGE_BYTES = 1 << 20


async def all_ready(outbox: asyncio.Queue[Item], size: Callable[[Item], int]) -> list[Item]:
    """Wait for one item, then take those behind it too, up to a message's worth."""
    items = [await outbox.get()]
    total = size(items[0])
    while total < _MESSAGE_BYTES and not outbox.empty():
        items.append(outbox.get_nowait())
        total += size(items[-1])
    return items


def window_bytes(model: SplitModel) -> int:
    """What offloading one window puts on the link, out and back."""
    return model.activation_bytes + model.enhance_dims * ENHANCED.itemsize


def load_message(load: Load) -> edge_pb2.Load:
    return edge_pb2.Load(windows=load.windows, capacity=load.capacity, gamma_s=load.gamma_s, lanes=load.lanes)


def checked_load(load: edge_pb2.Load | Load) -> Load | None:
    """The report, unless it holds numbers that would poison the estimates."""
    if load.windows >= 0 and 1e-3 < load.capacity < 1e12 and 0 <= load.gamma_s < inf and load.lanes > 0:
        return Load(load.windows, load.capacity, load.gamma_s, load.lanes)
    return None

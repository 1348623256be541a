"""gRPC options and message conversions that both ends must agree on."""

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
MAX_MESSAGE_BYTES = 16 << 20
_MESSAGE_BYTES = 1 << 20

_SIZES = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
)
# By default a second edge on the same port would start without complaint and take half the connections.
SERVER_OPTIONS = (
    *_SIZES,
    ("grpc.so_reuseport", 0),
    # By default, the stream of a peer that vanished without a word would stay open for two hours.
    ("grpc.keepalive_time_ms", 30_000),
)
CHANNEL_OPTIONS = (
    *_SIZES,
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    # A new channel then starts afresh, without the last one's back-off of up to two minutes.
    ("grpc.use_local_subchannel_pool", 1),
)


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
    return model.cut_bytes + model.enhance_dims * ENHANCED.itemsize


def load_message(load: Load) -> edge_pb2.Load:
    return edge_pb2.Load(windows=load.windows, capacity=load.capacity, gamma_s=load.gamma_s, lanes=load.lanes)


def checked_load(load: edge_pb2.Load | Load) -> Load | None:
    """The report, unless it holds numbers that would poison the estimates."""
    if load.windows >= 0 and 1e-3 < load.capacity < 1e12 and 0 <= load.gamma_s < inf and load.lanes > 0:
        return Load(load.windows, load.capacity, load.gamma_s, load.lanes)
    return None

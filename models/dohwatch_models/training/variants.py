"""Makes many flows out of the few that a client and a server had, as they might be on another day.

Unlike `augment`, it keeps the protocol stack: a correction should hold for this application and no other.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from dohwatch_flows.batch import FlowBatch
from dohwatch_models.features.common import CONTROL_BYTES, MIN_JUDGED, STRETCH

_OPENING = 2  # turns that hold settings, tickets and headers which nothing yet compresses
_RUN = 6  # turns, on average, before a variant goes on from another place
_SHIFT_BYTES = 4  # by which paths, cookies and counters change a header
_FOREIGN_BYTES = 12, 100  # by which another application's messages differ, on the same stack

_Turn = NDArray[np.float64]  # a row for each record: its size, and the ms since the one before


def variants(flows: FlowBatch, count: int, random: Generator) -> FlowBatch:
    """Each is at most a stretch long, and spliced from runs of requests with their answers."""
    connections = [_turns(flows.part(at, at + 1)) for at in range(len(flows))]
    rows = random.integers(len(flows), size=count)
    long = [(own, quic) for own, quic in zip(connections, flows.quic, strict=True) if len(own) > _OPENING]
    alike = {transport: [own for own, quic in long if quic == transport] for transport in (False, True)}
    made = []
    for row in rows.tolist():
        length = flows.lengths[row] if random.random() < 0.5 else _any_length(random)
        turns = _spliced(connections[row], alike[bool(flows.quic[row])], min(length, STRETCH), random)
        made.append(_varied(np.concatenate(list(turns))[:STRETCH], random))
    sizes, times_ms = (np.concatenate(column) for column in zip(*made, strict=True))
    offsets = np.cumsum([0, *(len(own) for own, _ in made)])
    return FlowBatch(sizes.astype(np.int32), times_ms, offsets, flows.quic[rows])


def lookalikes(flows: FlowBatch, random: Generator) -> FlowBatch:
    """The same exchanges with requests, answers or both of clearly other sizes, as real DNS might have."""
    owners, sizes = np.repeat(np.arange(len(flows)), flows.lengths), flows.sizes.copy()
    spared, (least, most) = random.integers(-1, 2, len(flows)), np.log(_FOREIGN_BYTES)
    for side in (1, -1):
        steps = np.exp(random.uniform(least, most, len(flows)))
        steps *= random.choice([-1, 1], len(flows)) * (spared != side)
        messages = side * flows.sizes > CONTROL_BYTES
        sizes[messages] = side * np.maximum(abs(sizes[messages]) + steps[owners[messages]], CONTROL_BYTES + 1)
    return FlowBatch(sizes, flows.times_ms, flows.offsets, flows.quic)


def _any_length(random: Generator) -> int:
    return int(MIN_JUDGED * (2 * STRETCH / MIN_JUDGED) ** random.random())


def _turns(flow: FlowBatch) -> list[_Turn]:
    """A turn begins with a request that follows an answer."""
    records = np.column_stack([flow.sizes, np.diff(flow.times_ms, prepend=flow.times_ms[0])])
    messages = np.flatnonzero(abs(flow.sizes) > CONTROL_BYTES)
    asks = flow.sizes[messages] > 0
    starts = messages[1:][asks[1:] & ~asks[:-1]].tolist()
    return [records[start:end] for start, end in pairwise([0, *starts, len(records)])]


def _spliced(own: list[_Turn], long: list[list[_Turn]], length: int, random: Generator) -> Iterator[_Turn]:
    # A long connection is mostly met mid-stream.
    mid_stream = length == STRETCH and len(own) > _OPENING and random.random() < 0.6
    at = int(random.integers(len(own))) if mid_stream else 0
    while length > 0:
        if at == len(own) or (at >= _OPENING and random.random() < 1 / _RUN):
            if not long:
                return
            own = long[random.integers(len(long))]
            at = int(random.integers(_OPENING, len(own)))
        yield own[at]
        length -= len(own[at])
        at += 1


def _varied(records: _Turn, random: Generator) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Sizes and times, with slightly other headers and at another pace."""
    sizes, gaps = records.T.copy()
    for side in (1, -1):
        if random.random() < 0.4:
            sizes[side * sizes > CONTROL_BYTES + _SHIFT_BYTES] += random.integers(
                -_SHIFT_BYTES, _SHIFT_BYTES + 1
            )
    gaps *= np.exp(random.normal(0, 0.5) + random.normal(0, 0.3, len(gaps)))
    return sizes, np.cumsum(gaps) - gaps[0]

"""Carries records as two TCP stacks would: segments, acknowledgements, losses and keep-alives."""

from math import inf
from random import Random

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import Rows, Struct, compiled, kernel
from dohwatch_models.simulation.draw import near, size, spread, weighted

_TOGETHER_MS = 0.01  # records this close come from one write
_TURNAROUND_MS = 0.02
_FIRST_SEGMENTS = 8  # which Linux acknowledges at once
_SACK = 12


class Segment(Struct):
    """Also a record before it is cut. Times are as the client sees them."""

    at_ms: float
    payload: int
    from_server: bool


class Stack(Struct):
    """The habits of one end, and how far it is from the client."""

    is_server: bool
    trip_ms: float
    unrest: float
    most: int  # bytes in a segment; more than the path takes if the capture sees offloaded ones
    joins: float  # the chance that records written together share a segment
    ms_a_byte: float
    loss: float
    quick: float  # the chance of an acknowledgement at once
    quick_at_first: bool
    delay_ms: float
    patience: int  # segments that it leaves unacknowledged


def draw_stack(rng: Random, is_server: bool, trip_ms: float) -> NDArray[np.void]:
    most = weighted(rng, {1448: 5, 1460: 2, rng.randint(1200, 1440): 4, size(rng, 2800, 30_000): 3})
    habits = (
        is_server,
        trip_ms * is_server,
        spread(rng, 0.003, 0.2),
        most,
        rng.choice((0, 0, 0, 1, rng.random())),
        spread(rng, 8e-6, 2e-3),
        spread(rng, 0.001, 0.02) * (rng.random() < 0.25),
        rng.choice((0, 0, 1, rng.random(), rng.random())),
        rng.random() < 0.6,
        weighted(rng, {42.0: 7, 200.0: 1, spread(rng, 2, 100): 2}),
        rng.choice((1, 1, 1, 8)),
    )
    return np.array([habits], Stack.dtype)


def carried(records: NDArray[np.void], trip_ms: float, rng: Random) -> NDArray[np.void]:
    """The segments of a whole connection in order of time. `records` are those after the handshake."""
    noise = np.random.default_rng(rng.getrandbits(64))
    opening, began = _handshake(rng, trip_ms)
    records = np.concatenate((opening, records))
    records["at_ms"][len(opening) :] += began
    stacks = [draw_stack(rng, is_server, trip_ms) for is_server in (False, True)]
    sent = []
    for stack in stacks:
        own = records[records["from_server"] == stack["is_server"]]
        out = np.empty(2 * (len(own) + own["payload"].sum() // stack["most"][0]), Segment.dtype)
        sent.append(out[: _cut(stack, own, noise.random(len(out)), out)])
    parts = [*sent]
    for stack, own, others in zip(stacks, sent, sent[::-1], strict=True):
        out = np.empty(len(others), Segment.dtype)
        parts.append(out[: _acknowledge(stack, others, own, noise.random(3 * len(out)), out)])
    segments = _in_order(parts)
    return _in_order([_bare(rng, segments["at_ms"], trip_ms), segments])


def _in_order(parts: list[NDArray[np.void]]) -> NDArray[np.void]:
    segments = np.concatenate(parts, dtype=Segment.dtype)
    return segments[segments["at_ms"].argsort(kind="stable")]


def _handshake(rng: Random, trip_ms: float) -> tuple[NDArray[np.void], float]:
    """TLS's flights, and when the client may go on. TCP's own opening is at time 0."""
    share = 1100 * (rng.random() < 0.2)  # of a post-quantum key
    hello = rng.choice((517, 517, rng.randint(180, 700), rng.randint(230, 400))) + share
    reply = weighted(rng, {size(rng, 130, 300): 2, size(rng, 700, 2200): 2.5, size(rng, 2400, 6500): 5.5})
    at = trip_ms + spread(rng, 0.1, 8)
    flights = [(at, hello, False)]
    at += near(rng, trip_ms, 0.05) + spread(rng, 0.2, 15)
    flights.append((at, reply + share, True))
    at += spread(rng, 0.3, 20)
    older = rng.random() < 0.3  # TLS 1.2
    flights.append((at, rng.choice((93, 126) if older else (64, 80)), False))
    if older:
        flights.append((at + trip_ms, rng.choice((51, rng.randint(230, 330))), True))
    return np.array(flights, Segment.dtype), at + 0.2 + trip_ms * (older and rng.random() < 0.6)


def _bare(rng: Random, times: NDArray[np.float64], trip_ms: float) -> NDArray[np.void]:
    """The segments that only open, probe and close the connection."""
    options = rng.choice((8, 8, 12))
    bare = [(0.0, options, False), (trip_ms, options, True), (trip_ms + _TURNAROUND_MS, 0, False)]
    end = times[-1] + weighted(rng, {spread(rng, 0.05, 5): 7, spread(rng, 500, 120_000): 3})
    period = weighted(rng, {inf: 5, 15_000: 2, 30_000: 1, 45_000: 1.5, 10_000: 0.5})
    times = np.append(times, end)
    for quiet in np.flatnonzero(np.diff(times) > period):
        for at in np.arange(times[quiet] + period, times[quiet + 1], period + trip_ms).tolist():
            bare += [(at, 0, False), (at + trip_ms, 0, True)]
    client, server = (end, 0, False), (end, 0, True)
    soon, later = end + _TURNAROUND_MS, end + trip_ms
    closings: tuple[list[tuple[float, int, bool]], ...] = (
        [],
        [client, (later, 0, True), (later + _TURNAROUND_MS, 0, False)],
        [client, (later, 0, True), (later + 0.1, 0, True), (later + 0.1 + _TURNAROUND_MS, 0, False)],
        [server, (soon, 0, False), (later, 0, True)],
        [client, (soon, 0, False)],
    )
    return np.array(bare + rng.choices(closings, (2, 4, 1.5, 2, 1))[0], Segment.dtype)


@compiled
def _put(segment: Segment, at_ms: float, payload: int, from_server: bool) -> None:
    segment.at_ms, segment.payload, segment.from_server = at_ms, payload, from_server


@kernel
def _cut(stacks: Rows[Stack], records: Rows[Segment], noise: NDArray[np.float64], out: Rows[Segment]) -> int:
    """One end's records as segments, and how many they are."""
    stack, count, pending, free_ms = stacks[0], 0, 0, 0.0
    for index in range(len(records)):
        at_ms, pending = records[index].at_ms, pending + records[index].payload
        together = index + 1 < len(records) and records[index + 1].at_ms - at_ms < _TOGETHER_MS
        if together and noise[index] < stack.joins:
            continue
        while pending > 0:
            payload, chance = min(pending, stack.most), noise[len(noise) - 1 - count]
            at_ms, pending = max(at_ms, free_ms), pending - payload
            free_ms = at_ms + payload * stack.ms_a_byte + 2 * _TURNAROUND_MS * chance
            _put(out[count], at_ms, payload, stack.is_server)
            count += 1
            if chance < stack.loss:
                _put(out[count], free_ms, payload if noise[index] < 0.5 else _SACK, stack.is_server)
                count += 1
    return count


@kernel
def _acknowledge(
    stacks: Rows[Stack],
    received: Rows[Segment],
    sent: Rows[Segment],
    noise: NDArray[np.float64],
    out: Rows[Segment],
) -> int:
    """The acknowledgements that one end sends apart from its data, and how many they are."""
    stack, count, reply, waiting = stacks[0], 0, 0, 0
    for index in range(len(received)):
        at_ms = received[index].at_ms
        # What it sent much less than a trip later cannot have been an answer.
        while reply < len(sent) and sent[reply].at_ms < at_ms + 0.6 * stack.trip_ms:
            reply += 1
        reply_ms = sent[reply].at_ms if reply < len(sent) else inf
        next_ms = received[index + 1].at_ms + stack.trip_ms if index + 1 < len(received) else inf
        due_ms = at_ms + stack.trip_ms * (1 + stack.unrest * (noise[3 * index] - 0.5))
        due_ms += 2 * _TURNAROUND_MS * noise[3 * index + 1]
        quick = noise[3 * index + 2] < stack.quick or (stack.quick_at_first and index < _FIRST_SEGMENTS)
        if quick or waiting >= stack.patience:
            due_ms = min(due_ms, reply_ms - _TURNAROUND_MS / 4)
        else:
            due_ms += stack.delay_ms
            if min(reply_ms, next_ms) < due_ms:
                waiting = waiting + 1 if next_ms < reply_ms else 0
                continue
        _put(out[count], due_ms, 0, stack.is_server)
        count, waiting = count + 1, 0
    return count

"""The TLS records of whole connections. Unlike a flow of records, a row may cover minutes."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dohwatch_models.examples import Label
from dohwatch_models.simulation import framing, lookups, tunnels, web
from dohwatch_models.simulation.draw import near, size, spread, weighted
from dohwatch_models.simulation.exchange import Exchange, Talk
from dohwatch_models.simulation.framing import Headers
from dohwatch_models.simulation.resolving import Resolving


class Conversation(NamedTuple):
    """The records after the handshake, as in a flow."""

    trip_ms: float
    times_ms: NDArray[np.floating]
    sizes: NDArray[np.number]


def _transfers(rng: Random) -> Talk:
    upload, gap = rng.random() < 0.25, spread(rng, 5, 20_000)
    for _ in range(size(rng, 1, 6)):
        small, large = size(rng, 1, 600), size(rng, 5000, 200_000)
        body, answer = (large, small) if upload else (0, large)
        yield Exchange(near(rng, gap, 1), True, body, answer, spread(rng, 1, 300), size(rng, 10, 300))


_ASKING: dict[Label, dict[Callable[[Resolving, Random], Talk], float]] = {
    "dns": {
        lookups.browsing: 10,
        lookups.device: 5,
        lookups.forwarder: 2,
        lookups.survey: 2,
        lookups.monitor: 0.3,
    },
    "tunnel": {tunnels.idle: 3, tunnels.interactive: 3, tunnels.bulk: 4},
}
_PADDED = {"dns": 0.4, "tunnel": 0.2}
_WEB = {
    web.objects: 7,
    web.api: 6,
    _transfers: 1.5,
    web.beacons: 3,
    web.polling: 2,
    web.batch: 1,
    web.health: 0.7,
    web.autocomplete: 0.7,
    web.messaging: 2.5,
    web.calls: 0.3,
}
_STREAMS = (web.messaging, web.calls)
# The range of a connection's exchanges. A tunnel needs many, and mostly keeps its connection.
_BRIEF, _SHORT, _LASTING = (1, 4), (4, 100), (100, 1200)
_LENGTHS: dict[Label, dict[tuple[int, int], float]] = {
    "other": {_BRIEF: 4.5, _SHORT: 4.5, _LASTING: 1},
    "dns": {_BRIEF: 3, _SHORT: 4.5, _LASTING: 2.5},
    "tunnel": {_BRIEF: 1, _SHORT: 4, _LASTING: 5},
}
_TRIPS_MS = (1.5, 250)
_LONGEST_MS = 250_000  # two rows


def recorded(times_ms: NDArray[np.floating], sizes: NDArray[np.number]) -> Conversation:
    """A flow does not give its round trip, so the quicker of its answers stand in for that."""
    gaps = np.diff(times_ms)[(sizes[:-1] > 0) & (sizes[1:] < 0)]
    gaps = gaps[gaps > _TRIPS_MS[0]]
    trip_ms = min(np.quantile(gaps, 0.25), _TRIPS_MS[1]) if len(gaps) else _TRIPS_MS[0]
    return Conversation(float(trip_ms), np.maximum.accumulate(times_ms), sizes)


def drawn(label: Label, rng: Random) -> Conversation:
    trip_ms = spread(rng, *_TRIPS_MS)
    application = bare = False
    if label == "other":
        workload = weighted(rng, _WEB)
        talk, application, bare = workload(rng), workload is not web.health, workload in _STREAMS
    else:
        talk = weighted(rng, _ASKING[label])(Resolving(rng, True, _PADDED[label]), rng)
        for _ in range(rng.choice((0, rng.randint(1, 25)))):  # went by earlier connections
            next(talk)
    talk = _until(talk, size(rng, *weighted(rng, _LENGTHS[label])), trip_ms)
    if bare:
        records = framing.stream(talk, rng, trip_ms)
    else:
        frame = framing.http1 if rng.random() < 0.22 else framing.http2
        records = frame(talk, rng, Headers.draw(rng, application), trip_ms)
    return Conversation(trip_ms, *np.array(records).T)


def _until(talk: Talk, most: int, trip_ms: float) -> Talk:
    elapsed = 0.0
    for _, exchange in zip(range(most), talk, strict=False):
        yield exchange
        elapsed += exchange.wait + exchange.in_turn * (trip_ms + exchange.service)
        if elapsed > _LONGEST_MS:
            return

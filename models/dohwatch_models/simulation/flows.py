"""Draws a label, a workload and a protocol for each flow."""

from collections.abc import Callable
from itertools import islice
from random import Random

from dohwatch_models.examples import Example, Examples, Label
from dohwatch_models.simulation import datagrams, framing, lookups, tunnels, web
from dohwatch_models.simulation.draw import size, weighted
from dohwatch_models.simulation.exchange import Talk
from dohwatch_models.simulation.framing import Headers
from dohwatch_models.simulation.resolving import Resolving

_MOST_RECORDS = 160

_LABELS: dict[Label, float] = {"other": 5, "dns": 3.2, "tunnel": 1.8}
_WIRES = {"h1": 1.3, "h2": 5, "h3": 2, "tls": 1.6, "quic": 0.8}
_OTHER_WIRES = _WIRES | {"h3": 1.5, "quic": 0.3}  # little but DNS uses QUIC for small messages
_ASKING: dict[Label, dict[Callable[[Resolving, Random], Talk], float]] = {
    "dns": {
        lookups.browsing: 9,
        lookups.device: 5,
        lookups.forwarder: 2,
        lookups.survey: 4,
        lookups.monitor: 0.3,
        lookups.block_lists: 1,
        lookups.reverse: 0.6,
        lookups.validating: 0.7,
        lookups.cloud: 0.8,
    },
    "tunnel": {
        tunnels.idle: 3,
        tunnels.interactive: 3,
        tunnels.bulk: 4,
        tunnels.slow: 1.5,
        tunnels.mixed: 0.8,
    },
}
# Browsers and systems pad their queries. A tunnel is padded only if it borrows such a stub.
_PADDED = {"dns": 0.5, "tunnel": 0.25}
# Of ordinary DNS on each wire, the share from a browser to a public resolver. Little else uses HTTP/3.
_FROM_BROWSERS = {"h2": 0.15, "h3": 0.6}
_BROWSING = {lookups.browsing: 5, lookups.probing: 3, lookups.device: 2}
_WEB = {
    web.objects: 7,
    web.api: 6,
    web.beacons: 3,
    web.polling: 2.5,
    web.batch: 2,
    web.health: 1.5,
    web.script: 1.2,
    web.autocomplete: 0.7,
}
_STREAMS = {web.messaging: 6, web.calls: 1}


def simulated(count: int, seed: int) -> Examples:
    rng = Random(seed)
    return Examples.of([_flow(rng) for _ in range(count)])


def _flow(rng: Random) -> Example:
    label = weighted(rng, _LABELS)
    wire = weighted(rng, _OTHER_WIRES if label == "other" else _WIRES)
    http, quic = wire.startswith("h"), wire in ("h3", "quic")
    application = False
    if label == "other":
        workload = weighted(rng, _WEB if http else _STREAMS)
        talk, application = workload(rng), workload not in (web.health, web.script)
    elif label == "dns" and rng.random() < _FROM_BROWSERS.get(wire, 0):
        talk = weighted(rng, _BROWSING)(Resolving(rng, http, 1, browser=True), rng)
    else:
        talk = weighted(rng, _ASKING[label])(Resolving(rng, http, _PADDED[label]), rng)
    # Most connections are short, but a tunnel needs many exchanges.
    brief = rng.random() < (0.2 if label == "tunnel" else 0.4)
    before = rng.randint(1, 25) * (rng.random() < (0.7 if brief else 0.3))  # went by earlier connections
    exchanges = islice(talk, before, before + (size(rng, 1, 4) + (not http) if brief else size(rng, 3, 80)))
    headers = Headers.draw(rng, application)
    if quic:
        records = datagrams.quic(exchanges, rng, headers if http else None)
    elif http:
        records = (framing.http1 if wire == "h1" else framing.http2)(exchanges, rng, headers)
    else:
        records = framing.stream(exchanges, rng)
    times, sizes = zip(*records[:_MOST_RECORDS], strict=True)
    return Example(
        sizes=list(sizes),
        times_ms=[at - times[0] for at in times],
        transport="quic" if quic else "tcp",
        label=label,
        protocol=None if label == "other" else "doh" if http else "doq" if quic else "dot",
        source="simulated",
    )

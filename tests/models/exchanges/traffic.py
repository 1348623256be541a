"""Queries and answers of known lengths, framed as common clients and servers frame them."""

from random import Random
from typing import NamedTuple

import numpy as np

from dohwatch_flows.batch import FlowBatch
from dohwatch_flows.flow import Flow
from dohwatch_models.exchanges import count_exchanges

TICKETS = [-271, -271]
# Margins of the model's tunnel logit: it sees look-ups, cannot tell, or sees a tunnel.
ORDINARY, UNSURE, FLAGGED = -8.0, -2.5, 1.5


class Lookup(NamedTuple):
    wait_s: float
    name: int  # characters
    added: int = 16  # bytes that the answer adds to the query


def _padded(length, block):
    return -(-(length + 4) // block) * block


# Each gives the records that open a connection, then those of a query and an answer of `q` and `a` bytes.
FRAMINGS = {
    "dot": (TICKETS, lambda q, a: ([q + 24], [-a - 24])),
    "dot-tls12": ([], lambda q, a: ([q + 31], [-a - 31])),
    "doq": ([], lambda q, a: ([q + 29], [-28, -a - 29, 28])),
    "h1-post": (TICKETS, lambda q, a: ([262, q + 22], [-209, -a - 22])),
    "h1-get": (TICKETS, lambda q, a: ([170 + 4 * q // 3], [-a - 190])),
    "h2-apart": ([104, *TICKETS, -52, 31], lambda q, a: ([53, q + 31, 31], [-35, -a - 58])),
    "h2-small-headers": ([86, *TICKETS, -65, 31], lambda q, a: ([39, q + 31], [-a - 48])),
    "h2-together": ([86, *TICKETS, -52, 31], lambda q, a: ([q + 62], [-35, -a - 70])),
    "h3": ([], lambda q, a: ([q + 70], [-28, -a - 80, 28])),
}
BARE = ["dot", "dot-tls12", "doq", "h1-post", "h2-apart", "h2-small-headers"]


def connection(framing, lookups, *, padded=False, timed=True):
    opening, frame = FRAMINGS[framing]
    sizes, times, now = list(opening), [0.0] * len(opening), 0.0
    for lookup in lookups:
        query, answer = lookup.name + 29, lookup.name + 29 + lookup.added
        if padded:
            query, answer = _padded(query, 128), _padded(answer, 468)
        now += 1000 * lookup.wait_s
        for records, at in zip(frame(query, answer), (now, now + 30), strict=True):
            sizes += records
            times += [at] * len(records)
    transport = "quic" if framing in ("doq", "h3") else "tcp"
    return Flow(sizes=sizes, times_ms=times if timed else None, transport=transport)


def rows(framing, flows, margin):
    count = len(flows)
    return count_exchanges(FlowBatch.of(flows), np.full(count, framing[0] == "h"), np.full(count, margin))


def tally(framing, lookups, margin, *, each=50, **options):
    """The sums and the seconds of connections that take `each` of the look-ups in turn."""
    parts = [lookups[first : first + each] for first in range(0, len(lookups), each)]
    flows = [connection(framing, part, **options) for part in parts]
    return rows(framing, flows, margin).sum(0), sum(lookup.wait_s for lookup in lookups)


def browsing(count, seed=0):
    random = Random(seed)
    added = (16, 16, 28, 32, 48, 56, 64, 75, 91, 112, 140)
    return [
        Lookup(0.04 + random.expovariate(2), random.randint(9, 38), random.choice(added))
        for _ in range(count)
    ]


def exfiltration(count, name=190, seed=0):
    random = Random(seed)
    return [Lookup(random.uniform(2, 4), name) for _ in range(count)]


def mixed(count, name=190, ordinary=7):
    """`count` long names, each after some ordinary ones."""
    others = iter(browsing(count * ordinary))
    return [
        each
        for long in exfiltration(count, name)
        for each in (*(next(others) for _ in range(ordinary)), long)
    ]

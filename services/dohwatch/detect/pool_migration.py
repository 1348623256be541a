"""Turns the pooled evidence that 0.2.0 and 0.3.0 saved into today's tallies."""

from typing import Any

import numpy as np
from msgspec import Struct, msgpack

from dohwatch.detect.pool_keys import client_key, service_key
from dohwatch_models.exchanges.counts import BUCKETS, WIDTH, as_counts
from dohwatch_models.features import MIN_JUDGED, Floats

# It counted connections, not records. These stand for one that was too short to judge, and one that was not.
_SHORT_RECORDS, _LONG_RECORDS = MIN_JUDGED // 2, 2 * MIN_JUDGED


class _Server(Struct):
    near: int = 0  # connections that were DNS or not far from it
    near_total: float = 0.0  # the sum of their logits
    near_judged: int = 0
    kinds: int = 0  # a bit for each kind of request
    answers: int = 0  # likewise for answers, from 0.3.0 on


class _Pair(Struct):
    near: int = 0
    tunnels: int = 0


def migrate_format_1(state: bytes) -> tuple[tuple[list[bytes], Floats], ...]:
    """The keys and sums of the pairs, and those of the servers."""
    servers, pairs = msgpack.decode(state, type=tuple[dict[Any, _Server], dict[Any, _Pair]])
    of_pairs = [
        (client_key(*client) + _server_key(server), servers[server], pair)
        for (client, server), pair in pairs.items()
        if server in servers and servers[server].near
    ]
    of_servers = [
        (_server_key(key), tally, _Pair(tally.near)) for key, tally in servers.items() if tally.near
    ]
    return _tallies(of_pairs), _tallies(of_servers)


def _server_key(key: tuple[bytes, int, bool, str | None, str | None]) -> bytes:
    address, port, _quic, sni, target = key
    return address + service_key(port, sni, target)


def _tallies(rows: list[tuple[Any, _Server, _Pair]]) -> tuple[list[bytes], Floats]:
    sums = np.zeros((len(rows), WIDTH), np.float32)
    for counts, (_, server, pair) in zip(as_counts(sums), rows, strict=True):
        long_share = server.near_judged / server.near
        counts["connections"] = counts["queries"] = counts["answers"] = pair.near
        counts["flagged"] = pair.tunnels
        counts["records"] = pair.near * (_SHORT_RECORDS + long_share * (_LONG_RECORDS - _SHORT_RECORDS))
        counts["weight"] = counts["records"]
        counts["dns_logits"] = counts["weight"] * server.near_total / server.near
        for sizes, bits in (("query_sizes", server.kinds), ("answer_sizes", server.answers or server.kinds)):
            kinds = min(max(bits.bit_count(), 1), BUCKETS)
            counts[sizes][np.arange(kinds) * BUCKETS // kinds] = (
                pair.near / kinds
            )  # neighbours count as alike
    return [key for key, _, _ in rows], sums

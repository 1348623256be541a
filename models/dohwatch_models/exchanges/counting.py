"""Pairs each slice's queries with their answers, and counts what they show."""

from math import isnan
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import Rows, compiled, kernel
from dohwatch_flows.batch import FlowBatch
from dohwatch_models.exchanges import framing, names
from dohwatch_models.exchanges.counts import BUCKETS, WIDTH, Counts, as_counts
from dohwatch_models.exchanges.framing import CLIENT, SERVER, Side, is_padded
from dohwatch_models.features import datagrams
from dohwatch_models.features.common import ANSWER_BLOCK, Floats, Ints, Sizes, Times

_LARGE_DATA = 120  # bytes of an answer beyond the small ones of its slice

_FASTEST_POLL_MS, _SLOWEST_POLL_MS = 90.0, 120_000.0
_POLL_JITTER, _POLL_JITTER_MS = 0.12, 15.0
_HUFFMAN_JITTER = 3  # bytes by which requests differ whose names are equally long


class _Slices(NamedTuple):
    sizes: Sizes
    times: Times
    offsets: Ints
    quic: NDArray[np.bool_]
    http: NDArray[np.bool_]
    margins: NDArray[np.float64]
    # Room for one slice.
    kept: Sizes
    kept_times: Times


def count_exchanges(flows: FlowBatch, http: NDArray[np.bool_], margins: NDArray[np.floating]) -> Floats:
    """For each slice, supposing that it is DNS, the fields of `Counts` as a row of `WIDTH` numbers.

    `http` is false for DoT and DoQ. `margins` are the model's tunnel logits, less its threshold's logit;
    a slice whose margin is NaN is not counted.
    """
    if not len(http) == len(margins) == len(flows):
        raise ValueError(f"`http` and `margins` need a value for each of the {len(flows):,} flows")
    rows = np.zeros((len(flows), WIDTH), np.float32)
    room = int(flows.lengths.max(initial=0))
    given = np.ascontiguousarray(http, np.bool_), np.ascontiguousarray(margins, np.float64)
    scratch = np.empty(room, np.int32), np.empty(room)
    slices = _Slices(flows.sizes, flows.times_ms, flows.offsets, flows.quic, *given, *scratch)
    _count_all(slices, cast(Rows[Counts], as_counts(rows)))
    return rows


@kernel
def _count_all(slices: _Slices, rows: Rows[Counts]) -> int:
    for flow in range(len(rows)):
        if isnan(slices.margins[flow]):
            continue
        first, end = slices.offsets[flow], slices.offsets[flow + 1]
        sizes, quic, http = slices.sizes[first:end], slices.quic[flow], slices.http[flow]
        http2_overhead = framing.record_overhead(sizes) if http and not quic else 0
        if quic:
            datagrams.strip(sizes, slices.kept[: end - first])
            sizes = slices.kept[: end - first]
        count, announced = framing.keep_messages(
            sizes, slices.times[first:end], http2_overhead, slices.kept, slices.kept_times
        )
        kept, times = slices.kept[:count], slices.kept_times[:count]
        client = framing.side_of(kept, times, CLIENT, http, quic, http2_overhead, announced)
        server = framing.side_of(kept, times, SERVER, http, quic, http2_overhead, 0)
        count = framing.drop_headers(kept, times, client, server, http)
        row, flagged = rows[flow], slices.margins[flow] >= 0
        # A server may send its headers apart only at times.
        parts = 2 if http and client.bare else 1
        _count_turns(kept[:count], client, server, parts, flagged, row)
        _count_times(kept[:count], times[:count], client.bare and not quic, flagged, row)
        row.margin = slices.margins[flow] * row.queries
        if flagged:
            row.flagged, row.flagged_names = row.queries, row.long + row.suspect
            row.flagged_margin = row.margin
    return 0


@compiled
def _count_turns(sizes: Sizes, client: Side, server: Side, parts: int, flagged: bool, row: Counts) -> None:
    """A turn is some queries, and the answers up to the next query. They are paired from its end.

    An answer takes at most `parts` records.
    """
    usual = names.Usual(names.small_size(sizes, CLIENT, client), names.small_size(sizes, SERVER, server))
    start = 0
    while start < len(sizes):
        middle = start
        while middle < len(sizes) and sizes[middle] > 0:
            middle += 1
        end, largest = middle, 0
        while end < len(sizes) and sizes[end] < 0:
            _count_answer(-sizes[end], server, usual.answer, flagged, row)
            end, largest = end + 1, max(largest, -sizes[end])
        # With more answers than queries, several queries shared a record.
        balanced = start == 0 or end - middle <= (middle - start) * parts
        for i in range(start, middle):
            query, paired = sizes[i], end - middle + i
            answer = -sizes[paired] if paired >= middle else 0
            row.queries += 1
            row.query_sizes[query % BUCKETS] += 1
            # Answers to several queries come in any order, so a long name's may be any of them.
            single = middle - start == 1 or query <= usual.query + names.ORDINARY_SPREAD
            turn = names.Turn(start == 0, balanced, single)
            names.count_name(query, answer if single else largest, turn, usual, client, server, row)
        start = end


@compiled
def _count_answer(size: int, server: Side, small: int, flagged: bool, row: Counts) -> None:
    row.answers += 1
    row.padded_answers += is_padded(size, ANSWER_BLOCK, server)
    row.answer_sizes[size % BUCKETS] += 1
    if flagged and size - small >= _LARGE_DATA:
        row.flagged_answers += 1
        row.flagged_answer_bytes += size - small


@compiled
def _is_like(gap: float, other: float) -> bool:
    return abs(gap - other) <= _POLL_JITTER * gap + _POLL_JITTER_MS


@compiled
def _count_times(sizes: Sizes, times: Times, exact: bool, flagged: bool, row: Counts) -> None:
    """A poller waits equally long after its last query, or after the last answer. Unknown times are NaN."""
    asked = heard = first = np.nan
    last_gap = older_gap = last_wait = 0.0
    last_size = 0
    for i in range(len(sizes)):
        if sizes[i] < 0:
            heard = times[i]
            continue
        gap, wait = times[i] - asked, times[i] - heard
        if flagged and gap >= _FASTEST_POLL_MS:
            row.flagged_gaps += 1
            steady = _is_like(gap, last_gap) or _is_like(gap, older_gap)
            steady = steady or (wait >= _FASTEST_POLL_MS and _is_like(wait, last_wait))
            equal = abs(sizes[i] - last_size) <= (0 if exact else _HUFFMAN_JITTER)
            if steady and equal and gap <= _SLOWEST_POLL_MS:
                row.flagged_polls += 1
                row.flagged_poll_seconds += gap / 1000
            last_gap, older_gap, last_wait = gap, last_gap, wait
        asked, last_size = times[i], sizes[i]
        first = asked if i == 0 else first
    if asked > first:
        row.seconds = (asked - first) / 1000

"""The row of sums that describes the exchanges of a slice, a connection, or a client and server."""

from types import SimpleNamespace
from typing import Annotated, cast

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import Struct, compiled, kernel
from dohwatch_models.features.common import Floats, Ints

BUCKETS = 16

Count = Annotated[float, np.float32]
Buckets = Annotated[Floats, BUCKETS]


class Counts(Struct):
    """Every field is a sum. Slices are called flagged if the model takes them for a tunnel's."""

    # These six are not about exchanges, and are filled in for whole connections.
    connections: Count
    records: Count  # that the model scored
    weight: Count  # those records, of which a short connection's count for less
    dns_logits: Count  # the model's, times that weight
    new_connections: Count  # that the client made meanwhile, to addresses that plain DNS had not given it
    followed: Count  # those of them that came at once after an answer
    queries: Count
    answers: Count
    seconds: Count  # from each slice's first query to its last
    measured: Count  # queries with a record to themselves and no padding, whose length is therefore known
    measured_chars: Count  # of their names
    padded_queries: Count
    padded_answers: Count
    misfits: Count  # requests too large for any query, and answers too small to repeat theirs
    long: Count  # queries with long names
    long_chars: Count
    echoed: Count  # those of them that got one answer, with room to repeat the name
    medium: Count  # queries that are larger than their slice's small ones, yet not long
    suspect: Count  # exchanges with room for a long name, though headers or padding may fill it
    suspect_chars: Count  # the most that their names can have
    margin: Count  # by which the model's tunnel logit passes its threshold, summed over queries
    flagged: Count  # queries in flagged slices
    flagged_names: Count  # long and suspect ones
    flagged_margin: Count
    flagged_gaps: Count  # pauses between queries
    flagged_polls: Count  # those as long as a recent one, between queries of one size
    flagged_poll_seconds: Count
    flagged_answers: Count  # that are much larger than their slice's small ones
    flagged_answer_bytes: Count  # by which they are larger
    # By size modulo `BUCKETS`, which shows how often sizes repeat.
    query_sizes: Buckets
    answer_sizes: Buckets
    long_lengths: Buckets  # of echoed names, in steps of `BUCKETS` characters
    additions: Buckets  # what an unpadded answer adds to a long or suspect query, in steps of 8 bytes


WIDTH = Counts.dtype.itemsize // np.dtype(np.float32).itemsize


def as_counts(rows: Floats) -> NDArray[np.void]:
    """Rows of `WIDTH` numbers, with their columns named."""
    return rows.view(Counts.dtype).ravel()


def unpacked(row: Floats) -> Counts:
    """One row with Python's numbers in its fields, which are much quicker to work with than NumPy's."""
    values = as_counts(row).item()
    return cast(Counts, SimpleNamespace(**dict(zip(Counts.dtype.names or (), values, strict=True))))


@compiled
def peak(buckets: Floats, width: int) -> float:
    """The most that `width` neighbouring buckets hold. The last is next to the first."""
    held = 0.0
    for bucket in range(width):
        held += buckets[bucket]
    most = held
    for first in range(BUCKETS - 1):
        held += buckets[(first + width) % BUCKETS] - buckets[first]
        most = max(most, held)
    return most


def add_rows(
    sums: Floats, spans: NDArray[np.float64], rows: Ints, more: Floats, more_spans: NDArray[np.float64]
) -> None:
    """Add `more` to these rows of `sums`, and widen their spans of time. A span that ends at 0 is empty."""
    _add_rows(sums.ravel(), spans.ravel(), rows, more.ravel(), more_spans.ravel())


@kernel
def _add_rows(
    sums: Floats, spans: NDArray[np.float64], rows: Ints, more: Floats, more_spans: NDArray[np.float64]
) -> int:
    for at in range(len(rows)):
        row = rows[at]
        for column in range(WIDTH):
            sums[row * WIDTH + column] += more[at * WIDTH + column]
        first, last = more_spans[2 * at], more_spans[2 * at + 1]
        spans[2 * row] = min(spans[2 * row], first) if spans[2 * row + 1] else first
        spans[2 * row + 1] = max(spans[2 * row + 1], last)
    return 0

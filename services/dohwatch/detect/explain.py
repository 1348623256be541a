"""What was measured between a client and a server, in sentences that can go into a ticket."""

from functools import lru_cache

import numpy as np

from dohwatch_models.exchanges.counts import Counts
from dohwatch_models.features import Floats

_FIELDS = ("connections", "queries", "answers", "padded_queries", "new_connections", "followed")
_COLUMNS = np.array([(Counts.dtype.names or ()).index(field) for field in _FIELDS])


def describe_exchanges(tally: Floats) -> tuple[str, ...]:
    """The most telling first."""
    return _sentences(*tally[_COLUMNS].tolist())


@lru_cache(maxsize=1 << 10)  # short connections have few different counts, and a pair's rows all the same
def _sentences(*counts: float) -> tuple[str, ...]:
    connections, queries, answers, padded, new, followed = map(round, counts)
    sentences = []
    if followed:
        sentences.append(
            f"{followed:,} of this host's {_counted(max(new, followed), 'new connection')} "
            "followed an answer from this server"
        )
    if queries:
        sentences.append(
            f"{_counted(queries, 'request')} got {_counted(answers, 'answer')} "
            f"in {_counted(max(connections, 1), 'connection')}"
        )
    if padded > max(queries / 2, 1):
        sentences.append(f"{padded:,} of the requests were padded as DNS clients pad them")
    return tuple(sentences)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"

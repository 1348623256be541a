"""What was measured between a client and a server, in sentences that can go into a ticket."""

from functools import lru_cache

import numpy as np

from dohwatch_models.exchanges.counts import Counts
from dohwatch_models.features import Floats
from dohwatch_models.pair_model import context_speaks

_FIELDS = ("connections", "queries", "answers", "padded_queries", "new_connections", "followed")
_COLUMNS = np.array([(Counts.dtype.names or ()).index(field) for field in _FIELDS])


def describe_exchanges(tally: Floats, *, of_all_clients: bool = False) -> tuple[str, ...]:
    """The most telling first."""
    return _sentences("their" if of_all_clients else "this host's", *tally[_COLUMNS].tolist())


@lru_cache(maxsize=1 << 10)  # short connections have few different counts, and a pair's rows all the same
def _sentences(whose: str, *counts: float) -> tuple[str, ...]:
    connections, queries, answers, padded, new, followed = map(round, counts)
    sentences = []
    if queries:
        sentences.append(
            f"{_counted(queries, 'request')} got {_counted(answers, 'answer')} "
            f"in {_counted(max(connections, 1), 'connection')}"
        )
    if padded > max(queries / 2, 1):
        sentences.append(f"{padded:,} of the requests were padded as DNS clients pad them")
    if context_speaks(followed, new):
        context = f"{followed:,} of {whose} {max(new, followed):,} new connections"
        sentences.insert(0, f"{context} followed an answer from this server")
    return tuple(sentences)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"

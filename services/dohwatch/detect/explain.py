"""What was measured between a client and a server, in sentences that can go into a ticket."""

from dohwatch_models.exchanges.counts import as_counts
from dohwatch_models.features import Floats

_FIELDS = ["connections", "queries", "answers", "padded_queries", "new_connections", "followed"]


def describe_exchanges(tally: Floats) -> tuple[str, ...]:
    """The most telling first."""
    connections, queries, answers, padded, new, followed = map(round, as_counts(tally)[_FIELDS].item())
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

"""Tells where a pair's exchanges are so much alike that their sizes cannot show DNS."""

from dohwatch_common.native import compiled
from dohwatch_models.exchanges.counts import BUCKETS, Counts, peak
from dohwatch_models.features.common import Floats

_FEWEST_QUERIES = 12  # to tell that one side varies and the other does not


@compiled
def fits_an_api(counts: Counts) -> bool:
    """Whether an API explains these sizes at least as well as DNS does. Padding evens out sizes too."""
    queries, answers = counts.queries, counts.answers
    large = counts.long + counts.suspect >= 0.8 * queries
    if counts.echoed >= _FEWEST_QUERIES and not large:
        return False  # long queries get long answers and short ones do not, however many of them are alike
    padded_answers = counts.padded_answers >= answers / 2
    alike_answers = _are_alike(counts.answer_sizes, answers)
    if not _are_alike(counts.query_sizes, queries):
        # An answer repeats its question, so questions of many lengths do not get answers of one.
        varied = queries >= _FEWEST_QUERIES and peak(counts.query_sizes, 8) < 0.8 * queries
        return varied and alike_answers and not (large or padded_answers)
    # A tunnel's tool logs in, or moves something, with a request or an answer that is unlike the others.
    if counts.padded_queries >= queries / 2 or counts.medium + counts.flagged_answers >= 1:
        return False
    if large:
        return True  # posts of some JSON are the same on the wire as slow exfiltration
    # One small request that gets ever other answers is a poll, unless the network sees a tunnel in it.
    polled = queries >= _FEWEST_QUERIES and not (alike_answers or padded_answers)
    return polled and counts.flagged < queries / 3


@compiled
def variety(counts: Counts) -> float:
    """The chance that two answers differ in size, which is a half until there are two."""
    equal_pairs = 0.0
    for bucket in range(BUCKETS):
        equal_pairs += max(counts.answer_sizes[bucket] * (counts.answer_sizes[bucket] - 1), 0)
    return 1 - (equal_pairs + 0.5) / (max(counts.answers * (counts.answers - 1), 0) + 1)


@compiled
def _are_alike(sizes: Floats, count: float) -> bool:
    """Within the few bytes by which numbers and compressed headers vary, and too often for chance."""
    return peak(sizes, 4) >= max(5, 0.8 * count) or peak(sizes, 8) >= max(16, 0.9 * count)

"""Decides whether the queries between a client and a resolver are a tunnel, and measures it.

A tunnel is data that moves, or a channel that is held open for it. Where sizes alone cannot show that, as
when headers or padding hide the names, the model has to agree.
"""

from enum import Enum, IntFlag
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from dohwatch_models.exchanges.counts import Counts, as_counts, peak, unpacked
from dohwatch_models.exchanges.names import ORDINARY_NAME
from dohwatch_models.features.common import Floats

FEWEST_QUERIES = 8
_FLAGGED_SHARE = 1 / 3  # of the queries, for the model to agree. Fewer are its usual errors
_MANY, _SHARE_OF_MANY = 200, 1 / 10  # queries, as when a tunnel shares a resolver with a browser
_MISFIT_SHARE = 1 / 8  # of the queries. More are no errors of pairing
_CLEAR_MARGIN, _SURE_MARGIN, _OBJECTION = 1.0, 3.5, -4.5  # logits beyond the model's threshold

_BYTES_PER_CHARACTER = 5 / 8  # of base32, which survives resolvers that change a name's case
_LEAST_SENT, LEAST_RECEIVED = 600, 2000  # bytes
_LONG_SHARE = 0.015  # of the queries. A busy forwarder meets some long names
_FEWEST_ALIKE, _FEWEST_SUSPECT = 12, 15  # queries
_VERY_LONG, _ALIKE_AMONG_MANY = 150, 50  # characters and queries, which count at any share
_FEWEST_ANSWERS = 5
_SLOW_SECONDS = 30.0
_BEYOND_PADDING, _BEYOND_HEADERS = (
    120,
    170,
)  # characters that random padding, or usual headers, rarely imitate

_FEWEST_POLLS, _LEAST_POLLING = 8, 6.0  # seconds
_FAST_POLL, _SLOW_POLL = 1.5, 12.0  # seconds between queries; most health checks are slower than the first
_POLL_NAME = 40  # characters; a health check asks for less


class Ground(Enum):
    """What shows a tunnel."""

    LONG_NAMES = "long_names"
    LARGE_QUERIES = "large_queries"  # whose names are hidden among headers or padding
    LARGE_ANSWERS = "large_answers"
    POLLING = "polling"
    SHAPE = "shape"  # the model is sure, and no measurement speaks against it


class Sign(IntFlag):
    """What a connection showed. Its slices' signs are joined with `|`."""

    ASKS = 1
    LONG = 2
    SUSPECT = 4
    FLAGGED = 8
    ORDINARY = 16  # several queries, in which the model sees no tunnel


class Measurement(NamedTuple):
    """The figures of one client and resolver. Lengths and amounts are estimates."""

    grounds: tuple[Ground, ...]  # empty unless it is a tunnel
    queries: int
    seconds: float
    long_queries: int
    name_chars: int  # the mean over the long queries; 0 if there are none
    bytes_sent: int  # in their names
    large_queries: int  # that have room for a long name, behind headers or padding
    most_name_chars: int  # the mean of the most that their names can have
    most_bytes_sent: int  # in those and the long ones
    large_answers: int
    bytes_received: int  # in those, beyond the small answers of their connection
    polls: int
    poll_seconds: float  # between two of them
    dominant: bool  # most of the queries are the tunnel's

    @property
    def is_tunnel(self) -> bool:
        return bool(self.grounds)

    def includes(self, signs: int) -> bool:
        """Whether a connection between the two, with these `Sign`s, took part in the tunnel."""
        if not self.grounds or not signs & Sign.ASKS:
            return False
        if signs & (Sign.LONG | Sign.FLAGGED):
            return True
        # A tunnel's client spreads polls over connections that are too short to show anything.
        likely = self.dominant or (bool(signs & Sign.SUSPECT) and Ground.LARGE_QUERIES in self.grounds)
        return likely and not signs & Sign.ORDINARY


def signs_of(rows: Floats) -> NDArray[np.uint8]:
    """The `Sign`s of each row of `count_exchanges`."""
    counts = as_counts(rows)
    queries = counts["queries"]
    ordinary = (queries >= FEWEST_QUERIES) & (counts["margin"] < _OBJECTION * queries)
    shown = queries > 0, counts["long"] > 0, counts["suspect"] > 0, counts["flagged"] > 0, ordinary
    return cast(NDArray[np.uint8], np.packbits(np.stack(shown, 1), 1, bitorder="little").ravel())


def measure_tunnel(tally: Floats, seconds: float = 0.0) -> Measurement:
    """Supposes that the server is a resolver: an API's requests can have just the sizes of long names.

    `seconds` is from the first packet to the last. Without it, the slices' own lengths are added up.
    """
    counts = unpacked(tally)
    seconds = seconds or counts.seconds
    grounds = _grounds(counts, seconds) if counts.queries >= FEWEST_QUERIES else ()
    tunnelled = max(counts.flagged, counts.long + counts.suspect * (Ground.LARGE_QUERIES in grounds))
    return Measurement(
        grounds,
        round(counts.queries),
        seconds,
        round(counts.long),
        round(_mean(counts.long_chars, counts.long)),
        round(_sent(counts.long, counts.long_chars)),
        round(counts.suspect),
        round(_mean(counts.suspect_chars, counts.suspect)),
        round(_sent(counts.long + counts.suspect, counts.long_chars + counts.suspect_chars)),
        round(counts.flagged_answers),
        round(counts.flagged_answer_bytes),
        round(counts.flagged_polls),
        _mean(counts.flagged_poll_seconds, counts.flagged_polls),
        tunnelled >= _FLAGGED_SHARE * counts.queries,
    )


def _mean(total: float, count: float) -> float:
    return total / count if count else 0.0


def _sent(queries: float, chars: float) -> float:
    """The data that names can carry in their characters beyond an ordinary name's."""
    return (chars - ORDINARY_NAME * queries) * _BYTES_PER_CHARACTER


def _grounds(counts: Counts, seconds: float) -> tuple[Ground, ...]:
    if not (counts.flagged or counts.long or counts.suspect):
        return ()
    agreed = (
        counts.flagged >= (_SHARE_OF_MANY if counts.flagged >= _MANY else _FLAGGED_SHARE) * counts.queries
    )
    # Each query is the same, and so is each answer, but for the bytes by which compressed headers vary.
    repeats = peak(counts.query_sizes, 4) >= 0.9 * counts.queries
    repeats = repeats and peak(counts.answer_sizes, 4) >= 0.8 * counts.answers
    health_check = repeats and seconds > _SLOW_POLL * counts.queries
    long_names = _has_long_names(counts)
    if counts.misfits >= _MISFIT_SHARE * counts.queries:
        return (Ground.LONG_NAMES,) if long_names else ()  # the other grounds suppose that all of it is DNS
    holds = {
        Ground.LONG_NAMES: long_names,
        Ground.LARGE_QUERIES: not (long_names or health_check)
        and _has_large_queries(counts, seconds, agreed),
        Ground.LARGE_ANSWERS: agreed and _has_large_answers(counts, seconds),
        Ground.POLLING: agreed and _polls(counts, repeats),
    }
    if grounds := tuple(ground for ground, held in holds.items() if held):
        return grounds
    # Names that are known to be short are a block list's or a reverse look-up's, however sure the model is.
    both_ways = agreed and counts.long >= 1 and counts.flagged_answers >= _FEWEST_ANSWERS
    sure = counts.margin >= _SURE_MARGIN * counts.queries and counts.measured < counts.queries / 2
    lasting = counts.queries >= 2 * _FEWEST_ALIKE and seconds >= _LEAST_POLLING
    return (Ground.SHAPE,) if (sure or both_ways) and lasting and not repeats else ()


def _answered_alike(counts: Counts, share: float) -> float:
    """How many answers add the same to their long queries, if at least that share of them do."""
    alike = peak(counts.additions, 2)
    return alike if alike >= share * sum(counts.additions) else 0.0


def _has_long_names(counts: Counts) -> bool:
    if _sent(counts.long, counts.long_chars) < _LEAST_SENT or counts.long < FEWEST_QUERIES:
        return False
    if counts.long < _LONG_SHARE * counts.queries:
        very_long = counts.long_chars >= _VERY_LONG * counts.long
        return very_long and _answered_alike(counts, 0.8) >= _ALIKE_AMONG_MANY
    enough = max(_FEWEST_ALIKE, counts.long / 4)
    agreed = counts.flagged_names >= counts.long / 2 or counts.margin >= -_CLEAR_MARGIN * counts.queries
    if agreed or _answered_alike(counts, 0.8) >= enough:
        return True
    # A tool fills its names to one length, far from its client's others. Random padding spreads them.
    apart = counts.long_chars >= _BEYOND_PADDING * counts.long and counts.medium <= counts.long
    return apart and peak(counts.long_lengths, 2) >= max(enough, 0.7 * counts.echoed)


def _has_large_queries(counts: Counts, seconds: float, agreed: bool) -> bool:
    if agreed and counts.long >= 2 and counts.flagged >= _FEWEST_ALIKE and counts.flagged_names >= 6:
        return True  # some names are seen to be long, beside smaller queries on their connections
    if counts.suspect < _FEWEST_SUSPECT:
        return False
    roomy = counts.suspect_chars >= _BEYOND_HEADERS * counts.suspect
    clear = counts.flagged_margin >= _CLEAR_MARGIN * counts.flagged
    if agreed and counts.flagged_names >= _FEWEST_SUSPECT and (roomy or clear):
        return True
    # The model sees little in one query a connection. Many, all answered alike, are not look-ups.
    alike = _answered_alike(counts, 0.93) >= max(_FEWEST_SUSPECT, counts.suspect / 3)
    return alike and seconds >= _SLOW_SECONDS and counts.margin >= _OBJECTION * counts.queries


def _has_large_answers(counts: Counts, seconds: float) -> bool:
    if counts.flagged_answers < _FEWEST_ANSWERS or counts.flagged_answer_bytes < LEAST_RECEIVED:
        return False
    # A tool's answers are empty or full, whereas signed answers and long lists of addresses have any size.
    few_sizes = peak(counts.answer_sizes, 4) >= 0.6 * counts.answers
    clear = counts.flagged_margin >= 2 * _CLEAR_MARGIN * counts.flagged
    # A page's look-ups are soon over, and few of them get large answers.
    download = counts.flagged_answers >= counts.flagged / 3 and (few_sizes or seconds >= _SLOW_SECONDS / 2)
    return download or (clear and (few_sizes or counts.long >= 1))


def _polls(counts: Counts, repeats: bool) -> bool:
    polls, seconds = counts.flagged_polls, counts.flagged_poll_seconds
    if polls < max(_FEWEST_POLLS, 0.3 * counts.flagged_gaps) or seconds < _LEAST_POLLING:
        return False
    if counts.long >= 1 or counts.medium >= 2 or counts.flagged_answers >= 2:
        return True  # it logged in, or moved something between the polls
    clear = counts.flagged_margin >= _CLEAR_MARGIN * counts.flagged
    if polls < counts.flagged_gaps / 2 or not (clear or seconds >= _SLOW_SECONDS):
        return False
    measured = counts.measured >= counts.queries / 2
    if measured and counts.measured_chars >= _POLL_NAME * counts.measured:
        return True
    return seconds <= (_FAST_POLL / 2 if measured and repeats else _FAST_POLL) * polls

"""Estimates the length of the name in a query, from the query's size and its answer's."""

from typing import NamedTuple

from dohwatch_common.native import compiled
from dohwatch_models.exchanges.counts import BUCKETS, Counts
from dohwatch_models.exchanges.framing import Side, is_padded
from dohwatch_models.features.common import ANSWER_BLOCK, QUERY_BLOCK, Sizes

# A query is its name and 18 bytes, and 11 more with EDNS. Sizes do not show which, so this lies between.
_AROUND_NAME = 23
ORDINARY_NAME, LONGEST_NAME = 20, 253  # characters
# Above the reverse look-up of an IPv6 address (72) and a block list's (about 80), with EDNS options.
LONG_NAME = 100
_SUSPECT_NAME = 120  # where headers may account for some of it
_LARGEST_QUERY = 3 * QUERY_BLOCK + 16
_LARGEST_REQUEST = 1400  # the longest name in base64, with a browser's headers
_SLACK = 16  # bytes by which estimates may be out
ORDINARY_SPREAD = 40  # bytes between a client's small queries and most of its others
_LEAST_AROUND = 60  # bytes of a record and its compressed headers
_STEP = 8  # of `Counts.additions`


class Usual(NamedTuple):
    """The sizes of a slice's small records. Headers take as much of the larger ones."""

    query: int
    answer: int


class Turn(NamedTuple):
    opening: bool  # it is the slice's first, whose headers may not be compressed
    balanced: bool  # it has no more answers than queries
    paired: bool  # the answer is known to be this query's


@compiled
def small_size(sizes: Sizes, sign: int, side: Side) -> int:
    """The smallest size that is no stray: a tenth of the side's records, and two at least, are near it."""
    floor = 0 if side.bare else min(side.later, _LEAST_AROUND) + _AROUND_NAME
    for _ in range(3):
        smallest, total, near = 1 << 30, 0, 0
        for size in sizes:
            if size * sign > floor:
                smallest = min(smallest, size * sign)
        for size in sizes:
            total += size * sign > floor
            near += floor < size * sign <= smallest + ORDINARY_SPREAD
        if near == total or (near >= 2 and 10 * near >= total):
            break
        floor = smallest + ORDINARY_SPREAD
    return smallest


@compiled
def count_name(
    query: int, answer: int, turn: Turn, usual: Usual, client: Side, server: Side, row: Counts
) -> None:
    """`answer` is 0 if none was paired with the query."""
    opening, balanced, paired = turn
    message = query - (client.first if opening else client.later)
    padded = is_padded(query, QUERY_BLOCK, client) and usual.query > QUERY_BLOCK
    row.padded_queries += padded
    if query > _LARGEST_REQUEST or (client.bare and message > _LARGEST_QUERY):
        row.misfits += 1
        return
    # An answer repeats its question, so the name has to fit in both.
    answered = answer - (server.first if opening else server.later)
    name = min(message - _AROUND_NAME, LONGEST_NAME)
    room = min(answered - _AROUND_NAME, LONGEST_NAME) if answer else LONGEST_NAME
    hidden = is_padded(answer, ANSWER_BLOCK, server) or (not server.bare and answer > ANSWER_BLOCK + _SLACK)
    more = query - usual.query
    if padded:
        if message < QUERY_BLOCK + 2 * _SLACK:
            return
        # Only a client that also sends single blocks shows that its block is not simply larger.
        long = more >= QUERY_BLOCK - _SLACK and is_padded(usual.query, QUERY_BLOCK, client)
        name = min(message - _AROUND_NAME - QUERY_BLOCK // 2 * (hidden or not answer), LONGEST_NAME)
        name, echoed = min(name, room), answer > 0
    elif client.bare:
        # Beside single blocks, a record of another size holds several queries.
        long = usual.query > 2 * QUERY_BLOCK or not is_padded(usual.query, QUERY_BLOCK, client)
        echoed = answer + 2 * _SLACK >= query
        row.measured += 1
        row.measured_chars += max(name, 1)
        row.misfits += answer > 0 and not echoed and balanced
    else:
        # A repeated request can shrink to a few bytes, so the answer must have grown too, or be padded.
        blocks = (
            hidden and usual.query - client.later >= QUERY_BLOCK - _SLACK and more >= QUERY_BLOCK - _SLACK
        )
        beyond = more if blocks else min(more, answer - usual.answer)
        long = not opening and balanced and ORDINARY_NAME + beyond >= LONG_NAME
        if server.bare and client.first == client.later and 0 < answer - query <= 4 * _SLACK:
            name = room  # HTTP/1.1's headers may have gone in a record of their own that was just as large
        name = min(name, room, ORDINARY_NAME + beyond if long else LONGEST_NAME)
        echoed = answer > 0
    long = long and name >= LONG_NAME
    row.medium += more > ORDINARY_SPREAD and not (long or opening)
    if long:
        row.long += 1
        row.long_chars += name
        if not (echoed and balanced):
            return
        row.echoed += 1
        row.long_lengths[name // BUCKETS] += 1
    elif min(name, room) >= _SUSPECT_NAME and (padded or not client.bare):
        row.suspect += 1
        row.suspect_chars += name
    else:
        return
    if answer and paired and not hidden:
        row.additions[(answer - query) // _STEP % BUCKETS] += 1

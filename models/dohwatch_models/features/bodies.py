"""Statistics of the last message of each turn, which is the DNS message wherever headers travel apart."""

import numpy as np

from dohwatch_common.native import compiled
from dohwatch_models.features.common import (
    ANSWER_BLOCK,
    CONTROL_BYTES,
    QUERY_BLOCK,
    Floats,
    Sizes,
    log,
    signed_log,
)

NAMES = (
    "opening_max", "later_max", "shrinkage", "opening_answer_max", "client_padded", "server_padded",
    "query_min", "query_mean", "query_max", "answer_min", "answer_mean", "answer_max",
    "added_min", "added_mean", "added_max", "addressed", "client_parts", "server_parts", "bytes_each",
)  # fmt: skip
_TURNS_AT = NAMES.index("query_min")
_OPENING = 3  # messages: a preface, the first headers, which nothing yet compresses, and a body
# TLS 1.3's and 1.2's overheads: alone, with DoT's length, and with HTTP/2's frame header.
_OVERHEADS = sum(1 << record + framing for record in (22, 29) for framing in (0, 2, 9))
_A, _AAAA, _MOST_ADDED = 16, 28, 140  # bytes of an address record, and of as many as are usual
_NONE = 1 << 30


@compiled
def _padded(size: int, block: int) -> int:
    rest = np.uint32(size) % np.uint32(block)
    return int(size > block and rest < 64 and _OVERHEADS >> rest & 1)


@compiled
def _of_messages(sizes: Sizes, out: Floats) -> None:
    sent = received = opening = later = opening_answer = sent_padded = received_padded = 0
    for size in sizes:
        if size > CONTROL_BYTES:
            if sent < _OPENING:
                opening = max(opening, size)
            else:
                later = max(later, size)
            sent, sent_padded = sent + 1, sent_padded + _padded(size, QUERY_BLOCK)
        elif size < -CONTROL_BYTES:
            if sent <= _OPENING:
                opening_answer = max(opening_answer, -size)
            received, received_padded = received + 1, received_padded + _padded(-size, ANSWER_BLOCK)
    out[0], out[1], out[2] = log(opening), log(later), signed_log(opening - later) if later else 0
    out[3], out[4], out[5] = (
        log(opening_answer),
        sent_padded / max(sent, 1),
        received_padded / max(received, 1),
    )


@compiled
def _of_turns(sizes: Sizes, out: Floats) -> None:
    """An answer repeats its query, and adds whole records to it."""
    query_min = answer_min = added_min = _NONE
    query_max, answer_max, added_max = 0, 0, -_NONE
    queries = answers = additions = 0.0
    turns = addressed = query = answer = sent = received = received_bytes = 0
    for i in range(len(sizes) + 1):
        size = sizes[i] if i < len(sizes) else _NONE  # which ends the last turn
        if size < -CONTROL_BYTES and query:
            answer, received, received_bytes = -size, received + 1, received_bytes - size
        elif size > CONTROL_BYTES:
            if answer:
                added = answer - query
                query_min, query_max = min(query_min, query), max(query_max, query)
                answer_min, answer_max = min(answer_min, answer), max(answer_max, answer)
                added_min, added_max = min(added_min, added), max(added_max, added)
                queries, answers = queries + log(query), answers + log(answer)
                additions += signed_log(added)
                addressed += 0 < added <= _MOST_ADDED and (added % _A == 0 or added % _AAAA == 0)
                turns += 1
            query, answer, sent = size, 0, sent + (i < len(sizes))
    if turns:
        out[0], out[1], out[2] = log(query_min), queries / turns, log(query_max)
        out[3], out[4], out[5] = log(answer_min), answers / turns, log(answer_max)
        out[6], out[7], out[8] = signed_log(added_min), additions / turns, signed_log(added_max)
        out[9], out[10], out[11] = addressed / turns, log(4 * sent // turns), log(4 * received // turns)
        out[12] = log(received_bytes // sent)


@compiled
def describe(sizes: Sizes, out: Floats) -> None:
    _of_messages(sizes, out)
    _of_turns(sizes, out[_TURNS_AT:])

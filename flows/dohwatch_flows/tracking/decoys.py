"""Choosing the true segments of a client's first flight, among decoys that are meant for middleboxes only.

A decoy expires on the way, or has a number, checksum or option for which the server drops it. So the true
segments are those that lead up to what the server acknowledged. Between equals, the least odd one wins.
"""

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import be16, u8
from dohwatch_flows.decode.headers import REASSEMBLED, TCP, Headers
from dohwatch_flows.tracking.sequence import distance
from dohwatch_flows.tracking.state import NONE, Page, Side, State, TrackedFlow, give_back
from dohwatch_flows.tracking.tls import CLIENT_HELLO, hello_at

MAX_HOPS = 255
UNKNOWN_SUM = -1


@compiled
def hop_limit(data: Bytes, headers: Headers) -> int:
    at = headers.ip_at
    return MAX_HOPS if at == REASSEMBLED else u8(data, at + (8 if u8(data, at) >> 4 == 4 else 7))


@compiled
def note_oddness(page: Page, side: Side, data: Bytes, headers: Headers) -> None:
    """Keep what the headers of a held segment show. Its payload is summed only if it has a rival."""
    acknowledged = page.segment.acknowledged
    stale = acknowledged < 0 or (side.acknowledges and distance(acknowledged, side.acknowledged) < 0)
    hops = abs((side.hop_limit & 0xFF if side.synchronised else MAX_HOPS) - hop_limit(data, headers))
    # An MD5 signature makes the header longer. The checksum counts least, since offload leaves it unset.
    page.oddness = (hops << 8) + (stale << 7) + ((headers.at - headers.transport_at) << 1)
    page.header_sum = UNKNOWN_SUM
    if page.segment.captured == headers.wire_end - headers.at > 0:
        total = TCP + headers.wire_end - headers.transport_at + _sum(data, headers.transport_at, headers.at)
        for half in (
            headers.source_high,
            headers.source_low,
            headers.destination_high,
            headers.destination_low,
        ):
            total += (half >> 32 & 0xFFFFFFFF) + (half & 0xFFFFFFFF)  # IPv4's prefix ::ffff adds nothing
        page.header_sum = total % 0xFFFF


@compiled
def drop_decoys(state: State, flow: TrackedFlow, end: int, end_is_known: bool) -> None:
    """Leave only the true ones among the client's held segments. `end` is where its first flight ended."""
    side = flow.sides[flow.client]
    rivals = _has_rivals(state, side)
    if not (rivals or (end_is_known and distance(state.pages[side.held_last].segment.sequence, end) > 0)):
        return
    start = _trace_back(state, side, end) if end_is_known else NONE
    first = state.pages[start]
    index, before = side.held_first, NONE
    while index != NONE:
        page = state.pages[index]
        following = page.next
        if start == NONE:
            is_decoy = rivals and _has_better_rival(state, side, page)
        elif distance(page.segment.sequence, end) < 0:
            is_decoy = rivals and not page.is_true
        else:  # early data, or a decoy that lies ahead, or the rest of a long one
            apart = side.synchronised and distance(page.segment.sequence, _end_of(state.pages[before])) > 0
            is_decoy = (apart and page.segment.acknowledged == first.segment.acknowledged) or (
                rivals and (_is_hello(page) or _oddness(page) > _oddness(first))
            )
        if not is_decoy:
            before = index
        else:
            if before == NONE:
                side.held_first = following
            else:
                state.pages[before].next = following
            flow.held_pages -= 1
            give_back(state.control.pages, state.pages, index)
        index = following
    side.held_last = before
    side.sent = _end_of(state.pages[before])


@compiled
def _end_of(page: Page) -> int:
    return page.segment.sequence + page.segment.length


@compiled
def _is_hello(page: Page) -> bool:
    return hello_at(page.data[:], 0, page.segment.captured) == CLIENT_HELLO


@compiled
def _are_rivals(one: Page, other: Page) -> bool:
    """Whether two segments cannot both be true: they differ where they overlap, or are two hellos."""
    offset = distance(other.segment.sequence, one.segment.sequence)
    for at in range(max(offset, 0), min(one.segment.captured, offset + other.segment.captured)):
        if one.data[at] != other.data[at - offset]:
            return True
    return offset != 0 and _is_hello(one) and _is_hello(other)


@compiled
def _has_rivals(state: State, side: Side) -> bool:
    index = side.held_first
    while index != NONE:
        other = state.pages[index].next
        while other != NONE:
            if _are_rivals(state.pages[index], state.pages[other]):
                return True
            other = state.pages[other].next
        index = state.pages[index].next
    return False


@compiled
def _has_better_rival(state: State, side: Side, page: Page) -> bool:
    index = side.held_first
    while index != NONE:
        rival = state.pages[index]
        if _oddness(rival) < _oddness(page) and _are_rivals(page, rival):
            return True
        index = rival.next
    return False


@compiled
def _trace_back(state: State, side: Side, at: int) -> int:
    """Mark the segments that lead up to `at`. Returns the first, or `NONE` if they do not reach the start."""
    best = NONE
    while distance(at, side.first) > 0:
        best, index = NONE, side.held_first
        while index != NONE:
            page = state.pages[index]
            fits = distance(_end_of(page), at) == 0
            if fits and (best == NONE or _oddness(page) <= _oddness(state.pages[best])):
                best = index
            index = page.next
        if best == NONE:
            break
        page = state.pages[best]
        page.is_true, at = True, page.segment.sequence
        if not side.synchronised and _is_hello(page):
            side.first = side.wanted = at
    return best


@compiled
def _oddness(page: Page) -> int:
    if page.header_sum != UNKNOWN_SUM:
        page.oddness += (page.header_sum + _sum(page.data[:], 0, page.segment.captured)) % 0xFFFF != 0
        page.header_sum = UNKNOWN_SUM
    return page.oddness


@compiled
def _sum(data: Bytes, at: int, end: int) -> int:
    total = u8(data, end - 1) << 8 if (end - at) % 2 else 0
    for index in range(at, end - 1, 2):
        total += be16(data, index)
    return total

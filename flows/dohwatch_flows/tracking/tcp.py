"""Putting TCP segments back in the order in which they were sent.

Only record headers matter, so a segment inside a record is never waited for. One waits, as a copy, while a
header before it is missing, and also while it acknowledges a header that is missing from the other side.
That keeps each answer after its question.
"""

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import copy
from dohwatch_flows.coverage import Kind
from dohwatch_flows.decode.headers import Headers
from dohwatch_flows.packets import SECOND_US
from dohwatch_flows.tracking.state import (
    NONE,
    PAGE_BYTES,
    PAGES,
    Flow,
    Phase,
    Segment,
    State,
    give_back,
    spare,
    take,
)
from dohwatch_flows.tracking.tls import CLIENT_HELLO, WINDOW_BYTES, distance, hello_at, read_segment

FIN, SYN, RST, ACK = 0x01, 0x02, 0x04, 0x10

# How much of an unrecognised stream is searched for records. Past this, only a hello wakes it.
PROBE_BYTES = 1 << 16
MAX_HELD_PAGES = 1024
MAX_WAIT_US = 3 * SECOND_US
FOREVER_US = 1 << 62
FIRST_FLIGHT_BYTES = 1 << 16
SETTLING_PACKETS = 8


@compiled
def starts_anew(flow: Flow, sender: int, data: Bytes, headers: Headers, ts_us: int) -> bool:
    """Whether a segment opens another connection between the same ports."""
    side, peer = flow.sides[sender], flow.sides[1 - sender]
    if not headers.tcp_flags & SYN:
        far = side.started and abs(distance(headers.sequence, side.wanted)) > WINDOW_BYTES
        return far and hello_at(data, headers.at, headers.end) == CLIENT_HELLO
    if not (side.started and (side.sent_data or peer.sent_data or flow.held_pages)):
        return flow.closed
    if flow.closed and distance(side.first, headers.sequence + 1) != 0:
        return True
    # A server may answer one SYN twice, with different numbers.
    if headers.tcp_flags & ACK and not side.sent_data and distance(headers.acknowledged, peer.first) == 0:
        return False
    if not 0 <= distance(side.first, headers.sequence + 1) < FIRST_FLIGHT_BYTES:
        return True
    # The same number again: a copy, unless it comes long after, or long before as in a replay.
    return not headers.tcp_flags & ACK and max(ts_us - flow.first_us, flow.last_us - ts_us) > SECOND_US


@compiled
def add_segment(state: State, slot: int, sender: int, data: Bytes, headers: Headers, ts_us: int) -> None:
    flow = state.flows[slot]
    side, peer = flow.sides[sender], flow.sides[1 - sender]
    flags, length = headers.tcp_flags, headers.wire_end - headers.at
    if flags & RST:
        flow.closed = True
        return
    if flags & FIN:
        side.finished = True
        flow.closed |= peer.finished or not peer.seen
    sequence = headers.sequence + (1 if flags & SYN else 0)
    if flags & SYN and flow.phase == Phase.UNSEEN:
        flow.saw_syn = True
        flow.client = 1 - sender if flags & ACK else sender
    if flow.kind != Kind.TLS and flow.probed > PROBE_BYTES:
        if not hello_at(data, headers.at, headers.end):
            return
        release(state, slot, FOREVER_US)
        flow.probed, side.started, peer.started = 0, False, False

    ahead = distance(sequence, side.wanted)
    lost = side.started and length > 0 and abs(ahead) > WINDOW_BYTES
    # Without a SYN, the first segment to arrive need not be the first that was sent, so the first few wait.
    settling = (
        flow.packets <= SETTLING_PACKETS and not flow.saw_syn and state.control.pages.taken < PAGES // 2
    )
    earlier = not side.sent_record and distance(sequence, side.first) < 0
    if not side.started or lost or earlier or (flags & SYN and not (side.sent_data or side.held_first)):
        if lost:
            release(state, slot, FOREVER_US)
        side.first = side.wanted = sequence
        side.started, side.in_step, side.header_bytes, ahead = True, False, 0, 0
        if sender == flow.client:
            flow.hello_left = 0
    if length > 0 and ahead + length > 0:
        segment = state.control.segment
        segment.sequence, segment.acknowledged = sequence, headers.acknowledged if flags & ACK else -1
        segment.start, segment.captured = headers.at, max(headers.end - headers.at, 0)
        segment.length, segment.ts_us = length, ts_us
        waits = settling or flow.held_pages > 0 or not _is_ready(flow, sender, segment)
        if waits and spare(state.control.pages, state.pages) > segment.captured // PAGE_BYTES:
            _hold(state, flow, sender, data, segment)
        else:
            if waits:
                release(state, slot, FOREVER_US)
            read_segment(state, slot, sender, data, segment)
    if flow.held_pages and not settling:
        release(state, slot, ts_us - MAX_WAIT_US)


@compiled
def release(state: State, slot: int, waiting_since_us: int) -> None:
    """Read the held segments that are ready, and those that have waited since the given time."""
    flow = state.flows[slot]
    while flow.held_pages:
        sender = _next_sender(state, flow)
        side = flow.sides[sender]
        index = side.held_first
        page = state.pages[index]
        overdue = page.segment.ts_us < waiting_since_us or flow.held_pages > MAX_HELD_PAGES
        if not (overdue or _is_ready(flow, sender, page.segment)):
            return
        side.held_first = page.next
        flow.held_pages -= 1
        read_segment(state, slot, sender, page.data[:], page.segment)
        give_back(state.control.pages, state.pages, index)


@compiled
def _acknowledges(segment: Segment, sequence: int) -> bool:
    # One byte more may be a FIN.
    return segment.acknowledged >= 0 and 1 < distance(segment.acknowledged, sequence) < WINDOW_BYTES


@compiled
def _is_ready(flow: Flow, sender: int, segment: Segment) -> bool:
    peer = flow.sides[1 - sender]
    in_order = distance(segment.sequence, flow.sides[sender].wanted) <= 0
    return in_order and not (peer.started and _acknowledges(segment, peer.wanted))


@compiled
def _next_sender(state: State, flow: Flow) -> int:
    """The side whose first held segment comes first: by readiness, then acknowledgment, then time."""
    first, second = flow.sides[0].held_first, flow.sides[1].held_first
    if first == NONE or second == NONE:
        return 1 if first == NONE else 0
    one, other = state.pages[first].segment, state.pages[second].segment
    ready = _is_ready(flow, 1, other)
    if ready != _is_ready(flow, 0, one):
        return 1 if ready else 0
    answers = _acknowledges(one, other.sequence)
    if answers != _acknowledges(other, one.sequence):
        return 1 if answers else 0
    return 1 if other.ts_us < one.ts_us else 0


@compiled
def _hold(state: State, flow: Flow, sender: int, data: Bytes, segment: Segment) -> None:
    side = flow.sides[sender]
    for offset in range(0, max(segment.captured, 1), PAGE_BYTES):
        index = take(state.control.pages, state.pages)
        page = state.pages[index]
        page.segment = segment
        part = page.segment
        part.sequence += offset
        part.start, part.captured = 0, min(segment.captured - offset, PAGE_BYTES)
        part.length = PAGE_BYTES if offset + PAGE_BYTES < segment.captured else segment.length - offset
        if part.captured:
            copy(page.data[:], 0, data, segment.start + offset, part.captured)
        flow.held_pages += 1

        before, after = NONE, side.held_first
        if after != NONE and distance(part.sequence, state.pages[side.held_last].segment.sequence) >= 0:
            before, after = side.held_last, NONE
        while after != NONE and distance(part.sequence, state.pages[after].segment.sequence) >= 0:
            before, after = after, state.pages[after].next
        page.next = after
        if before == NONE:
            side.held_first = index
        else:
            state.pages[before].next = index
        if after == NONE:
            side.held_last = index

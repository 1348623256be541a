"""Putting each side's TCP segments back in the order in which they were sent.

Only record headers matter, so a segment inside a record is never waited for. One waits, as a copy, while a
header before it is missing. The client's first flight waits for its answer, which tells it from decoys.
"""

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import be64, copy, mix, u8
from dohwatch_flows.coverage import Kind
from dohwatch_flows.decode.headers import Headers
from dohwatch_flows.packets import SECOND_US
from dohwatch_flows.tracking.clock import YEAR_US
from dohwatch_flows.tracking.decoys import drop_decoys, hop_limit, note_oddness
from dohwatch_flows.tracking.sequence import WINDOW_BYTES, acknowledges, beyond, distance, unshifted_sequence
from dohwatch_flows.tracking.skew import forget_delays, time_acknowledgment, time_data, wants_delays
from dohwatch_flows.tracking.state import (
    NONE,
    PAGE_BYTES,
    PAGES,
    Phase,
    Segment,
    Side,
    State,
    TrackedFlow,
    give_back,
    spare,
    take,
)
from dohwatch_flows.tracking.tls import CLIENT_HELLO, Content, hello_at, read_segment

FIN, SYN, RST, ACK = 0x01, 0x02, 0x04, 0x10

# How much of an unrecognised stream is searched for records. Past this, only a hello wakes it.
PROBE_BYTES = 1 << 16
MAX_HELD_PAGES = 1024
MAX_OPENING_PAGES = 32
MAX_WAIT_US = 3 * SECOND_US
FOREVER_US = 1 << 62
FIRST_FLIGHT_BYTES = 1 << 16
SETTLING_PACKETS = 8
MAX_FAR_SEGMENTS = 8  # in a row. Until then they are taken for decoys, or for a firewall's other side
DIGEST_BYTES = 24


@compiled
def starts_anew(flow: TrackedFlow, sender: int, data: Bytes, headers: Headers, ts_us: int) -> bool:
    """Whether a segment opens another connection between the same ports. `ts_us` is by the flow's clock."""
    side, peer = flow.sides[sender], flow.sides[1 - sender]
    flags, has_data = headers.tcp_flags, side.sent_data or side.held_first != NONE
    if not flags & SYN:
        if not side.started or abs(beyond(side, headers.sequence, side.wanted)) <= WINDOW_BYTES:
            return False
        return (
            (side.sent_data or not side.synchronised)
            and hello_at(data, headers.at, headers.end) == CLIENT_HELLO
            and _digest(data, headers) != side.digest
        )
    # The other direction may have been stored first, and a firewall's other side follows at once.
    same_role = peer.synchronised and (sender == flow.client) != (flags & ACK != 0)
    paused = side.seen and SECOND_US <= ts_us - side.last_us < YEAR_US  # a longer leap is a stray timestamp
    if same_role and not (has_data or side.finished or paused):
        return False
    if not (side.started and (has_data or peer.sent_data or flow.held_pages)):
        return flow.closed
    ahead = -beyond(side, headers.sequence + 1, side.first)
    if flow.closed and ahead != 0:
        return True
    # A server may answer one SYN twice, with different numbers.
    if flags & ACK and not side.sent_data and beyond(peer, headers.acknowledged, peer.first) == 0:
        return False
    if not 0 <= ahead < FIRST_FLIGHT_BYTES:
        return True
    # The same number again: a copy, unless it comes long after, or long before as in a replay.
    return has_data and not flags & ACK and max(ts_us - side.first_us, side.last_us - ts_us) > SECOND_US


@compiled
def tells_nothing(flow: TrackedFlow, sender: int, headers: Headers) -> bool:
    """Whether a segment is one of the many that only acknowledge, or lie inside a record."""
    side = flow.sides[sender]
    left = distance(side.wanted, headers.sequence + headers.wire_end - headers.at)
    return (
        0 <= left < FIRST_FLIGHT_BYTES
        and not (headers.tcp_flags & (SYN | FIN | RST) | flow.held_pages | side.shift | side.far_segments)
        and side.sent_record
        and not wants_delays(flow)
    )


@compiled
def add_segment(state: State, slot: int, sender: int, data: Bytes, headers: Headers, ts_us: int) -> None:
    flow = state.flows[slot]
    side, peer = flow.sides[sender], flow.sides[1 - sender]
    flags, length = headers.tcp_flags, headers.wire_end - headers.at
    if flags & (RST | FIN):
        side.finished = True
        flow.closed |= flags & RST != 0 or peer.finished or not peer.seen
        if flags & RST:
            return
    if flags & SYN and flow.phase == Phase.UNSEEN and not flow.opening:
        flow.saw_syn = True
        flow.client = 1 - sender if flags & ACK else sender
    if flow.kind != Kind.TLS and flow.probed > PROBE_BYTES:
        if not hello_at(data, headers.at, headers.end):
            return
        release(state, slot, FOREVER_US)
        flow.probed, side.started, peer.started = 0, False, False

    segment = state.control.segment
    segment.sequence = _own_sequence(side, data, headers)
    segment.acknowledged = headers.acknowledged if flags & ACK else -1
    if not _place(state, slot, sender, data, headers, segment.sequence):
        return
    segment.start, segment.captured = headers.at, max(headers.end - headers.at, 0)
    segment.length, segment.ts_us = length, ts_us
    # Without a SYN, the first segment to arrive need not be the first that was sent, so the first few wait.
    roomy = state.control.pages.taken < PAGES // 2
    settling = flow.packets <= SETTLING_PACKETS and not flow.saw_syn and roomy
    if flow.opening and _ends_first_flight(state, flow, sender, segment) and not settling:
        release(state, slot, ts_us - MAX_WAIT_US)
    if wants_delays(flow) or side.shift or flow.opening:
        _note_progress(flow, sender, segment, flags)
    if length > 0 and distance(segment.sequence + length, side.wanted) > 0:
        if not flow.opened and sender == flow.client:
            may_be_hello = segment.captured > 0 and u8(data, headers.at) == Content.HANDSHAKE
            flow.opened, flow.opening = True, roomy and (flow.saw_syn or may_be_hello)
            if hello_at(data, headers.at, headers.end) == CLIENT_HELLO:
                flow.kind = Kind.TLS
        waits = settling or flow.held_pages > 0 or not _is_ready(flow, sender, segment)
        if waits and spare(state.control.pages, state.pages) > segment.captured // PAGE_BYTES:
            _hold(state, flow, sender, data, headers, segment)
        else:
            if waits:
                release(state, slot, FOREVER_US)
            read_segment(state, slot, sender, data, segment)
    if flow.held_pages and not settling:
        release(state, slot, ts_us - MAX_WAIT_US)


@compiled
def _digest(data: Bytes, headers: Headers) -> int:
    """Of a payload's first and last bytes, or 0 if it is too short."""
    if headers.at + DIGEST_BYTES > headers.end:
        return 0
    return mix(be64(data, headers.end - 8), be64(data, headers.at + DIGEST_BYTES - 8)) >> 32 | 1


@compiled
def _own_sequence(side: Side, data: Bytes, headers: Headers) -> int:
    """The number of a segment's first byte of data, less any shift that a firewall has added.

    A shift shows when a side's SYN, or else its first data, comes again with another number.
    """
    length = headers.wire_end - headers.at
    if headers.tcp_flags & SYN:
        if not side.synchronised:
            return headers.sequence + 1
        side.shift = distance(headers.sequence + 1, side.first) or side.shift
        return side.first
    if length and not side.digest:
        side.digest, side.digest_sequence = _digest(data, headers), headers.sequence
    elif length and not side.shift and abs(distance(headers.sequence, side.wanted)) > FIRST_FLIGHT_BYTES:
        shift = distance(headers.sequence, side.digest_sequence)
        if abs(shift) > FIRST_FLIGHT_BYTES and _digest(data, headers) == side.digest:
            side.shift, side.sent = shift, side.wanted
    return unshifted_sequence(side, headers.sequence, length) if side.shift else headers.sequence


@compiled
def _place(state: State, slot: int, sender: int, data: Bytes, headers: Headers, sequence: int) -> bool:
    """Start the side's stream at this segment if need be, and return whether it belongs to it."""
    flow = state.flows[slot]
    side = flow.sides[sender]
    syn, has_data = headers.tcp_flags & SYN != 0, headers.at < headers.wire_end
    if side.started and abs(distance(sequence, side.wanted)) > WINDOW_BYTES and not syn:
        side.far_segments += has_data
        in_use = side.synchronised or side.sent_data or side.held_first != NONE
        if not has_data or (in_use and side.far_segments < MAX_FAR_SEGMENTS):
            return False
        release(state, slot, FOREVER_US)
        forget_delays(flow)
    elif side.started:
        if has_data:
            side.far_segments = 0
        earlier = not side.sent_record and distance(sequence, side.first) < 0
        if side.synchronised or not (earlier or (syn and not (side.sent_data or side.held_first))):
            return True
    side.first = side.wanted = sequence
    side.sent = sequence - syn
    side.started, side.synchronised, side.in_step = True, syn, False
    side.header_bytes = side.far_segments = 0
    if syn:
        side.hop_limit = hop_limit(data, headers)
    if sender == flow.client:
        flow.hello_left = 0
    return True


@compiled
def _note_progress(flow: TrackedFlow, sender: int, segment: Segment, flags: int) -> None:
    side, peer = flow.sides[sender], flow.sides[1 - sender]
    start, end = segment.sequence - (flags & SYN != 0), segment.sequence + segment.length
    if start < end and not flow.doubted:
        time_data(flow, side, start, end, segment.ts_us)
    if distance(end, side.sent) > 0:
        side.sent = end
        if start < end and peer.acknowledges:
            flow.disordered |= acknowledges(peer.acknowledged & 0xFFFFFFFF, side, start)
    if segment.acknowledged < 0:
        return
    # In mid-stream, a side's first acknowledgment may repeat one of long ago.
    is_new = _has_heard_more(side, peer, segment) if side.acknowledges else flow.saw_syn
    if is_new and not flow.doubted:
        time_acknowledgment(flow, peer, segment.acknowledged, segment.ts_us)
    if is_new or not side.acknowledges:
        side.acknowledges, side.acknowledged = True, segment.acknowledged


@compiled
def _has_heard_more(side: Side, peer: Side, segment: Segment) -> bool:
    if not side.acknowledges or segment.acknowledged < 0:
        return False
    more = distance(segment.acknowledged, side.acknowledged)
    if peer.shift:
        nearer = distance(more, peer.shift if (more > 0) == (peer.shift > 0) else -peer.shift)
        more = nearer if abs(nearer) < abs(more) else more
    return 0 < more < WINDOW_BYTES


@compiled
def _ends_first_flight(state: State, flow: TrackedFlow, sender: int, segment: Segment) -> bool:
    """The server's answer shows where the flight ended. So does the client, once it has heard that answer."""
    client, server = flow.sides[flow.client], flow.sides[1 - flow.client]
    if sender == flow.client:
        end, ends = segment.sequence, _has_heard_more(client, server, segment)
    else:
        end = client.sent + beyond(client, segment.acknowledged, client.sent)
        answers = segment.length > 0 and segment.acknowledged >= 0
        ends = answers and distance(client.first, end) < 0 <= distance(client.sent, end)
    if ends:
        flow.opening = False
        drop_decoys(state, flow, end, True)
    return ends


@compiled
def release(state: State, slot: int, waiting_since_us: int) -> None:
    """Read the held segments that are ready, and those that have waited since the given time."""
    flow = state.flows[slot]
    if flow.opening:
        oldest = state.pages[flow.sides[flow.client].held_first]
        if oldest.segment.ts_us < waiting_since_us or flow.held_pages > MAX_OPENING_PAGES:
            flow.opening = False
            drop_decoys(state, flow, 0, False)
    while flow.held_pages:
        sender = _next_sender(state, flow)
        side = flow.sides[sender]
        index = side.held_first
        page = state.pages[index]
        overdue = page.segment.ts_us < waiting_since_us or flow.held_pages > MAX_HELD_PAGES
        if not (overdue or _is_ready(flow, sender, page.segment)):
            return
        flow.opening = flow.opening and sender != flow.client
        side.held_first = page.next
        flow.held_pages -= 1
        read_segment(state, slot, sender, page.data[:], page.segment)
        give_back(state.control.pages, state.pages, index)


@compiled
def _is_ready(flow: TrackedFlow, sender: int, segment: Segment) -> bool:
    in_order = distance(segment.sequence, flow.sides[sender].wanted) <= 0
    return in_order and not (flow.opening and sender == flow.client)


@compiled
def _next_sender(state: State, flow: TrackedFlow) -> int:
    """The side whose first held segment comes first: by readiness, then acknowledgment, then time."""
    first, second = flow.sides[0].held_first, flow.sides[1].held_first
    if first == NONE or second == NONE:
        return 1 if first == NONE else 0
    one, other = state.pages[first].segment, state.pages[second].segment
    ready = _is_ready(flow, 1, other)
    if ready != _is_ready(flow, 0, one):
        return 1 if ready else 0
    answers = acknowledges(one.acknowledged, flow.sides[1], other.sequence)
    if answers != acknowledges(other.acknowledged, flow.sides[0], one.sequence):
        return 1 if answers else 0
    return 1 if other.ts_us < one.ts_us else 0


@compiled
def _hold(
    state: State, flow: TrackedFlow, sender: int, data: Bytes, headers: Headers, segment: Segment
) -> None:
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
        page.is_true = False
        if flow.opening:
            note_oddness(page, side, data, headers)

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

"""Following one direction of a TCP stream from one TLS record header to the next."""

from enum import IntEnum

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import be32, find, u8
from dohwatch_flows.coverage import Kind
from dohwatch_flows.tracking.blocks import drop_records
from dohwatch_flows.tracking.handshake import client_sends_data, server_sends_data
from dohwatch_flows.tracking.hello import extend_hello, finish_hello, hello_of, keep_proxy_request
from dohwatch_flows.tracking.records import GAPS, SNAPPED, add_record
from dohwatch_flows.tracking.sequence import acknowledges, distance
from dohwatch_flows.tracking.state import NONE, Phase, Segment, Stage, State, TrackedFlow


class Content(IntEnum):
    CHANGE_CIPHER = 20
    ALERT = 21
    HANDSHAKE = 22
    APPLICATION = 23
    HEARTBEAT = 24


HEADER_BYTES = 5
MAJOR_VERSION = 3
MAX_RECORD_BYTES = (1 << 14) + 2048
CLIENT_HELLO, SERVER_HELLO = 1, 2
HELLO_PREFIX_BYTES = 6  # a hello's type, length and version
MAX_FINISHED_BYTES = 100  # no hello is this short
# A header earns a point, another if it begins a segment, and another if its record ends one.
POINTS_TO_RECOGNISE = 2


@compiled
def hello_at(data: Bytes, at: int, end: int) -> int:
    """The type of the hello whose record starts here, or 0."""
    if at + HEADER_BYTES + HELLO_PREFIX_BYTES > end or u8(data, at) != Content.HANDSHAKE:
        return 0
    return _hello_type(data, at + HEADER_BYTES) if _is_header(_header_at(data, at)) else 0


@compiled
def read_segment(state: State, slot: int, sender: int, data: Bytes, segment: Segment) -> None:
    """Read the next segment of one side. Any bytes that it skips are taken to be lost."""
    flow = state.flows[slot]
    side, peer = flow.sides[sender], flow.sides[1 - sender]
    flow.disordered |= acknowledges(segment.acknowledged, peer, peer.wanted) if peer.started else flow.saw_syn
    at = segment.start + distance(side.wanted, segment.sequence)
    end, wire_end = segment.start + segment.captured, segment.start + segment.length
    if at < segment.start:
        at += _abandon_hello(state, flow, sender)
    if at < segment.start:
        # In mid-stream, nothing is missing until a first record has been found.
        _lose_step(state, flow, sender, GAPS if side.sent_record or side.synchronised else 0)
        at = segment.start
    if flow.kind != Kind.TLS and at < end:
        flow.probed += end - at
        if sender == flow.client:
            keep_proxy_request(state, flow, slot, data, at, end)
    side.sent_data = True
    while at < end:
        if flow.hello_left and sender == flow.client:
            count = min(flow.hello_left, end - at)
            extend_hello(state, flow, data, at, count)
            flow.hello_left -= count
            at += count
            continue
        if not side.in_step:
            at = _find_header(data, segment, at)
            side.in_step = at < end
        if side.header_bytes == 0:
            side.header, side.aligned = 0, at == segment.start
        while side.header_bytes < HEADER_BYTES and at < end:
            side.header = side.header << 8 | u8(data, at)
            side.header_bytes += 1
            at += 1
        if side.header_bytes == HEADER_BYTES:
            side.header_bytes = 0
            if _is_header(side.header):
                at += _read_record(state, slot, sender, data, segment, at)
            else:
                _lose_step(state, flow, sender, GAPS)
                at = max(at - HEADER_BYTES + 1, segment.start)
    if at < wire_end:  # the snap length cut off something that matters
        flow.flags |= SNAPPED
        at += _abandon_hello(state, flow, sender)
    if at < wire_end:
        _lose_step(state, flow, sender, SNAPPED)
        at = wire_end
    side.wanted = segment.sequence + at - segment.start


@compiled
def _header_at(data: Bytes, at: int) -> int:
    return be32(data, at) << 8 | u8(data, at + 4)


@compiled
def _is_header(header: int) -> bool:
    content, major, minor, length = header >> 32, header >> 24 & 0xFF, header >> 16 & 0xFF, header & 0xFFFF
    longest = 1 if content == Content.CHANGE_CIPHER else MAX_RECORD_BYTES
    known = Content.CHANGE_CIPHER <= content <= Content.HEARTBEAT
    return known and major == MAJOR_VERSION and minor <= 4 and 0 < length <= longest


@compiled
def _hello_type(data: Bytes, at: int) -> int:
    message = u8(data, at)
    plain = u8(data, at + 1) == 0 and u8(data, at + 4) in (MAJOR_VERSION, 0x7F)  # or a draft of TLS 1.3
    return message if plain and message <= SERVER_HELLO else 0


@compiled
def _find_header(data: Bytes, segment: Segment, at: int) -> int:
    """The first likely record header from `at` on, or the end of what was captured."""
    end = segment.start + segment.captured
    if at == segment.start:
        if at + HEADER_BYTES <= end and _is_header(_header_at(data, at)):
            return at
        if segment.length < HEADER_BYTES and u8(data, at) == Content.HANDSHAKE:  # split to dodge filters
            return at
    last = end - HEADER_BYTES + 2
    version_at = find(data, MAJOR_VERSION, at + 1, last)
    while version_at < last:
        at = version_at - 1
        header = _header_at(data, at)
        if header >> 32 == Content.APPLICATION and _is_header(header):
            following = at + HEADER_BYTES + (header & 0xFFFF)
            if following + HEADER_BYTES > end or _is_header(_header_at(data, following)):
                return at
        elif hello_at(data, at, end):
            return at
        version_at = find(data, MAJOR_VERSION, version_at + 1, last)
    return end


@compiled
def _abandon_hello(state: State, flow: TrackedFlow, sender: int) -> int:
    """Give up on the rest of a ClientHello record, and return its length."""
    left = flow.hello_left if sender == flow.client else 0
    if left:
        flow.hello_left = 0
        finish_hello(state, flow)
    return left


@compiled
def _lose_step(state: State, flow: TrackedFlow, sender: int, cause: int) -> None:
    side = flow.sides[sender]
    side.in_step, side.header_bytes = False, 0
    if flow.kind != Kind.TLS:
        flow.evidence, side.sent_record, side.changed_cipher = 0, False, False
        drop_records(state, flow)
        return
    flow.flags |= cause
    if sender == flow.client and side.sent_record:
        finish_hello(state, flow)
        if flow.phase == Phase.HANDSHAKE:  # what was lost is most likely the end of it
            side.stage = Stage.DATA


@compiled
def _read_record(state: State, slot: int, sender: int, data: Bytes, segment: Segment, body: int) -> int:
    """Act on the header that ends at `body`, and return how many bytes to skip."""
    flow = state.flows[slot]
    side = flow.sides[sender]
    content, length = side.header >> 32, side.header & 0xFFFF
    if flow.kind != Kind.TLS:
        flow.evidence += 1 + (body + length == segment.start + segment.length)
        flow.evidence += side.aligned and Content.HANDSHAKE <= content <= Content.APPLICATION
        if flow.evidence >= POINTS_TO_RECOGNISE:
            flow.kind = Kind.TLS
    if content == Content.APPLICATION:
        if _is_data(state, flow, sender, length, segment.acknowledged):
            sequence = segment.sequence + body - segment.start - HEADER_BYTES
            add_record(
                state, flow, sender, HEADER_BYTES + length, segment.ts_us, sequence, segment.acknowledged
            )
    elif content == Content.CHANGE_CIPHER:
        side.changed_cipher = True
    elif content == Content.HANDSHAKE:
        if not side.changed_cipher or length > MAX_FINISHED_BYTES:
            _read_handshake(state, slot, sender, data, segment, body)
        elif flow.phase == Phase.HANDSHAKE:  # a Finished that shows its type: TLS 1.2 or older
            flow.sides[0].stage = flow.sides[1].stage = Stage.DATA
    side.sent_record = True
    return 0 if flow.hello_left and sender == flow.client else length


@compiled
def _is_data(state: State, flow: TrackedFlow, sender: int, length: int, acknowledged: int) -> bool:
    if flow.phase == Phase.UNSEEN or flow.sides[sender].stage == Stage.DATA:
        return True
    if sender == flow.client:
        return client_sends_data(state, flow, length, acknowledged)
    return server_sends_data(flow, length, acknowledged)


@compiled
def _read_handshake(state: State, slot: int, sender: int, data: Bytes, segment: Segment, body: int) -> None:
    flow = state.flows[slot]
    side = flow.sides[sender]
    length = side.header & 0xFFFF
    if flow.hello != NONE and state.hellos[flow.hello].size and sender == flow.client:
        flow.hello_left = length  # the ClientHello goes on in this record
        return
    visible = min(segment.start + segment.captured - body, length)
    message = 0
    if visible >= HELLO_PREFIX_BYTES:
        message = _hello_type(data, body)
    elif not side.sent_record:
        message = u8(data, body) if visible else CLIENT_HELLO + (sender != flow.client)
    if message not in (CLIENT_HELLO, SERVER_HELLO):
        return
    side.said_hello, side.hello_acknowledged = True, segment.acknowledged
    flow.kind = Kind.TLS
    if flow.phase == Phase.UNSEEN and flow.slices == 0:
        drop_records(state, flow)
        flow.phase = Phase.HANDSHAKE
        flow.client = sender if message == CLIENT_HELLO else 1 - sender
    if message == CLIENT_HELLO and sender == flow.client and not side.sent_record:
        hello_of(state, flow, slot)
        flow.hello_left = length

"""Recognising QUIC, with or without its handshake, and recording its short-header datagrams."""

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import be32, be64, copy, mix, u8
from dohwatch_flows.coverage import Kind
from dohwatch_flows.decode.headers import Headers
from dohwatch_flows.tracking.blocks import drop_records
from dohwatch_flows.tracking.clock import last_us
from dohwatch_flows.tracking.decoys import hop_limit
from dohwatch_flows.tracking.joined import (
    COMPARED_ID_BYTES,
    MAX_DATAGRAM_BYTES,
    MIN_JOINED_BYTES,
    MIN_SHORT_BYTES,
    common_bytes,
    joined_size,
)
from dohwatch_flows.tracking.ports import is_encrypted_port
from dohwatch_flows.tracking.records import SNAPPED, add_note, add_record
from dohwatch_flows.tracking.skew import add_delay
from dohwatch_flows.tracking.state import (
    MAX_NOTE_BYTES,
    MIN_SLICE_RECORDS,
    RECENT_DATAGRAMS,
    Mark,
    Phase,
    State,
    Subject,
    TrackedFlow,
)

LONG_HEADER, FIXED_BIT, PROTECTED_BITS = 0x80, 0x40, 0x1F
VERSION_1, VERSION_2, VERSION_2_DRAFT = 1, 0x6B3343CF, 0x709A50C4
VERSION_FAMILIES = (0xFF0000, 0xFACEB0, 0xABCD00, 0x5C1000)  # IETF drafts, Meta, Microsoft, SCION
GOOGLE_PREFIXES = (0x5130, 0x5430)  # "Q0" and "T0"
GOOGLE_46 = int.from_bytes(b"Q046")
OLD_GOOGLE_FLAGS = 0x09  # a version and an 8-byte connection ID follow
OLD_GOOGLE_VERSION_AT = 9
INITIAL, HANDSHAKE = 0, 2
MAX_ID_BYTES = 20
MIN_INITIAL_BYTES = 1200
MAX_INITIALS = 24
TAG_BYTES = 16
STUN_COOKIE = 0x2112A442
MAX_UDP_BYTES = 65_535


@compiled
def starts_anew(flow: TrackedFlow, sender: int, data: Bytes, headers: Headers) -> bool:
    """Whether a datagram opens another connection between the same ports."""
    at = headers.at
    if flow.kind != Kind.QUIC or flow.phase == Phase.HANDSHAKE or sender != flow.client:
        return False
    if flow.phase == Phase.ESTABLISHED and not flow.sides[sender].sent_data:  # the server was stored first
        return False
    if at + 10 > headers.end or headers.wire_end - at < MIN_INITIAL_BYTES or not _is_initial(data, at):
        return False
    known = (flow.original_id, flow.sides[1 - sender].own_id, flow.sides[sender].connection_id)
    return (
        _has_long_header(data, at, headers.end)
        and u8(data, at + 5) >= 8
        and _id_at(data, at + 6) not in known
    )


@compiled
def add_datagram(
    state: State, flow: TrackedFlow, sender: int, data: Bytes, headers: Headers, ts_us: int
) -> None:
    at, end, wire_end = headers.at, headers.end, headers.wire_end
    if at >= end:
        return
    if _has_long_header(data, at, end):
        _read_handshake(state, flow, sender, data, headers, ts_us, False)
    elif flow.phase != Phase.ESTABLISHED and _opens_old_google(data, at, end):
        _read_handshake(state, flow, sender, data, headers, ts_us, True)
    elif flow.kind != Kind.QUIC and flow.ruled_out:
        return
    elif not _is_copy(flow, data, at, end, wire_end):
        step = _datagram_size(flow, sender, data, at, end, wire_end)
        side = flow.sides[sender]
        if ts_us < side.last_us and not flow.disordered:  # jitter, since a late direction keeps its own order
            ts_us = last_us(flow)
        if MIN_JOINED_BYTES <= step <= MAX_DATAGRAM_BYTES:
            side.datagram_bytes = step if step < wire_end - at else max(side.datagram_bytes, step)
        for start in range(at, wire_end, step):
            _read_short(
                state, flow, sender, data, start, min(start + step, end), min(step, wire_end - start), ts_us
            )
    _time_handshake(flow)


@compiled
def _id_at(data: Bytes, at: int) -> int:
    """Four bytes of a connection ID, signed as a flow stores them."""
    return (be32(data, at) ^ 0x80000000) - 0x80000000


@compiled
def _counted_id(data: Bytes, at: int) -> int:
    """As `_id_at`, for an ID that follows its length and may be shorter than four bytes."""
    return (
        _id_at(data, at) & (-1 << 8 * max(COMPARED_ID_BYTES - u8(data, at - 1), 0)) if u8(data, at - 1) else 0
    )


@compiled
def _is_google_version(version: int) -> bool:
    return version >> 16 in GOOGLE_PREFIXES and version & 0xF0F0 == 0x3030


@compiled
def _has_long_header(data: Bytes, at: int, end: int) -> bool:
    if at + 6 > end or not u8(data, at) & LONG_HEADER:
        return False
    version = be32(data, at + 1)
    if _is_google_version(version) or version >> 8 in VERSION_FAMILIES:
        return True
    reserved = version & 0x0F0F0F0F == 0x0A0A0A0A and end - at >= MIN_INITIAL_BYTES  # to force negotiation
    if not (reserved or version in (VERSION_1, VERSION_2, VERSION_2_DRAFT)):
        return False
    source_at = at + 6 + u8(data, at + 5)
    lengths_fit = u8(data, at + 5) <= MAX_ID_BYTES and (
        source_at >= end or u8(data, source_at) <= MAX_ID_BYTES
    )
    # Version 1 also reads as an RTP header, which never has the fixed bit; a peer may clear it, though.
    return lengths_fit and (u8(data, at) & FIXED_BIT != 0 or (end - at > 40 and _is_random(data, at + 40)))


@compiled
def _is_initial(data: Bytes, at: int) -> bool:
    return u8(data, at) & LONG_HEADER != 0 and _packet_type(data, at) == INITIAL


@compiled
def _packet_type(data: Bytes, at: int) -> int:
    """Of a long header, as version 1 numbers them."""
    renumbered = be32(data, at + 1) in (VERSION_2, VERSION_2_DRAFT)
    return (u8(data, at) >> 4) - renumbered & 3


@compiled
def _opens_old_google(data: Bytes, at: int, end: int) -> bool:
    if at + OLD_GOOGLE_VERSION_AT + 4 > end or u8(data, at) & 0xCB != OLD_GOOGLE_FLAGS:
        return False
    return _is_google_version(be32(data, at + OLD_GOOGLE_VERSION_AT))


@compiled
def _read_handshake(
    state: State, flow: TrackedFlow, sender: int, data: Bytes, headers: Headers, ts_us: int, old: bool
) -> None:
    at, end = headers.at, headers.end
    initial = old or _is_initial(data, at)
    opening = initial and headers.wire_end - at >= MIN_INITIAL_BYTES
    if not (old or opening or u8(data, at) & FIXED_BIT or flow.kind == Kind.QUIC):
        return
    if flow.phase == Phase.UNSEEN and flow.slices == 0:
        # Servers send Initials too, so one from a well-known port to another kind does not name the client.
        serves = is_encrypted_port(headers.source_port) and not is_encrypted_port(headers.destination_port)
        if opening and not serves:
            flow.client = sender
        flow.phase, flow.old_quic = Phase.HANDSHAKE, old
    flow.kind = Kind.QUIC
    subject = Subject.QUIC_INITIAL
    if not old and at + 10 <= end:
        subject = _read_ids(flow, sender, data, headers, ts_us)
    # Google's version 46 sends its hello under whichever packet type the moment calls for.
    if (
        sender == flow.client
        and flow.initials < MAX_INITIALS
        and (initial or be32(data, at + 1) == GOOGLE_46)
    ):
        flow.initials += 1
        if end < headers.wire_end:
            flow.flags |= SNAPPED
        size = min(end - at, MAX_NOTE_BYTES)
        copy(state.note_bytes, state.control.note_bytes, data, at, size)
        add_note(state, flow, size, subject)


@compiled
def _read_ids(flow: TrackedFlow, sender: int, data: Bytes, headers: Headers, ts_us: int) -> Subject:
    """Learn from a long header's connection IDs who answers whom, and when."""
    side, peer = flow.sides[sender], flow.sides[1 - sender]
    at, source_at = headers.at, headers.at + 7 + u8(data, headers.at + 5)
    if source_at + COMPARED_ID_BYTES > headers.end:
        return Subject.QUIC_INITIAL
    destination, source = _counted_id(data, at + 6), _counted_id(data, source_at)
    initial, subject = _is_initial(data, at), Subject.QUIC_INITIAL
    if not side.said_hello:
        # A server writes the ID that its client asked for. The client had to make one up.
        answered = peer.said_hello and peer.addressed_id == source and destination != peer.own_id
        if initial and answered and sender != flow.client and flow.slices == 0:
            flow.client, flow.initials = sender, 0
        if (initial or sender != flow.client) and not flow.doubted:
            side.mark, side.mark_us = Mark.SENT, ts_us
        if sender == flow.client:
            flow.original_id = destination
    elif sender == flow.client and initial and destination != side.addressed_id:
        if not peer.seen and hop_limit(data, headers) >= side.hop_limit & 0xFF:
            subject = Subject.QUIC_RIVAL
        if not flow.doubted:
            flow.reply_us = ts_us
    elif sender == flow.client and _packet_type(data, at) == HANDSHAKE:
        _note_reply(flow, ts_us)
    side.said_hello, side.addressed_id, side.own_id = True, destination, source
    side.own_id_bytes, side.hop_limit = u8(data, source_at - 1), hop_limit(data, headers)
    return subject


@compiled
def _note_reply(flow: TrackedFlow, ts_us: int) -> None:
    """The client has sent what it cannot before it has heard the server."""
    if not (flow.reply_us or flow.doubted):
        flow.reply_us = ts_us


@compiled
def _time_handshake(flow: TrackedFlow) -> None:
    """The client's Initial, the server's and the client's reply come in that order on any clock."""
    client, server = flow.sides[flow.client], flow.sides[1 - flow.client]
    if server.mark != Mark.SENT:
        return
    if client.mark == Mark.SENT:
        add_delay(flow, client, server.mark_us - client.mark_us)
    if flow.reply_us and client.sent_data:
        add_delay(flow, server, flow.reply_us - server.mark_us)


@compiled
def _is_random(data: Bytes, end: int) -> bool:
    """Whether the bytes before `end` could be an authentication tag, and are not text or padding."""
    zeros = bits = 0
    for at in range(end - TAG_BYTES, end):
        zeros += u8(data, at) == 0
        bits |= u8(data, at)
    return zeros <= 4 and bits >= 0x80


@compiled
def _is_copy(flow: TrackedFlow, data: Bytes, at: int, end: int, wire_end: int) -> bool:
    """QUIC never sends the same ciphertext twice, so a repeat is the capture's doing."""
    if end - at < (1 + TAG_BYTES if end == wire_end else 1 + MAX_ID_BYTES + 8):
        return False
    digest = mix(mix(be64(data, end - 8), be64(data, at)), wire_end - at) >> 32
    for index in range(RECENT_DATAGRAMS):
        if flow.recent[index] == digest:
            return _is_random(data, end)
    flow.recent_at = (flow.recent_at + 1) % RECENT_DATAGRAMS
    flow.recent[flow.recent_at] = digest
    return False


@compiled
def _datagram_size(flow: TrackedFlow, sender: int, data: Bytes, at: int, end: int, wire_end: int) -> int:
    """The size of the datagrams that offload joined into this one, or else its own."""
    side, peer = flow.sides[sender], flow.sides[1 - sender]
    if wire_end - at <= MAX_DATAGRAM_BYTES or end < wire_end:
        return wire_end - at
    id_bytes = COMPARED_ID_BYTES
    if peer.said_hello:
        id_bytes = min(peer.own_id_bytes, COMPARED_ID_BYTES)
    elif side.sent_data:
        id_bytes = common_bytes(side.connection_id, _id_at(data, at + 1))
    size = joined_size(side, data, at, end, id_bytes)
    return size if _is_random(data, at + size) else wire_end - at


@compiled
def _read_short(
    state: State, flow: TrackedFlow, sender: int, data: Bytes, at: int, end: int, size: int, ts_us: int
) -> None:
    if flow.kind != Kind.QUIC:
        flow.ruled_out = flow.ruled_out or not _weigh(flow, sender, data, at, end, size)
        if flow.ruled_out:
            drop_records(state, flow)
            return
    elif u8(data, at) & LONG_HEADER or (at + 8 <= end and be32(data, at + 4) == STUN_COOKIE):
        return
    if flow.old_quic and not u8(data, at) & FIXED_BIT:
        return
    if flow.phase == Phase.HANDSHAKE:
        flow.phase = Phase.ESTABLISHED
    if at + 5 <= end:
        flow.sides[sender].connection_id = _id_at(data, at + 1)
    flow.sides[sender].first_byte = u8(data, at)
    flow.sides[sender].sent_data = True
    if sender == flow.client:
        _note_reply(flow, ts_us)
    add_record(state, flow, sender, min(size, MAX_UDP_BYTES), ts_us, 0, -1)


@compiled
def _weigh(flow: TrackedFlow, sender: int, data: Bytes, at: int, end: int, size: int) -> bool:
    """Weigh a datagram of a flow whose handshake was missed, and return whether that can still be QUIC.

    The mark of a short header is a first byte whose low bits change at random, under header protection,
    before a connection ID that stays the same. Other protocols have a fixed type or a counter there.
    """
    first = u8(data, at)
    flow.probed += 1
    if first & LONG_HEADER or size < MIN_SHORT_BYTES or at + 5 > end or flow.probed >= MIN_SLICE_RECORDS:
        return False
    if end - at == size and not _is_random(data, end):
        return False
    side = flow.sides[sender]
    changed = not side.sent_data or (first - side.first_byte) & PROTECTED_BITS > 1
    if changed:
        flow.first_bytes |= 1 << (first & PROTECTED_BITS)
        flow.evidence += side.sent_data and side.connection_id == _id_at(data, at + 1)
    flow.greased |= not first & FIXED_BIT
    variety = 0
    for bit in range(PROTECTED_BITS + 1):
        variety += flow.first_bytes >> bit & 1
    expected = is_encrypted_port(flow.sides[0].port) or is_encrypted_port(flow.sides[1].port)
    needed = (1 if expected else 2) + flow.greased
    # A side may do without a connection ID; then only a long run of fixed bits tells.
    long_run = not flow.greased and variety >= (5 if expected else 12)
    if long_run or (flow.evidence >= needed and variety >= 2 * needed):
        flow.kind = Kind.QUIC
    return True

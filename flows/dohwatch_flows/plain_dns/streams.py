"""TCP on port 53: cutting DNS into messages, and leaving other protocols to the flow table."""

from enum import IntEnum

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import be16, copy, mix, u8
from dohwatch_flows.coverage import Kind
from dohwatch_flows.decode.headers import Headers
from dohwatch_flows.plain_dns.events import socket_key
from dohwatch_flows.plain_dns.exchanges import add_message
from dohwatch_flows.plain_dns.message import HEADER_BYTES, Form, parse
from dohwatch_flows.plain_dns.state import STREAM_BUFFER_BYTES, DnsState, Stream, StreamSide
from dohwatch_flows.plain_dns.table import ABSENT, claim_row, find_row

NOT_DNS = -1
SYN, ACK = 0x02, 0x10
FIRST_TLS_TYPE, LAST_TLS_TYPE, TLS_MAJOR_VERSION = 20, 23, 3
LENGTH_BYTES = 2
KEEP_S = 2


class Content(IntEnum):
    UNKNOWN = 0
    DNS = 1
    ENCRYPTED = 2  # TLS or QUIC
    OTHER = 3


@compiled
def _stream_key(dns: DnsState) -> int:
    """Where the two directions use different VLANs or tunnels, each has a row of its own."""
    return mix(socket_key(dns), dns.event.client_key)


@compiled
def claim_stream(dns: DnsState) -> int:
    """The row of the event's connection."""
    row, is_new = claim_row(dns.stream_table, _stream_key(dns), dns.event.now_s, KEEP_S)
    if is_new:
        _reset(dns.streams[row])
    return row


@compiled
def is_encrypted_stream(dns: DnsState) -> bool:
    row = find_row(dns.stream_table, _stream_key(dns))
    return row != ABSENT and dns.streams[row].content == Content.ENCRYPTED


@compiled
def _reset(stream: Stream) -> None:
    stream.content, stream.saw_syn = Content.UNKNOWN, False
    for index in range(2):
        side = stream.sides[index]
        side.started = side.in_step = False
        side.received = side.kept = side.packets = side.bytes = 0


@compiled
def add_segment(dns: DnsState, data: Bytes, headers: Headers) -> int:
    """Returns the packet's `Kind`, or `NOT_DNS`."""
    event, stream = dns.event, dns.streams[claim_stream(dns)]
    index = 0 if event.from_client else 1
    side, sequence = stream.sides[index], headers.sequence
    if headers.tcp_flags & SYN:
        sequence += 1
        if not headers.tcp_flags & ACK and side.started:
            _reset(stream)
        stream.saw_syn = side.started = side.in_step = True
        side.wanted = sequence
    if headers.at < headers.end and stream.content != Content.DNS and stream.content != Content.ENCRYPTED:
        stream.content = _content_of(stream, data, headers)
    if stream.content == Content.ENCRYPTED:
        return NOT_DNS
    if stream.content == Content.OTHER:
        if stream.saw_syn and headers.at < headers.end:
            parse(dns.message, data, headers.at, headers.end, headers.wire_end)
            dns.message.form = Form.UNREADABLE
            add_message(dns, data)
        return NOT_DNS
    side.packets += headers.packets
    side.bytes += headers.bytes
    if headers.at < headers.wire_end:
        buffer = stream.buffers[index * STREAM_BUFFER_BYTES : (index + 1) * STREAM_BUFFER_BYTES]
        _add_payload(dns, side, buffer, data, headers, sequence)
    return Kind.PLAIN_DNS.value


@compiled
def _begins_message(data: Bytes, at: int, end: int) -> bool:
    """Whether a length and the header of a message with one question are here."""
    if at + LENGTH_BYTES + HEADER_BYTES > end:
        return False
    return (
        be16(data, at) > HEADER_BYTES
        and be16(data, at + 6) == 1
        and u8(data, at + 10) == u8(data, at + 12) == 0
    )


@compiled
def _content_of(stream: Stream, data: Bytes, headers: Headers) -> Content:
    at, end = headers.at, headers.end
    if _begins_message(data, at, end):
        return Content.DNS
    first = u8(data, at)
    if FIRST_TLS_TYPE <= first <= LAST_TLS_TYPE and (at + 1 == end or u8(data, at + 1) == TLS_MAJOR_VERSION):
        return Content.ENCRYPTED
    # Some clients send the length by itself. A proxy's greeting is as short, and begins with 4 or 5.
    too_short_to_tell = end - at < LENGTH_BYTES + HEADER_BYTES and stream.content == Content.UNKNOWN
    return Content.DNS if too_short_to_tell and (first < 4 or end - at == LENGTH_BYTES) else Content.OTHER


@compiled
def _add_payload(
    dns: DnsState, side: StreamSide, buffer: Bytes, data: Bytes, headers: Headers, sequence: int
) -> None:
    at, end, wire_end = headers.at, headers.end, headers.wire_end
    if not side.started:
        side.started, side.wanted, side.in_step = True, sequence, wire_end - at == LENGTH_BYTES
    ahead = (sequence - side.wanted + (1 << 31) & 0xFFFFFFFF) - (1 << 31)
    if at - ahead >= wire_end:
        return  # sent again
    side.wanted = sequence + wire_end - at
    if ahead > 0:
        dns.control.stream_gaps += 1
        _skip(dns, side, buffer, ahead)
    at -= min(ahead, 0)
    if not side.in_step:
        side.in_step = _begins_message(data, at, end)
    while side.in_step and at < end:
        if not side.received and at + LENGTH_BYTES <= end and at + LENGTH_BYTES + be16(data, at) <= wire_end:
            start = at + LENGTH_BYTES
            at = start + be16(data, at)
            _deliver(dns, side, data, start, min(at, end), at)
        else:
            at += _gather(dns, side, buffer, data, at, end)
    if side.in_step and at < wire_end:
        _skip(dns, side, buffer, wire_end - at)


@compiled
def _gather(dns: DnsState, side: StreamSide, buffer: Bytes, data: Bytes, at: int, end: int) -> int:
    """Take bytes of a message that spans segments, and return how many. A long one is read in part."""
    size = LENGTH_BYTES + (be16(buffer, 0) if side.received >= LENGTH_BYTES else 0)
    count = min(size - side.received, end - at)
    if side.kept == side.received:
        kept = min(count, len(buffer) - side.kept)
        copy(buffer, side.kept, data, at, kept)
        side.kept += kept
    side.received += count
    if side.received >= LENGTH_BYTES and side.received == LENGTH_BYTES + be16(buffer, 0):
        _deliver(dns, side, buffer, LENGTH_BYTES, side.kept, side.received)
    return count


@compiled
def _skip(dns: DnsState, side: StreamSide, buffer: Bytes, count: int) -> None:
    """Pass over bytes that were not captured."""
    if side.received < LENGTH_BYTES:
        side.in_step = False
        side.received = side.kept = 0
        return
    size = LENGTH_BYTES + be16(buffer, 0)
    side.received += count
    if side.received >= size:
        side.in_step = side.received == size
        _deliver(dns, side, buffer, LENGTH_BYTES, side.kept, size)


@compiled
def _deliver(dns: DnsState, side: StreamSide, data: Bytes, at: int, end: int, wire_end: int) -> None:
    dns.event.packets, dns.event.bytes = side.packets, side.bytes
    side.received = side.kept = side.packets = side.bytes = 0
    parse(dns.message, data, at, end, wire_end)
    add_message(dns, data)

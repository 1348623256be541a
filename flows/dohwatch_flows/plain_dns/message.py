"""The DNS wire format of RFC 1035: one message's header, first question and records."""

from enum import IntEnum
from typing import Annotated

from dohwatch_common.native import Bytes, Rows, Struct, compiled
from dohwatch_common.native.octets import be16, be32, be64, copy, u8
from dohwatch_flows.decode.network import IPV4_MAPPED

HEADER_BYTES = 12
MAX_NAME_BYTES = 255
MAX_LABEL_BYTES = 63
MAX_LABELS = 128
MAX_POINTERS = 32
MAX_QUESTIONS = 16
MAX_RECORDS = 512
POINTER = 0xC0
BAD_NAME = -1
CUT_NAME = -2

RESPONSE = 0x8000
RECURSION_DESIRED = 0x0100
RESPONSE_CODE = 0x000F
NO_SUCH_NAME = 3


class Type(IntEnum):
    A = 1
    NS = 2
    CNAME = 5
    SOA = 6
    PTR = 12
    HINFO = 13
    MX = 15
    TXT = 16
    SIG = 24
    AAAA = 28
    SRV = 33
    NAPTR = 35
    DNAME = 39
    OPT = 41
    DS = 43
    SSHFP = 44
    RRSIG = 46
    NSEC = 47
    DNSKEY = 48
    NSEC3 = 50
    TLSA = 52
    SVCB = 64
    HTTPS = 65
    SPF = 99
    TKEY = 249
    TSIG = 250
    IXFR = 251
    AXFR = 252
    ANY = 255
    CAA = 257


class Form(IntEnum):
    WHOLE = 0
    CUT = 1  # well formed as far as it was captured
    MALFORMED = 2  # after a readable question
    UNREADABLE = 3


class Name(Struct):
    """Without compression: each label follows its length byte, and the root is left out."""

    size: int
    labels: int
    starts: Annotated[Bytes, MAX_LABELS + 1]  # of each length byte, and then the end
    data: Annotated[Bytes, MAX_NAME_BYTES]


class Record(Struct):
    type: int
    at: int  # of its data
    size: int  # as far as it was captured


class Message(Struct):
    form: int
    start: int
    end: int  # of what was captured
    id: int
    flags: int
    has_name: bool
    name: Name  # the first question's, or for want of one the first answer's
    type: int
    record_class: int
    more_questions_at: int
    records_at: int
    answers: int  # the first so many records
    count: int
    records: Annotated[Rows[Record], MAX_RECORDS]
    unread_at: int
    unread: int  # bytes that were cut off, were malformed or followed the last record
    target: Name  # room for a name in a record


@compiled
def read_name(name: Name, data: Bytes, start: int, at: int, end: int) -> int:
    """Read from a message that begins at `start`. Returns where the name ends, `BAD_NAME` or `CUT_NAME`."""
    size = labels = pointers = after = 0
    run = at  # labels are copied together, up to a pointer or the root
    name.size = name.labels = name.starts[0] = 0
    while at < end:
        length = u8(data, at)
        if length == 0 or length >= POINTER:
            copy(name.data[:], size - (at - run), data, run, at - run)
        if length == 0:
            name.size, name.labels, name.starts[labels] = size, labels, size
            return after if pointers else at + 1
        if length >= POINTER:
            if at + 2 > end:
                break
            after = after if pointers else at + 2
            pointers += 1
            target = start + (be16(data, at) & 0x3FFF)
            if target >= at or pointers > MAX_POINTERS:
                return BAD_NAME
            at = run = target
            continue
        if length > MAX_LABEL_BYTES or size + 1 + length >= MAX_NAME_BYTES:
            return BAD_NAME
        if at + 1 + length > end:
            break
        name.starts[labels] = size
        size, labels, at = size + 1 + length, labels + 1, at + 1 + length
    return CUT_NAME


@compiled
def _skip_name(data: Bytes, start: int, at: int, end: int) -> int:
    while at < end:
        length = u8(data, at)
        if length == 0:
            return at + 1
        if length >= POINTER:
            if at + 2 > end:
                break
            return at + 2 if start + (be16(data, at) & 0x3FFF) < at else BAD_NAME
        if length > MAX_LABEL_BYTES:
            return BAD_NAME
        at += 1 + length
    return CUT_NAME


@compiled
def parse(message: Message, data: Bytes, start: int, end: int, wire_end: int) -> None:
    """`wire_end` is where the message would end, had it been captured whole."""
    message.start, message.end = start, end
    message.has_name = False
    message.id = message.flags = message.type = message.answers = message.count = 0
    message.more_questions_at = message.records_at = message.unread_at = start
    message.form = _read_sections(message, data, wire_end)
    if message.form == Form.CUT and end == wire_end and message.count < MAX_RECORDS:
        message.form = Form.MALFORMED
    if message.form == Form.MALFORMED and not message.has_name:
        message.form = Form.UNREADABLE
    message.answers = min(message.answers, message.count)
    message.unread = wire_end - message.unread_at


@compiled
def _read_sections(message: Message, data: Bytes, wire_end: int) -> Form:
    start, end = message.start, message.end
    at = start + HEADER_BYTES
    if at > end:
        return Form.CUT if at <= wire_end else Form.MALFORMED
    message.id, message.flags = be16(data, start), be16(data, start + 2)
    questions, message.answers = be16(data, start + 4), be16(data, start + 6)
    if questions > MAX_QUESTIONS:
        return Form.MALFORMED
    if questions or message.answers:
        after = read_name(message.name, data, start, at, end)
        if after < 0 or after + 4 > end:
            return Form.MALFORMED if after == BAD_NAME else Form.CUT
        message.has_name = True
        message.type, message.record_class = be16(data, after), be16(data, after + 2)
        at = after + 4 if questions else at
    message.more_questions_at = message.records_at = message.unread_at = at
    for _ in range(1, questions):
        at = _skip_name(data, start, at, end)
        if at < 0 or at + 4 > end:
            return Form.MALFORMED if at == BAD_NAME else Form.CUT
        at += 4
        message.records_at = message.unread_at = at
    for _ in range(message.answers + be16(data, start + 8) + be16(data, start + 10)):
        at = _skip_name(data, start, at, end)
        if at < 0 or at + 10 > end or message.count == MAX_RECORDS:
            return Form.MALFORMED if at == BAD_NAME else Form.CUT
        record = message.records[message.count]
        record.type, record.at = be16(data, at), at + 10
        at += 10 + be16(data, at + 8)
        if at > wire_end:
            return Form.MALFORMED
        message.unread_at = min(at, end)
        record.size = message.unread_at - record.at
        message.count += 1
    if at > end:
        return Form.CUT
    return Form.WHOLE if at == wire_end else Form.MALFORMED


@compiled
def label_span(name: Name, index: int) -> tuple[int, int]:
    """Where a label's characters begin and end in `name.data`."""
    return u8(name.starts[:], index) + 1, u8(name.starts[:], index + 1)


@compiled
def is_address(record: Record) -> bool:
    return (record.type == Type.A and record.size == 4) or (record.type == Type.AAAA and record.size == 16)


@compiled
def address_of(record: Record, data: Bytes) -> tuple[int, int]:
    if record.type == Type.A:
        return 0, IPV4_MAPPED | be32(data, record.at)
    return be64(data, record.at), be64(data, record.at + 8)

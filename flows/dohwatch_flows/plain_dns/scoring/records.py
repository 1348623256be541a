"""Measuring the data in a message's records: beside the name in a query, and in an answer."""

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import be16, be32, mix, u8
from dohwatch_flows.plain_dns.dnscrypt import CERTIFICATE_MAGIC
from dohwatch_flows.plain_dns.message import (
    Form,
    Message,
    Name,
    Record,
    Type,
    is_address,
    label_span,
    read_name,
)
from dohwatch_flows.plain_dns.scoring.encoding import (
    HYPHEN,
    UNDERSCORE,
    alphabet_bits,
    hash_text,
    is_letter,
    looks_encoded,
)
from dohwatch_flows.plain_dns.scoring.state import Scoring
from dohwatch_flows.plain_dns.screening import (
    MAX_HOST_NAME_BYTES,
    SETTING_TYPES,
    is_impossible_address,
    is_usual_option,
)
from dohwatch_flows.plain_dns.table import first_sight

NOTIFY, UPDATE = 4, 5
NAME_TYPES = (Type.NS, Type.CNAME, Type.PTR, Type.MX, Type.SRV, Type.DNAME)
SIGNATURE_TYPES = (Type.SIG, Type.TKEY, Type.TSIG)
MAX_POLICY_KEY = 48
EQUALS, SPACE = b"= "
# One random IPv4 address in eight is multicast or reserved, so each of those stands for the rest too.
IMPOSSIBLE_IPV4_BYTES = 64


@compiled
def is_zone_upkeep(message: Message) -> bool:
    """Transfers and updates carry whole records by design."""
    return message.flags >> 11 & 0xF in (NOTIFY, UPDATE) or message.type in (Type.AXFR, Type.IXFR, Type.TKEY)


@compiled
def _if_new(state: Scoring, domain_key: int, data: Bytes, at: int, end: int) -> int:
    """How many of these bytes are not zero, as padding is; or 0 if they have been exchanged before."""
    if end <= at:
        return 0
    key = mix(domain_key ^ state.control.capture_seed, hash_text(data, at, end))
    if not first_sight(state.seen, key):
        return 0
    size = 0
    for index in range(at, end):
        size += u8(data, index) != 0
    return size


@compiled
def _new_unread_bytes(state: Scoring, domain_key: int, data: Bytes) -> int:
    message = state.message
    if message.form != Form.MALFORMED and message.form != Form.UNREADABLE:
        return 0
    at = message.start if message.form == Form.UNREADABLE else message.unread_at
    return _if_new(state, domain_key, data, at, message.end)


@compiled
def new_extra_bytes(state: Scoring, domain_key: int, data: Bytes) -> int:
    """What a query carries besides its first question and the usual EDNS options."""
    message = state.message
    if message.form == Form.UNREADABLE:
        return _new_unread_bytes(state, domain_key, data)
    if is_zone_upkeep(message):
        return 0
    size = _new_unread_bytes(state, domain_key, data)
    size += _if_new(state, domain_key, data, message.more_questions_at, message.records_at)
    for index in range(message.count):
        record = message.records[index]
        if record.type == Type.OPT:
            size += _new_option_bytes(state, domain_key, data, record)
        elif record.type not in SIGNATURE_TYPES:
            size += _if_new(state, domain_key, data, record.at, record.at + record.size)
    return size


@compiled
def _new_option_bytes(state: Scoring, domain_key: int, data: Bytes, record: Record) -> int:
    at, end, size = record.at, record.at + record.size, 0
    while at + 4 <= end:
        code, start = be16(data, at), at + 4
        at = min(start + be16(data, at + 2), end)
        if not is_usual_option(code, at - start):
            size += _if_new(state, domain_key, data, start, at)
    return size


@compiled
def measure_answer(state: Scoring, domain_key: int, data: Bytes) -> None:
    """Fill `state.answer_measure`. Each record counts the first time that it comes."""
    message, measure = state.message, state.answer_measure
    measure.has_data = measure.conventional = False
    measure.data_bytes = measure.suspect_bytes = measure.policy_bytes = 0
    if message.form != Form.UNREADABLE and is_zone_upkeep(message):
        return
    measure.data_bytes = measure.suspect_bytes = _new_unread_bytes(state, domain_key, data)
    for index in range(message.count):
        record = message.records[index]
        if index >= message.answers and record.type == Type.NS:
            measure.conventional |= message.answers == 0
        elif index < message.answers or record.type == Type.TXT or not is_usual_type(record.type):
            _measure_record(state, domain_key, data, record)


@compiled
def is_usual_type(kind: int) -> bool:
    return (
        kind in (Type.A, Type.AAAA, Type.TXT, Type.OPT, Type.ANY, Type.AXFR, Type.IXFR)
        or kind in NAME_TYPES
        or kind in SETTING_TYPES
        or kind in SIGNATURE_TYPES
    )


@compiled
def _measure_record(state: Scoring, domain_key: int, data: Bytes, record: Record) -> None:
    message, measure = state.message, state.answer_measure
    at, end, asked = record.at, record.at + record.size, record.type == message.type
    if record.type in SIGNATURE_TYPES or (record.type in SETTING_TYPES and not asked):
        return
    size = _if_new(state, domain_key, data, at, end)
    if size and record.at + record.size == message.end and message.form == Form.CUT:
        size += message.unread
    if is_address(record):
        measure.data_bytes += size
        if size and is_impossible_address(record, data):
            measure.suspect_bytes += IMPOSSIBLE_IPV4_BYTES if record.type == Type.A else size
    elif record.type in NAME_TYPES:
        _measure_target(state, data, record, size > 0)
    elif record.type in SETTING_TYPES or _is_policy(state, record, data):
        measure.conventional = True
        measure.data_bytes += size
        measure.policy_bytes += size
    elif record.type == Type.TXT and record.size:
        measure.has_data |= asked
        end = min(end, at + 1 + u8(data, at))  # the first string stands for all
        measure.data_bytes += size * alphabet_bits(data, at + 1, end) / 8
        encoded = looks_encoded(state.word_pairs, data, at + 1, end) and not _is_prose(data, at + 1, end)
        measure.suspect_bytes += size * encoded
        measure.policy_bytes += size * (not encoded)
    else:
        measure.has_data |= asked
        measure.data_bytes += size
        measure.suspect_bytes += size


@compiled
def _is_policy(state: Scoring, record: Record, data: Bytes) -> bool:
    """Text such as `v=spf1 ...` or `site-verification=...`, or a DNSCrypt certificate."""
    if record.type != Type.TXT or record.size < 5:
        return False
    start, end = record.at + 1, record.at + min(record.size - 1, MAX_POLICY_KEY)
    at = start
    while at < end and (is_letter(u8(data, at)) or u8(data, at) in (HYPHEN, UNDERSCORE)):
        at += 1
    if start < at < end and u8(data, at) == EQUALS and u8(data, at + 1) != EQUALS:
        return at - start <= 5 or not looks_encoded(state.word_pairs, data, start, at)
    return be32(data, start) == CERTIFICATE_MAGIC


@compiled
def _is_prose(data: Bytes, at: int, end: int) -> bool:
    spaces = 0
    for index in range(at, end):
        spaces += u8(data, index) == SPACE
    return 24 * spaces > end - at


@compiled
def _measure_target(state: Scoring, data: Bytes, record: Record, is_new: bool) -> None:
    """A record that holds a name, as CNAME and MX do."""
    message, measure, target = state.message, state.answer_measure, state.message.target
    at = record.at + (2 if record.type == Type.MX else 6 if record.type == Type.SRV else 0)
    read_name(target, data, message.start, at, record.at + record.size)
    encoded = 0
    for index in range(target.labels):
        start, end = label_span(target, index)
        if looks_encoded(state.word_pairs, target.data[:], start, end):
            encoded += end - start
            measure.data_bytes += (
                is_new * (end - start) * min(alphabet_bits(target.data[:], start, end), 7) / 8
            )
    if encoded > MAX_HOST_NAME_BYTES:
        measure.suspect_bytes += is_new * encoded
        measure.has_data |= record.type == message.type
    elif record.type != message.type or (target.labels > 2 and not _end_alike(target, message.name)):
        measure.conventional = True
    else:
        measure.has_data |= record.type == Type.CNAME or (is_new and encoded > 0)


@compiled
def _end_alike(first: Name, second: Name) -> bool:
    """Whether the last two labels are the same."""
    if min(first.labels, second.labels) < 2:
        return False
    first_at, second_at = u8(first.starts[:], first.labels - 2), u8(second.starts[:], second.labels - 2)
    return hash_text(first.data[:], first_at, first.size) == hash_text(second.data[:], second_at, second.size)

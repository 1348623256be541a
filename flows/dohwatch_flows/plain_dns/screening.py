"""A quick test that spares most messages the cost of scoring: they are look-ups of short host names."""

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import be16, mix, u8
from dohwatch_flows.plain_dns.message import (
    NO_SUCH_NAME,
    RESPONSE_CODE,
    Form,
    Message,
    Record,
    Type,
    is_address,
)
from dohwatch_flows.plain_dns.state import DnsState
from dohwatch_flows.plain_dns.table import first_sight, has_seen

# What programs ask in order to reach a host, and resolvers in order to find its zone.
HOST_TYPES = (Type.A, Type.AAAA, Type.HTTPS, Type.SVCB, Type.PTR, Type.NS, Type.SOA, Type.DS, Type.DNSKEY)
# These hold keys, signatures and settings, which look random and are not a tunnel's.
SETTING_TYPES = (
    Type.SOA,
    Type.HINFO,
    Type.NAPTR,
    Type.DS,
    Type.SSHFP,
    Type.RRSIG,
    Type.NSEC,
    Type.DNSKEY,
    Type.NSEC3,
    Type.TLSA,
    Type.SVCB,
    Type.HTTPS,
    Type.SPF,
    Type.CAA,
)
# In encoded characters. Chromium's probes and most CDNs' labels are shorter than this.
FREE_CHARACTERS = 16
MIN_FAILING_CHARACTERS = 10  # shorter names count from this length on, if they do not exist
MAX_HOST_NAME_BYTES = 64
CLIENT_SUBNET, COOKIE = 8, 10
MAX_USUAL_OPTION_BYTES = 40
FIRST_MULTICAST_OCTET = 224
ANY_CASE = 0x20


@compiled
def needs_scoring(dns: DnsState, data: Bytes) -> bool:
    """Sets `event.plain`. Plain messages still add to the totals of a domain that has had others."""
    message, event, name = dns.message, dns.event, dns.message.name
    event.plain = False
    if not message.has_name:
        return True
    starts, text = name.starts[:], name.data[:]
    domain_at, top_at = u8(starts, max(name.labels - 2, 0)), u8(starts, max(name.labels - 1, 0))
    short = max(domain_at, top_at - domain_at, name.size - top_at) <= FREE_CHARACTERS
    short &= message.flags & RESPONSE_CODE != NO_SUCH_NAME or domain_at <= MIN_FAILING_CHARACTERS
    event.plain = (
        short and message.type in HOST_TYPES and _has_plain_records(message, data, event.from_client)
    )
    key = event.client_key
    for at in range(domain_at, name.size):
        key = key * 31 + (u8(text, at) | ANY_CASE)
    if event.plain:
        return has_seen(dns.scored_domains, mix(0, key))
    first_sight(dns.scored_domains, mix(0, key))
    return True


@compiled
def _has_plain_records(message: Message, data: Bytes, is_query: bool) -> bool:
    if message.form > Form.CUT or message.records_at != message.more_questions_at:
        return False
    for index in range(message.count):
        record = message.records[index]
        if is_query:
            plain = record.type == Type.OPT and _has_at_most_a_usual_option(record, data)
        elif is_address(record):
            plain = not is_impossible_address(record, data)
        else:
            plain = record.size <= MAX_HOST_NAME_BYTES or record.type in SETTING_TYPES
        if not plain:
            return False
    return True


@compiled
def _has_at_most_a_usual_option(record: Record, data: Bytes) -> bool:
    if record.size < 4:
        return True
    size = be16(data, record.at + 2)
    return size + 4 == record.size and is_usual_option(be16(data, record.at), size)


@compiled
def is_usual_option(code: int, size: int) -> bool:
    return code in (CLIENT_SUBNET, COOKIE) and size <= MAX_USUAL_OPTION_BYTES


@compiled
def is_impossible_address(record: Record, data: Bytes) -> bool:
    first = u8(data, record.at)
    if record.type == Type.A:
        return first >= FIRST_MULTICAST_OCTET
    return not (first == 0 or first >> 5 == 1 or 0xFC <= first <= 0xFE)

"""DNSCrypt, on any port: its certificate exchange, and the first bytes of its encrypted messages.

An answer begins with a fixed number. A query begins with one that the resolver chose, which is learned from
its certificate, or from a query whose nonce an answer repeats.
"""

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import be16, be32, be64, mix, u8
from dohwatch_flows.decode.headers import TCP, Headers
from dohwatch_flows.plain_dns.events import DAY_S, add_to_pair, begin_event
from dohwatch_flows.plain_dns.lookups import store_name
from dohwatch_flows.plain_dns.message import Message, Type, label_span
from dohwatch_flows.plain_dns.state import DNSCRYPT_KEYS, DnsState
from dohwatch_flows.plain_dns.table import first_sight, has_seen

ANSWER_MAGIC = int.from_bytes(b"r6fnvWj8")
RELAY_MAGIC = -1  # eight bytes of 0xFF, before two of 0 and the resolver's address
CERTIFICATE_MAGIC = int.from_bytes(b"DNSC")
PROVIDER_LABEL = int.from_bytes(b"dnscrypt"), int.from_bytes(b"ypt-cert")
PROVIDER_LABEL_BYTES = len("dnscrypt-cert")
CERTIFICATE_BYTES = 124
CLIENT_MAGIC_AT = 104  # in a certificate
QUERY_NONCE_AT = 40
MIN_MESSAGE_BYTES = 48
MAX_SEGMENT_BYTES = 1200  # longer ones are mostly downloads, whose bytes the meter need not load
PADDING_BLOCK = 64


@compiled
def _magic_key(magic: int, server_low: int) -> int:
    return mix(mix(0, magic), server_low)


@compiled
def may_be_encrypted(dns: DnsState, data: Bytes, headers: Headers) -> bool:
    """A test that is cheap enough for every packet. Sizes vary at random, so it does not branch on them."""
    size, tcp = headers.end - headers.at, headers.protocol == TCP
    fits = (size >= MIN_MESSAGE_BYTES) & ((size <= MAX_SEGMENT_BYTES) | (not tcp))
    # Where the size does not fit, a byte of the header is read instead.
    first = u8(data, min(headers.at, headers.end) - 1 + fits * (1 + 2 * tcp))
    starts_right = (first == ANSWER_MAGIC >> 56) | (first == 0xFF) | dns.control.dnscrypt_seen
    return fits & (starts_right | (_has_query_length(headers) & (not tcp)))


@compiled
def _has_query_length(headers: Headers) -> bool:
    """Clients pad either the whole query or its plain text, which leaves 4 bytes over."""
    return (headers.wire_end - headers.at) & (PADDING_BLOCK - 1) & ~4 == 0


@compiled
def add_encrypted(dns: DnsState, data: Bytes, headers: Headers, ts_us: int) -> bool:
    """Count the packet and return true, if it begins an encrypted query or answer."""
    tcp = headers.protocol == TCP
    at = headers.at + 2 if tcp else headers.at
    if at + MIN_MESSAGE_BYTES > headers.end:
        return False
    magic = be64(data, at)
    if magic == ANSWER_MAGIC:
        _add_answer(dns, data, headers, at, ts_us)
        return True
    known = dns.control.dnscrypt_seen and has_seen(
        dns.client_magics, _magic_key(magic, headers.destination_low)
    )
    if known or (magic == RELAY_MAGIC and _names_a_resolver(data, at + 8)):
        begin_event(dns, headers, True, ts_us)
        add_to_pair(dns, True)
        return True
    if not tcp and _has_query_length(headers):
        nonce = be64(data, at + QUERY_NONCE_AT)
        query = dns.encrypted_queries[mix(0, nonce) & DNSCRYPT_KEYS - 1]
        query.nonce, query.bytes = nonce, headers.bytes
        query.magic_key = _magic_key(magic, headers.destination_low)
    return False


@compiled
def _names_a_resolver(data: Bytes, at: int) -> bool:
    """Anonymized DNSCrypt tells its relay a public IPv6 address, or an IPv4 address in IPv6's form."""
    ipv4 = be64(data, at + 2) == 0 and be32(data, at + 10) == 0xFFFF
    return be16(data, at) == 0 and (ipv4 or be16(data, at + 2) >> 12 == 2) and be16(data, at + 18) != 0


@compiled
def _add_answer(dns: DnsState, data: Bytes, headers: Headers, at: int, ts_us: int) -> None:
    begin_event(dns, headers, False, ts_us)
    traffic = dns.pairs[add_to_pair(dns, True)].traffic
    nonce = be64(data, at + 8)
    query = dns.encrypted_queries[mix(0, nonce) & DNSCRYPT_KEYS - 1]
    if query.bytes and query.nonce == nonce:
        _learn_magic(dns, query.magic_key)
        traffic.queries += 1
        traffic.packets += 1
        traffic.bytes_up += query.bytes
        query.bytes = 0


@compiled
def _learn_magic(dns: DnsState, magic_key: int) -> None:
    first_sight(dns.client_magics, magic_key)
    dns.control.dnscrypt_seen = True


@compiled
def asks_for_certificate(message: Message) -> bool:
    """As in `2.dnscrypt-cert.example.org`."""
    if message.type != Type.TXT or message.name.labels < 3:
        return False
    text = message.name.data[:]
    at, end = label_span(message.name, 1)
    return end - at == PROVIDER_LABEL_BYTES and (be64(text, at), be64(text, end - 8)) == PROVIDER_LABEL


@compiled
def read_certificates(dns: DnsState, data: Bytes) -> bool:
    """Whether the answer in hand holds any."""
    message, found = dns.message, False
    for index in range(message.answers):
        record = message.records[index]
        at = record.at + 1
        if (
            record.type == Type.TXT
            and record.size > CERTIFICATE_BYTES
            and be32(data, at) == CERTIFICATE_MAGIC
        ):
            _learn_magic(dns, _magic_key(be64(data, at + CLIENT_MAGIC_AT), dns.event.ends.server[1]))
            found = True
    return found


@compiled
def add_certificate_message(dns: DnsState) -> None:
    dns.pairs[add_to_pair(dns, True)].provider = store_name(dns, 30 * DAY_S)

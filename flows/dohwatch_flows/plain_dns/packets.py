"""What the meter's packet loop calls."""

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import be16, be32, u8
from dohwatch_flows.coverage import Kind
from dohwatch_flows.decode.headers import TCP, Headers
from dohwatch_flows.plain_dns.dnscrypt import add_encrypted, asks_for_certificate, may_be_encrypted
from dohwatch_flows.plain_dns.events import DNS_PORT, begin_event, host_key
from dohwatch_flows.plain_dns.exchanges import add_message
from dohwatch_flows.plain_dns.lookups import NO_LOOKUP, note_connection
from dohwatch_flows.plain_dns.message import HEADER_BYTES, RECURSION_DESIRED, RESPONSE, Form, parse
from dohwatch_flows.plain_dns.state import BATCH_BYTES, BATCH_MESSAGES, DnsState
from dohwatch_flows.plain_dns.streams import NOT_DNS, Content, add_segment, claim_stream, is_encrypted_stream

__all__ = ["NOT_DNS", "NO_LOOKUP", "add_dns_packet", "dns_output_is_full", "find_lookup", "is_on_dns_port"]

# NetBIOS, mDNS and LLMNR have DNS's format, and ask the neighbours rather than a resolver.
NETBIOS_PORT, MDNS_PORT, LLMNR_PORT = 137, 5353, 5355
INTERNET_CLASS = 1
QUIC_LONG_HEADER = 0xC0
QUIC_VERSIONS = (1, 0x6B3343CF)
QUIC_VERSION_PREFIXES = (0xFF00, 0xFACE, int.from_bytes(b"Q0"), int.from_bytes(b"T0"))


@compiled
def is_on_dns_port(headers: Headers) -> bool:
    return headers.source_port == DNS_PORT or headers.destination_port == DNS_PORT


@compiled
def add_dns_packet(dns: DnsState, data: Bytes, headers: Headers, ts_us: int) -> int:
    """The `Kind` to count the packet under, or `NOT_DNS` if the flow table is to have it."""
    if may_be_encrypted(dns, data, headers) and add_encrypted(dns, data, headers, ts_us):
        return Kind.DNSCRYPT.value
    on_dns_port = is_on_dns_port(headers)
    if headers.protocol == TCP:
        return _add_segment(dns, data, headers, ts_us) if on_dns_port else NOT_DNS
    if on_dns_port or (headers.at + HEADER_BYTES < headers.end and be16(data, headers.at + 4) == 1):
        return _add_datagram(dns, data, headers, on_dns_port, ts_us)
    return NOT_DNS


@compiled
def _add_segment(dns: DnsState, data: Bytes, headers: Headers, ts_us: int) -> int:
    begin_event(dns, headers, headers.destination_port == DNS_PORT, ts_us)
    return add_segment(dns, data, headers)


@compiled
def _add_datagram(dns: DnsState, data: Bytes, headers: Headers, on_dns_port: bool, ts_us: int) -> int:
    message = dns.message
    parse(message, data, headers.at, max(headers.at, headers.end), max(headers.at, headers.wire_end))
    if not on_dns_port and not _is_dns_on_another_port(dns, headers):
        return NOT_DNS
    from_client = not message.flags & RESPONSE
    if on_dns_port and headers.source_port != headers.destination_port:
        to_dns_port = headers.destination_port == DNS_PORT
        # Old resolvers ask from port 53, also of servers on other ports.
        from_client = to_dns_port or (from_client and message.form == Form.WHOLE)
    begin_event(dns, headers, from_client, ts_us)
    if message.form != Form.WHOLE:
        if _begins_quic(data, headers):
            dns.streams[claim_stream(dns)].content = Content.ENCRYPTED
        if is_encrypted_stream(dns):
            claim_stream(dns)
            return NOT_DNS
    kind = add_message(dns, data)
    return NOT_DNS if message.form == Form.UNREADABLE else kind


@compiled
def _is_dns_on_another_port(dns: DnsState, headers: Headers) -> bool:
    message, ports = dns.message, (headers.source_port, headers.destination_port)
    if message.form != Form.WHOLE or message.record_class != INTERNET_CLASS or not message.name.labels:
        return False
    if NETBIOS_PORT in ports or LLMNR_PORT in ports:
        return False
    if MDNS_PORT not in ports or asks_for_certificate(message):
        return True
    # Some resolvers listen on mDNS's port. Their clients ask for recursion, from a port of their own.
    multicast = headers.destination_low >> 28 == 0xFFFFE or headers.destination_high >> 56 == -1
    return ports[0] != ports[1] and message.flags & RECURSION_DESIRED != 0 and not multicast


@compiled
def _begins_quic(data: Bytes, headers: Headers) -> bool:
    if headers.at + 5 > headers.end or u8(data, headers.at) < QUIC_LONG_HEADER:
        return False
    return be32(data, headers.at + 1) in QUIC_VERSIONS or be16(data, headers.at + 1) in QUIC_VERSION_PREFIXES


@compiled
def dns_output_is_full(dns: DnsState) -> bool:
    return dns.control.queued >= BATCH_MESSAGES or dns.control.queued_bytes >= BATCH_BYTES


@compiled
def find_lookup(dns: DnsState, headers: Headers, sender_is_client: bool, ts_us: int) -> int:
    """For a flow's first packet: a number for the look-up that gave its client the server's address."""
    if not dns.lookup_table.usage.rows:
        return NO_LOOKUP
    source = headers.source_high, headers.source_low
    destination = headers.destination_high, headers.destination_low
    client, server = (source, destination) if sender_is_client else (destination, source)
    client_key = host_key(dns.control, client[0], client[1], headers.vlan, headers.tunnel)
    return note_connection(dns, client_key, server[0], server[1], ts_us)

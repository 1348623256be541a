"""What becomes of each parsed message, whether UDP or TCP brought it."""

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import copy, mix
from dohwatch_flows.coverage import Kind
from dohwatch_flows.plain_dns.dnscrypt import add_certificate_message, asks_for_certificate, read_certificates
from dohwatch_flows.plain_dns.events import DNS_PORT, add_to_pair, has_pair, set_network, socket_key
from dohwatch_flows.plain_dns.lookups import NO_LOOKUP, prefetch_lookups, remember_addresses
from dohwatch_flows.plain_dns.message import Form, Type
from dohwatch_flows.plain_dns.screening import needs_scoring
from dohwatch_flows.plain_dns.state import OPEN_QUERIES, DnsState


@compiled
def add_message(dns: DnsState, data: Bytes) -> int:
    """For `dns.message` and `dns.event`. Returns the `Kind` of its packet."""
    control, message, event = dns.control, dns.message, dns.event
    control.messages += 1
    control.cut += message.form == Form.CUT
    control.malformed += message.form >= Form.MALFORMED
    event.not_dns = message.form == Form.UNREADABLE
    if event.not_dns:
        if not has_pair(dns, True):
            _queue(dns, data)
        return Kind.PLAIN_DNS.value
    _join_query_and_answer(dns)
    name = NO_LOOKUP if event.from_client else prefetch_lookups(dns, data)
    kind = _add_to_resolver(dns, data)
    scored = needs_scoring(dns, data)
    event.connected = name != NO_LOOKUP and remember_addresses(dns, data, name)
    if scored:
        _queue(dns, data)
    return kind


@compiled
def _add_to_resolver(dns: DnsState, data: Bytes) -> int:
    message, event = dns.message, dns.event
    asks = asks_for_certificate(message)
    gives = message.type == Type.TXT and not event.from_client and read_certificates(dns, data)
    if gives or (asks and event.ends.server_port != DNS_PORT):
        add_certificate_message(dns)
        return Kind.DNSCRYPT.value
    # Any resolver on port 53 may be asked for such a name, so there only its answer is counted.
    if not (asks and event.from_client):
        add_to_pair(dns, False)
    return Kind.PLAIN_DNS.value


@compiled
def _join_query_and_answer(dns: DnsState) -> None:
    event, ends = dns.event, dns.event.ends
    event.exchange_key = mix(socket_key(dns), dns.message.id)
    query = dns.open_queries[event.exchange_key & OPEN_QUERIES - 1]
    if event.from_client:
        query.key, query.vlan, query.tunnel = event.exchange_key, ends.vlan, ends.tunnel
        return
    moved = query.key == event.exchange_key and (query.vlan != ends.vlan or query.tunnel != ends.tunnel)
    if moved and not has_pair(dns, False):
        set_network(dns, query.vlan, query.tunnel)


@compiled
def _queue(dns: DnsState, data: Bytes) -> None:
    control, message, event = dns.control, dns.message, dns.event
    event.start = control.queued_bytes
    event.end = event.start + message.end - message.start
    event.wire_end = event.start + message.unread_at + message.unread - message.start
    if control.queued == len(dns.queue) or event.end > len(dns.queue_bytes):
        control.unqueued += 1
        return
    copy(dns.queue_bytes, event.start, data, message.start, event.end - event.start)
    dns.queue[control.queued] = event
    control.queued += 1
    control.queued_bytes = event.end

"""What becomes of each parsed message, whether UDP or TCP brought it."""

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import copy, mix
from dohwatch_flows.coverage import Kind
from dohwatch_flows.plain_dns.dnscrypt import add_certificate_message, asks_for_certificate, read_certificates
from dohwatch_flows.plain_dns.events import DNS_PORT, add_to_pair, has_pair, set_network, socket_key
from dohwatch_flows.plain_dns.lookups import remember_addresses
from dohwatch_flows.plain_dns.message import Form, Type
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
    if _is_certificate_exchange(dns, data):
        add_certificate_message(dns)
        kind = Kind.DNSCRYPT.value
    else:
        add_to_pair(dns, False)
        kind = Kind.PLAIN_DNS.value
    event.connected = not event.from_client and remember_addresses(dns, data)
    _queue(dns, data)
    return kind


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


@compiled
def _is_certificate_exchange(dns: DnsState, data: Bytes) -> bool:
    """Any resolver on port 53 may be asked for such a name, so there it takes a certificate to tell."""
    message = dns.message
    if message.type != Type.TXT:
        return False
    if not dns.event.from_client and read_certificates(dns, data):
        return True
    return dns.event.ends.server_port != DNS_PORT and asks_for_certificate(message)

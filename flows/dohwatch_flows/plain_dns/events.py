"""Who sent the message in hand to whom, and adding it to the totals of a client and its resolver."""

from dohwatch_common.native import compiled
from dohwatch_common.native.octets import copy, mix, u8
from dohwatch_flows.decode.headers import TCP, Headers
from dohwatch_flows.packets import SECOND_US
from dohwatch_flows.plain_dns.message import Name
from dohwatch_flows.plain_dns.state import DnsControl, DnsState, Ends, Event, Text, Traffic
from dohwatch_flows.plain_dns.table import ABSENT, claim_row, find_row

DNS_PORT = 53
HOUR_S = 3600
DAY_S = 24 * HOUR_S
MAX_REORDERING_US = 60 * SECOND_US
MAX_CLOCK_STEP_US = 7 * DAY_S * SECOND_US
UNTIMED_STEP_US = SECOND_US // 10  # for each message of a capture whose timestamps are zero
MAX_CLOCK_S = 1 << 30


@compiled
def begin_event(dns: DnsState, headers: Headers, from_client: bool, ts_us: int) -> None:
    event, ends = dns.event, dns.event.ends
    event.from_client, event.ts_us = from_client, ts_us
    event.packets, event.bytes = headers.packets, headers.bytes
    sender, receiver = (ends.client, ends.server) if from_client else (ends.server, ends.client)
    sender[0], sender[1] = headers.source_high, headers.source_low
    receiver[0], receiver[1] = headers.destination_high, headers.destination_low
    ends.client_port = headers.source_port if from_client else headers.destination_port
    ends.server_port = headers.destination_port if from_client else headers.source_port
    ends.tcp = headers.protocol == TCP
    set_network(dns, headers.vlan, headers.tunnel)
    _advance_clock(dns, ts_us)


@compiled
def _advance_clock(dns: DnsState, ts_us: int) -> None:
    control, event = dns.control, dns.event
    step_us = ts_us - control.last_us if ts_us else UNTIMED_STEP_US
    if not -MAX_REORDERING_US < step_us <= 0:
        control.last_us = ts_us
        event.clock_us += min(abs(step_us), MAX_CLOCK_STEP_US)
        event.now_s = min(event.clock_us // SECOND_US, MAX_CLOCK_S)


@compiled
def host_key(control: DnsControl, high: int, low: int, vlan: int, tunnel: int) -> int:
    return mix(mix(mix(control.seed, high), low), tunnel << 16 | vlan)


@compiled
def set_network(dns: DnsState, vlan: int, tunnel: int) -> None:
    ends = dns.event.ends
    ends.vlan, ends.tunnel = vlan, tunnel
    dns.event.client_key = host_key(dns.control, ends.client[0], ends.client[1], vlan, tunnel)


@compiled
def with_server(key: int, ends: Ends) -> int:
    return mix(mix(key, ends.server[0]), ends.server[1])


@compiled
def socket_key(dns: DnsState) -> int:
    """The same for both directions, even where they use different VLANs or tunnels."""
    ends = dns.event.ends
    key = mix(mix(dns.control.capture_seed, ends.client[0]), ends.client[1])
    return mix(with_server(key, ends), ends.client_port << 1 | ends.tcp)


@compiled
def _pair_key(event: Event, dnscrypt: bool) -> int:
    return with_server(event.client_key + dnscrypt, event.ends)


@compiled
def has_pair(dns: DnsState, dnscrypt: bool) -> bool:
    return find_row(dns.pair_table, _pair_key(dns.event, dnscrypt)) != ABSENT


@compiled
def add_to_pair(dns: DnsState, dnscrypt: bool) -> int:
    """Returns the pair's row."""
    keep_s = 30 * DAY_S if dnscrypt else DAY_S
    row, is_new = claim_row(dns.pair_table, _pair_key(dns.event, dnscrypt), dns.event.now_s, keep_s)
    pair = dns.pairs[row]
    if is_new:
        start_traffic(pair.traffic, dns.event)
        pair.dnscrypt, pair.provider = dnscrypt, 0
    add_traffic(pair.traffic, dns.event)
    return row


@compiled
def start_traffic(traffic: Traffic, event: Event) -> None:
    traffic.ends = event.ends
    traffic.first_us = traffic.last_us = event.ts_us
    traffic.queries = traffic.answers = traffic.packets = traffic.bytes_up = traffic.bytes_down = 0


@compiled
def add_traffic(traffic: Traffic, event: Event) -> None:
    traffic.first_us = min(traffic.first_us, event.ts_us)
    traffic.last_us = max(traffic.last_us, event.ts_us)
    traffic.packets += event.packets
    traffic.changed = True
    if event.from_client:
        traffic.queries += 1
        traffic.bytes_up += event.bytes
    else:
        traffic.answers += 1
        traffic.bytes_down += event.bytes


@compiled
def keep_text(text: Text, name: Name, first_label: int) -> None:
    start = u8(name.starts[:], first_label)
    text.size = name.size - start
    copy(text.data[:], 0, name.data[:], start, name.size - start)

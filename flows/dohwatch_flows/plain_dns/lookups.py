"""Which addresses each client was given, for which name, and when."""

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import mix, u8
from dohwatch_flows.packets import SECOND_US
from dohwatch_flows.plain_dns.events import DAY_S, HOUR_S, keep_text
from dohwatch_flows.plain_dns.message import address_of, is_address
from dohwatch_flows.plain_dns.state import MAX_NAMES, DnsState
from dohwatch_flows.plain_dns.table import ABSENT, FNV_PRIME, claim_row, find_row, prefetch_slots

NO_LOOKUP = 0
MAX_ADDRESSES = 32  # of one answer
# Programs go on using an address long after its time to live.
REMEMBER_US = DAY_S * SECOND_US
KEEP_S = 60  # most connections follow their look-up at once
ROW_MASK = MAX_NAMES - 1


@compiled
def _lookup_key(dns: DnsState, client_key: int, high: int, low: int) -> int:
    return mix(mix(client_key ^ dns.control.capture_seed, high), low)


@compiled
def store_name(dns: DnsState, keep_s: int) -> int:
    """Keep the name in hand, and return its number."""
    return _store_numbered_name(dns, _name_number(dns), keep_s)


@compiled
def _name_number(dns: DnsState) -> int:
    """That of the name in hand, with the bits for its row left clear."""
    name, digest = dns.message.name, dns.control.seed
    for at in range(name.size):
        digest = (digest ^ u8(name.data[:], at)) * FNV_PRIME
    return mix(digest, 0) & 0x3FFFFFFFFFFFFFFF & ~ROW_MASK | MAX_NAMES


@compiled
def _store_numbered_name(dns: DnsState, number_without_row: int, keep_s: int) -> int:
    row, is_new = claim_row(dns.name_table, _name_key(number_without_row), dns.event.now_s, keep_s)
    if is_new:
        dns.names[row].number = number_without_row | row
        keep_text(dns.names[row].text, dns.message.name, 0)
    return number_without_row | row


@compiled
def _name_key(number: int) -> int:
    return mix(0, number & ~ROW_MASK)


@compiled
def prefetch_lookups(dns: DnsState, data: Bytes) -> int:
    """Ask for the slots of an answer's name and addresses, so that the waits for them overlap.

    Returns the name's number for `remember_addresses`, or `NO_LOOKUP` if the answer has no address.
    """
    message, number = dns.message, NO_LOOKUP
    for index in range(min(message.answers, MAX_ADDRESSES)):
        if is_address(message.records[index]):
            high, low = address_of(message.records[index], data)
            prefetch_slots(dns.lookup_table, _lookup_key(dns, dns.event.client_key, high, low))
            if number == NO_LOOKUP:
                number = _name_number(dns)
                prefetch_slots(dns.name_table, _name_key(number))
    return number


@compiled
def remember_addresses(dns: DnsState, data: Bytes, number: int) -> bool:
    """From the answer in hand. Returns whether the client has ever connected to one of them."""
    message, event = dns.message, dns.event
    name, connected = _store_numbered_name(dns, number, KEEP_S), False
    for index in range(min(message.answers, MAX_ADDRESSES)):
        if not is_address(message.records[index]):
            continue
        high, low = address_of(message.records[index], data)
        key = _lookup_key(dns, event.client_key, high, low)
        row, is_new = claim_row(dns.lookup_table, key, event.now_s, KEEP_S)
        lookup = dns.lookups[row]
        lookup.name, lookup.ts_us = name, event.ts_us
        if is_new:  # a new row is only written, so nothing waits for it to come from memory
            lookup.connected = False
        else:
            connected |= lookup.connected
    return connected


@compiled
def prefetch_connection(dns: DnsState, client_key: int, high: int, low: int) -> None:
    """Ask for the slots that `note_connection` will read."""
    prefetch_slots(dns.lookup_table, _lookup_key(dns, client_key, high, low))


@compiled
def note_connection(dns: DnsState, client_key: int, high: int, low: int, ts_us: int) -> int:
    """The number of the name for which the client was given this address, or `NO_LOOKUP`."""
    key, now_s = _lookup_key(dns, client_key, high, low), dns.event.now_s
    row = find_row(dns.lookup_table, key)
    if row == ABSENT or abs(ts_us - dns.lookups[row].ts_us) > REMEMBER_US:
        return NO_LOOKUP
    lookup = dns.lookups[row]
    lookup.connected = True
    if dns.names[lookup.name & ROW_MASK].number == lookup.name:
        # The name is wanted when the connection ends, so it must outlast those that nobody connected to.
        claim_row(dns.name_table, _name_key(lookup.name), now_s, HOUR_S)
    return lookup.name

"""Which packets are wanted, by their addresses, their port and the names in their DNS messages."""

import re
from collections.abc import Sequence
from enum import IntEnum
from ipaddress import IPv4Network, IPv6Network
from typing import Annotated, NamedTuple

import numpy as np

from dohwatch_common.native import Bytes, Int32, Rows, Struct, compiled, rows
from dohwatch_common.native.octets import be16, mix, u8
from dohwatch_flows.addresses import packed
from dohwatch_flows.decode.headers import TCP, Headers
from dohwatch_flows.plain_dns.events import DNS_PORT
from dohwatch_flows.plain_dns.message import HEADER_BYTES, MAX_NAME_BYTES, RESPONSE, Message, Name, parse
from dohwatch_flows.plain_dns.scoring.encoding import lower
from dohwatch_flows.plain_dns.streams import LENGTH_BYTES
from dohwatch_flows.plain_dns.table import first_sight, has_seen

Network = IPv4Network | IPv6Network

ANY_PORT = -1
OPEN_QUERIES = 1 << 16
_ESCAPE = re.compile(rb"\\x([0-9a-f]{2})")


class Pattern(NamedTuple):
    """The packets between a client and a server, in both directions. Every part that is given must match."""

    client: Network
    server: Network | None = None
    server_port: int | None = None
    domain: str | None = None  # only DNS messages about this name or one below it, as reports write it


class Match(IntEnum):
    """A stronger match has a higher number."""

    NONE = 0
    POSSIBLE = 1  # DNS over TCP, whose connection is wanted if another of its segments says so
    CONNECTION = 2  # the segment that says so
    PACKET = 3


class Range(Struct):
    """An address is two big-endian halves."""

    first: Annotated[Rows[int], 2]
    mask: Annotated[Rows[int], 2]


class PatternRow(Struct):
    client: Range
    server: Range
    server_port: int
    domain_size: int
    domain: Annotated[Bytes, MAX_NAME_BYTES]  # in DNS's own form, in lower case


class DnsReading(Struct):
    message: Message
    queries: Annotated[Rows[Int32], OPEN_QUERIES]  # the wanted ones, for answers that repeat no question


def pattern_rows(patterns: Sequence[Pattern]) -> Rows[PatternRow]:
    table = rows(PatternRow, len(patterns))
    for index, pattern in enumerate(patterns):
        row, domain = table[index], _wire_name(pattern.domain) if pattern.domain else b""
        _set_range(row.client, pattern.client)
        if pattern.server:
            _set_range(row.server, pattern.server)
        row.server_port = ANY_PORT if pattern.server_port is None else pattern.server_port
        row.domain_size = len(domain)
        row.domain[: len(domain)] = list(domain)
    return table


def _set_range(target: Range, network: Network) -> None:
    mask = network.netmask.packed.rjust(16, b"\xff")
    target.first = np.frombuffer(packed(str(network.network_address)), ">i8")
    target.mask = np.frombuffer(mask, ">i8")


def _wire_name(text: str) -> bytes:
    """The reverse of `plain_dns.traffic.name_text`."""
    escaped = text.encode(errors="replace").split(b".")
    labels = [_ESCAPE.sub(lambda found: bytes.fromhex(found[1].decode()), label) for label in escaped]
    return b"".join(bytes([min(len(label), 0xFF)]) + label.lower() for label in labels)[:MAX_NAME_BYTES]


@compiled
def flow_key(headers: Headers) -> int:
    """A hash of the protocol, the addresses and the ports, which is the same in both directions."""
    source = mix(mix(mix(0, headers.source_port), headers.source_high), headers.source_low)
    destination = mix(
        mix(mix(0, headers.destination_port), headers.destination_high), headers.destination_low
    )
    return mix(source + destination, headers.protocol)


@compiled
def best_match(
    patterns: Rows[PatternRow], dns: DnsReading, data: Bytes, headers: Headers, has_ports: bool
) -> int:
    best = Match.NONE.value
    if not (headers.source_low | headers.source_high | headers.destination_low | headers.destination_high):
        return best  # not IP
    for index in range(len(patterns)):
        pattern = patterns[index]
        for from_client in (True, False):
            if not _joins(pattern, headers, from_client, has_ports):
                continue
            if not pattern.domain_size:
                return Match.PACKET.value
            if has_ports:
                best = max(best, _match_dns(pattern, dns, data, headers, from_client).value)
    return best


@compiled
def _holds(addresses: Range, headers: Headers, source: bool) -> bool:
    high = headers.source_high if source else headers.destination_high
    low = headers.source_low if source else headers.destination_low
    return low & addresses.mask[1] == addresses.first[1] and high & addresses.mask[0] == addresses.first[0]


@compiled
def _joins(pattern: PatternRow, headers: Headers, from_client: bool, has_ports: bool) -> bool:
    if not (
        _holds(pattern.client, headers, from_client) and _holds(pattern.server, headers, not from_client)
    ):
        return False
    port = headers.destination_port if from_client else headers.source_port
    return pattern.server_port == ANY_PORT or (has_ports and port == pattern.server_port)


@compiled
def _match_dns(
    pattern: PatternRow, dns: DnsReading, data: Bytes, headers: Headers, from_client: bool
) -> Match:
    server_port = headers.destination_port if from_client else headers.source_port
    if headers.protocol == TCP:
        return _match_segment(pattern, dns.message, data, headers) if server_port == DNS_PORT else Match.NONE
    message = dns.message
    if headers.at + HEADER_BYTES > headers.end:
        return Match.NONE
    parse(message, data, headers.at, headers.end, headers.wire_end)
    # A forwarder is also a server, and what it is asked is not its own traffic.
    if server_port != DNS_PORT and (message.flags & RESPONSE != 0) == from_client:
        return Match.NONE
    exchange = mix(flow_key(headers), message.id)
    if message.has_name and _is_under(message.name, pattern):
        first_sight(dns.queries, exchange)
        return Match.PACKET
    without_question = be16(data, headers.at + 4) == 0
    return Match.PACKET if without_question and has_seen(dns.queries, exchange) else Match.NONE


@compiled
def _match_segment(pattern: PatternRow, message: Message, data: Bytes, headers: Headers) -> Match:
    """Some clients send a message's length by itself, so a segment may begin with a length or a message."""
    at, end = headers.at, headers.end
    if at < end and _asks_about(pattern, message, data, at, end):
        return Match.CONNECTION
    while at + LENGTH_BYTES + HEADER_BYTES < end:
        if _asks_about(pattern, message, data, at + LENGTH_BYTES, end):
            return Match.CONNECTION
        at += LENGTH_BYTES + be16(data, at)
    return Match.POSSIBLE


@compiled
def _asks_about(pattern: PatternRow, message: Message, data: Bytes, at: int, end: int) -> bool:
    parse(message, data, at, end, end)
    return message.has_name and _is_under(message.name, pattern)


@compiled
def _is_under(name: Name, pattern: PatternRow) -> bool:
    start, at_label = name.size - pattern.domain_size, False
    for index in range(name.labels):
        at_label |= u8(name.starts[:], index) == start
    if not at_label:
        return False
    for index in range(pattern.domain_size):
        if lower(u8(name.data[:], start + index)) != u8(pattern.domain[:], index):
            return False
    return True

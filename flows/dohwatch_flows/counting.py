"""Counting packets by what they carry, in compiled code. `coverage` is how the counts are read."""

from enum import IntEnum
from typing import Annotated

from dohwatch_common.native import Rows, Struct, compiled
from dohwatch_flows.coverage import Kind, Largest
from dohwatch_flows.decode.headers import TCP, UDP, Headers
from dohwatch_flows.decode.link import EtherType

NUMBERS = 1 << 16  # of link types, EtherTypes or ports


class Field(IntEnum):
    """The header field by which unexamined packets are tallied."""

    LINK = 0
    ETHERTYPE = 1
    IP_PROTOCOL = 2
    TCP_PORT = 3
    UDP_PORT = 4


_LABELS = {
    Field.LINK: "link type {}",
    Field.ETHERTYPE: "EtherType {:#06x}",
    Field.IP_PROTOCOL: "IP protocol {}",
    Field.TCP_PORT: "TCP port {}",
    Field.UDP_PORT: "UDP port {}",
}


class Counts(Struct):
    packets: Annotated[Rows[int], len(Kind)]
    bytes: Annotated[Rows[int], len(Kind)]
    largest: int  # an index into `unexamined`
    unexamined: Annotated[Rows[int], len(Field) * NUMBERS]


def largest_unexamined(counts: Counts) -> Largest | None:
    field, number = divmod(int(counts.largest), NUMBERS)
    packets = int(counts.unexamined[counts.largest])
    return Largest(_LABELS[Field(field)].format(number), packets) if packets else None


@compiled
def count(counts: Counts, kind: int, packets: int, size: int) -> None:
    counts.packets[kind] += packets
    counts.bytes[kind] += size


@compiled
def count_flow(counts: Counts, kind: int, protocol: int, server_port: int, packets: int, size: int) -> None:
    count(counts, kind, packets, size)
    if kind > Kind.DNSCRYPT:
        _tally(counts, Field.UDP_PORT if protocol == UDP else Field.TCP_PORT, server_port, packets)


@compiled
def count_undecoded(counts: Counts, headers: Headers) -> None:
    """Count a packet that belongs to no flow."""
    kind, packets = headers.kind, headers.packets
    count(counts, kind, packets, headers.bytes)
    of_link = kind in (Kind.NON_IP, Kind.ENCRYPTED_LINK)
    if headers.protocol == UDP and kind < Kind.NON_IP:
        _tally(counts, Field.UDP_PORT, min(headers.source_port, headers.destination_port), packets)
    elif of_link and headers.ethertype > EtherType.LONGEST_FRAME:
        _tally(counts, Field.ETHERTYPE, headers.ethertype, packets)
    elif of_link or kind == Kind.UNKNOWN_LINK or headers.protocol in (0, TCP, UDP):
        _tally(counts, Field.LINK, headers.link, packets)
    else:
        _tally(counts, Field.IP_PROTOCOL, headers.protocol, packets)


@compiled
def _tally(counts: Counts, field: Field, number: int, packets: int) -> None:
    index = field.value * NUMBERS + number % NUMBERS
    counts.unexamined[index] += packets
    if counts.unexamined[index] > counts.unexamined[counts.largest]:
        counts.largest = index

"""What decoding knows of a packet. Each step reads one header, moves past it and names the next."""

from enum import IntEnum

from dohwatch_common.native import Struct, compiled
from dohwatch_common.native.octets import mix
from dohwatch_flows.coverage import Kind

TCP = 6
UDP = 17
REASSEMBLED = -1


class Layer(IntEnum):
    COUNTED = 0  # nothing to follow, for the reason in `Headers.kind`
    PAYLOAD = 1  # of TCP or UDP
    FRAGMENT = 2
    ETHERNET = 3
    ETHERTYPE = 4
    LLC = 5
    WIFI = 6
    PPPOE = 7
    PPP = 8
    MPLS = 9
    IP = 10
    IP_PROTOCOL = 11


class Headers(Struct):
    at: int  # the next unread byte; in the end, the payload
    end: int  # of what was captured
    wire_end: int  # where the packet would end, had it been captured whole
    payload_at: int  # of the innermost IP packet or UDP datagram, or else the frame's start
    ip_at: int  # the innermost IP header, or `REASSEMBLED` if it is not in the same buffer as the payload
    transport_at: int  # the TCP or UDP header
    kind: int
    packets: int  # more than one for a packet that came in fragments
    bytes: int
    link: int
    ethertype: int
    protocol: int
    # Addresses are two big-endian halves, IPv4 as ::ffff:a.b.c.d.
    source_high: int
    source_low: int
    destination_high: int
    destination_low: int
    source_port: int
    destination_port: int
    sequence: int
    acknowledged: int
    tcp_flags: int
    fragment_id: int
    fragment_offset: int
    more_fragments: bool
    depth: int  # how many unknown wrappers were around the packet
    vlan: int
    tunnel: int
    scope: int  # a hash of every VLAN and tunnel around the packet


@compiled
def counted(headers: Headers, kind: Kind) -> Layer:
    headers.kind = kind
    return Layer.COUNTED


@compiled
def lacks(headers: Headers, count: int) -> bool:
    """Whether fewer bytes than this are left. If so, the packet's kind says why."""
    if headers.at + count <= headers.end:
        return False
    headers.kind = Kind.MALFORMED if headers.at + count > headers.wire_end else Kind.CUT_HEADER
    return True


@compiled
def limit(headers: Headers, length: int) -> None:
    """Trust a header's own length field, which leaves out padding and trailers."""
    headers.wire_end = headers.at + length
    headers.end = min(headers.end, headers.wire_end)


@compiled
def enter_vlan(headers: Headers, tag: int) -> None:
    vlan = tag & 0xFFF
    if vlan:  # VLAN 0 only sets a priority
        headers.vlan = vlan
        headers.scope = mix(headers.scope, vlan)


@compiled
def enter_tunnel(headers: Headers, identifier: int) -> None:
    headers.tunnel = identifier or headers.tunnel
    # A sum is the same in both directions.
    ends = headers.source_high + headers.source_low + headers.destination_high + headers.destination_low
    headers.scope = mix(mix(headers.scope, ends), identifier)

"""IPv4, IPv6 and its extension headers, TCP and UDP."""

from enum import IntEnum

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import be16, be32, be64, u8
from dohwatch_flows.coverage import Kind
from dohwatch_flows.decode.headers import TCP, UDP, Headers, Layer, counted, enter_tunnel, lacks, limit
from dohwatch_flows.decode.tunnels import gre, udp_tunnel

IPV4_MAPPED = 0xFFFF << 32


class Protocol(IntEnum):
    HOP_BY_HOP = 0
    ICMP = 1
    IPV4 = 4
    IPV6 = 41
    ROUTING = 43
    FRAGMENT = 44
    GRE = 47
    ESP = 50
    AUTHENTICATION = 51
    ICMPV6 = 58
    DESTINATION_OPTIONS = 60
    MPLS = 137


@compiled
def ip(data: Bytes, headers: Headers) -> Layer:
    if lacks(headers, 20):
        return Layer.COUNTED
    headers.ip_at = headers.at
    version = u8(data, headers.at) >> 4
    if version == 4:
        return _ipv4(data, headers)
    return _ipv6(data, headers) if version == 6 else counted(headers, Kind.MALFORMED)


@compiled
def _ipv4(data: Bytes, headers: Headers) -> Layer:
    at = headers.at
    size, length = (u8(data, at) & 0xF) * 4, be16(data, at + 2)
    if size < 20 or 0 < length < size:
        return counted(headers, Kind.MALFORMED)
    if length:  # zero where the network card is left to cut the segments
        limit(headers, length)
    headers.protocol = u8(data, at + 9)
    headers.source_high = headers.destination_high = 0
    headers.source_low = IPV4_MAPPED | be32(data, at + 12)
    headers.destination_low = IPV4_MAPPED | be32(data, at + 16)
    headers.at += size
    fragment = be16(data, at + 6) & 0x3FFF
    if not fragment:
        return Layer.IP_PROTOCOL
    headers.fragment_id = headers.protocol << 16 | be16(data, at + 4)  # each protocol counts by itself
    headers.fragment_offset = (fragment & 0x1FFF) * 8
    headers.more_fragments = fragment & 0x2000 != 0
    return Layer.FRAGMENT


@compiled
def _ipv6(data: Bytes, headers: Headers) -> Layer:
    if lacks(headers, 40):
        return Layer.COUNTED
    at = headers.at
    length = be16(data, at + 4)
    if length:  # zero in a jumbogram
        limit(headers, 40 + length)
    headers.protocol = u8(data, at + 6)
    headers.source_high, headers.source_low = be64(data, at + 8), be64(data, at + 16)
    headers.destination_high, headers.destination_low = be64(data, at + 24), be64(data, at + 32)
    headers.at += 40
    return Layer.IP_PROTOCOL


@compiled
def ip_protocol(data: Bytes, headers: Headers) -> Layer:
    protocol, headers.payload_at = headers.protocol, headers.at
    if protocol == TCP:
        return _tcp(data, headers)
    if protocol == UDP:
        return _udp(data, headers)
    if protocol == Protocol.GRE:
        return gre(data, headers)
    if protocol in (Protocol.IPV4, Protocol.IPV6, Protocol.MPLS):
        enter_tunnel(headers, 0)
        return Layer.MPLS if protocol == Protocol.MPLS else Layer.IP
    if protocol in (
        Protocol.HOP_BY_HOP,
        Protocol.ROUTING,
        Protocol.FRAGMENT,
        Protocol.AUTHENTICATION,
        Protocol.DESTINATION_OPTIONS,
    ):
        return _extension(data, headers)
    return counted(headers, Kind.VPN if protocol == Protocol.ESP else Kind.OTHER_IP)


@compiled
def _extension(data: Bytes, headers: Headers) -> Layer:
    if lacks(headers, 8):
        return Layer.COUNTED
    at, extension = headers.at, headers.protocol
    headers.protocol = u8(data, at)
    if extension != Protocol.FRAGMENT:
        headers.at += 8 + u8(data, at + 1) * (4 if extension == Protocol.AUTHENTICATION else 8)
        return Layer.IP_PROTOCOL
    headers.at += 8
    headers.fragment_id = be32(data, at + 4)
    headers.fragment_offset = be16(data, at + 2) & 0xFFF8
    headers.more_fragments = u8(data, at + 3) & 1 != 0
    return Layer.FRAGMENT if headers.fragment_offset or headers.more_fragments else Layer.IP_PROTOCOL


@compiled
def _tcp(data: Bytes, headers: Headers) -> Layer:
    if lacks(headers, 14):  # as far as the flags
        return Layer.COUNTED
    at = headers.transport_at = headers.at
    headers.at += (u8(data, at + 12) >> 4) * 4
    if not at + 20 <= headers.at <= headers.wire_end:
        return counted(headers, Kind.MALFORMED)
    headers.source_port, headers.destination_port = be16(data, at), be16(data, at + 2)
    headers.sequence, headers.acknowledged = be32(data, at + 4), be32(data, at + 8)
    headers.tcp_flags = u8(data, at + 13)
    return Layer.PAYLOAD


@compiled
def _udp(data: Bytes, headers: Headers) -> Layer:
    if lacks(headers, 8):
        return Layer.COUNTED
    at = headers.transport_at = headers.at
    length = be16(data, at + 4)
    if 0 < length < 8:
        return counted(headers, Kind.MALFORMED)
    if 0 < length < headers.wire_end - at:
        limit(headers, length)
    headers.source_port, headers.destination_port = be16(data, at), be16(data, at + 2)
    headers.at = headers.payload_at = at + 8
    return udp_tunnel(data, headers)

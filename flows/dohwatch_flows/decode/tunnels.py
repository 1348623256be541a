"""Unencrypted tunnels: GRE and ERSPAN, and those that run over UDP."""

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import be16, be32, u8
from dohwatch_flows.decode.headers import Headers, Layer, enter_tunnel, lacks
from dohwatch_flows.decode.link import EtherType

GRE_CHECKSUM, GRE_KEY, GRE_SEQUENCE, GRE_ACKNOWLEDGMENT = 0x8000, 0x2000, 0x1000, 0x0080
GRE_VERSION = 0x7
ERSPAN_IP = 2
VXLAN_PORTS = (4789, 4790, 8472)
VXLAN_HAS_PROTOCOL, VXLAN_HAS_ID, VXLAN_HAS_GROUP = 0x04, 0x08, 0x80
VXLAN_ETHERNET = 3
GENEVE_PORT = 6081
GTP_PORT = 2152
GTP_USER_DATA = 0xFF


@compiled
def gre(data: Bytes, headers: Headers) -> Layer:
    if lacks(headers, 12):
        return Layer.COUNTED
    flags, headers.ethertype = be16(data, headers.at), be16(data, headers.at + 2)
    headers.at += 8 if flags & GRE_CHECKSUM else 4
    key = 0
    if flags & GRE_KEY:
        key = be32(data, headers.at)
        headers.at += 4
    if flags & GRE_SEQUENCE:
        headers.at += 4
    if flags & GRE_VERSION:  # PPTP, where half of the key is the packet's length
        key &= 0xFFFF
        headers.at += 4 if flags & GRE_ACKNOWLEDGMENT else 0
    elif headers.ethertype == EtherType.BRIDGED_ETHERNET:  # in NVGRE the last byte varies by flow
        key &= ~0xFF
    enter_tunnel(headers, key)
    if headers.ethertype == EtherType.ERSPAN_2:
        headers.at += 8 if flags & GRE_SEQUENCE else 0  # without a sequence number it is type I
        return Layer.ETHERNET
    if headers.ethertype == EtherType.ERSPAN_3:
        if lacks(headers, 12):
            return Layer.COUNTED
        frame_type = u8(data, headers.at + 10) >> 2 & 0x1F
        headers.at += 20 if u8(data, headers.at + 11) & 1 else 12
        return Layer.IP if frame_type == ERSPAN_IP else Layer.ETHERNET
    return Layer.ETHERTYPE


@compiled
def udp_tunnel(data: Bytes, headers: Headers) -> Layer:
    """The layer inside, if both the port and the header say that this datagram belongs to a tunnel."""
    at, port = headers.at, headers.destination_port
    if port < GTP_PORT or at + 12 > headers.end:
        return Layer.PAYLOAD
    flags = u8(data, at)
    if port in VXLAN_PORTS and flags & ~(VXLAN_HAS_PROTOCOL | VXLAN_HAS_GROUP) == VXLAN_HAS_ID:
        if u8(data, at + 7):  # reserved
            return Layer.PAYLOAD
        enter_tunnel(headers, be32(data, at + 4) >> 8)
        headers.at += 8
        bare_ip = flags & VXLAN_HAS_PROTOCOL and u8(data, at + 3) != VXLAN_ETHERNET
        return Layer.IP if bare_ip else Layer.ETHERNET
    if port == GENEVE_PORT and flags >> 6 == 0:
        headers.ethertype = be16(data, at + 2)
        if headers.ethertype in (EtherType.BRIDGED_ETHERNET, EtherType.IPV4, EtherType.IPV6):
            enter_tunnel(headers, be32(data, at + 4) >> 8)
            headers.at += 8 + flags * 4
            return Layer.ETHERTYPE
    if port == GTP_PORT and flags >> 4 == 3 and u8(data, at + 1) == GTP_USER_DATA:
        return _gtp(data, headers, flags)
    return Layer.PAYLOAD


@compiled
def _gtp(data: Bytes, headers: Headers, flags: int) -> Layer:
    enter_tunnel(headers, be32(data, headers.at + 4))
    headers.at += 12 if flags & 0x7 else 8
    # Each extension gives its length first and the type of the next one last.
    while flags & 0x4 and u8(data, headers.at - 1):
        if lacks(headers, 4):
            return Layer.COUNTED
        size = max(u8(data, headers.at), 1) * 4
        if lacks(headers, size):
            return Layer.COUNTED
        headers.at += size
    return Layer.IP

"""Link headers, and the tags between them and IP."""

from enum import IntEnum

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import be16, be32, le16, le32, mix, u8
from dohwatch_flows.coverage import Kind
from dohwatch_flows.decode.headers import Headers, Layer, counted, enter_tunnel, enter_vlan, lacks
from dohwatch_flows.packets import Link


class EtherType(IntEnum):
    LONGEST_FRAME = 1500  # up to here the field is a length, and LLC follows
    IPV4 = 0x0800
    BRIDGED_ETHERNET = 0x6558
    VLAN = 0x8100
    IPV6 = 0x86DD
    PPP = 0x880B
    MPLS = 0x8847
    MPLS_MULTICAST = 0x8848
    PPPOE = 0x8864
    PROVIDER_VLAN = 0x88A8
    ERSPAN_2 = 0x88BE
    ERSPAN_3 = 0x22EB
    MACSEC = 0x88E5
    CISCO_METADATA = 0x8909
    VN_TAG = 0x8926
    CISCO_TIMESTAMP = 0x8988
    OLD_PROVIDER_VLAN = 0x9100


IP_FAMILIES = (2, 10, 24, 28, 30)  # AF_INET, and AF_INET6 on Linux and on each BSD
NFLOG_PAYLOAD = 9
RADIOTAP_DEVICE = 803  # Linux's ARPHRD_ number for a wireless interface in monitor mode
CISCO_ADDRESSES = (0x0F, 0x8F)
SNAP_HEADER = 0xAAAA
PPP_ADDRESS_AND_CONTROL = 0xFF03
PPP_IPV4, PPP_IPV6, PPP_MPLS = 0x21, 0x57, 0x281
MPLS_FIRST_ORDINARY_LABEL = 16


@compiled
def link_layer(data: Bytes, headers: Headers, link: int) -> Layer:
    if link == Link.ETHERNET:
        return Layer.ETHERNET
    if link == Link.LINUX_COOKED:
        return _cooked(data, headers, 2, 14, 16)
    if link == Link.LINUX_COOKED_V2:
        return _cooked(data, headers, 8, 0, 20)
    if link in (Link.RAW, Link.IPV4, Link.IPV6, Link.RAW_BSD, Link.RAW_OPENBSD):
        return Layer.IP
    if link == Link.PPP_HDLC and not lacks(headers, 1) and u8(data, headers.at) in CISCO_ADDRESSES:
        link = Link.CISCO_HDLC.value
    if link in (Link.PPP, Link.PPP_HDLC):
        return Layer.PPP
    if link == Link.PPPOE:
        return Layer.PPPOE
    if link == Link.WIFI:
        return Layer.WIFI
    if link == Link.CISCO_HDLC:
        return typed_header(data, headers, 2, 4)
    if link == Link.RADIOTAP:
        return _radiotap(data, headers)
    if link not in (Link.NULL, Link.LOOP, Link.PFLOG, Link.NFLOG, Link.PPI):
        return counted(headers, Kind.UNKNOWN_LINK)
    if lacks(headers, 8):
        return Layer.COUNTED
    at = headers.at
    if link == Link.NFLOG:
        return _nflog(data, headers)
    if link == Link.PPI:
        headers.at += le16(data, at + 2)
        if le32(data, at + 4) == Link.ETHERNET:
            return Layer.ETHERNET
        return Layer.WIFI if le32(data, at + 4) == Link.WIFI else counted(headers, Kind.UNKNOWN_LINK)
    if link == Link.PFLOG:
        family = u8(data, at + 1)
        headers.at += (u8(data, at) + 3) & ~3
    else:
        family = u8(data, at) | u8(data, at + 3)  # in the byte order of the machine that captured it
        headers.at += 4
    return Layer.IP if family in IP_FAMILIES else counted(headers, Kind.NON_IP)


@compiled
def typed_header(data: Bytes, headers: Headers, type_at: int, size: int) -> Layer:
    """A header of fixed size that holds an EtherType."""
    if lacks(headers, size):
        return Layer.COUNTED
    headers.ethertype = be16(data, headers.at + type_at)
    headers.at += size
    return Layer.ETHERTYPE


@compiled
def ethertype(data: Bytes, headers: Headers) -> Layer:
    kind = headers.ethertype
    if kind in (EtherType.IPV4, EtherType.IPV6):
        return Layer.IP
    if kind in (EtherType.VLAN, EtherType.PROVIDER_VLAN, EtherType.OLD_PROVIDER_VLAN):
        if lacks(headers, 4):
            return Layer.COUNTED
        enter_vlan(headers, be16(data, headers.at))
        return typed_header(data, headers, 2, 4)
    if kind in (EtherType.MPLS, EtherType.MPLS_MULTICAST):
        return Layer.MPLS
    if kind == EtherType.PPPOE:
        return Layer.PPPOE
    if kind == EtherType.PPP:
        return Layer.PPP
    if kind == EtherType.BRIDGED_ETHERNET:
        return Layer.ETHERNET
    if kind in (EtherType.CISCO_METADATA, EtherType.CISCO_TIMESTAMP):
        return typed_header(data, headers, 6, 8)
    if kind == EtherType.VN_TAG:
        return typed_header(data, headers, 4, 6)
    if kind <= EtherType.LONGEST_FRAME:
        return Layer.LLC
    return counted(headers, Kind.ENCRYPTED_LINK if kind == EtherType.MACSEC else Kind.NON_IP)


@compiled
def llc(data: Bytes, headers: Headers) -> Layer:
    at = headers.at
    # Only under an organisation code of zero does SNAP carry an EtherType.
    if at + 8 <= headers.end and be16(data, at) == SNAP_HEADER and be32(data, at + 2) & 0xFFFFFF == 0:
        return typed_header(data, headers, 6, 8)
    return counted(headers, Kind.NON_IP)


@compiled
def wifi(data: Bytes, headers: Headers) -> Layer:
    if lacks(headers, 2):
        return Layer.COUNTED
    control, flags = u8(data, headers.at), u8(data, headers.at + 1)
    if control & 0x4C != 0x08:  # not a data frame, or one without a body
        return counted(headers, Kind.NON_IP)
    if flags & 0x40:
        return counted(headers, Kind.ENCRYPTED_LINK)
    size = 30 if flags & 3 == 3 else 24  # between two access points there is a fourth address
    if control & 0x80:  # quality of service, perhaps with high-throughput control
        if (
            not lacks(headers, size + 1) and u8(data, headers.at + size) & 0x80
        ):  # an aggregate, for `wrappers`
            return counted(headers, Kind.UNKNOWN_LINK)
        size += 6 if flags & 0x80 else 2
    # Some drivers pad the header to a multiple of four bytes.
    if size % 4 and not lacks(headers, size + 2) and be16(data, headers.at + size) != SNAP_HEADER:
        size += 2
    headers.at += size
    return Layer.LLC


@compiled
def pppoe(data: Bytes, headers: Headers) -> Layer:
    if lacks(headers, 6):
        return Layer.COUNTED
    headers.scope = mix(headers.scope, be16(data, headers.at + 2))
    headers.at += 6
    return Layer.PPP


@compiled
def ppp(data: Bytes, headers: Headers) -> Layer:
    if lacks(headers, 4):
        return Layer.COUNTED
    if be16(data, headers.at) == PPP_ADDRESS_AND_CONTROL:
        headers.at += 2
    compressed = u8(data, headers.at) & 1
    protocol = u8(data, headers.at) if compressed else be16(data, headers.at)
    headers.at += 2 - compressed
    if protocol in (PPP_IPV4, PPP_IPV6):
        return Layer.IP
    # Inside GRE this is PPTP, whose data is encrypted.
    other = Kind.VPN if headers.protocol else Kind.NON_IP
    return Layer.MPLS if protocol == PPP_MPLS else counted(headers, other)


@compiled
def mpls(data: Bytes, headers: Headers) -> Layer:
    if lacks(headers, 5):
        return Layer.COUNTED
    entry = be32(data, headers.at)
    headers.at += 4
    if not entry & 0x100:
        return Layer.MPLS
    if entry >> 12 >= MPLS_FIRST_ORDINARY_LABEL:  # the bottom label names the customer's network
        enter_tunnel(headers, entry >> 12)
    # Nothing says what a label stack carries; routers too go by the next four bits.
    version = u8(data, headers.at) >> 4
    if version in (4, 6):
        return Layer.IP
    if version == 0:  # a pseudowire's control word
        headers.at += 4
    return Layer.ETHERNET


@compiled
def _cooked(data: Bytes, headers: Headers, device_at: int, type_at: int, size: int) -> Layer:
    at, layer = headers.at, typed_header(data, headers, type_at, size)
    wireless = layer != Layer.COUNTED and be16(data, at + device_at) == RADIOTAP_DEVICE
    return _radiotap(data, headers) if wireless else layer


@compiled
def _radiotap(data: Bytes, headers: Headers) -> Layer:
    if lacks(headers, 8):
        return Layer.COUNTED
    headers.at += le16(data, headers.at + 2)
    return Layer.WIFI


@compiled
def _nflog(data: Bytes, headers: Headers) -> Layer:
    headers.at += 4
    while not lacks(headers, 4):
        at = headers.at
        # Attributes are in the capturing machine's byte order, and their types are small.
        little = u8(data, at + 2) != 0
        size = le16(data, at) if little else be16(data, at)
        if u8(data, at + (2 if little else 3)) == NFLOG_PAYLOAD:
            headers.at += 4
            return Layer.IP
        headers.at += max(4, (size + 3) & ~3)
    return Layer.COUNTED

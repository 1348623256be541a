"""What ports suggest. They never decide that a flow is TLS or QUIC."""

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import be16, le32, u8
from dohwatch_flows.coverage import Kind
from dohwatch_flows.decode.headers import UDP, Headers

ENCRYPTED_PORTS = (443, 853, 784, 4433, 8443, 8853)
DNS_PORT = 53
LOCAL_NAME_PORTS = (5353, 5355)
VPN_PORTS = (500, 1194, 1701, 1723, 4500)  # IKE, OpenVPN, L2TP, PPTP, IPsec through NAT
WIREGUARD_DATA = 4
WIREGUARD_SIZES = (0, 148, 92, 64)  # of the other messages, by type
OPENVPN_RESETS = (7 << 3, 10 << 3)
MAX_OPENVPN_RESET_BYTES = 1024


@compiled
def is_encrypted_port(port: int) -> bool:
    return port in ENCRYPTED_PORTS


@compiled
def sender_is_server(headers: Headers) -> bool:
    """A guess, for flows whose start was missed: servers have the well-known port, or else the lower one."""
    source, destination = headers.source_port, headers.destination_port
    if is_encrypted_port(source) != is_encrypted_port(destination):
        return is_encrypted_port(source)
    return source < destination


@compiled
def kind_by_port(headers: Headers) -> Kind:
    for port in (headers.source_port, headers.destination_port):
        if port == DNS_PORT or port in LOCAL_NAME_PORTS:
            return Kind.PLAIN_DNS
        if port in VPN_PORTS:
            return Kind.VPN
    return Kind.OTHER_UDP if headers.protocol == UDP else Kind.OTHER_TCP


@compiled
def opens_vpn(data: Bytes, headers: Headers) -> bool:
    """Whether a flow's first payload is WireGuard's or OpenVPN's, on whatever port."""
    at, length = headers.at, headers.wire_end - headers.at
    if at + 14 > headers.end:
        return False
    if headers.protocol != UDP:
        return be16(data, at) == length - 2 and u8(data, at + 2) in OPENVPN_RESETS
    message = le32(data, at)
    if message <= WIREGUARD_DATA:
        return length % 16 == 0 if message == WIREGUARD_DATA else length == WIREGUARD_SIZES[message]
    # A reset ends with an empty list of acknowledgments and a message number of zero.
    whole = headers.end == headers.wire_end and length <= MAX_OPENVPN_RESET_BYTES
    return u8(data, at) in OPENVPN_RESETS and whole and le32(data, headers.end - 4) == 0

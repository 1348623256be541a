"""Link types, tags, tunnels and fragments, and the count of what is none of TLS and QUIC."""

import random
from itertools import chain, zip_longest

import pytest

from dohwatch_flows.coverage import Count, Kind
from tests.flows.carriers import WRAPS, gtp, outer, wifi, wrapped
from tests.flows.metering import metered, only
from tests.flows.traffic import CLIENT, SERVER, quic_connection, tcp_connection, tls_connection
from tests.flows.wire import (
    MACS,
    Frame,
    Packet,
    merged,
    pcap,
    tagged,
)

SIZES = [61, -357, 93, -3100]
IPV6 = {"client": ("2001:db8::1", 50000), "server": ("2001:db8:ffff::53", 443)}


@pytest.mark.parametrize("ends", [{"client": CLIENT, "server": SERVER}, IPV6], ids=["IPv4", "IPv6"])
@pytest.mark.parametrize("name", WRAPS)
def test_records_do_not_depend_on_what_carries_them(name, ends):
    link, wrap = WRAPS[name]
    packets = merged(*(build(SIZES, sni="a.example", **ends) for build in (tls_connection, quic_connection)))
    connections, coverage = metered(pcap(wrapped(packets, wrap), link=link))
    found = [(each.client, each.server, each.names.sni, each.sizes) for each in connections]
    assert found == 2 * [(ends["client"], ends["server"], "a.example", SIZES)]
    assert set(coverage.counts) == {Kind.TLS, Kind.QUIC}


def test_the_innermost_vlan_and_the_tunnel_are_reported():
    packets = tls_connection(SIZES)
    assert only(pcap(wrapped(packets, tagged(100, 7)))).vlan == 7
    assert only(pcap(wrapped(packets, gtp))).tunnel == 7


@pytest.mark.parametrize("ends", [{}, IPV6], ids=["IPv4", "IPv6"])
@pytest.mark.parametrize("build", [tls_connection, quic_connection])
def test_fragments_are_joined_in_any_order(build, ends):
    frames = []
    for ident, packet in enumerate(build(SIZES, sni="a.example", **ends)):
        parts = packet.fragments(128, ident)
        random.Random(ident).shuffle(parts)
        frames += parts
    connection = only(pcap(frames))
    assert (connection.sizes, connection.names.sni) == (SIZES, "a.example")
    assert (connection.packets, connection.bytes) == (len(frames), sum(len(each.data) for each in frames))


def test_a_fragmented_tunnel_is_joined_before_it_is_opened():
    frames = []
    for ident, packet in enumerate(wrapped(tls_connection(SIZES), gtp)):
        carrier = Packet(packet.ts_us, ("198.51.100.1", 2152), ("198.51.100.2", 2152), packet.data[42:])
        frames += carrier.fragments(512, ident)
    assert only(pcap(frames)).sizes == SIZES


def test_fragments_of_two_protocols_may_share_a_number():
    frames = []
    for packets in zip(tls_connection(SIZES), quic_connection(SIZES), strict=False):
        parts = zip_longest(*(packet.fragments(128, 7) for packet in packets))
        frames += filter(None, chain.from_iterable(parts))
    assert set(metered(pcap(frames))[1].counts) == {Kind.TLS, Kind.QUIC}


@pytest.mark.parametrize(
    ("link", "wrap"),
    [
        (192, lambda ip: b"\0\0\x08\0\x93\0\0\0" + ip[::-1]),
        (105, lambda ip: wifi(ip)[:24] + b"\x80\0" + ip[::-1]),
    ],
    ids=["PPI around another link", "aggregated 802.11"],
)
def test_a_framing_that_is_not_read_does_not_pass_for_other_traffic(link, wrap):
    assert list(metered(pcap(wrapped(tls_connection(SIZES), wrap), link=link))[1].counts) == [
        Kind.UNKNOWN_LINK
    ]


def datagram(port, payload):
    return Packet(0, CLIENT, ("192.0.2.1", port), payload)


NOISE = random.Random(0).randbytes(144)
OTHERS = {
    "DNS": (Kind.PLAIN_DNS, [datagram(53, b"id\x01\0\0\x01" + bytes(30))]),
    "mDNS": (Kind.PLAIN_DNS, [datagram(5353, bytes(40))]),
    "DNS over TCP": (Kind.PLAIN_DNS, tcp_connection([(999, True, bytes(40))], server=("192.0.2.1", 53))),
    "WireGuard": (Kind.VPN, [datagram(443, b"\x01\0\0\0" + NOISE)]),
    "WireGuard, mid-stream": (Kind.VPN, [datagram(9000, b"\x04\0\0\0" + NOISE[:60])]),
    "OpenVPN": (Kind.VPN, [datagram(443, b"\x38" + NOISE[:8] + bytes(5))]),
    "OpenVPN over TCP": (Kind.VPN, tcp_connection([(999, True, b"\0\x0e\x38" + NOISE[:8] + bytes(5))])),
    "IKE": (Kind.VPN, [datagram(4500, NOISE)]),
    "ESP": (Kind.VPN, [Frame(0, outer(50, NOISE))]),
    "HTTP": (Kind.OTHER_TCP, tcp_connection([(999, True, b"GET / HTTP/1.1\r\n\r\n")])),
    "NTP": (Kind.OTHER_UDP, [datagram(123, b"\x23" + bytes(47))]),
    "not VXLAN": (Kind.OTHER_UDP, [datagram(4789, b"\xff" + NOISE)]),
    "ICMP": (Kind.OTHER_IP, [Frame(0, outer(1, bytes(8)))]),
    "ARP": (Kind.NON_IP, [Frame(0, MACS + b"\x08\x06" + bytes(28))]),
    "MACsec": (Kind.ENCRYPTED_LINK, [Frame(0, MACS + b"\x88\xe5" + NOISE)]),
    "IP version 9": (Kind.MALFORMED, [Frame(0, MACS + b"\x08\0\x95" + NOISE)]),
    "an empty packet": (Kind.MALFORMED, [Frame(10**15, b"")]),
    "half a TCP header": (Kind.MALFORMED, [Frame(0, outer(6, bytes(10)))]),
    "endless tags": (Kind.MALFORMED, [Frame(0, tagged(*range(1, 99))(NOISE))]),
    "a missing fragment": (Kind.LONE_FRAGMENT, datagram(443, NOISE).fragments(64, 1)[::2]),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_packets_are_counted_under_their_kind(name):
    kind, packets = OTHERS[name]
    connections, coverage = metered(pcap(packets))
    assert connections == []
    assert coverage.counts == {kind: Count(len(packets), sum(len(packet.data) for packet in packets))}


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"link": 147, "snap": 30}, Kind.UNKNOWN_LINK),
        ({"snap": 40}, Kind.CUT_HEADER),
        ({"snap": 54}, Kind.CUT_PAYLOAD),
    ],
)
def test_a_capture_that_hides_everything_says_why(options, kind):
    connections, coverage = metered(pcap(tls_connection(SIZES), **options))
    assert connections == []
    assert list(coverage.counts) == [kind]
    assert kind.undecodable


@pytest.mark.parametrize(
    ("name", "link", "label"),
    [
        ("NTP", 1, "UDP port 123"),
        ("HTTP", 1, "TCP port 443"),
        ("ESP", 1, "IP protocol 50"),
        ("MACsec", 1, "EtherType 0x88e5"),
        ("ARP", 147, "link type 147"),
    ],
)
def test_coverage_names_what_holds_most_of_the_unexamined_packets(name, link, label):
    _, most = OTHERS[name]
    rest = tls_connection(SIZES, client=("10.9.9.9", 1234)) + OTHERS["ICMP"][1]
    assert metered(pcap(rest), pcap(most * 2, link=link))[1].unexamined == (label, 2 * len(most))
    assert metered(pcap(tls_connection(SIZES)))[1].unexamined is None

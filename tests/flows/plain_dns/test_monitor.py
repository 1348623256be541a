"""Resolvers in use, DNSCrypt, remembered answers, and the tables' bounds."""

import io
from random import Random

import msgspec
import numpy as np
import pytest

from dohwatch_flows.addresses import address_text, packed
from dohwatch_flows.coverage import Kind
from dohwatch_flows.meter import Meter
from dohwatch_flows.packets import PACKET
from dohwatch_flows.plain_dns.monitor import Resolver, ResolverUse
from dohwatch_flows.plain_dns.state import MAX_PAIRS
from tests.flows.metering import metered
from tests.flows.plain_dns.designs import DOMAIN, QUICK, under
from tests.flows.plain_dns.lookups import (
    AAAA,
    CNAME,
    HOST,
    RESOLVER,
    TXT,
    A,
    Lookup,
    address,
    asked,
    meter_of,
    target,
    text,
)  # fmt: skip
from tests.flows.traffic import START, counted, quic_connection, tcp_connection, tls_connection
from tests.flows.wire import Packet, merged, pcap, tagged

EXAMPLE = Lookup("WWW.Example.org", A, [target(CNAME, "cdn.example.net"), address("192.0.2.1")])
OUTSIDE = "198.51.100.53"
CLIENT_MAGIC = b"\x8a12345\0\1"
PROVIDER = "2.dnscrypt-cert.example.net"
CERTIFICATE = Lookup(PROVIDER, TXT, [text(b"DNSC\0\2\0\0" + bytes(96) + CLIENT_MAGIC + bytes(12))])


def office():
    return merged(
        asked([EXAMPLE] * 5),
        asked([EXAMPLE] * 2, client="10.0.0.2"),
        asked([EXAMPLE._replace(answers=None)] * 3, client=RESOLVER, server=OUTSIDE),
    )


def test_each_client_and_resolver_has_its_totals():
    plain_dns = meter_of(office()).plain_dns
    uses = plain_dns.resolver_use()
    assert [
        (address_text(each.client_ip), each.queries, each.answers, each.client_is_resolver) for each in uses
    ] == [
        (HOST, 5, 5, False),
        ("10.0.0.2", 2, 2, False),
        (RESOLVER, 3, 0, True),
    ]
    query, answer = asked([EXAMPLE])
    assert (uses[0].packets, uses[0].bytes_up, uses[0].bytes_down) == (
        10,
        5 * len(query.data),
        5 * len(answer.data),
    )
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(uses), type=list[ResolverUse]) == uses
    assert plain_dns.resolvers() == [Resolver(packed(RESOLVER), 7, 7, 2), Resolver(packed(OUTSIDE), 3, 0, 1)]
    assert plain_dns.resolver_use(skip_resolver=packed(RESOLVER).__eq__) == uses[2:]
    assert plain_dns.resolver_use("dnscrypt") == []


def test_only_what_changed_comes_again():
    meter = meter_of(office())
    assert [len(meter.plain_dns.resolver_use(changed_only=True)) for _ in range(2)] == [3, 0]
    list(meter.read(io.BytesIO(pcap(asked([EXAMPLE], start=START + 9)))))
    assert [each.queries for each in meter.plain_dns.resolver_use(changed_only=True)] == [6]


def test_an_idle_meter_has_nothing():
    plain_dns = Meter(max_flows=1).plain_dns
    assert plain_dns.tunnels() == plain_dns.resolver_use() == plain_dns.resolvers() == []


@pytest.mark.parametrize(
    ("server", "port"),
    [("224.0.0.251", 5353), ("224.0.0.252", 5355), ("10.0.0.9", 5355), ("10.0.0.255", 137)],
)
def test_neighbours_are_not_resolvers(server, port):
    lookups = [EXAMPLE._replace(recursive=False), EXAMPLE._replace(answers=None)]
    assert meter_of(asked(lookups, server=server, port=port)).plain_dns.resolver_use() == []


def encrypted(count, port=443, relay=b""):
    chance, ends, packets = Random(0), ((HOST, 4000), (OUTSIDE, port)), []
    for ts_us in range((START + 1) * 10**6, (START + 1 + count) * 10**6, 10**6):
        nonce = chance.randbytes(12)
        packets.append(Packet(ts_us, *ends, relay + CLIENT_MAGIC + bytes(32) + nonce + chance.randbytes(460)))
        packets.append(Packet(ts_us + 9, *ends[::-1], b"r6fnvWj8" + nonce + chance.randbytes(220)))
    return packets


@pytest.mark.parametrize("port", [443, 53, 5353])
def test_dnscrypt_is_named_by_its_certificate(port):
    meter = meter_of(asked([CERTIFICATE], server=OUTSIDE, port=port) + encrypted(30, port))
    (use,) = meter.plain_dns.resolver_use("dnscrypt")
    assert (use.provider, address_text(use.server_ip), use.server_port) == (PROVIDER, OUTSIDE, port)
    assert (use.queries, use.answers) == (30 if port == 53 else 31, 31)
    assert meter.coverage.counts[Kind.DNSCRYPT].packets >= 61
    assert meter.plain_dns.tunnels() == meter.plain_dns.resolver_use("do53") == []


@pytest.mark.parametrize("relay", [b"", b"\xff" * 8 + bytes(2) + packed("192.0.2.1") + b"\x01\xbb"])
@pytest.mark.parametrize("port", [443, 53])
def test_dnscrypt_is_recognised_without_its_certificate(port, relay):
    plain_dns = meter_of(encrypted(30, port, relay)).plain_dns
    assert [(each.protocol, each.provider, each.queries) for each in plain_dns.resolver_use()] == [
        ("dnscrypt", None, 30)
    ]
    assert plain_dns.tunnels() == []


def test_dnscrypt_over_tcp():
    writes = [(each.ts_us, each.source[0] == HOST, counted(2, each.payload)) for each in encrypted(3)]
    (use,) = meter_of(tcp_connection(writes)).plain_dns.resolver_use()
    assert (use.protocol, use.tcp, use.queries) == ("dnscrypt", True, 3)


def test_http3_to_a_dnscrypt_server_is_still_a_connection():
    sizes = [1280, -640] * 5
    packets = merged(encrypted(3), quic_connection(sizes, server=(OUTSIDE, 443), start=START + 2))
    assert [each.sizes for each in metered(pcap(packets))[0]] == [sizes]


def test_asking_a_plain_resolver_for_a_certificate_is_not_dnscrypt():
    (use,) = meter_of(asked([CERTIFICATE._replace(answers=[])])).plain_dns.resolver_use()
    assert use.protocol == "do53"


def looked_up(lookups, **connection):
    (found,), _ = metered(
        pcap(merged(lookups, tls_connection([100, -200], **{"start": START + 5} | connection)))
    )
    return found.names.looked_up


def test_a_connection_without_a_name_gets_the_one_that_was_looked_up():
    assert looked_up(asked([EXAMPLE])) == "www.example.org"
    assert looked_up(asked([EXAMPLE, EXAMPLE._replace(name="later.org")])) == "later.org"
    over_ipv6 = Lookup("six.org", AAAA, [address("2001:db8::1")])
    assert (
        looked_up(
            asked([over_ipv6], client="fd00::1", server="fd00::53"),
            client=("fd00::1", 5000),
            server=("2001:db8::1", 443),
        )
        == "six.org"
    )


def test_a_connections_own_name_is_confirmed_by_its_look_up():
    assert looked_up(asked([EXAMPLE]), sni="www.example.org") == "www.example.org"


def test_other_connections_get_none():
    assert looked_up(asked([EXAMPLE]), sni="own.org") is None
    assert looked_up(asked([EXAMPLE], client="10.0.0.2")) is None
    assert looked_up(asked([EXAMPLE], wrap=tagged(5))) is None
    assert looked_up(asked([EXAMPLE], start=START + 6)) is None
    assert looked_up(asked([EXAMPLE]), start=START + 2 * 86400) is None


def test_an_unrelated_capture_starts_without_lookups():
    meter = meter_of(asked([EXAMPLE]))
    meter.plain_dns.restart()
    (slices,) = *meter.read(io.BytesIO(pcap(tls_connection([100, -200], start=START + 5)))), *meter.finish()
    assert slices.facts["lookup"].tolist() == [0]


def test_a_tunnel_outlasts_full_tables_and_the_losses_are_counted():
    count, chance = MAX_PAIRS + 20_000, Random(0)
    meter = meter_of(asked([QUICK["hex in TXT"](chance, n) for n in range(12)]))
    (frame,) = (each.data for each in asked([under("0123456789abcdef0123", A, None)]))
    frames = np.tile(np.frombuffer(frame, np.uint8), (count, 1))
    frames[:, 26:30] = (np.arange(count) + (11 << 24)).astype(">u4")[:, None].view(np.uint8)
    packets = np.zeros(count, PACKET)
    packets["ts_us"], packets["link"], packets["start"] = (
        (START + 9) * 10**6,
        1,
        np.arange(count) * len(frame),
    )
    packets["captured"] = packets["length"] = len(frame)
    list(meter.feed(frames.ravel(), packets))
    counts = meter.plain_dns.counts
    assert [each.domain for each in meter.plain_dns.tunnels()] == [DOMAIN]
    assert sum(each.clients for each in meter.plain_dns.resolvers()) + counts.lost_pairs == count + 1
    assert counts.lost_pairs >= 20_000 and counts.lost_domains > 0 and counts.unscored == 0

import io
from dataclasses import replace
from random import Random

import msgspec
import pytest

from dohwatch_flows.addresses import address_text
from dohwatch_flows.meter import Meter
from dohwatch_flows.plain_dns.tunnels import DnsTunnel, earliest_clients
from harness.processes import ROOT
from tests.flows.plain_dns.designs import (
    DOMAIN,
    FIXED,
    QUICK,
    SLOWER,
    base32,
    dotted,
    hexed,
    public_address,
    under,
)
from tests.flows.plain_dns.lookups import (
    HOST,
    NULL,
    RESOLVER,
    TXT,
    A,
    Lookup,
    asked,
    found_in,
    meter_of,
    text,
    tunnels_in,
)  # fmt: skip
from tests.flows.plain_dns.ordinary import ORDINARY
from tests.flows.traffic import START, tcp_connection, tls_connection
from tests.flows.wire import Packet, merged, pcap, tagged

FOUND = [(HOST, DOMAIN)]


def run(design, count, seed=0):
    chance = Random(seed)
    return [design(chance, number) for number in range(count)]


def upload(count=20, seed=0):
    return run(QUICK["hex in TXT"], count, seed)


def everyday(kind, count):
    return [lookup for few in run(kind, count) for lookup in few]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("design", QUICK)
def test_a_dozen_queries_show_a_tunnel(design, seed):
    assert found_in(asked(run(QUICK[design], 12, seed))) == FOUND


@pytest.mark.parametrize("design", SLOWER)
def test_tunnels_that_hold_less_take_more_queries(design):
    count, build = SLOWER[design]
    assert found_in(asked(run(build, count))) == FOUND


@pytest.mark.parametrize(("count", "every_s"), [(100, 0.002), (600, 0.2), (600, 60)])
@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_lookups_are_left_alone(kind, count, every_s):
    assert found_in(asked(everyday(kind, count), every_s=every_s)) == []


@pytest.mark.parametrize(
    "design",
    [
        lambda c, n: under(f"{base32(c, 60)[:88]}", A, FIXED),
        lambda c, n: under(f"{hexed(c, 44)[:88]}", A, [public_address(c)]),
        lambda c, n: under(f"{hexed(c, 30)}.telemetry-collector-eu-west", A, FIXED),
    ],
)
def test_one_name_a_minute_is_found_within_an_hour_on_a_busy_host(design):
    slow = run(design, 60)
    assert {len(each.name) for each in slow} == {100}
    busy = [asked(everyday(kind, 100), every_s=10, start=START + n) for n, kind in enumerate(ORDINARY)]
    assert found_in(merged(asked(slow, every_s=60), *busy)) == FOUND


@pytest.mark.parametrize(
    "design",
    [
        lambda c, n: under(hexed(c, 20), A, [public_address(c)]),
        lambda c, n: under(f"{hexed(c, 20)}._tcp", A, None),
        lambda c, n: under(dotted(hexed(c, 16), 1), A, None),
    ],
)
def test_no_disguise_hides_a_large_upload(design):
    assert found_in(asked(run(design, 3000), every_s=0.005)) == FOUND


def test_a_few_long_names_a_day_add_up():
    assert found_in(asked(upload(24), every_s=3600)) == FOUND


def test_a_long_name_that_repeats_is_no_tunnel():
    assert found_in(asked(upload(1) * 200)) == []


def test_hashes_for_an_address_that_the_client_connects_to_are_host_names():
    lookups = asked(run(SLOWER["hashes to one address"][1], 100))
    visit = tls_connection([100, -200], start=START + 0.1, server=("192.0.2.7", 443))
    assert (found_in(lookups), found_in(merged(lookups, visit))) == (FOUND, [])


@pytest.mark.parametrize(
    ("pattern", "domain"),
    [
        ("{}.t.carrier.co.uk", "carrier.co.uk"),
        ("{}.mine.duckdns.org", "mine.duckdns.org"),
        ("{}.github.io", "github.io"),
        ("{}.compute.amazonaws.com", "amazonaws.com"),
        ("{}.tunnel.local", "tunnel.local"),
        ("{}.local", "local"),
        ("{}.com", "com"),
        ("{}.ck", "ck"),
        ("{}.10.in-addr.arpa", "10.in-addr.arpa"),
        ("{}.carrier.xn--p1ai", "carrier.xn--p1ai"),
        ("prefix.{}", "."),
    ],
)
def test_no_suffix_hides_a_tunnel(pattern, domain):
    lookups = run(lambda c, n: Lookup(pattern.format(hexed(c, 55)), A, FIXED), 12)
    assert found_in(asked(lookups)) == [(HOST, domain)]


def test_data_spread_over_domains_is_added_up():
    lookups = run(lambda c, n: Lookup(f"{hexed(c, 40)}.carrier{n % 6}.com", A, FIXED), 18)
    tunnels = tunnels_in(asked(lookups))
    assert sorted(each.domain for each in tunnels) == [f"carrier{n}.com" for n in range(6)]
    assert all("other domains" in each.evidence[-1] for each in tunnels)
    assert found_in(asked(lookups[::6])) == []


def test_the_report_has_the_figures():
    lookups = run(lambda c, n: under(base32(c, 100), NULL, [(NULL, c.randbytes(500))]), 50)
    packets = asked(lookups, every_s=4, wrap=tagged(7))
    (tunnel,) = tunnels_in(packets)
    assert (address_text(tunnel.server_ip), tunnel.server_port, tunnel.client_port) == (RESOLVER, 53, 20_000)
    assert (tunnel.tcp, tunnel.vlan, tunnel.queries, tunnel.packets) == (False, 7, 50, 100)
    assert (tunnel.ts, tunnel.last_ts) == (START, pytest.approx(START + 196.02, abs=1e-6))
    assert tunnel.bytes_up == sum(len(each.data) for each in packets[::2])
    assert tunnel.bytes_down == sum(len(each.data) for each in packets[1::2])
    assert (tunnel.data_up, tunnel.data_down) == pytest.approx((5000, 25_000), rel=0.02)
    assert len(tunnel.samples) == 3 and set(tunnel.samples) <= {each.name for each in lookups}
    assert tunnel.evidence == [
        "50 queries (NULL) in 3 minutes asked for 50 different names under carrier.com, "
        "of up to 174 characters: roughly 5.0 kB sent.",
        "50 answers held encoded data: roughly 24.9 kB received.",
    ]
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(tunnel), type=DnsTunnel) == tunnel


def test_hostile_names_are_escaped():
    lookups = run(lambda c, n: Lookup([c.randbytes(60), b"\x1b[2J.\\", b"com"], NULL), 12)
    (tunnel,) = tunnels_in(asked(lookups))
    assert tunnel.domain == r"\x1b[2j\x2e\x5c.com"
    assert all(each.isascii() and each.isprintable() for each in tunnel.samples + tunnel.evidence)


@pytest.mark.parametrize("side", [0, 1])
def test_one_direction_is_enough(side):
    (tunnel,) = tunnels_in(asked(upload())[side::2])
    assert (address_text(tunnel.client_ip), tunnel.queries) == (HOST, 20)


def test_a_server_on_another_port_and_ipv6():
    assert found_in(asked(upload(), client="fd00::1", server="2001:db8::9", port=53531)) == [
        ("fd00::1", DOMAIN)
    ]


def test_vlans_keep_clients_apart_but_not_directions():
    first, second = (asked(upload(), wrap=tagged(vlan)) for vlan in (1, 2))
    assert [(each.vlan, each.packets) for each in tunnels_in(merged(first, second))] == [(1, 40), (2, 40)]
    assert [(each.vlan, each.packets) for each in tunnels_in(merged(first[::2], second[1::2]))] == [(1, 40)]


def test_bytes_after_a_question_are_data():
    chance = Random(0)
    packets = [
        replace(each, payload=each.payload + chance.randbytes(200))
        for each in asked([under("a", A, None)] * 12)
    ]
    meter = meter_of(packets)
    assert [each.domain for each in meter.plain_dns.tunnels()] == [DOMAIN]
    assert meter.plain_dns.counts.malformed == 12


@pytest.mark.parametrize("tcp", [False, True])
def test_data_that_is_not_dns_at_all(tcp):
    chance, ends = Random(0), ((HOST, 4000), ("192.0.2.1", 53))
    writes = [(START * 10**6 + n * 1000, n % 2 == 0, b"SS" + chance.randbytes(498)) for n in range(40)]
    datagrams = [Packet(ts_us, *ends[:: 1 if up else -1], data) for ts_us, up, data in writes]
    (tunnel,) = tunnels_in(tcp_connection(writes, client=ends[0], server=ends[1]) if tcp else datagrams)
    assert (tunnel.domain, tunnel.tcp) == ("", tcp)
    assert (tunnel.data_up, tunnel.data_down) == pytest.approx((10_000, 10_000), rel=0.02)


def through_a_forwarder(lookups, client, outside, start=START):
    return (
        asked(lookups, client=client, start=start, delay_s=0.03),
        asked(lookups, client=outside, server="192.0.2.53", start=start + 0.001),
    )


@pytest.mark.parametrize("outside", [RESOLVER, "198.51.100.1"])
@pytest.mark.parametrize("design", ["hex in TXT", "download in TXT"])
def test_a_forwarder_is_not_reported_but_each_of_its_clients_is(design, outside):
    first = through_a_forwarder(run(QUICK[design], 40)[:20], HOST, outside)
    second = through_a_forwarder(run(QUICK[design], 40)[20:], "10.0.0.2", outside, START + 0.1)
    both = [(HOST, DOMAIN), ("10.0.0.2", DOMAIN)]
    assert found_in(merged(*first, *second)) == both
    upstream = merged(first[1], second[1])
    assert found_in(upstream) == [(outside, DOMAIN)]
    shards = [each for packets in (upstream, first[0], second[0]) for each in tunnels_in(packets)]
    assert [(address_text(each.client_ip), each.domain) for each in earliest_clients(shards)] == both


def test_a_forwarder_does_not_add_up_its_clients_ordinary_names():
    lookups = run(SLOWER["hashes to one address"][1], 100)
    hops = [
        through_a_forwarder([each], f"10.0.1.{n}", RESOLVER, START + n / 10) for n, each in enumerate(lookups)
    ]
    assert found_in(merged(*(packets for hop in hops for packets in hop))) == []


def test_live_capture_is_told_what_changed():
    meter, packets = Meter(max_flows=100), asked(upload(40), every_s=1)

    def changes(part, now):
        list(meter.read(io.BytesIO(pcap(part))))
        return meter.plain_dns.changed_tunnels(START + now)

    assert changes(packets[:2], 1) == []
    (first,) = changes(packets[2:40], 20)
    assert changes(asked([Lookup("example.org", TXT, [text("hello")])], start=START + 20), 20) == []
    (second,) = changes(packets[40:], 40)
    assert (first.queries, second.queries, first.key) == (20, 40, second.key)
    assert meter.plain_dns.tunnels() == [second]


def test_live_capture_waits_for_the_answers_to_a_burst():
    lookups = run(lambda c, n: under(hexed(c, 16), A, [public_address(c)]), 60)
    meter, packets = Meter(max_flows=100), asked(lookups, every_s=0.001, delay_s=0.5)
    for part, now in ((packets[:60], START + 0.4), (packets[60:], START + 10)):
        list(meter.read(io.BytesIO(pcap(part))))
        assert meter.plain_dns.changed_tunnels(now) == []


def test_a_name_counts_once_though_its_answer_does_not_repeat_the_flags():
    """iodine's server clears the bit that asks for recursion."""
    (tunnel,) = tunnels_in(ROOT / "lab/port53/iodine-download-forwarder-0000.pcap.xz")
    assert tunnel.evidence[0].startswith("32 queries (TXT) in 2.7 seconds asked for 32 different names")

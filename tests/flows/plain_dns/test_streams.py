import io
from random import Random

import pytest

from dohwatch_flows.coverage import Kind
from dohwatch_flows.meter import Meter
from tests.flows.metering import connections_of, metered
from tests.flows.plain_dns.designs import DOMAIN, base32, under
from tests.flows.plain_dns.lookups import NULL, RESOLVER, Lookup, asked, meter_of
from tests.flows.traffic import START, counted, quic_connection, tcp_connection, tls_connection
from tests.flows.wire import merged, pcap

SIZES = [120, -300, 90, -4000] * 10


def exchanges(size=500):
    chance = Random(0)
    lookups = [under(base32(chance, 100), NULL, [(NULL, chance.randbytes(size))]) for _ in range(20)]
    return [
        (up, counted(2, wire))
        for each in lookups
        for up, wire in ((True, each.query()), (False, each.answer()))
    ]


def over_tcp(writes, **options):
    timed = [(START * 10**6 + 1000 * n, *write) for n, write in enumerate(writes)]
    return tcp_connection(timed, server=(RESOLVER, 53), **options)


def pipelined():
    return [(up, b"".join(data for side, data in exchanges() if side == up)) for up in (True, False)]


WAYS = {
    "whole": lambda: over_tcp(exchanges()),
    "in small segments": lambda: over_tcp(exchanges(), mss=7),
    "the length by itself": lambda: over_tcp(
        [(up, part) for up, data in exchanges() for part in (data[:2], data[2:])]
    ),
    "pipelined": lambda: over_tcp(pipelined()),
    "from the middle": lambda: over_tcp(exchanges(), opens=False),
    "each segment twice": lambda: [
        twice for each in over_tcp(exchanges(), mss=300) for twice in (each, each)
    ],
}


@pytest.mark.parametrize("way", WAYS)
def test_messages_are_found_however_tcp_carries_them(way):
    packets = WAYS[way]()
    meter = meter_of(packets)
    (tunnel,) = meter.plain_dns.tunnels()
    assert (tunnel.domain, tunnel.tcp, tunnel.queries) == (DOMAIN, True, 20)
    assert (tunnel.data_up, tunnel.data_down) == pytest.approx((2000, 10_000), rel=0.02)
    assert (meter.plain_dns.counts.messages, meter.plain_dns.counts.malformed) == (40, 0)
    assert meter.coverage.counts[Kind.PLAIN_DNS].packets == len(packets)


def test_a_long_answer_is_measured_though_only_its_start_is_kept():
    plain_dns = meter_of(over_tcp(exchanges(30_000))).plain_dns
    assert plain_dns.tunnels()[0].data_down == pytest.approx(600_000, rel=0.02)
    assert plain_dns.counts.cut == 20


@pytest.mark.parametrize(("lost", "messages"), [(0, 39), (1, 40)])
def test_reading_goes_on_after_a_lost_segment(lost, messages):
    packets = over_tcp(exchanges(), mss=300)
    packets.remove([each for each in packets if each.source[1] == 53 and each.payload][3 + lost])
    counts = meter_of(packets).plain_dns.counts
    assert (counts.messages, counts.tcp_gaps, counts.malformed) == (messages, 1, 0)


@pytest.mark.parametrize("connection", [tls_connection, quic_connection])
def test_tls_and_quic_on_port_53_are_connections(connection):
    packets = connection(SIZES, sni="example.org", server=(RESOLVER, 53))
    (found,), _ = metered(pcap(packets))
    assert (found.sizes, found.names.sni, found.server, found.flags) == (
        SIZES,
        "example.org",
        (RESOLVER, 53),
        0,
    )
    assert meter_of(packets).plain_dns.tunnels() == []


def test_lookups_take_no_place_in_the_flow_table():
    query = [(True, counted(2, Lookup("example.org").query()))]
    streams = [over_tcp(query, client=("10.0.0.2", 2000 + n)) for n in range(50)]
    packets = merged(tls_connection(SIZES), asked([Lookup("example.org")] * 50, every_s=0.001), *streams)
    meter = Meter(max_flows=1)
    connections_of([*meter.read(io.BytesIO(pcap(packets))), *meter.finish()])
    assert (meter.coverage.connections, meter.coverage.evictions) == (1, 0)

"""Where connections begin and end, how they are sliced, and what happens when there are too many."""

from dataclasses import replace

import numpy as np
import pytest

from dohwatch_flows.addresses import IPV4_PREFIX, community_id
from dohwatch_flows.meter import Meter
from dohwatch_flows.packets import PACKET
from dohwatch_flows.slices import Flag
from tests.flows.metering import connections_of, metered, only
from tests.flows.traffic import CLIENT, SERVER, START, quic_connection, tls_connection
from tests.flows.wire import RST, SYN, TCP, Packet, merged, pcap, tagged

SIZES = [61, 93, -357, -3100, 40, -40]
OTHER_SIZES = [70, -80, 90, -100]


@pytest.mark.parametrize(("count", "lengths"), [(70, [32, 32, 6]), (64, [32, 32, 0])])
def test_each_slice_counts_time_from_its_first_record(count, lengths):
    connection = only(pcap(tls_connection([50] * count)), slice_records=32)
    assert connection.times_ms == [[10 * index for index in range(length)] for length in lengths]


@pytest.mark.parametrize("build", [tls_connection, quic_connection])
@pytest.mark.parametrize("handshake", [True, False])
def test_bytes_are_counted_for_each_direction(build, handshake):
    packets = build([-357, *SIZES * 2], handshake=handshake)
    up, down = (sum(len(each.data) for each in packets if each.source == end) for end in (CLIENT, SERVER))
    connection = only(pcap(packets))
    assert (connection.bytes_up, connection.bytes_down, connection.bytes) == (up, down, up + down)


@pytest.mark.parametrize("build", [tls_connection, quic_connection])
@pytest.mark.parametrize("ech", [True, False])
def test_an_encrypted_inner_hello_is_noted(build, ech):
    names = only(pcap(build(SIZES, sni="cover.example", alpn=["h2"], ech=ech))).names
    assert (names.sni, names.alpn, names.ech) == ("cover.example", ("h2",), ech)


@pytest.mark.parametrize("build", [tls_connection, quic_connection])
def test_silence_ends_a_connection_only_after_an_hour(build):
    sizes, times_ms = SIZES * 2, [index * 1_800_000 for index in range(12)]
    assert only(pcap(build(sizes, times_ms))).times_ms == [times_ms]
    connections, _ = metered(pcap(build(sizes, [0] * 6 + [3_700_000] * 6)))
    assert [(each.sizes, each.flags) for each in connections] == [(SIZES, 0), (SIZES, Flag.MID_STREAM)]


@pytest.mark.parametrize("build", [tls_connection, quic_connection])
def test_a_clock_that_is_set_back_splits_nothing(build):
    times_ms = [0, 10, 20, -7_200_000, -7_199_990, -7_199_980]
    connection = only(pcap(build(SIZES, times_ms)))
    assert (connection.sizes, connection.times_ms) == (SIZES, [[0, 10, 20, 20, 30, 40]])


@pytest.mark.parametrize(
    ("closes", "skipped"), [(True, 0), (False, 0), (False, 3)], ids=["FIN", "SYN", "hello"]
)
def test_reused_ports_start_a_new_connection(closes, skipped):
    first = tls_connection(SIZES, sni="a", closes=closes)
    second = tls_connection(OTHER_SIZES, sni="b", start=START + 0.5)[skipped:]
    connections, _ = metered(pcap(first + second))
    assert [(each.names.sni, each.sizes) for each in connections] == [("a", SIZES), ("b", OTHER_SIZES)]


def test_copies_of_every_packet_and_late_leftovers_start_nothing():
    packets = tls_connection(SIZES)
    late = [replace(packets[-4], ts_us=(START + 30) * 10**6), replace(packets[-1], flags=RST)]
    connection = only(pcap(merged(packets, packets) + late))
    assert (connection.sizes, connection.packets) == (SIZES, 2 * len(packets) + 2)


def test_a_copy_from_a_tap_whose_clock_is_late_starts_nothing():
    packets = tls_connection(SIZES)
    lag_us = packets[-1].ts_us - packets[0].ts_us + 1000
    connection = only(pcap(packets + [replace(each, ts_us=each.ts_us + lag_us) for each in packets]))
    assert (connection.sizes, connection.packets) == (SIZES, 2 * len(packets))


def test_a_second_answer_to_one_syn_starts_nothing():
    packets = tls_connection(SIZES)
    unused = replace(packets[1], sequence=packets[1].sequence + 10**6)
    assert only(pcap([packets[0], unused, packets[3], *packets[1:]])).sizes == SIZES


@pytest.mark.parametrize(
    ("build", "back"), [(tls_connection, 0), (quic_connection, 0), (tls_connection, 100)]
)
def test_equal_addresses_in_two_vlans_are_two_connections(build, back):
    def in_vlan(sizes, vlan):
        return [
            replace(each, wrap=tagged(vlan if each.source == CLIENT else vlan + back))
            for each in build(sizes, seed=vlan)
        ]

    connections, _ = metered(pcap(merged(in_vlan(SIZES, 1), in_vlan(OTHER_SIZES, 2))))
    assert [(each.vlan, each.sizes) for each in connections] == [(1, SIZES), (2, OTHER_SIZES)]


@pytest.mark.parametrize("build", [tls_connection, quic_connection])
def test_one_direction_may_be_tagged_and_the_other_not(build):
    packets = [replace(each, wrap=tagged(5)) if each.source == SERVER else each for each in build(SIZES)]
    assert only(pcap(packets)).sizes == SIZES


def test_one_pair_of_ports_in_very_many_vlans_is_bounded_too():
    packet = tls_connection([61], handshake=False)[0]
    connections, coverage = metered(pcap([replace(packet, wrap=tagged(vlan)) for vlan in range(1, 2001)]))
    assert len(connections) == 2000
    assert 1000 < coverage.evictions < 2000


def test_a_flood_is_evicted_and_spares_a_connection():
    flood = [
        Packet(START * 10**6 + 9 * (n - 100), ("10.9.9.9", n), SERVER, b"", TCP, flags=SYN)
        for n in range(100, 5100)
    ]
    packets = merged(tls_connection(SIZES), flood)
    (connection,), coverage = metered(pcap(packets), max_flows=100)
    assert (connection.sizes, connection.flags) == (SIZES, 0)
    assert (coverage.evictions, coverage.packets) == (5001 - 100, len(packets))


@pytest.mark.parametrize("max_flows", [10, 200], ids=["flows", "records"])
def test_a_full_table_loses_no_record_and_flags_what_it_ends(max_flows):
    sizes = [30] * 200
    each = [tls_connection(sizes, client=("10.0.0.1", 2000 + n), handshake=False) for n in range(50)]
    connections, coverage = metered(pcap(merged(*each)), max_flows=max_flows)
    assert sum(len(connection.sizes) for connection in connections) == 50 * len(sizes)
    assert coverage.flagged[Flag.EVICTED] > 0


def as_live(packets):
    frames = [each.data for each in packets]
    starts = np.cumsum([0, *map(len, frames)])
    rows = [(each.ts_us, at, len(data), len(data), 1, 0) for each, at, data in zip(packets, starts, frames)]  # noqa: B905
    return np.frombuffer(b"".join(frames), np.uint8), np.array(rows, PACKET)


def test_more_connections_than_one_batch_holds_all_come_out_with_their_names():
    packet = tls_connection([], sni="00000.example")[3]
    packets = [
        replace(packet, source=("10.0.0.1", n), payload=packet.payload.replace(b"00000", b"%05d" % n))
        for n in range(20_000)
    ]
    connections, _ = metered(pcap(packets), max_flows=10_000)
    assert [each.names.sni for each in connections] == [f"{n:05}.example" for n in range(20_000)]


def test_live_slices_come_out_while_a_connection_idles():
    meter = Meter()
    assert list(meter.feed(*as_live(tls_connection(SIZES * 2, closes=False)))) == []
    assert list(meter.expire(START + 11, hold_s=10)) == []
    (held,) = meter.peek()
    assert list(meter.peek()) == []
    assert (held.flows.sizes.tolist(), held.facts["last"].tolist()) == (SIZES * 2, [False])
    assert connections_of(meter.expire(START + 4000))[0].sizes == SIZES * 2


def test_live_connections_end_soon_after_they_close():
    meter = Meter()
    batches = [*meter.feed(*as_live(tls_connection(SIZES))), *meter.expire(START + 11, hold_s=10)]
    assert connections_of(batches)[0].sizes == SIZES


def test_community_id_matches_the_example_in_its_specification():
    client, server = (IPV4_PREFIX + bytes(each) for each in ([128, 232, 110, 120], [66, 35, 250, 204]))
    assert community_id(client, 34855, server, 80, quic=False) == "1:LQU9qZlK+B5F3KDmev6m5PMibrg="
    assert community_id(server, 80, client, 34855, quic=False) == "1:LQU9qZlK+B5F3KDmev6m5PMibrg="

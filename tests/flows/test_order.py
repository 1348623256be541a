"""Records keep their order and times, however the two directions were stamped and stored."""

import io
from dataclasses import replace
from itertools import chain, product

import numpy as np
import pytest

from dohwatch_flows.meter import Meter
from dohwatch_flows.tracking.following import QUIET_PACKETS
from dohwatch_flows.tracking.state import MAX_WAITING_RECORDS
from tests.flows.distortions import (
    YEAR_1970_US,
    YEAR_2099_US,
    coarse,
    doubled,
    is_from_client,
    on_both_sides_of_a_firewall,
    skewed,
    stored_late,
    with_strays,
    without_times,
)
from tests.flows.metering import metered, only
from tests.flows.traffic import CLIENT, SERVER, START, quic_connection, tls_connection
from tests.flows.wire import Frame, Packet, pcap

BUILDS = [tls_connection, quic_connection]
SIZES = [61, 93, -357, -3100, 40, -40] * 20
TIMES = [index * 23.7 - index % 3 * 23.5 for index in range(len(SIZES))]


def frames(build, sizes=SIZES, times_ms=TIMES, **options):
    return [Frame(each.ts_us, each.data) for each in build(sizes, times_ms, sni="a.example", **options)]


def measured(packets):
    return only(pcap(packets), slice_records=32)


def assert_alike(found, clean, within_ms):
    assert (found.client, found.names, found.flags) == (clean.client, clean.names, clean.flags)
    assert found.sizes == clean.sizes
    assert list(chain(*found.times_ms)) == pytest.approx(list(chain(*clean.times_ms)), abs=within_ms)
    assert found.last_ts - found.ts == pytest.approx(clean.last_ts - clean.ts, abs=within_ms / 1000 + 1e-6)


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("handshake", [True, False])
@pytest.mark.parametrize("lag_ms", [5, -5, 1000, -1000, 60_000, -60_000])
def test_a_direction_that_is_stored_late_changes_nothing(build, handshake, lag_ms):
    packets = frames(build, handshake=handshake)
    assert measured(stored_late(packets, lag_ms * 1000)) == measured(packets)


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (tls_connection, {}),
        (tls_connection, {"tls13": False}),
        (tls_connection, {"handshake": False}),
        (quic_connection, {}),
        (quic_connection, {"client_id_bytes": 0}),
    ],
)
@pytest.mark.parametrize("skew_ms", [5, -5, 50, -50, 1000, -1000, 60_000, -60_000])
def test_a_steady_skew_is_taken_out(build, options, skew_ms):
    packets = frames(
        build, [61, -357, 93, -40] * 30, [index * 0.3 + index // 4 * 90 for index in range(120)], **options
    )
    assert_alike(measured(skewed(packets, skew_ms * 1000)), measured(packets), within_ms=0.7)


def test_a_quic_server_that_is_stored_first_is_not_taken_for_the_client():
    packets = quic_connection(SIZES, sni="a.example", server=("192.0.2.1", 60000))
    ordered = sorted(packets, key=lambda each: each.source == CLIENT)
    ordered[0] = replace(ordered[0], payload=b"\xc0" + ordered[0].payload[1:].ljust(1250))  # a full Initial
    connection = only(pcap(ordered))
    assert (connection.client, connection.names.sni, connection.sizes) == (CLIENT, "a.example", SIZES)


def test_a_flow_that_never_gets_its_other_direction_waits_with_bounded_memory():
    sizes = [30] * (3 * MAX_WAITING_RECORDS)
    packets = [each for each in frames(tls_connection, sizes, [0] * len(sizes)) if is_from_client(each.data)]
    early = sum(len(slices.flows.sizes) for slices in Meter().read(io.BytesIO(pcap(packets))))
    assert early >= len(sizes) - MAX_WAITING_RECORDS - 256
    assert only(pcap(packets)).sizes == sizes


@pytest.mark.parametrize("shifts", [(824_395_111, 2**31 + 5), (0, 10**9), (10**6, 0), (-70_000, 70_000)])
@pytest.mark.parametrize("skipped", [0, 3, 20], ids=["SYN", "hello", "mid-stream"])
def test_both_sides_of_a_firewall_count_once(shifts, skipped):
    packets = frames(tls_connection)[skipped:]
    assert_alike(measured(on_both_sides_of_a_firewall(packets, *shifts)), measured(packets), within_ms=0.1)


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize(
    "stray_us", [YEAR_1970_US, YEAR_2099_US, (START + 7200) * 10**6, (START - 7200) * 10**6]
)
@pytest.mark.parametrize(
    ("places", "copy"),
    [*product([[0], [1], [2], [3], [40], [-1], [0, 9, -1]], [list, doubled]), ([40, 41, 42], list)],
)
def test_a_stray_timestamp_is_replaced_by_its_neighbours(build, stray_us, places, copy):
    packets = frames(build)
    found, clean = measured(copy(with_strays(packets, places, stray_us))), measured(packets)
    assert_alike(found, clean, within_ms=72)  # the longest pause
    assert found.ts == pytest.approx(clean.ts, abs=0.001)


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("off_s", [-100, 100])
def test_a_stray_that_could_be_a_pause_is_known_by_the_next_packet(build, off_s):
    packets = frames(build)
    assert_alike(
        measured(with_strays(packets, [40], (START + off_s) * 10**6)), measured(packets), within_ms=72
    )


def test_a_clock_that_learns_the_date_splits_nothing():
    packets = frames(tls_connection)
    found = measured(
        [Frame(ts_us - (START - 9) * 10**6, data) for ts_us, data in packets[:30]] + packets[30:]
    )
    assert (found.sizes, found.ts) == (SIZES, pytest.approx(START, abs=0.1))


def test_stray_timestamps_end_no_other_flow():
    packets = frames(tls_connection)
    other = Packet(0, ("10.0.0.2", 5000), SERVER, b"text").data
    busy = [Frame(packets[30].ts_us, other)] * (QUIET_PACKETS + 200)
    busy = with_strays(busy, range(QUIET_PACKETS, len(busy), 3), YEAR_2099_US)
    assert measured(packets[:30] + busy + packets[30:]) == measured(packets)


def test_a_silence_that_the_rest_of_the_capture_shows_ends_a_connection_at_once():
    *before, last = frames(quic_connection)
    later_us = last.ts_us + 7200 * 10**6
    other = [Frame(later_us, Packet(0, ("10.0.0.2", 5000), SERVER, b"text").data)] * 40
    connections, _ = metered(pcap([*before, *other, Frame(later_us, last.data)]))
    assert connections[0].sizes == SIZES[:-1]


def one_side_without_times(packets):
    return [Frame(ts_us * is_from_client(data), data) for ts_us, data in packets]


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize(
    "distort",
    [
        without_times,
        one_side_without_times,
        *(lambda packets, tick_us=tick_us: coarse(packets, tick_us) for tick_us in (10_000, 15_625, 10**6)),
    ],
)
def test_a_flow_with_useless_times_is_untimed(build, distort):
    capture = pcap(distort(frames(build)))
    found = only(capture)
    assert found.sizes == SIZES
    assert np.isnan(found.times_ms).all()


@pytest.mark.parametrize("build", BUILDS)
def test_milliseconds_are_fine_enough(build):
    packets = frames(build, times_ms=[index * 2.3 for index in range(len(SIZES))])
    assert_alike(measured(coarse(packets, 1000)), measured(packets), within_ms=1)

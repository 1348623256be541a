import csv
import io
import random
import statistics
import time
from dataclasses import replace
from itertools import count, pairwise
from math import nan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_flows.dohlyzer.csv_text import HEADER, csv_rows
from dohwatch_flows.dohlyzer.meter import DohlyzerMeter
from dohwatch_flows.dohlyzer.table import MAX_FLOWS
from tests.flows.traffic import CLIENT, SERVER, START, quic_connection, tls_connection
from tests.flows.wire import TCP, Packet, merged, pcap, tagged

SECOND = 10**6


@pytest.fixture
def time_zone(monkeypatch):
    def use(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield use
    monkeypatch.undo()
    time.tzset()


def rows_of(source, meter=None):
    meter = meter or DohlyzerMeter()
    batches = [*meter.read(io.BytesIO(source) if isinstance(source, bytes) else source), *meter.finish()]
    return list(csv.DictReader(io.StringIO(HEADER + "".join(map(csv_rows, batches)))))


def numbers(row):
    return [float(row[name]) for name in STATISTICS]


def plain_flows(packets):
    """DoHLyzer's table, as a dictionary: each flow's oriented key and packets, in the order written."""
    table = {}

    def last(flow):
        return max(each.ts_us for each in flow)

    for number, packet in enumerate(packets, 1):
        key, now = (packet.source, packet.destination), packet.ts_us
        if (key, 0) not in table and (key[::-1], 0) in table:
            key = key[::-1]
        generation = next(
            n for n in count() if (key, n) not in table or now - last(table[key, n]) <= 40 * SECOND * (n + 1)
        )
        flow = table.setdefault((key, generation), [])
        flow.append(packet)
        if number % 10_000 == 0 or last(flow) - flow[0].ts_us > 120 * SECOND:
            for name, each in list(table.items()):
                if now - last(each) > 40 * SECOND or last(each) - each[0].ts_us > 90 * SECOND:
                    yield name[0], table.pop(name)
    yield from ((name[0], each) for name, each in table.items())


def plain_statistics(series, unit):
    if not series:
        return [-1, -1, -1, nan, -1, nan, 0, 1]
    mean, median, mode = statistics.mean(series), statistics.median(series), min(statistics.multimode(series))
    spread = statistics.pstdev(series)
    skews = [3 * (mean - median) / spread, (mean - mode) / spread] if spread else [-10, -10]
    scaled = [value / unit for value in (spread**2 / unit, spread, mean, median, mode)]
    return [*scaled, *skews, spread / mean if mean else -1]


def plain_row(key, flow):
    times = [each.ts_us - flow[0].ts_us for each in flow]
    duration = (max(times) - min(times)) / SECOND
    row = [duration]
    for end in key:
        total = sum(len(each.data) for each in flow if each.source == end)
        row += total, total / duration if duration else -1
    responses = [b.ts_us - a.ts_us for a, b in pairwise(flow) if (a.source, b.source) == key]
    lengths = plain_statistics([len(each.data) for each in flow], 1)
    return row + lengths + plain_statistics(times, SECOND) + plain_statistics(responses, SECOND)


def assert_as_plain(packets):
    rows, flows = rows_of(pcap(packets)), list(plain_flows(packets))
    assert [(row["SourceIP"], int(row["SourcePort"])) for row in rows] == [key[0] for key, _ in flows]
    expected = [plain_row(*each) for each in flows]
    np.testing.assert_allclose([numbers(row) for row in rows], expected, rtol=1e-9, atol=1e-12)


def wandering(chance, length, clients, steps_us):
    packets, now = [], START * SECOND
    for _ in range(length):
        now += chance.choice(steps_us)
        ends = [("10.0.0.1", 2000 + chance.randrange(clients)), SERVER][:: chance.choice([1, -1])]
        packets.append(Packet(now, *ends, bytes(chance.choice([0, 0, 31, 500])), TCP))
    return packets


@given(st.integers(0, 2**32), st.integers(1, 120), st.integers(1, 4))
def test_rows_and_cuts_match_a_plain_meter(seed, length, clients):
    steps_us = [0, 1, 150, -150, 15_000, SECOND, 10 * SECOND, 20 * SECOND, 40 * SECOND]
    assert_as_plain(wandering(random.Random(seed), length, clients, steps_us))


def test_every_ten_thousandth_packet_brings_a_sweep():
    assert_as_plain(wandering(random.Random(0), 21_000, 2000, [4000, 6000]))


def test_only_tcp_443_outside_tags_counts_and_ipv6_does_not_stop_the_run(time_zone):
    time_zone("IST-5:30")
    ipv6 = tls_connection([61], client=("2001:db8::1", 50000), server=("2001:db8::2", 443))
    listed = tls_connection([61], server=("9.9.9.9", 443), start=START + 1.5)
    in_vlan = [replace(each, wrap=tagged(7)) for each in tls_connection([61], start=START + 2)]
    others = merged(quic_connection([61]), tls_connection([61], server=("192.0.2.1", 853)))
    capture, meter = pcap(merged(ipv6, listed, in_vlan, others)), DohlyzerMeter()
    assert [(row["DestinationIP"], row["TimeStamp"], row["DoH"]) for row in rows_of(capture, meter)] == [
        ("2001:db8::2", "2023-11-15 03:43:19", "False"),
        ("9.9.9.9", "2023-11-15 03:43:21", "True"),
    ]
    assert meter.metered == len(ipv6) + len(listed)
    assert meter.notices == [f"left out {len(in_vlan)} packets in VLANs or tunnels, as DoHLyzer does"]
    assert len(rows_of(capture, DohlyzerMeter(look_inside=True))) == 3


def test_a_header_shift_reads_as_a_longer_link_header():
    packets = tls_connection([61, -357])
    cooked = [replace(each, wrap=lambda ip: bytes(14) + b"\x08\0" + ip) for each in packets]
    assert rows_of(pcap(packets), DohlyzerMeter(header_shift=2)) == rows_of(pcap(cooked, link=113))


def test_a_full_table_is_written_early_and_counted():
    one = pcap([Packet(0, CLIENT, SERVER, b"", TCP)])
    records = np.tile(np.frombuffer(one[24:], np.uint8), (MAX_FLOWS + 5, 1))
    records[:, 42:46] = np.arange(len(records), dtype=np.uint32).view(np.uint8).reshape(-1, 4)  # the source
    meter = DohlyzerMeter()
    assert sum(map(len, [*meter.read(io.BytesIO(one[:24] + records.tobytes())), *meter.finish()])) == len(
        records
    )
    assert meter.notices == [f"evicted {MAX_FLOWS:,} flows from a full table: their rows end early"]


def test_rows_match_dohlyzers_own_but_for_the_bytes_that_it_loses(shared, time_zone):
    pairs = [
        (shared / "data/captures/ndpi" / path.stem, path, "UTC")
        for path in (shared / "data/dohlyzer").iterdir()
    ]
    pairs.append((shared / "data/cira/tunnel.pcap", shared / "data/cira/tunnel.pcap.csv", "IST-5:30"))
    equal = resumed = 0
    for capture, path, zone in pairs:
        time_zone(zone)
        for ours, theirs in zip(rows_of(capture), csv.DictReader(path.read_text().splitlines()), strict=True):
            assert list(ours) == list(theirs)
            lost = int(ours["FlowBytesReceived"]) - int(theirs["FlowBytesReceived"])
            assert lost in (0, 16, 24, 48)  # the last when the packet was sent twice
            for name in ours:
                if name not in STATISTICS:
                    assert ours[name] == theirs[name]
                elif not (lost and ("Received" in name or "Length" in name)):
                    assert float(ours[name]) == pytest.approx(float(theirs[name]), rel=1e-9, nan_ok=True)
            equal, resumed = equal + (not lost), resumed + bool(lost)
    assert (equal, resumed) == (252, 14)

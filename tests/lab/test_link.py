from random import Random

import pytest
from msgspec.structs import replace

from lab.link import Direction, read_capture, write_capture
from lab.scenario import Link

LINK = Link(rtt_ms=100, jitter_ms=0, loss=0, mbit_per_s=1, mtu=1500, tap=0)


def sent(link, tap, count):
    way = Direction(link, tap, Random(1))
    for _ in range(count):
        way.send(bytes(1250), now=10)
    return way


def test_a_burst_arrives_after_the_delay_and_at_the_links_rate():
    way = sent(LINK, tap=1, count=3)
    assert [arrival for arrival, _ in way.in_flight] == pytest.approx([10.06, 10.07, 10.08])
    assert way.captured == list(way.in_flight)


def test_jitter_keeps_the_order():
    arrivals = [arrival for arrival, _ in sent(replace(LINK, jitter_ms=50), tap=0, count=200).in_flight]
    assert arrivals == sorted(arrivals)


def test_a_lost_packet_is_captured_only_before_it_is_lost():
    at_sender, at_receiver = (sent(replace(LINK, loss=0.2), tap, count=1000) for tap in (0, 1))
    assert 750 < len(at_sender.in_flight) < 850
    assert len(at_sender.captured) == 1000
    assert len(at_receiver.captured) == len(at_receiver.in_flight)


def test_a_capture_reads_back_in_time_order(tmp_path):
    write_capture(tmp_path / "a.pcap", [(2.5, b"later"), (1.25, b"first")])
    assert read_capture(tmp_path / "a.pcap") == [(1.25, b"first"), (2.5, b"later")]

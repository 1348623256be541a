"""Files that overlap in time: which are merged, which stay apart, and the same as one stream."""

import gzip
import random
from dataclasses import replace
from pathlib import Path

import pytest

from dohwatch_flows.capture import merging
from dohwatch_flows.capture.batches import Batcher
from dohwatch_flows.capture.series import Series
from dohwatch_flows.dohlyzer.meter import DohlyzerMeter
from dohwatch_flows.meter import Meter
from tests.flows.carriers import (
    CARRIERS,
    ENCODINGS,
    LAYOUTS,
    by_thread,
    halves,
    rotated,
    rotated_halves,
    saved,
    split,
)
from tests.flows.metering import connections_of, metered
from tests.flows.traffic import START, quic_connection, tls_connection
from tests.flows.wire import Frame, merged, pcap

SIZES = [61, -357, 93, -3100] * 10
TIMES = [index * 301.7 for index in range(len(SIZES))]


def traffic(sizes=SIZES, start=START, builds=(tls_connection, quic_connection) * 2):
    return merged(
        *(
            build(sizes, TIMES, sni="a.example", client=("10.0.0.1", 50000 + n), start=start + n * 0.0371)
            for n, build in enumerate(builds)
        )
    )


PACKETS = traffic()


def read(*sources):
    meter = Meter()
    return connections_of(meter.read_all(sources))


def alone(*captures):
    return [each for packets in captures for each in metered(pcap(packets))[0]]


def times_of(*sources):
    return [
        ts_us for chunk in Series().all_chunks(sources, None) for ts_us in chunk.packets["ts_us"].tolist()
    ]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_files_of_one_recording_give_its_connections(tmp_path, layout, encoding):
    assert read(saved(tmp_path, PACKETS, LAYOUTS[layout], encode=ENCODINGS[encoding])) == alone(PACKETS)


@pytest.mark.parametrize("carrier", ["TZSP", "CAPWAP", "PKTAP"])
def test_wrapped_halves_are_merged(tmp_path, carrier):
    whole = saved(tmp_path / "whole", PACKETS, carrier=CARRIERS[carrier])
    assert read(saved(tmp_path / "tap", PACKETS, rotated_halves, CARRIERS[carrier])) == read(whole)


@pytest.mark.parametrize("names", [("tap1.pcap", "tap2.pcap"), ("rx", "tx")])
@pytest.mark.parametrize("skew_s", [-60, -2.5, -1, 1, 2.5, 60])
def test_skewed_halves_give_what_one_merged_file_gives(tmp_path, names, skew_s):
    files = halves(PACKETS, int(skew_s * 10**6) + 1, names)
    assert read(saved(tmp_path, PACKETS, lambda _: files)) == alone(merged(*files.values()))


def test_segments_dealt_out_over_two_links_are_merged(tmp_path):
    packets = traffic(builds=[tls_connection] * 2)
    saved(tmp_path, packets, lambda frames: split(frames, lambda number, _: f"link{number // 3 % 2}.pcap"))
    assert [(each.sizes, each.flags) for each in read(tmp_path)] == [(SIZES, 0)] * 2


def test_files_larger_than_their_buffers_are_merged_in_order(tmp_path):
    packets = merged(*(tls_connection([16_000, -9000] * 100, client=(f"10.0.0.{n}", 5)) for n in range(6)))
    coarse = [Frame(packet.ts_us // 1000 * 1000, packet.data) for packet in packets]
    assert times_of(saved(tmp_path, coarse, halves)) == [frame.ts_us for frame in coarse]


def test_dohlyzer_rows_are_those_of_the_whole(tmp_path):
    def rows(folder):
        return [(each.keys.tolist(), each.values.tolist()) for each in DohlyzerMeter().read_all([folder])]

    assert rows(saved(tmp_path / "tap", PACKETS, rotated_halves)) == rows(saved(tmp_path / "whole", PACKETS))


@pytest.mark.parametrize("stray_s", [0, START - 600, START + 600, 2 * START])
@pytest.mark.parametrize("where", [0, 7, -1])
@pytest.mark.parametrize("layout", [rotated, rotated_halves, by_thread])
def test_a_stray_timestamp_misplaces_no_other_packet(tmp_path, layout, where, stray_s):
    files = layout(PACKETS)
    second = files[sorted(files)[1]]
    stray = Frame(stray_s * 10**6, bytes(12) + b"\x08\x06" + bytes(28))
    second.insert(where % (len(second) + 1), stray)
    saved(tmp_path, PACKETS, lambda _: files)
    assert [ts_us for ts_us in times_of(tmp_path) if ts_us != stray.ts_us] == [each.ts_us for each in PACKETS]
    assert read(tmp_path) == alone(PACKETS)


def test_rotated_files_that_overlap_by_jitter_go_on_from_each_other(tmp_path):
    packets = quic_connection(SIZES, [index * 20 for index in range(len(SIZES))])
    files = rotated(packets, 4)
    for part in list(files.values())[1:]:
        part[0] = replace(part[0], ts_us=part[0].ts_us - 50_000)
    assert [each.sizes for each in read(saved(tmp_path, packets, lambda _: files))] == [SIZES]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_copy_gives_its_rows_again(tmp_path, layout):
    folders = [saved(tmp_path / name, PACKETS, LAYOUTS[layout]) for name in ("first", "copy")]
    assert read(*folders, folders[0]) == alone(PACKETS, PACKETS)


@pytest.mark.parametrize("carrier", ["TZSP", "PKTAP"])
def test_a_copy_of_wrapped_traffic_stays_apart(tmp_path, carrier):
    folders = [saved(tmp_path / name, PACKETS, carrier=CARRIERS[carrier]) for name in ("first", "copy")]
    assert read(*folders) == read(folders[0]) * 2


@pytest.mark.parametrize("name", ["run{}.pcap.gz", "run{}/capture.pcap.gz"])
def test_more_copies_than_there_are_rounds_are_all_read_and_stay_apart(tmp_path, name):
    copies = merging.MAX_ROUNDS + 3
    for number in range(copies):
        file = tmp_path / name.format(number)
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(gzip.compress(pcap(PACKETS)))
    assert read(tmp_path) == alone(PACKETS) * copies


@pytest.mark.parametrize("later_s", [0.001, 0.5, 5])
@pytest.mark.parametrize("layout", ["one file", "rotated", "halves"])
@pytest.mark.parametrize("build", [tls_connection, quic_connection])
def test_unrelated_captures_that_overlap_and_reuse_ports_stay_apart(tmp_path, build, layout, later_s):
    one, other = traffic(builds=[build]), traffic([80, -90] * 20, START + later_s, [build])
    folders = [saved(tmp_path / name, each, LAYOUTS[layout]) for name, each in (("a", one), ("b", other))]
    assert read(*folders) == alone(one, other)


def test_only_files_that_overlap_are_open_together_and_not_too_many(tmp_path, monkeypatch):
    def open_files():
        return len(list(Path("/proc/self/fd").iterdir()))

    def most_open(folder):
        series, before = Series(), open_files()
        counts = [(open_files(), len(each.packets)) for each in series.all_chunks([folder], None)]
        assert sum(count for _, count in counts) == len(PACKETS)
        return max(counts)[0] - before, len(series.notices)

    monkeypatch.setattr(merging, "MAX_OPEN_FILES", 3)
    assert most_open(saved(tmp_path / "ring", PACKETS, lambda frames: rotated(frames, 20))) == (1, 0)

    def by_port(frames):
        return split(frames, lambda _, packet: f"{max(packet.source[1], packet.destination[1])}.pcap")

    assert most_open(saved(tmp_path / "ports", PACKETS, by_port)) == (3, 1)


@pytest.mark.parametrize("seed", range(8))
def test_every_packet_is_read_once_however_the_files_overlap(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(merging, "MAX_OPEN_FILES", 4)
    chance, written = random.Random(seed), []
    for number in range(40):
        first, shift_us = chance.choice([0, chance.randrange(150)]), chance.choice([0, 0, 500, 10**7])
        frames = [
            Frame(chance.choice([0, 2 * each.ts_us] + [each.ts_us + shift_us] * 50), each.data)
            for each in PACKETS[first : first + chance.randrange(60) : chance.choice([1, 2])]
        ]
        (tmp_path / f"{chance.choice('abcdefghijkl')}.pcap{number}").write_bytes(pcap(frames))
        written += [frame.ts_us for frame in frames]
    assert sorted(times_of(tmp_path)) == sorted(written)


def test_a_cut_half_is_counted_and_the_other_is_read_to_its_end(tmp_path):
    saved(tmp_path, PACKETS, halves)
    cut = tmp_path / "east.pcap"
    cut.write_bytes(cut.read_bytes()[:5001])
    meter = Meter()
    assert len(connections_of(meter.read_all([tmp_path]))) == 4
    assert meter.coverage.damaged == 1
    assert meter.coverage.packets > len(halves(PACKETS)["west.pcap"])


def files_of(batcher, sources, max_bytes, folder):
    folder.mkdir()
    for number, batch in enumerate(batcher.batches(sources, max_bytes)):
        with (folder / f"{number}.pcapng").open("wb") as file:
            batcher.write(batch, file)
    return sorted(folder.iterdir())


def test_joined_captures_give_what_the_files_give(tmp_path):
    mid_stream = tls_connection(SIZES, handshake=False, closes=False)
    sources = [
        saved(tmp_path / "tap", PACKETS, rotated_halves, CARRIERS["raw"]),
        saved(tmp_path / "threads", traffic(start=START + 60), by_thread, CARRIERS["PKTAP"]),
        *(saved(tmp_path / name, mid_stream) for name in ("one", "copy")),
    ]
    (tmp_path / "tap" / "broken.pcap").write_bytes(pcap(PACKETS)[:50])
    batcher = Batcher()
    (file,) = files_of(batcher, sources, 1 << 30, tmp_path / "joined")
    assert len(read(*sources)) == 10
    assert metered(file)[0] == read(file) == read(*sources)
    assert (batcher.series.damaged, len(batcher.series.notices)) == (1, 1)
    (empty,) = files_of(Batcher(), [saved(tmp_path / "none", [])], 1 << 30, tmp_path / "empty")
    assert metered(empty)[1].packets == 0

    limit = file.stat().st_size - 1
    files = files_of(Batcher(), sources, limit, tmp_path / "bounded")
    assert len(files) == 2 and all(each.stat().st_size <= limit for each in files)
    assert sorted(map(repr, [*read(files[0]), *read(files[1])])) == sorted(map(repr, read(*sources)))

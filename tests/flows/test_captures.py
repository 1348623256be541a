"""Capture files: formats, compression, folders, rotation and damage."""

import bz2
import gzip
import io
import lzma
import os
import struct
import tarfile
import threading
import zipfile
from pathlib import Path

import lz4.frame
import pytest
import zstandard

from dohwatch_common.errors import InputError
from dohwatch_flows.capture.reader import CAPTURE_MAGICS, READ_BYTES, TooLarge
from dohwatch_flows.meter import Meter
from dohwatch_flows.sources import in_order, series_name, total_bytes
from tests.flows.carriers import joined_by_cat, wrapped
from tests.flows.metering import connections_of, metered, only
from tests.flows.traffic import START, tls_connection
from tests.flows.wire import Frame, block, pcap, pcapng

SIZES = [61, 93, -357, -3100, 40, -40] * 3
TIMES = [index * 12.345 for index in range(len(SIZES))]
PACKETS = tls_connection(SIZES, TIMES, sni="dns.example")
WHOLE = pcap(PACKETS)
LONG_SIZES = [100, -16_000] * 150
LONG = pcap(tls_connection(LONG_SIZES))  # several times the reader's buffer

FORMATS = {
    "big endian": pcap(PACKETS, order=">"),
    "nanoseconds": pcap(PACKETS, nanoseconds=True),
    "pcapng": pcapng(PACKETS),
    "pcapng, big endian nanoseconds": pcapng(PACKETS, order=">", resolution=9),
    "pcapng, binary ticks": pcapng(PACKETS, resolution=0x80 | 24),
    "pcapng, femtoseconds from an offset": pcapng(PACKETS, resolution=15, offset_s=START - 1),
    "pcapng, ticks that fill 64 bits": pcapng(PACKETS, resolution=10),
    "pcapng, two sections": pcapng(PACKETS[:9]) + pcapng(PACKETS[9:], order=">", resolution=9),
    "pcapng, a huge comment": pcapng(PACKETS[:9]) + block(0xBAD, bytes(3 << 20)) + pcapng(PACKETS[9:]),
    "joined by cat": joined_by_cat(PACKETS),
    "joined by cat, some empty": pcap([])
    + pcap(PACKETS[:9], order=">")
    + pcap([])
    + pcap(PACKETS[9:])
    + pcap([]),
    "joined by cat, compressed": joined_by_cat(PACKETS, compress=lz4.frame.compress),
}
CODECS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": zstandard.compress,
    "lz4": lz4.frame.compress,
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_connection(name):
    connections, coverage = metered(FORMATS[name])
    assert connections == [only(WHOLE)]
    assert connections[0].sizes == SIZES
    assert connections[0].times_ms == [pytest.approx(TIMES)]
    assert (coverage.packets, coverage.notices) == (len(PACKETS), [])
    assert FORMATS[name].startswith(CAPTURE_MAGICS)


def test_joined_files_may_differ_in_their_link_type():
    raw = pcap(wrapped(PACKETS[9:], bytes), link=101)
    assert only(pcap(PACKETS[:9]) + raw).sizes == SIZES


@pytest.mark.parametrize("before", range(0, 28, 3))
def test_a_joined_header_may_lie_across_two_reads(before):
    filler = Frame(PACKETS[0].ts_us, bytes(READ_BYTES - 40 - before))
    connections, coverage = metered(pcap([filler]) + WHOLE)
    assert (connections, coverage.notices) == ([only(WHOLE)], [])


@pytest.mark.parametrize(
    "options",
    [
        struct.pack("<I HHI", 0, 9, 1, 3),
        struct.pack("<HHI", 9, 4, 3),
        struct.pack("<HHI HHI", 14, 4, 9, 2, 4, 9),
    ],
    ids=["after the end", "a long resolution", "a short offset"],
)
def test_an_interface_option_out_of_form_changes_no_time(options):
    capture = pcapng(PACKETS)
    start = int.from_bytes(capture[4:8], "little")
    end = start + int.from_bytes(capture[start + 4 : start + 8], "little")
    interface = block(1, capture[start + 8 : start + 16] + options)
    assert only(capture[:start] + interface + capture[end:]) == only(WHOLE)


@pytest.mark.parametrize("codec", CODECS)
def test_compressed_captures_are_read_across_their_members(codec):
    compress = CODECS[codec]
    assert only(compress(WHOLE[:1000]) + compress(WHOLE[1000:])) == only(WHOLE)
    assert compress(WHOLE).startswith(CAPTURE_MAGICS)


@pytest.mark.parametrize("codec", ["gzip", "zstd", "lz4"])
def test_a_cut_compressed_capture_gives_its_first_records_and_a_notice(codec):
    packed = CODECS[codec](LONG)
    (connection,), coverage = metered(packed[: len(packed) // 2])
    assert 100 < len(connection.sizes) < len(LONG_SIZES)
    assert connection.sizes == LONG_SIZES[: len(connection.sizes)]
    assert "cut short" in coverage.notices[0]


def test_a_pipe_is_read_in_whatever_pieces_it_brings():
    reading, writing = os.pipe()

    def trickle():
        with os.fdopen(writing, "wb", buffering=0) as pipe:
            for at in range(0, len(WHOLE), 7):
                pipe.write(WHOLE[at : at + 7])

    threading.Thread(target=trickle).start()
    with os.fdopen(reading, "rb") as pipe:
        assert only(pipe) == only(WHOLE)


@pytest.mark.parametrize("capture", [WHOLE, pcapng(PACKETS)], ids=["pcap", "pcapng"])
def test_a_file_cut_in_a_packet_gives_its_rows_and_a_notice(capture):
    (connection,), coverage = metered(capture[:-10])
    assert connection.sizes == SIZES
    assert coverage.packets == len(PACKETS) - 1
    assert "the capture: is cut short in the middle of a packet" in coverage.notices[0]
    assert coverage.damaged == 1


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (WHOLE, b"\xff" * 100),
        (WHOLE, bytes(100)),
        (pcapng(PACKETS), struct.pack("<II", 6, 5) + bytes(100)),
        (pcapng(PACKETS), block(6, struct.pack("<5I", 7, 0, 0, 0, 0))),
        (pcapng(PACKETS), block(6, struct.pack("<5I", 0, 0, 0, 99, 99))),
        (pcapng(PACKETS), block(0x0A0D0D0A, bytes(16))),
        (pcapng(PACKETS), block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 2, 0, -1))),
    ],
    ids=["length", "zeros", "block length", "interface", "packet length", "byte order", "version"],
)
def test_damage_is_placed_and_what_precedes_it_is_kept(good, bad):
    (connection,), coverage = metered(good + bad)
    assert connection.sizes == SIZES
    assert f"at byte {len(good):,}" in coverage.notices[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (b"SourceIP,DestinationIP,SourcePort\n", "not a pcap or pcapng"),
        (b"\n\r\r\n" + b"text" * 9, "not a pcap or pcapng"),
        (WHOLE[:10], "not a pcap or pcapng"),
        (gzip.compress(b"text" * 20), "not a pcap or pcapng"),
        (b"\x1f\x8b" + bytes(50), "cannot be read"),
        (zstandard.compress(WHOLE)[:500], "cannot be read"),
        (WHOLE[:4] + b"\x03" + WHOLE[5:], "unknown version 3"),
        (WHOLE[:24] + b"\xff" * 99, "is damaged .* no packet could be read"),
        (WHOLE[:50], "is cut short .* no packet could be read"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_refused_in_one_line_before_any_work(tmp_path, content, cause):
    good, bad = tmp_path / "good.pcap", tmp_path / "bad\x1b[0m\n.pcap"
    good.write_bytes(WHOLE)
    if content is not None:
        bad.write_bytes(content)
    meter = Meter()
    with pytest.raises(InputError, match=cause) as refusal:
        next(meter.read_all([good, bad]))
    assert str(refusal.value).isprintable()
    assert meter.coverage.packets == 0


def archive(kind):
    file = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(file, "w") as packed:
            packed.writestr("a.pcap", WHOLE)
    else:
        with tarfile.open(fileobj=file, mode=kind) as packed:
            packed.addfile(tarfile.TarInfo("a.pcap"))
    return file.getvalue()


OTHER_FORMATS = [
    (b"#separator \\x09\n#set_separator\t,\n#path\tconn\n", "a Zeek log, .*give a packet capture"),
    (gzip.compress(b'{"ts":1.5,"uid":"C1","id.orig_h":"10.0.0.1"}\n'), "a Zeek log"),
    (b'{"timestamp":"2027-01-04T10:00:00","flow_id":1,"event_type":"tls"}\n', "EVE log, .*pcap-log"),
    (b"\x0c\xa5\x02\0" + bytes(60), "NetFlow from nfcapd"),
    (struct.pack("!HH12xHH", 10, 60, 2, 44) + bytes(40), "IPFIX"),
    (struct.pack("!HH", 5, 1) + bytes(68), "NetFlow"),
    (archive("w"), "a tar archive; unpack it"),
    (archive("w:gz"), "a tar archive"),
    (archive("zip"), "a zip archive"),
    (b"7z\xbc\xaf\x27\x1c\0\x04" + bytes(24), "a 7z archive"),
    (b"snoop\0\0\0" + bytes(30), "a snoop capture; convert it"),
]


@pytest.mark.parametrize(("content", "words"), OTHER_FORMATS, ids=range(len(OTHER_FORMATS)))
def test_another_format_is_named_with_what_to_do(tmp_path, content, words):
    (tmp_path / "input").write_bytes(content)
    for source in (tmp_path / "input", tmp_path):
        with pytest.raises(InputError, match=f"input: is not a pcap or pcapng capture, but .*{words}"):
            list(Meter().read_all([source]))


def test_a_capture_without_packets_is_no_error():
    connections, coverage = metered(pcap([]), pcapng([]))
    assert (connections, coverage.packets, coverage.notices) == ([], 0, [])


def test_the_limit_counts_uncompressed_bytes():
    packed = gzip.compress(WHOLE + bytes(1 << 16))
    with pytest.raises(TooLarge, match="50,000 bytes"):
        list(Meter().read(io.BytesIO(packed), max_bytes=50_000))
    assert len(packed) < 50_000
    assert list(Meter().read(io.BytesIO(WHOLE), max_bytes=len(WHOLE))) == []


def test_a_folder_of_two_rotated_series_is_read_in_time_order(tmp_path):
    other = tls_connection(SIZES, TIMES, client=("10.0.0.2", 50000))
    for interface, packets in [("lan", PACKETS), ("wan", other)]:
        for part, number in enumerate([9, 10, 2]):  # a ring, whose numbers wrap
            capture = pcap(packets[12 * part : 12 * (part + 1)] if part < 2 else packets[24:])
            name, content = (".gz", gzip.compress(capture)) if part == 0 else ("", capture)
            (tmp_path / f"{interface}.pcap{number}{name}").write_bytes(content)
    read = []
    total = total_bytes([tmp_path])
    (tmp_path / "notes.txt").write_text("not a capture")
    meter = Meter()
    connections = connections_of(meter.read_all([tmp_path, tmp_path / "lan.pcap2"], read.append))
    assert connections == [only(WHOLE), only(pcap(other))]
    assert sum(read) == total
    assert meter.coverage.notices == [f"{tmp_path}: skipped what is not a capture: notes.txt"]


@pytest.mark.parametrize("left", [None, b"", WHOLE[:50]], ids=["gone", "empty", "cut"])
def test_a_file_that_rotation_overtakes_costs_only_its_own_rows(tmp_path, left):
    first, second = tmp_path / "ring0", tmp_path / "ring1"
    first.write_bytes(WHOLE)
    second.write_bytes(pcap(tls_connection(SIZES, start=START + 60)))

    def overtake(_):
        second.unlink(missing_ok=True) if left is None else second.write_bytes(left)

    meter = Meter()
    assert connections_of(meter.read_all([tmp_path], overtake)) == [only(WHOLE)]
    assert meter.coverage.notices[0].startswith(f"{second}: ")
    assert meter.coverage.damaged == 1


def test_a_broken_capture_in_a_folder_is_named_with_its_damage(tmp_path):
    (tmp_path / "broken.pcap").write_bytes(WHOLE[:24] + b"\xff" * 99)
    meter = Meter()
    with pytest.raises(InputError, match=r"broken\.pcap: is damaged"):
        list(meter.read_all([tmp_path]))
    (tmp_path / "good.pcap").write_bytes(WHOLE)
    assert connections_of(meter.read_all([tmp_path])) == [only(WHOLE)]
    (notice,) = meter.coverage.notices
    assert "broken.pcap: is damaged" in notice
    (tmp_path / "notes.txt").write_text("not a capture")
    meter = Meter()
    list(meter.read_all(in_order([tmp_path], [])))
    assert meter.coverage.damaged == 1


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("ring.pcap", "ring.pcap12.gz", True),
        ("ring0.pcap", "ring1.pcap.bz2", True),
        ("ring0.pcap", "ring1.pcap.lz4", True),
        ("eth0_00001_20270104T235959.pcapng", "eth0_00002_20270105T000059.pcapng", True),
        ("2027-01-04T12-30.pcap", "2027-01-05T01-00.pcap", True),
        ("eth0_00001.pcap", "eth1_00001.pcap", False),
        ("tap-enp3s0-20270104.pcap", "tap-enp4s0-20270104.pcap", False),
    ],
)
def test_a_series_is_told_by_its_name_without_the_counter(one, other, same):
    assert (series_name(Path(one)) == series_name(Path(other))) == same


def test_an_empty_name_is_not_the_current_folder():
    with pytest.raises(InputError, match="name is empty"):
        list(Meter().read_all([""]))


def test_a_folder_without_captures_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("not a capture")
    with pytest.raises(InputError, match="holds no pcap"):
        list(Meter().read_all([tmp_path]))


@pytest.mark.parametrize("apart_s", [0, -30, -(10**8), 10**8])
def test_unrelated_captures_give_the_rows_that_they_give_alone(apart_s):
    first, second = (
        pcap(tls_connection(SIZES, handshake=False, closes=False, start=start))
        for start in (START, START + apart_s)
    )
    assert metered(first, second)[0] == [only(first), only(second)]

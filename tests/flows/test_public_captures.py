"""Real captures, against their labels and against Wireshark."""

import csv
import gzip
import json
import shutil
import subprocess
from collections import defaultdict
from functools import cache
from itertools import pairwise

import pytest

from dohwatch_flows.slices import Flag
from tests.flows.metering import metered
from tests.flows.traffic import QUIC_V2, quic_connection, tls_connection
from tests.flows.wire import merged, pcap

metered_file = cache(metered)
needs_tshark = pytest.mark.skipif(not shutil.which("tshark"), reason="needs tshark")


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def tshark(path, where, *fields):
    options = [part for field in fields for part in ("-e", field)]
    command = ["tshark", "-r", path, "-Y", where, "-T", "fields", *options]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [line.split("\t") for line in lines]


def test_every_format_is_read_with_wiresharks_packet_count(shared):
    folder = shared / "data/captures"
    expected = {row["file"]: int(row["packets"]) for row in table(folder / "formats.csv")}
    coverages = {name: metered_file(folder / name)[1] for name in expected}
    assert {name: coverage.packets for name, coverage in coverages.items()} == expected
    undecoded = sum(
        count.packets
        for each in coverages.values()
        for kind, count in each.counts.items()
        if kind.undecodable
    )
    assert undecoded == 1  # a fragment whose fellows are not in its file


def test_the_pcapng_test_suite_is_read_whole(shared):
    folder = shared / "data/captures"
    rows = [row for row in table(folder / "sources.csv") if row["file"].startswith("pcapng-test")]
    found = [metered_file(folder / row["file"])[1] for row in rows]
    assert [(each.packets, each.notices) for each in found] == [(int(row["packets"]), []) for row in rows]
    assert len(rows) == 48


def test_every_labelled_connection_is_found_with_its_client_and_name(shared):
    folder = shared / "data/captures"
    missed = []
    for row in table(folder / "labels.csv"):
        ends = [(row[f"{end}_ip"], int(row[f"{end}_port"])) for end in ("client", "server")]
        found = [
            (each.quic, each.client, each.server, each.names.sni or "")
            for each in metered_file(folder / row["file"])[0]
        ]
        if (row["transport"] == "quic", *ends, row["sni"].lower()) not in found:
            missed.append(row)
    assert missed == []


def test_sizes_agree_with_the_public_flows(shared):
    captures = (shared / "data/captures/ndpi").iterdir()
    ours = {tuple(each.sizes[:256]) for path in captures for each in metered_file(path)[0]}
    with gzip.open(shared / "data/flows.jsonl.gz") as lines:
        theirs = [tuple(row["sizes"]) for row in map(json.loads, lines) if row["source"] == "ntop/nDPI"]
    # With 0-RTT they count EndOfEarlyData and Finished, and lack the early request.
    theirs = [sizes for sizes in theirs if (26, 58) not in pairwise(sizes[:8])]
    assert sum(sizes in ours for sizes in theirs) >= 0.96 * len(theirs) > 400


@needs_tshark
@pytest.mark.parametrize("name", ["dns_dot.pcap", "443-curl.pcap", "webex.pcap", "alexa-app.pcapng"])
def test_sizes_agree_with_tshark(shared, name):
    path = shared / "data/captures/ndpi" / name
    theirs = defaultdict(list)
    fields = "tcp.srcport", "tcp.dstport", "tls.record.content_type", "tls.record.length"
    for source, destination, contents, lengths in tshark(path, "tls.record.content_type == 23", *fields):
        pairs = zip(contents.split(","), lengths.split(","), strict=False)
        theirs[int(source), int(destination)] += [int(size) + 5 for content, size in pairs if content == "23"]
    agreed = []
    for each in metered_file(path)[0]:
        if each.sizes and not each.quic and each.flags == Flag(0):
            ports = each.client[1], each.server[1]
            agreed.append(theirs[ports] == [size for size in each.sizes if size > 0])
            agreed.append(theirs[ports[::-1]] == [-size for size in each.sizes if size < 0])
    assert agreed
    assert sum(agreed) >= 0.95 * len(agreed)


@needs_tshark
def test_tshark_reads_the_made_up_traffic_as_the_meter_does(tmp_path):
    path = tmp_path / "made-up.pcap"
    second = quic_connection([80], sni="c.example", version=QUIC_V2, client=("10.0.0.2", 50000))
    path.write_bytes(
        pcap(merged(tls_connection([61], sni="a.example"), quic_connection([80], sni="b.example"), second))
    )
    names = tshark(path, "tls.handshake.type == 1", "tls.handshake.extensions_server_name")
    assert sorted(names) == sorted([each.names.sni] for each in metered(path)[0])
    assert len(names) == 3

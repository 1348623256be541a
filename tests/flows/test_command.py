"""`dohwatch flows`, run as users run it."""

import csv
import gzip
import json
import subprocess
import sys
from dataclasses import replace

import msgspec
import pytest

from dohwatch_flows.flow import Flow
from tests.flows.traffic import CLIENT, START, quic_connection, tls_connection
from tests.flows.wire import merged, pcap

TLS = tls_connection([61, -357] * 150, sni="=cmd|\x1b[2J", alpn=["h2", "http/1.1"])
QUIC = [
    each for each in quic_connection([80, -200], sni="b.example", start=START + 9) if each.source == CLIENT
]
CAPTURE = pcap(merged(TLS, QUIC))


def flows(*arguments, stdin=CAPTURE):
    command = [sys.executable, "-c", "from dohwatch.cli.main import main; main()", "flows", *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, check=False)
    notices = [line for line in done.stderr.decode().splitlines() if "compiling" not in line]
    return done.returncode, done.stdout.decode(), notices


def test_each_line_is_a_flow_and_the_coverage_goes_to_stderr():
    status, out, notices = flows("-", stdin=gzip.compress(CAPTURE))
    found = [msgspec.json.decode(line, type=Flow) for line in out.splitlines()]
    assert [(each.id, each.transport, len(each.sizes), each.alpn) for each in found] == [
        ("0.0", "tcp", 256, ["h2", "http/1.1"]),
        ("0.1", "tcp", 44, ["h2", "http/1.1"]),
        ("1.0", "quic", 1, ["h3"]),
    ]
    last = json.loads(out.splitlines()[-1])
    assert (last["client_ip"], last["server_port"], last["flags"]) == ("10.0.0.1", 443, ["one_way"])
    assert (status, notices) == (
        0,
        [
            f"dohwatch: packets: {len(TLS) + 2} (TLS {len(TLS)}, QUIC 2)",
            "dohwatch: connections: 2 (one_way 1)",
        ],
    )


def test_names_stay_text_in_csv():
    first, *_ = csv.DictReader(flows("-", "--format", "csv")[1].splitlines())
    assert (first["sni"], first["alpn"]) == (r"'=cmd|\x1b[2j", "h2|http/1.1")
    assert first["sizes"].startswith("61|-357|")


def test_an_untimed_flow_has_no_times():
    capture = pcap(merged([replace(each, ts_us=START * 10**6) for each in TLS], QUIC))
    lines = flows("-", stdin=capture)[1].splitlines()
    assert [msgspec.json.decode(line, type=Flow).times_ms for line in lines] == [None, None, [0]]
    rows = csv.DictReader(flows("-", "--format", "csv", stdin=capture)[1].splitlines())
    assert [row["times_ms"] for row in rows] == ["", "", "0.0"]


def test_dohlyzer_rows_are_the_same_as_csv_and_as_flows():
    out = flows("-", "--dohlyzer")[1]
    (row,) = csv.DictReader(out.splitlines())
    flow = msgspec.json.decode(flows("-", "--dohlyzer", "--format", "jsonl")[1], type=Flow)
    assert (len(row), out.count("\r\n")) == (35, 2)
    assert flow.stats == {name: float(value) for name, value in list(row.items())[5:-1]}


@pytest.mark.parametrize("options", [["--format", "csv"], ["--dohlyzer"]])
def test_a_missing_file_gets_one_line_and_no_output(options, tmp_path):
    path = tmp_path / "absent.pcap"
    assert flows(path, *options) == (2, "", [f"dohwatch: {path}: No such file or directory"])

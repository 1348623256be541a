import json
import subprocess
from dataclasses import replace
from importlib.resources import files
from operator import attrgetter

import msgspec
import numpy as np
import pytest

from dohwatch.datasets.captures import RECORDS_KEPT
from dohwatch.datasets.reading import read_dataset
from dohwatch.evaluate import runs
from dohwatch.evaluate.figures import figures
from dohwatch.evaluate.scored import scored_captures
from dohwatch_flows.meter import Meter
from dohwatch_flows.rows import flow_rows
from dohwatch_models.bundle import load
from tests.flows.traffic import START, tls_connection
from tests.flows.wire import merged, pcap
from tests.services.monitor.following import DNS, WEB, by_size, compact

DEMO = files("dohwatch") / "demo.pcap.gz"


@pytest.fixture
def read(tmp_path):
    def write_and_read(labels, **captures):
        for name, packets in captures.items():
            (tmp_path / f"{name}.pcap").write_bytes(pcap(packets))
        (tmp_path / "labels.csv").write_text(labels)
        return read_dataset([tmp_path / f"{name}.pcap" for name in captures], tmp_path / "labels.csv")

    return write_and_read


def test_rotation_changes_no_figure(tmp_path):
    (tmp_path / "parts").mkdir()
    subprocess.run(["editcap", "-i", "5", DEMO, tmp_path / "parts/demo.pcap"], check=True)
    found = {row.sni for slices in Meter().read_all([DEMO]) for row in flow_rows(slices) if row.sni}
    labels = tmp_path / "labels.csv"
    labels.write_text(
        "label,sni,source\nother,,demo\n" + "".join(f"dns,{sni},demo\n" for sni in sorted(found)[::2])
    )
    whole, rotated = (
        msgspec.json.encode(figures(*runs.of_bundle(compact(), read_dataset([data], labels))))
        for data in (DEMO, tmp_path / "parts")
    )
    assert len(list((tmp_path / "parts").iterdir())) > 3
    assert json.loads(whole)["flows"] > 3
    assert json.loads(rotated) == json.loads(whole)


@pytest.mark.parametrize(
    "labels", ["file,label\nring1.pcap,dns\nring2.pcap,other\n", "file,label\nring2.pcap,dns\n"]
)
def test_a_connection_across_files_is_whole_and_labelled_by_the_first_that_has_a_label(read, labels):
    packets = tls_connection(DNS * 20, sni="a.example")
    (capture,) = read(labels, ring1=packets[:20], ring2=packets[20:]).captures
    assert [(each.label, each.sni, each.sizes) for each in capture.examples] == [
        ("dns", "a.example", DNS * 20)
    ]


@pytest.mark.parametrize(
    ("labels", "pause_s", "captures"),
    [
        ("transport,label\ntcp,dns\n", 600, 1),
        ("transport,label\ntcp,dns\n", 7200, 2),
        ("transport,label\ntcp,dns\n", 0, 2),  # at the same time, with no connection in common
        ("file,label\nsite1.pcap,dns\nsite2.pcap,dns\n", 30, 1),
        ("file,label\nsite1.pcap,dns\nsite2.pcap,dns\n", 600, 2),
        ("file,label,source\nsite1.pcap,dns,a\nsite2.pcap,dns,b\n", 30, 2),
    ],
)
def test_unrelated_captures_stay_apart(read, labels, pause_s, captures):
    first = tls_connection(DNS * 5, client=("10.0.0.1", 50001))
    second = tls_connection(DNS * 5, client=("10.0.0.1", 50002), start=START + pause_s)
    assert len(read(labels, site1=first, site2=second).captures) == captures


def test_training_gets_the_opening_and_evaluation_the_whole(read):
    long = tls_connection(DNS * 700, sni="a.example", client=("10.0.0.1", 50001))
    unlabelled = tls_connection(WEB * 3, client=("10.0.0.1", 50002))
    dataset = read("sni,label,source\na.example,dns,here\n", one=merged(long, unlabelled))
    assert dataset.examples.flows.lengths.tolist() == [RECORDS_KEPT]
    assert (np.diff(dataset.examples.flows.times_ms) >= 0).all()
    (scored,) = scored_captures(dataset, by_size, load().card)
    records = scored.connections.evidence["records"].tolist()
    assert set(zip(records, scored.label, scored.source, strict=True)) == {(1400, "dns", "here"), (6, "", "")}


def test_flows_keep_the_facts_that_the_meter_wrote(tmp_path):
    (metered,) = Meter().read_all([DEMO])
    lines = [json.dumps(msgspec.to_builtins(row) | {"label": "other"}) for row in flow_rows(metered)]
    (tmp_path / "flows.jsonl").write_text("\n".join(lines))
    (read_back,) = read_dataset([tmp_path / "flows.jsonl"]).captures[0].batches
    for field in set(json.loads(lines[0])) & set(metered.facts.dtype.names) | {"slice"}:
        assert read_back.facts[field].tolist() == metered.facts[field].tolist(), field
    shown = attrgetter("sni", "alpn", "target")
    assert list(map(shown, read_back.names)) == list(map(shown, metered.names))


def test_a_users_own_values_in_such_fields_are_ignored(tmp_path):
    flow = {
        "label": "dns",
        "sizes": DNS,
        "ts": "noon",
        "vlan": 70_000,
        "tunnel": None,
        "flags": 3,
        "bytes": [],
    }
    (tmp_path / "flows.jsonl").write_text(json.dumps(flow))
    facts = read_dataset([tmp_path / "flows.jsonl"]).captures[0].batches[0].facts
    assert facts[["ts", "vlan", "tunnel", "flags", "bytes"]].tolist() == [(0, 0, 0, 0, 0)]


def test_a_capture_without_useful_times_gives_untimed_examples(read):
    packets = [replace(packet, ts_us=0) for packet in tls_connection(DNS * 20)]
    examples = read("server_port,label\n443,dns\n", zero=packets).examples
    assert (len(examples), np.isnan(examples.flows.times_ms).all()) == (1, True)

import json

import numpy as np
import pytest

from dohwatch_flows.addresses import address_text
from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_flows.dohlyzer.meter import DohlyzerMeter
from dohwatch_models import bundle
from dohwatch_models.training.columns.inputs import Inputs, columns_of
from lab.trees import __main__ as shipped
from lab.trees import boosted
from lab.trees.corpus import (
    CIRA,
    MIXED,
    SIMULATED,
    TUNNEL,
    Corpus,
    from_flows,
    from_simulation,
    from_table,
)
from lab.trees.trials import by_source, by_tool
from tests.conftest import ROOT
from tests.flows.traffic import tls_connection
from tests.flows.wire import merged, pcap
from tests.models.training.columns.rows import CLASSES, write_rows


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    cira = write_rows(tmp_path_factory.mktemp("cira") / "rows.csv", CLASSES * 30)
    return Corpus.of([*map(from_table, [cira, *sorted(ROOT.glob("lab/*.csv.gz"))]), from_simulation(20)])


@pytest.mark.parametrize("folds", [by_source, by_tool])
def test_every_row_but_the_simulated_is_tested_once_and_not_by_a_model_that_saw_it(corpus, folds):
    dealt = list(folds(corpus))
    assert (sum(fold.tested for fold in dealt) == (corpus.origin != SIMULATED)).all()
    assert not any((fold.training & fold.tested).any() for fold in dealt)


def test_a_source_is_left_out_whole(corpus):
    for training, tested in by_source(corpus):
        assert not set(corpus.source[training]) & set(corpus.source[tested])


def test_a_tool_is_left_out_with_every_row_that_it_may_have_made(corpus):
    seen = {
        "".join(set(corpus.tool[tested])): set(corpus.tool[training]) - {"", SIMULATED}
        for training, tested in by_tool(corpus)
    }
    assert set(corpus.tool[(corpus.origin == CIRA) & (corpus.label == TUNNEL)]) == {MIXED}
    assert seen == {
        "dns2tcp": {"dummy", "iodine"},
        "iodine": {"dummy", "dns2tcp"},
        "dummy": {"dns2tcp", "iodine", MIXED},
        MIXED: {"dummy"},
    }


def write_flows(path):
    flow = {"sizes": [90, -200] * 4, "times_ms": list(range(0, 160, 20))}
    notes = [("dns", "home"), ("other", "office"), ("dns", "also/captured"), ("tunnel", "home")]
    path.write_text("".join(json.dumps(flow | {"label": a, "source": b}) + "\n" for a, b in notes))
    return path


def test_flows_that_may_be_among_the_measured_rows_are_not_replayed(tmp_path):
    rows = from_flows(write_flows(tmp_path / "flows.jsonl"), {"also/captured"})
    assert set(zip(rows.source, rows.label, strict=True)) == {
        ("replayed/home", "dns"),
        ("replayed/office", "other"),
    }


def test_derived_inputs_count_packets_and_tell_a_timer_from_a_burst(tmp_path):
    packets = merged(tls_connection([90, -300] * 10))
    (tmp_path / "a.pcap").write_bytes(pcap(packets))
    (row,) = next(DohlyzerMeter().read_all([tmp_path / "a.pcap"])).values.astype(np.float32)

    def derived(name, times=None):
        values = dict(zip(STATISTICS, row, strict=True))
        if times is not None:
            mean, median, spread = times.mean(), np.median(times), times.std()
            values |= {
                "Duration": times.max(),
                "PacketTimeMean": mean,
                "PacketTimeMedian": median,
                "PacketTimeStandardDeviation": spread,
                "PacketTimeSkewFromMedian": 3 * (mean - median) / spread,
                "PacketTimeCoefficientofVariation": spread / mean,
            }
        return Inputs.fit([name], np.array([list(values.values())], np.float32), smooth=False).middle[0]

    assert derived("Packets") == pytest.approx(len(packets))
    timer = np.linspace(0, 120, 1000)
    for name in ("Unevenness", "BusyUnevenness"):
        assert derived(name, timer) < 0.01 and derived(name, timer**3 / 120**2) > 0.5
    assert columns_of(["Waiting"])[-2:] == ["PacketLengthMean", "ResponseTimeTimeMean"]


def test_the_command_builds_a_bundle_that_loads(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(boosted, "TREES", {"dns": 4, "tunnel": 4})
    monkeypatch.setattr(boosted, "VOLUME_TREES", 2)
    (tmp_path / "set").mkdir()
    (tmp_path / "set/web.pcap").write_bytes(pcap(merged(tls_connection([400, -9000] * 3))))
    keys = next(DohlyzerMeter().read_all([tmp_path / "set/web.pcap"])).keys[0].tolist()
    ends = f"{address_text(keys[0])},{keys[2]},{address_text(keys[1])},{keys[3]}"
    (tmp_path / "labels.csv").write_text(
        f"file,label,client_ip,client_port,server_ip,server_port\nset/web.pcap,other,{ends}\n"
    )
    (tmp_path / "sources.csv").write_text("file,repo\nset/web.pcap,also/captured\n")
    tables = [
        ROOT / "lab/lasting.csv.gz",
        write_rows(tmp_path / "whole.csv", CLASSES[1:] * 30),
        write_rows(tmp_path / "volumes.csv", CLASSES[:1] * 30, STATISTICS[:5]),
    ]
    shipped.main(tmp_path / "made", tmp_path, write_flows(tmp_path / "flows.jsonl"), tables, simulated=20)
    made = bundle.load(tmp_path / "made")
    assert made.columns == bundle.load("trees").columns
    assert made.manifest.training["tools_left_out"]["dns, all measured"]["tunnel_if_dns"] <= 0.01
    assert "tunnel lab/lasting iodine" in capsys.readouterr().out

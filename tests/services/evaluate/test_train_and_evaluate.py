import json
import re
import subprocess
import sys
from importlib.resources import files

import msgspec
import numpy as np
import pytest

from dohwatch.evaluate import shortcuts
from dohwatch_models import bundle
from dohwatch_models.examples import Examples
from tests.flows.traffic import START, tls_connection
from tests.flows.wire import pcap
from tests.models.samples import example, rows
from tests.services.command import run


def saved(path, examples):
    path.write_bytes(msgspec.json.Encoder().encode_lines(examples))
    return path


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("data") / "flows.jsonl", rows(sources=4, each=24))


@pytest.fixture(scope="module")
def trained(data):
    options = "--k", 2, "--folds", 2, "--epochs", 100, "--fold-bundles", data.parent / "folds"
    done = run("train", data, "--out", data.parent / "ours", "--pretrain", 1, *options)
    assert done.returncode == 0, done.stderr
    assert re.search(r"training step ([\d,]+) of \1\n", done.stderr)
    return data.parent / "ours"


def test_a_trained_bundle_classifies_new_flows_without_torch(trained, tmp_path):
    fresh = rows(sources=1, seed=9)
    without_torch = "import sys; sys.modules['torch'] = None; from dohwatch.cli.main import main; main()"
    arguments = ["classify", saved(tmp_path / "new.jsonl", fresh), "--model", trained, "--format", "jsonl"]
    printed = subprocess.run(
        [sys.executable, "-c", without_torch, *arguments], capture_output=True, check=True
    )
    verdicts = [json.loads(line)["verdict"] for line in printed.stdout.splitlines()]
    assert np.mean([verdict == row.label for verdict, row in zip(verdicts, fresh, strict=True)]) > 0.9
    manifest = json.loads((trained / "manifest.json").read_text())
    assert (manifest["architecture"]["k"], manifest["sources"]) == (2, ["net-0", "net-1", "net-2", "net-3"])


def test_fold_bundles_leave_out_each_source_once_and_record_their_pretraining(trained):
    left_out = json.loads((trained.parent / "folds/sources.json").read_text())
    every = ["net-0", "net-1", "net-2", "net-3"]
    assert sorted(left_out["0"] + left_out["1"]) == every
    for number, sources in left_out.items():
        manifest = bundle.load(trained.parent / "folds" / number).manifest
        assert sorted(manifest.sources + sources) == every
        assert manifest.training["pretraining_steps"] == 40


def test_evaluate_reports_per_source_draws_pictures_and_warns(data, trained, tmp_path):
    done = run("evaluate", data, "--model", trained, "--out", tmp_path)
    counted = json.loads((tmp_path / "figures.json").read_text())["ours, real"]
    assert counted["metrics"]["dns"]["roc_auc"] > 0.99
    assert counted["sources"]["net-2"]["recall"]["of"] == 48
    assert "net-2" in done.stdout
    assert "trained on 4 of these 4 sources" in done.stderr
    assert "shortcut:" in done.stderr
    assert all(
        (tmp_path / name).read_bytes().startswith(b"\x89PNG") for name in ("curves.png", "confusion.png")
    )


def test_the_baselines_are_measured_on_tools_left_out(data):
    learners = [word for name in ("tcn", "lstm", "svm", "xgboost") for word in ("--learner", name)]
    done = run("evaluate", data, "--hold-out", "tool", *learners, "--epochs", 1, "--json")
    counted = json.loads(done.stdout)
    assert list(counted) == ["tcn, real", "lstm, real", "svm, real", "xgboost, real"]
    for own in counted.values():
        assert own["metrics"]["dns"]["roc_auc"] > 0.95
        assert [found["of"] for found in own["tools"].values()] == [48, 48]


def test_captures_with_a_labels_file_can_be_trained_on(data, tmp_path):
    labels = tmp_path / "labels.csv"
    labels.write_text(
        "label,server_ip,source\nother,,office\ndns,203.0.113.54,office\nunknown,203.0.113.55,\n"
    )
    demo = files("dohwatch") / "demo.pcap.gz"
    done = run(
        "train", data, demo, "--labels", labels, "--out", tmp_path / "out", "--folds", 2, "--epochs", 1
    )
    assert "connections without a label, left out: 1" in done.stderr
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert "office" in manifest["sources"]
    assert manifest["training"]["flows"]["dns"] == 4 * 24 + 1


def test_dohlyzer_rows_can_be_evaluated(shared):
    done = run("evaluate", shared / "data/cira/benign-vs-malicious.csv.gz", "--model", "trees", "--json")
    assert json.loads(done.stdout)["trees, real"]["flows"] == 6908
    assert "PacketLengthMode" in done.stderr


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ('{"sizes": [1, -2]}\n', (), "line 1: Object missing required field `label`"),
        ('{"sizes": [1, -2], "label": "dns"}\n', (), "both DNS and other traffic"),
        ('{"sizes": [1, -2], "label": "dns"}\n', ("--k", 9), "compact has 3 blocks"),
        ("", (), "no labelled flow"),
    ],
)
def test_bad_training_data_is_refused_and_nothing_is_written(tmp_path, content, options, cause):
    done = run("train", "-", "--out", tmp_path / "out", *options, stdin=content.encode())
    assert done.returncode == 2
    assert cause in done.stderr
    assert not (tmp_path / "out").exists()


def test_a_session_ticket_that_gives_tunnels_away_is_a_shortcut():
    random = np.random.default_rng(0)
    alike = [example("dns", random) for _ in range(200)]
    for tunnel in alike[:100]:
        tunnel.label = "tunnel"
    assert shortcuts.in_flows(Examples.of(alike)) == []
    for tunnel in alike[:100]:
        tunnel.sizes[1] = -271
    (warning,) = shortcuts.in_flows(Examples.of(alike))
    assert "-271" in warning


def test_a_rotated_capture_is_one_source_named_by_a_pattern(tmp_path):
    for number in range(2):
        connection = tls_connection([90, -200] * 6, start=START + 60 * number)
        (tmp_path / f"443-ring{number}.pcap").write_bytes(pcap(connection))
    (tmp_path / "labels.csv").write_text("label,transport\nother,tcp\n")
    done = run("evaluate", tmp_path, "--labels", tmp_path / "labels.csv", "--json")
    assert list(json.loads(done.stdout)["compact, real"]["sources"]) == ["*-ring*.pcap"]

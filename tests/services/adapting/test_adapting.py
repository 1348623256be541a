"""From marks on live findings to a model that has learned them, on applications that pass for DNS."""

import gzip
import json

import pytest
from msgspec.json import encode

from dohwatch.adapting.state import read_state
from dohwatch.cli.adapt import adapt
from dohwatch.client import Client
from dohwatch.datasets.reading import read_dataset
from dohwatch.detect.marks import FindingMarking
from dohwatch.evaluate.gate import VALIDATION_FLOWS, Gate, read_validation
from dohwatch.monitor.store import StateFile
from dohwatch.scanning.captures import Scan
from dohwatch_common.errors import InputError
from dohwatch_flows.flow import Flow
from dohwatch_models import bundle
from dohwatch_models.training import adapting
from harness.processes import dohwatch, wait_for
from loadtest.adapting import capture_of
from tests.conftest import ROOT
from tests.services.command import run
from tests.services.monitor.following import Follower, compact

RUNS = {"queue-0001": "tunnel", "stock-0009": "dns"}  # and what they are mistaken for
WITHOUT_TREES = ROOT / "tests/models/stored/records-format-1"


@pytest.fixture(autouse=True)
def _brief_rehearsal(monkeypatch):
    monkeypatch.setattr(adapting, "REHEARSED", 15_000)


def flows_of(recording, name):
    with gzip.open(ROOT / f"lab/unseen/{recording}.jsonl.gz") as lines:
        return [flow for flow in map(json.loads, lines) if flow["id"].startswith(name) and not flow["slice"]]


def found_by(model, capture):
    return {row.client_ip for row in Scan(model).read([capture]).rows()}


def written(path, flows):
    path.write_text("".join(json.dumps(flow) + "\n" for flow in flows))
    return str(path)


def test_two_marks_end_their_findings_on_another_day_and_reach_a_running_agent(tmp_path, state_home, capsys):
    state, out, watched = state_home / "dohwatch", tmp_path / "ours", Follower()
    watched.follow(capture_of("first", tuple(RUNS))).wait(60).finish()
    state.mkdir(parents=True)
    (file := StateFile(state)).create()
    file.save({key: encode(each) for key, each in watched.findings.take_unsaved().items()}, None, watched.now)
    assert [finding.verdict for finding in watched.findings.ranked()] == list(RUNS.values())
    with pytest.raises(InputError, match="no correction to learn"):
        adapt("compact", [], None, None, out, 0)
    for finding in watched.findings.ranked():
        file.mark_finding(finding.id, FindingMarking(status="false"), watched.now)
    assert set(read_state(state).examples.label) == {"other"}

    adapt("compact", [], None, None, out, 0)
    assert "false findings 2 of 2 0 of 2" in " ".join(capsys.readouterr().out.split())
    ours, later = bundle.load(out), tmp_path / "second.pcap"
    later.write_bytes(capture_of("second", tuple(RUNS)))
    assert (len(found_by(compact(), later)), found_by(ours, later)) == (2, set())
    before, after = map(Gate(read_validation(), compact(), 0).figures, (compact(), ours))
    assert all(after[question].recall >= before[question].recall - 0.01 for question in before)
    assert "10.0.0." not in (out / "manifest.json").read_text()

    flow = Flow(sizes=flows_of("second", "queue-0001")[0]["sizes"])
    with dohwatch("agent", "--port", 0, "--state", state) as agent, Client(agent.address) as client:
        assert client.classify([flow])[0].model == "compact"
        assert run("rollout", "publish", out).returncode == 0
        wait_for(lambda: client.classify([flow])[0].model == "ours", "the adapted model")
        wait_for(lambda: run("rollout", "back").returncode == 0, "a bundle to return to", 30)
        wait_for(lambda: client.classify([flow])[0].model == "compact", "the agent's own model")


@pytest.mark.parametrize(("model", "label"), [("compact", "dns"), (WITHOUT_TREES, "other")])
def test_one_flow_of_either_class_is_learned_also_by_a_bundle_without_trees(tmp_path, model, label):
    flows = [flow | {"label": label} for flow in flows_of("first", "stock-0001")]
    examples, start = read_dataset([written(tmp_path / "flows", flows)]).examples, bundle.load(model)
    assert adapting.adapt(bundle.locate(model), examples, tmp_path / "ours")
    later = read_dataset([written(tmp_path / "later", flows_of("second", "stock-0001"))]).examples
    windows = start.windows(later.flows)
    gained = bundle.load(tmp_path / "ours").score(windows) - start.score(windows)
    assert gained[:, 0].mean() * (1 if label == "dns" else -1) > 1


def test_nothing_is_written_if_there_is_nothing_to_learn_or_the_start_would_be_lost(tmp_path):
    download = written(tmp_path / "flows", [{"sizes": [500, *[-16_406] * 30], "label": "other"}])
    with pytest.raises(InputError, match="already scores"):
        adapt("compact", [download], None, None, tmp_path / "ours", 0)
    assert not (tmp_path / "ours").exists()
    with pytest.raises(InputError, match="the bundle to start from"):
        adapt(str(WITHOUT_TREES), [download], None, None, WITHOUT_TREES, 0)
    with pytest.raises(InputError, match="needs a split model"):
        adapt("trees", [str(VALIDATION_FLOWS)], None, None, tmp_path / "ours", 0)

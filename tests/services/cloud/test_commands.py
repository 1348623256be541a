"""`federate`, and `cloud`, `edge` and `trainer` as separate processes."""

import json
import os
import signal
import sys
from contextlib import ExitStack
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from dohwatch.federation.tier import new_round
from dohwatch.federation.trainer import Terminal, TerminalSettings
from dohwatch.federation.upstream import Task
from dohwatch.runtime.security.roles import Role
from dohwatch.runtime.security.rpc import Dialer
from dohwatch_common.errors import InputError
from dohwatch_models import bundle
from dohwatch_models.federated.ledger import Budget, Ledger, Spending
from dohwatch_models.federated.plan import Plan
from harness.processes import SCRIPTS, Process, dohwatch, free_port
from tests.models import samples
from tests.models.federated.samples import prepared, rows
from tests.models.training.federated.test_accounting import by_another_library
from tests.services.command import rows_of, run

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from dohwatch.cli.main import main; main()"


def write_rows(path, data):
    labels = np.array(["NonDoH", "Benign", "Malicious"])[data.answers.sum(1)]
    lines = [",".join([*map(str, values), label]) for values, label in zip(data.data, labels, strict=True)]
    path.write_text("\n".join([",".join([*data.columns, "Label"]), *lines]))
    return path


@pytest.fixture
def flows(tmp_path):
    (tmp_path / "flows.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(samples.rows(sources=1)))
    return tmp_path / "flows.jsonl"


def test_federate_learns_rows_within_the_budget_and_never_spends_it_twice(tmp_path):
    data, out = write_rows(tmp_path / "rows.csv", rows(3000)), tmp_path / "out"
    command = "federate", data, "--terminals", 3, "--edges", 2, "--epsilon", 3, "--state", tmp_path / "state"
    done = run(*command, "--rounds", 40, "--out", out)
    assert done.returncode == 0, done.stderr
    assert "round 40 of 40" in done.stderr
    report = json.loads((out / "report.json").read_text())
    assert (report["steps"], report["delta"]) == (40, 1e-5)
    spent = by_another_library([Spending(report["noise"], report["sample_rate"], report["steps"])])
    assert 2.9 < spent <= report["epsilon"] <= 3
    assert 2 * report["epsilon"] < report["pair_epsilon"] < 8
    test = rows(200, seed=1)
    unseen = write_rows(tmp_path / "unseen.csv", test)
    verdicts = [row["verdict"] for row in rows_of("classify", unseen, "--model", out)]
    assert np.mean(verdicts == np.array(["other", "dns", "tunnel"])[test.answers.sum(1)]) > 0.9

    again = run(*command, "--rounds", 400, "--out", out)
    assert again.returncode == 0, again.stderr
    assert "so training stops" in again.stderr
    report = json.loads((out / "report.json").read_text())
    assert report["epsilon"] <= 3
    assert report["rounds"] < 45
    assert report["protects"] == "one row"
    assert "have spent their budget in earlier runs" in run("federate", data, "--out", out).stderr


def test_federate_takes_few_flows_and_splits_the_budget(flows, tmp_path):
    options = "--terminals", 2, "--edges", 1, "--rounds", 4, "--split", "0.5,0.25,0.25", "--tolerance", 2
    done = run("federate", flows, *options, "--epsilon", 2, "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert 0.95 < report["epsilon"] <= 1
    assert report["edge_noise"] == report["cloud_noise"] > report["noise"]
    model = bundle.load(tmp_path / "out")
    assert model.manifest.training["epsilons"] == [report["epsilon"]]
    assert model.hash != bundle.load("compact").hash
    assert model.manifest.sources == bundle.load("compact").manifest.sources


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--terminals 2 --edges 3", "each edge needs a terminal"),
        ("--epsilon 0", "inf for no privacy"),
        ("--split 0.5,0.6,0", "add up to 1"),
        ("--network lstm", "DoHLyzer CSV"),
    ],
)
def test_federate_refuses_before_it_starts(options, cause, flows, tmp_path):
    done = run("federate", flows, *options.split(), "--out", tmp_path / "out")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr
    assert not (tmp_path / "out").exists()


def test_a_terminal_books_each_step_before_it_answers_and_stops_at_its_budget(tmp_path):
    trainable, records = prepared("tcn", tmp_path)
    settings = TerminalSettings("", Dialer(Role.EDGE), tmp_path / "tcn", tmp_path, Budget(1), noise=1.6)
    task = Task(new_round(1, trainable.family, trainable.weights, Plan(10)), Plan(10))
    terminal, answers = Terminal(settings, lambda _: records), 0
    with pytest.raises(InputError, match="another model"):
        terminal.answer(task._replace(round=new_round(1, "other", trainable.weights, Plan())))
    # A cloud may ask as often as it likes.
    while terminal.answer(task) is not None:
        answers += 1
        assert Ledger(tmp_path).history == [Spending(1.6, 0.1, answers)]
    assert 0.85 < by_another_library(Ledger(tmp_path).history) <= 1
    assert Terminal(settings, lambda _: records).answer(task) is None


@pytest.mark.parametrize("sensitivity", [1, 2])
def test_a_terminal_samples_and_adds_noise_as_it_books(sensitivity, tmp_path):
    trainable, records = prepared("tcn", tmp_path)
    copies = replace(records.take(np.zeros(3000, np.int64)), connection=np.arange(3000, dtype=np.uint64))
    copies.targets[:] = 1  # so each has the same gradient, at the full length
    held = [copies, copies.take(slice(0)), copies]
    settings = TerminalSettings(
        "", Dialer(Role.EDGE), tmp_path / "tcn", tmp_path, Budget(8), 1.6, sensitivity
    )
    terminal, plan = Terminal(settings, lambda _: held.pop()), Plan(2, sample_rate=0.5)
    task = Task(new_round(1, trainable.family, trainable.weights, plan), plan)
    assert terminal.answer(task).std() == pytest.approx(1.6 * sensitivity, rel=0.15)
    assert np.linalg.norm(terminal.answer(task)) == pytest.approx(3000 * 0.5, rel=0.15)
    assert Ledger(tmp_path).history == [Spending(1.6, 0.5, 2)]


def test_the_services_finish_a_federation_though_each_is_killed_on_the_way(flows, tmp_path):
    cloud_port, edge_port, rounds = free_port(), free_port(), 12
    plain = sys.executable, "-c", WITHOUT_TORCH
    training = "--rounds", rounds, "--interval", 0.1, "--patience", 1, "--learning-rate", 1e-5
    relay = "--cloud", f"127.0.0.1:{cloud_port}", "--state", tmp_path / "edge"
    terminal = "trainer", flows, "--edge", f"127.0.0.1:{edge_port}", "--state", tmp_path, "--epsilon", 8
    starters = {
        "cloud": lambda: Process(
            *plain, "cloud", "--port", cloud_port, "--state", tmp_path / "cloud", *training
        ),
        "edge": lambda: Process(*plain, "edge", "--port", edge_port, *relay),
        "trainer": lambda: dohwatch(*terminal, "--noise", 2),
    }

    def steps():
        return sum(entry.steps for entry in Ledger(tmp_path).history)

    with ExitStack() as stack:
        running = {name: stack.enter_context(start()) for name, start in starters.items()}
        assert running["trainer"].address
        assert "another trainer is using it" in run(*terminal).stderr
        for name, after in (("cloud", 3), ("edge", 6), ("trainer", 9)):
            running["trainer"].until(lambda after=after: steps() >= after)
            running[name].kill()
            running[name] = stack.enter_context(starters[name]())
        running["cloud"].until(lambda: f"all {rounds} rounds are done" in running["cloud"].log)
        assert "resuming after round" in running["cloud"].log
        running["edge"].until(lambda: f"compact-r{rounds}" in running["edge"].log)
    # Only the trainer's own death can make it answer a round twice.
    assert rounds <= steps() <= rounds + 1


def test_sigterm_ends_federate_and_leaves_no_file_or_process(flows, tmp_path):
    (scratch := tmp_path / "tmp").mkdir()
    command = SCRIPTS / "dohwatch", "federate", flows, "--out", tmp_path / "out"
    options = "--terminals", 2, "--edges", 1, "--rounds", 100_000, "--epsilon", "inf"
    with Process(*command, *options, env={"TMPDIR": str(scratch)}) as federate:
        federate.until(lambda: any(scratch.glob("dohwatch-*/checkpoint.json")))
        os.killpg(federate.popen.pid, signal.SIGTERM)
        assert federate.popen.wait() == 128 + signal.SIGTERM
        assert "Traceback" not in federate.log
        with pytest.raises(ProcessLookupError):
            os.killpg(federate.popen.pid, 0)
    assert list(scratch.glob("dohwatch-*")) == []

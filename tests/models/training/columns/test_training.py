import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dohwatch.datasets.sheets import read_sheets
from dohwatch_common.errors import InputError
from dohwatch_flows.dohlyzer.columns import STATISTICS, VOLUMES
from dohwatch_models import bundle
from dohwatch_models.columns import GRAPH_FILE
from dohwatch_models.evidence import sigmoid
from dohwatch_models.metrics import measure
from dohwatch_models.runtime import Graph
from dohwatch_models.training.columns.data import StageRows, usable_examples
from dohwatch_models.training.columns.learners import LEARNERS
from dohwatch_models.training.columns.stages import fit_stage, select_columns
from dohwatch_models.training.columns.train import threshold_for, train_columns
from tests.models.training.columns.rows import CLASSES, made_up, trained, write_rows

FEW = ("FlowBytesSent", "FlowBytesReceived", "PacketLengthMean", "ResponseTimeTimeMedian")


def flags(model, labels):
    values = made_up(labels, seed=1)[:, [STATISTICS.index(name) for name in model.columns]]
    return model.score(values) >= 0


@pytest.mark.parametrize("learner", ["double-stage", "svm", "xgboost", "tcn", "lstm"])
def test_each_learner_gives_a_bundle_that_makes_both_decisions(tmp_path, learner):
    model = bundle.load(trained(tmp_path, columns=FEW, learner=learner))
    labels = np.array(CLASSES * 50)
    dns, tunnel = flags(model, labels).T
    assert np.mean(dns == (labels != "NonDoH")) > 0.95
    assert np.mean((tunnel == (labels == "Malicious"))[labels != "NonDoH"]) > 0.95
    assert model.columns == list(FEW)
    assert (model.manifest.thresholds.dns, model.manifest.thresholds.tunnel) == (0.5, 0.5)


@pytest.mark.parametrize("kind", ["forest", "adaboost", "svm", "xgboost"])
def test_the_served_stage_and_its_onnx_graph_answer_as_the_library_does(kind):
    random = np.random.default_rng(0)
    # Whole numbers land exactly on thresholds, and random labels make deep trees and close votes.
    values, asked = random.integers(0, 6, (2, 600, len(STATISTICS))).astype(np.float32)
    asked[random.random(asked.shape) < 0.2] = np.nan
    asked[::7] *= 1e30
    stage = fit_stage(LEARNERS[kind], StageRows(list(VOLUMES), values, random.random(600) < 0.5), 0)
    logits = stage.logits(asked)
    estimator, inputs = stage.fitted.estimator, stage.inputs(asked)
    decided = np.abs(logits) > 1e-4  # rounding settles a forest's exactly even votes
    assert decided.mean() > 0.9
    assert_array_equal(logits[decided] > 0, estimator.predict(inputs)[decided])
    if kind in ("forest", "xgboost"):
        assert_allclose(sigmoid(logits), estimator.predict_proba(inputs)[:, 1], atol=1.1e-3)
    exported = Graph(stage.files("dns", STATISTICS)[GRAPH_FILE.format("dns")])
    assert_allclose(exported(asked)[:, 0], logits, atol=1e-3)
    assert_allclose(stage.logits(asked[5:6]), logits[5:6], atol=1e-3)


def test_selection_keeps_six_columns_with_the_telling_one():
    labels = np.array(CLASSES[:2] * 200)
    values = made_up(labels).astype(np.float32)
    chosen = select_columns(StageRows(list(STATISTICS), values, labels == "Benign"), 0)
    assert len(chosen) == 6
    assert "FlowBytesReceived" in chosen


def test_boosting_goes_on_where_one_tree_could_fit_every_row():
    labels = np.array(CLASSES[1:] * 200)
    truth = labels == "Malicious"
    truth[:2] = ~truth[:2]
    examples = StageRows(list(FEW), made_up(labels).astype(np.float32), truth)
    assert len(fit_stage(LEARNERS["adaboost"], examples, 0).fitted.estimator.estimators_) > 1


def test_rows_are_cleaned_then_balanced(tmp_path):
    rows = write_rows(tmp_path / "a.csv", ["NonDoH"] * 50 + ["Benign"] * 20)
    examples = usable_examples(read_sheets([rows, rows]))["dns"]
    assert np.bincount(examples.truth).tolist() == [50, 20]
    assert np.bincount(examples.balanced(0).truth).tolist() == [20, 20]


def test_a_column_that_only_one_class_has_is_not_learned(tmp_path):
    narrow = write_rows(tmp_path / "narrow.csv", ["NonDoH"] * 40, VOLUMES)
    wide = write_rows(tmp_path / "wide.csv", CLASSES[1:] * 20, seed=1)
    found = usable_examples(read_sheets([narrow, wide]))
    assert found["dns"].columns == list(VOLUMES)
    assert found["tunnel"].columns == list(STATISTICS)


@pytest.mark.parametrize(
    ("labels", "stage", "said"),
    [(CLASSES[1:], "tunnel", "takes every row for DoH"), (CLASSES[:2], "dns", "finds no tunnels")],
)
def test_rows_with_one_decision_train_that_stage_and_say_so(tmp_path, labels, stage, said):
    notices = []
    model = bundle.load(trained(tmp_path, labels * 40, FEW, notice=notices.append))
    assert list(model.stages) == [stage]
    assert said in notices[-1]


def test_one_class_is_refused_and_nothing_is_written(tmp_path):
    with pytest.raises(InputError, match="8 different rows each"):
        trained(tmp_path, ["Benign"] * 40)
    assert not (tmp_path / "model").exists()


def test_an_unknown_learner_is_refused(tmp_path):
    with pytest.raises(InputError, match="no learner 'knn'"):
        train_columns([], tmp_path, learner="knn")


def test_a_false_alarm_rate_moves_the_thresholds(tmp_path):
    model = bundle.load(trained(tmp_path, columns=FEW, false_alarm_rate=0.01))
    assert model.manifest.thresholds.dns != 0.5
    assert model.manifest.training["dns"]["test"]["specificity"] == 1
    negatives = np.linspace(-5, 5, 200, dtype=np.float32)
    assert np.count_nonzero(negatives >= threshold_for(negatives, 0.05)) == 10


def test_trees_train_without_torch_and_serve_without_scikit_learn(tmp_path):
    def imported(code):
        script = f"import sys, pathlib; {code}; print(*sys.modules)"
        return subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).split()

    training = imported(
        "from tests.models.training.columns.rows import trained; trained(pathlib.Path(sys.argv[1]))"
    )
    assert "sklearn" in training and "torch" not in training
    serving = imported("from dohwatch_models.bundle import load; load(sys.argv[1] + '/model')")
    assert not {"torch", "sklearn", "xgboost", "onnx"} & set(serving)


def test_metrics_match_a_count_by_hand():
    got = measure([1, 1, 1, 0, 0], [0.9, 0.5, 0.1, 0.7, 0.2], 0.5)
    assert got[:6] == pytest.approx((3 / 5, 2 / 3, 2 / 3, 1 / 2, 2 / 3, 3 / 6))
    assert got.pr_auc == pytest.approx((1 + 2 / 3 + 3 / 5) / 3)
    assert np.isnan(measure([1, 1], [1, 0], 0.5).specificity)

"""The gate that `rollout publish` applies, and the data that it tries bundles on."""

import gzip
import json

import numpy as np
import pytest

from dohwatch.evaluate.gate import VALIDATION_FLOWS, Gate, objection_to_release, read_validation
from dohwatch.rollout.store import FOLDER, BundleStore
from dohwatch_common.errors import InputError
from dohwatch_models import bundle
from dohwatch_models.boost import FILES
from dohwatch_models.evidence import DNS, TUNNEL
from dohwatch_models.manifest import Thresholds
from dohwatch_models.trees import Trees
from tests.conftest import ROOT
from tests.services.command import run
from tests.services.rollout.bundles import COMPACT, variant


def shifted(folder, output, by):
    """`compact`, with one of its logits moved."""
    trees = Trees.from_bytes((COMPACT / FILES[output]).read_bytes())
    trees.nodes["value"] += by / len(trees.roots)
    return variant(folder, {FILES[output]: trees.to_bytes()}, name=folder.name)


def objection(folder, in_force=None):
    return objection_to_release(bundle.load(folder), in_force and bundle.load(in_force))


def test_no_validation_flow_is_among_those_that_the_shipped_models_learn():
    def timed(path):
        with gzip.open(path) as lines:
            flows = map(json.loads, lines)
            return {(*flow["sizes"][:16], *flow["times_ms"][:16]) for flow in flows if flow["sizes"][16:]}

    learned = timed(ROOT / "lab/flows.jsonl.gz")
    for path in (VALIDATION_FLOWS, *(ROOT / "lab/unseen").iterdir()):
        assert len(own := timed(path)) > 200
        assert not own & learned


@pytest.mark.parametrize(("output", "by", "lost"), [(TUNNEL, -12, "`tunnel`"), (DNS, -3, "`dns`")])
def test_a_model_that_has_forgotten_is_refused(tmp_path, output, by, lost):
    assert lost in objection(shifted(tmp_path / "worse", output, by))


def test_recall_that_is_bought_with_false_alarms_is_refused(tmp_path):
    assert "`dns`" in objection(shifted(tmp_path / "eager", DNS, 12))


def test_a_threshold_that_silences_a_model_is_refused(tmp_path):
    assert "`dns`" in objection(variant(tmp_path / "deaf", thresholds=Thresholds(0.9999, 0.9)))


def test_small_losses_do_not_add_up(tmp_path):
    steps = [shifted(tmp_path / f"step{n}", DNS, by) for n, by in enumerate(np.arange(-1, -21, -1) * 0.05)]
    assert objection(steps[0], COMPACT) is None
    assert "and compact finds" in objection(steps[-1], steps[-2])


def test_a_model_of_columns_is_tried_on_rows():
    trees, validation = bundle.load("trees"), read_validation(ROOT / "lab/lasting.csv.gz")
    gate = Gate(validation, trees, 0.02)
    figures = gate.figures(trees)
    assert figures["tunnel"].recall > 0.5
    assert gate.objection(figures, [trees]) is None
    assert "`tunnel`" in gate.objection(figures | {"tunnel": figures["tunnel"]._replace(recall=0)}, [trees])
    with pytest.raises(InputError, match="reads flows"):
        Gate(validation, bundle.load("compact"), 0.02)


def test_the_command_refuses_unless_forced_and_always_takes_a_shipped_model(tmp_path):
    worse, store = shifted(tmp_path / "worse", TUNNEL, -12), BundleStore(tmp_path / FOLDER)
    done = run("rollout", "publish", worse, "--state", tmp_path)
    assert (done.returncode, "`tunnel`" in done.stderr, "--force" in done.stderr) == (2, True, True)
    assert store.current is None
    assert run("rollout", "publish", worse, "--state", tmp_path, "--force").returncode == 0
    assert store.in_force().name == "worse"
    assert objection("paper", "compact") is None

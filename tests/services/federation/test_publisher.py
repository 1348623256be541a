"""What the validation gate lets through."""

import json
from pathlib import Path

import msgspec
import numpy as np
import pytest

from dohwatch.evaluate.gate import Gate, read_validation
from dohwatch.federation.publisher import Publisher
from dohwatch_common.errors import InputError
from dohwatch_models import bundle
from dohwatch_models.evidence import HTTP
from dohwatch_models.federated.plan import Layers
from dohwatch_models.federated.trainable import Trainable
from dohwatch_models.manifest import Thresholds
from tests.models import samples
from tests.services.rollout.bundles import variant

WITHOUT_TREES = Path(__file__).parents[2] / "models" / "stored" / "records-format-1"
START = Trainable.open("compact", Layers.FUSE)


@pytest.fixture
def publisher(tmp_path):
    return Publisher(tmp_path, "compact", START, None, 0.02)


def noisy(scale):
    return START.weights + np.random.default_rng(0).normal(0, scale, len(START.weights))


def test_a_ruined_model_is_not_released(publisher):
    before = publisher.bundles.current
    ruling = publisher.consider(noisy(2), "new", {})
    assert "and compact finds" in ruling.objection
    assert publisher.bundles.current == before


def test_part_of_a_change_is_released_if_the_whole_forgets_too_much(tmp_path):
    start = Trainable.open(WITHOUT_TREES, Layers.FUSE)
    (tmp_path / "flows").write_bytes(msgspec.json.Encoder().encode_lines(samples.rows(sources=1)))
    publisher = Publisher(tmp_path, WITHOUT_TREES, start, tmp_path / "flows", 0.4)
    turned, last = start.weights.copy(), start.layers[-1]
    last.of(turned)[:] = 0  # a quarter of this change leaves three quarters of each logit
    assert publisher.consider(turned, "new", {}).step_fraction == 0.25
    assert last.of(publisher.weights_in_force()) == pytest.approx(last.of(start.weights) * 0.75)


def test_a_shift_of_all_logits_moves_the_threshold_and_no_alarm(publisher):
    shifted = START.weights.copy()
    START.layers[-1].of(shifted)[-1, 0] += 2
    ruling = publisher.consider(shifted, "new", {})
    start = bundle.load("compact")
    before = Gate(read_validation(), start, 0).trial(start)[1]
    assert ruling.step_fraction == 1
    assert ruling.figures["dns"] == pytest.approx(before["dns"], abs=0.005)
    assert bundle.load(publisher.in_force).manifest.thresholds.dns > start.manifest.thresholds.dns


def test_an_operators_own_bundle_is_not_replaced(publisher):
    release = publisher.bundles.publish(bundle.locate("paper"))
    assert "not one that this federation trains" in publisher.consider(START.weights, "new", {}).objection
    assert publisher.bundles.current == release


@pytest.mark.parametrize("threshold", [0.7, 0.99])
def test_an_operators_threshold_is_kept(threshold, publisher, tmp_path):
    publisher.bundles.publish(variant(tmp_path / "edited", thresholds=Thresholds(threshold, 0.9)))
    assert publisher.consider(START.weights, "new", {}).step_fraction == 1
    assert bundle.load(publisher.in_force).manifest.thresholds.dns == pytest.approx(threshold, abs=1e-3)


def test_a_model_that_misnames_protocols_is_not_released_whole(publisher):
    turned = START.weights.copy()
    START.layers[-1].of(turned)[:, HTTP] *= -1
    assert publisher.consider(turned, "new", {}).step_fraction == 0.25


def test_validation_of_one_class_is_refused(tmp_path):
    (tmp_path / "flows").write_text(json.dumps({"sizes": [90, -200] * 8, "label": "dns"}))
    with pytest.raises(InputError, match="both answers"):
        Publisher(tmp_path, "compact", START, tmp_path / "flows", 0.02)

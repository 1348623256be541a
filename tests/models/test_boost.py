import numpy as np
import pytest
import torch

from dohwatch_models import features
from dohwatch_models.boost import Boost
from dohwatch_models.evidence import DNS, HTTP, TUNNEL
from dohwatch_models.training.learners import Learner
from dohwatch_models.training.network import ARCHITECTURES
from tests.models.samples import examples

DATA = examples()
WINDOWS = features.windows(DATA.flows)


@pytest.fixture(scope="module")
def model():
    torch.set_num_threads(1)
    return Learner(ARCHITECTURES["compact"], 40).model(DATA)


def logits_of(boost, local):
    return boost.add(np.zeros((len(local), 3), np.float32), local)


def test_stored_trees_answer_both_decisions_whatever_the_batch(model):
    stored = Boost.from_files(model.boost.to_files())
    logits = logits_of(stored, WINDOWS.local)
    assert ((logits[:, DNS] > 0) == DATA.is_dns[WINDOWS.owner]).all()
    assert (logits[DATA.is_tunnel[WINDOWS.owner], TUNNEL] > 0).all()
    assert not logits[:, HTTP].any()
    assert np.array_equal(logits, np.concatenate([logits_of(stored, row[None]) for row in WINDOWS.local]))
    assert logits_of(stored, WINDOWS.local[:0]).shape == (0, 3)


def test_calibration_moves_the_sum_of_network_and_trees(model):
    before, slope, shift = model.predict(WINDOWS), np.float32([0.5, 2, 1]), np.float32([1, -1, 0])
    model.calibrate(slope, shift)
    np.testing.assert_allclose(model.predict(WINDOWS), before * slope + shift, atol=1e-3)

from pathlib import Path

import numpy as np
import pytest
import torch

from dohwatch_common.errors import InputError
from dohwatch_models import bundle, manifest
from dohwatch_models.federated.plan import Layers
from dohwatch_models.federated.trainable import Trainable
from dohwatch_models.runtime import Graph
from dohwatch_models.training.federated.gradients import ClippedGradients
from dohwatch_models.training.store import load_network
from tests.models.federated.samples import KINDS, flows, prepared, rows

OLD = Path(__file__).parent.parent / "stored" / "records-format-1"


def moved(trainable, folder):
    weights = trainable.weights + np.random.default_rng(0).normal(0, 0.03, len(trainable.weights))
    manifest.write(folder, trainable.manifest, trainable.files_with(weights))
    return weights


@pytest.mark.parametrize("kind", KINDS)
def test_a_bundle_with_new_weights_gives_the_trained_answers(kind, tmp_path):
    trainable, records = prepared(kind, tmp_path)
    weights = moved(trainable, tmp_path / "new")
    model = bundle.load(tmp_path / "new")
    served = model.score(rows().data if model.of_columns else model.windows(flows().data))
    after, before = (
        ClippedGradients(trainable).forward(each.astype(np.float32), records)[0].detach().numpy()
        for each in (weights, trainable.weights)
    )
    assert np.median(np.abs(served - after)) < 1e-3 < np.median(np.abs(served - before))
    assert trainable.weights_of(*manifest.read(tmp_path / "new")) == pytest.approx(weights, abs=1e-6)


@pytest.mark.parametrize(
    ("model", "layers"), [("compact", Layers.FUSE), ("compact", Layers.ALL), (OLD, Layers.ALL)]
)
def test_the_torch_weights_follow_the_graphs(model, layers, tmp_path):
    moved(Trainable.open(model, layers), tmp_path)
    served = bundle.load(tmp_path)
    windows = served.windows(flows().data)
    # Without the trees that a bundle may add.
    graphs = Graph((tmp_path / "fuse.onnx").read_bytes())(
        served.tail(served.head(windows.steps)), windows.local
    )
    with torch.no_grad():
        logits = load_network(tmp_path)(torch.from_numpy(windows.steps), torch.from_numpy(windows.local))
    assert np.median(np.abs(logits.numpy() - graphs)) < 0.03


def test_what_is_not_trained_is_carried_over_and_names_the_family(tmp_path):
    described, contents = manifest.read(bundle.locate("paper"))
    extended = Trainable(described, contents | {"more.bin": b"frozen"}, Layers.FUSE)
    files = extended.files_with(extended.weights + 1)
    assert {name for name in files if files[name] != extended.contents[name]} == {
        "fuse.onnx",
        "checks.npz",
        "weights.npz",
    }
    assert extended.weights_of(described, contents) is None
    assert extended.weights_of(*manifest.read(bundle.locate("trees"))) is None


@pytest.mark.parametrize(("model", "cause"), [("paper", "int8"), ("trees", "cannot be trained")])
def test_what_has_no_gradient_is_refused(model, cause):
    with pytest.raises(InputError, match=cause):
        Trainable.open(model, Layers.ALL)

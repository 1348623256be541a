"""The gate, checkpoints and rollbacks, with a member that the test plays."""

import asyncio
import json
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest

from dohwatch.cloud.server import serving_cloud
from dohwatch.datasets.federated import read_data
from dohwatch.federation import checkpoint
from dohwatch.federation.checkpoint import Checkpoint
from dohwatch.federation.coordinator import CloudSettings
from dohwatch.federation.publisher import Publisher
from dohwatch.federation.tier import unpacked
from dohwatch.federation.upstream import Upstream
from dohwatch.rollout.store import FOLDER, KEPT, BundleStore
from dohwatch.runtime.process import background
from dohwatch.runtime.security.roles import Role
from dohwatch.runtime.security.rpc import Dialer
from dohwatch_common.errors import InputError
from dohwatch_models import bundle, manifest
from dohwatch_models.evidence import HTTP
from dohwatch_models.federated.gate import PUBLIC_FLOWS, Gate
from dohwatch_models.federated.plan import Layers, Plan
from dohwatch_models.federated.trainable import Trainable
from dohwatch_models.manifest import Thresholds
from tests.models import samples
from tests.services.rollout.bundles import variant

STORED = Path(__file__).with_name("stored")
WITHOUT_TREES = Path(__file__).parents[2] / "models" / "stored" / "records-format-1"
START = Trainable.open("compact", Layers.FUSE)


@pytest.fixture
def publisher(tmp_path):
    return Publisher(tmp_path, "compact", START, None, 0.02)


def noisy(scale):
    return START.weights + np.random.default_rng(0).normal(0, scale, len(START.weights))


def test_a_ruined_model_is_not_released(publisher):
    before = publisher.shelf.current
    ruling = publisher.consider(noisy(2), "new", {})
    assert "and compact finds" in ruling.objection
    assert publisher.shelf.current == before


def test_part_of_a_change_is_released_if_the_whole_forgets_too_much(tmp_path):
    start = Trainable.open(WITHOUT_TREES, Layers.FUSE)
    (tmp_path / "flows").write_bytes(msgspec.json.Encoder().encode_lines(samples.rows(sources=1)))
    publisher = Publisher(tmp_path, WITHOUT_TREES, start, tmp_path / "flows", 0.4)
    turned, last = start.weights.copy(), start.layers[-1]
    last.of(turned)[:] = 0  # a quarter of this change leaves three quarters of each logit
    assert publisher.consider(turned, "new", {}).stride == 0.25
    assert last.of(publisher.weights_in_force()) == pytest.approx(last.of(start.weights) * 0.75)


def test_a_shift_of_all_logits_moves_the_threshold_and_no_alarm(publisher):
    shifted = START.weights.copy()
    START.layers[-1].of(shifted)[-1, 0] += 2
    ruling = publisher.consider(shifted, "new", {})
    start = bundle.load("compact")
    before = Gate(read_data([PUBLIC_FLOWS]), start, 0).trial(start)[1]
    assert ruling.stride == 1
    assert ruling.figures["dns"] == pytest.approx(before["dns"], abs=0.005)
    assert bundle.load(publisher.in_force).manifest.thresholds.dns > start.manifest.thresholds.dns


def test_an_operators_own_bundle_is_not_replaced(publisher):
    release = publisher.shelf.publish(bundle.locate("paper"))
    assert "not one that this federation trains" in publisher.consider(START.weights, "new", {}).objection
    assert publisher.shelf.current == release


@pytest.mark.parametrize("threshold", [0.7, 0.99])
def test_an_operators_threshold_is_kept(threshold, publisher, tmp_path):
    publisher.shelf.publish(variant(tmp_path / "edited", thresholds=Thresholds(threshold, 0.9)))
    assert publisher.consider(START.weights, "new", {}).stride == 1
    assert bundle.load(publisher.in_force).manifest.thresholds.dns == pytest.approx(threshold, abs=1e-3)


def test_a_model_that_misnames_protocols_is_not_released_whole(publisher):
    turned = START.weights.copy()
    START.layers[-1].of(turned)[:, HTTP] *= -1
    assert publisher.consider(turned, "new", {}).stride == 0.25


def test_no_round_is_opened_while_nothing_could_be_published(tmp_path, caplog):
    shelf = BundleStore(tmp_path / FOLDER)
    shelf.publish(bundle.locate("paper"))

    async def scenario():
        async with (
            serving_cloud(CloudSettings("compact", tmp_path, Plan())) as (address, coordinator),
            Upstream(Dialer(Role.CLOUD), address, "e") as edge,
            background(coordinator.run()),
        ):
            asking = asyncio.ensure_future(edge.next())
            await asyncio.sleep(0.5)
            assert "training waits" in caplog.text
            assert not asking.done()
            shelf.publish(bundle.locate("compact"))
            assert (await asking).round.number == 1

    asyncio.run(asyncio.wait_for(scenario(), 120))


def test_validation_of_one_class_is_refused(tmp_path):
    (tmp_path / "flows").write_text(json.dumps({"sizes": [90, -200] * 8, "label": "dns"}))
    with pytest.raises(InputError, match="both answers"):
        Publisher(tmp_path, "compact", START, tmp_path / "flows", 0.02)


def lead(state, rounds, answers, model="compact"):
    """Runs a cloud for so many answers, and returns the number and the weights of each round."""

    async def scenario():
        settings = CloudSettings(model, state, Plan(rounds), learning_rate=1e-5, publish_every=2)
        async with (
            serving_cloud(settings) as (address, coordinator),
            Upstream(Dialer(Role.CLOUD), address, "e") as edge,
        ):
            running, seen = asyncio.ensure_future(coordinator.run()), []
            for _ in range(answers):
                opened = (await edge.next()).round
                seen.append((opened.number, unpacked(opened.weights)))
                await edge.submit(opened, np.cos(np.arange(len(seen[-1][1])) * opened.number))
            await (running if seen[-1][0] == rounds else edge.next())
            running.cancel()
            return seen

    return asyncio.run(asyncio.wait_for(scenario(), 120))


def test_a_stopped_cloud_goes_on_as_if_it_had_not_stopped(tmp_path):
    whole = lead(tmp_path / "whole", 4, 4)
    parts = lead(tmp_path / "parts", 4, 1) + lead(tmp_path / "parts", 4, 3)
    assert [number for number, _ in parts] == [1, 2, 3, 4]
    assert np.array_equal(parts[-1][1], whole[-1][1])
    assert not np.array_equal(parts[-1][1], parts[-2][1])


def test_a_cloud_goes_on_after_an_upgrade_has_replaced_its_shipped_model(tmp_path):
    described, contents = manifest.read(WITHOUT_TREES)
    manifest.write(tmp_path / "earlier", msgspec.structs.replace(described, name="compact"), contents)
    lead(tmp_path / "state", 4, 1, tmp_path / "earlier")
    ((number, weights),) = lead(tmp_path / "state", 4, 1)
    assert (number, len(weights)) == (2, len(Trainable.open(WITHOUT_TREES, Layers.FUSE).weights))
    with pytest.raises(InputError, match="another --model"):
        lead(tmp_path / "state", 4, 1, "paper")

    shelf = BundleStore(tmp_path / "state" / FOLDER)
    for number in range(KEPT):
        manifest.write(tmp_path / "other", msgspec.structs.replace(described, name=str(number)), contents)
        shelf.publish(tmp_path / "other")
    assert [number for number, _ in lead(tmp_path / "state", 4, 1)] == [3]


def test_after_a_rollback_training_goes_on_from_the_bundle_in_force(tmp_path):
    lead(tmp_path, 6, 2)
    shelf = BundleStore(tmp_path / FOLDER)
    assert shelf.load(shelf.current.digest).name == "compact-r2"
    shelf.roll_back()
    ((number, weights),) = lead(tmp_path, 6, 1)
    assert number == 3
    assert np.array_equal(weights, START.weights)


def test_a_stored_checkpoint_of_format_1_is_read_for_its_own_model_only(tmp_path):
    shutil.copy(STORED / "checkpoint-format-1.json", tmp_path / checkpoint.FILE)
    own = Trainable.open(STORED / "rows-format-1", Layers.FUSE)
    saved = Checkpoint.read(tmp_path, own)
    assert (saved.rounds, saved.judged, saved.descent.steps) == (3, 3, 3)
    assert saved.descent.weights == pytest.approx(own.weights, abs=1e-6)
    with pytest.raises(InputError, match="another --model"):
        Checkpoint.read(tmp_path, START)

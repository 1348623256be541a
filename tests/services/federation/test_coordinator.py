"""Checkpoints and rollbacks, with a member that the test plays."""

import asyncio
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest

from dohwatch.cloud.server import serving_cloud
from dohwatch.federation import checkpoint
from dohwatch.federation.checkpoint import Checkpoint
from dohwatch.federation.coordinator import CloudSettings
from dohwatch.federation.migrations import default_layers
from dohwatch.federation.tier import unpacked
from dohwatch.federation.upstream import Upstream
from dohwatch.rollout.store import FOLDER, KEPT, BundleStore
from dohwatch.runtime.process import background
from dohwatch.runtime.security.roles import Role
from dohwatch.runtime.security.rpc import Dialer
from dohwatch_common.errors import InputError
from dohwatch_models import bundle, manifest
from dohwatch_models.federated.ledger import Ledger, Spending
from dohwatch_models.federated.plan import Layers, Plan
from dohwatch_models.federated.trainable import Trainable
from harness.processes import wait_for
from tests.services.rollout.bundles import variant

STORED = Path(__file__).with_name("stored")
WITHOUT_TREES = Path(__file__).parents[2] / "models" / "stored" / "records-format-1"
START = Trainable.open("compact", Layers.KERNEL)


def test_no_round_is_opened_while_nothing_could_be_published(tmp_path, caplog):
    bundles = BundleStore(tmp_path / FOLDER)
    bundles.publish(bundle.locate("paper"))
    moved = START.weights + 0.01

    async def scenario():
        async with (
            serving_cloud(CloudSettings("compact", tmp_path, Plan())) as (address, coordinator),
            Upstream(Dialer(Role.CLOUD), address, "e") as edge,
            background(coordinator.run()),
        ):
            asking = asyncio.ensure_future(edge.next())
            await asyncio.to_thread(wait_for, lambda: "training waits" in caplog.text, "the cloud to wait")
            bundles.publish(variant(tmp_path / "moved", START.files_with(moved)))
            # A round that had been opened any earlier would hold the starting weights.
            opened = (await asking).round
            assert opened.number == 1
            assert unpacked(opened.weights) == pytest.approx(moved, abs=1e-5)

    asyncio.run(asyncio.wait_for(scenario(), 120))


def lead(state, rounds, answers, model="compact"):
    """Runs a cloud for so many answers, and returns the number and the weights of each round."""

    async def scenario():
        plan = Plan(rounds, layers=default_layers(state))
        settings = CloudSettings(model, state, plan, learning_rate=1e-5, publish_every=2)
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
    assert [number for number, _ in lead(tmp_path / "state", 4, 1)] == [2]
    assert Checkpoint.family_in(tmp_path / "state") == Trainable.open(WITHOUT_TREES, Layers.KERNEL).family
    with pytest.raises(InputError, match="another --model"):
        lead(tmp_path / "state", 4, 1, "paper")

    bundles = BundleStore(tmp_path / "state" / FOLDER)
    for number in range(KEPT):
        manifest.write(tmp_path / "other", msgspec.structs.replace(described, name=str(number)), contents)
        bundles.publish(tmp_path / "other")
    assert [number for number, _ in lead(tmp_path / "state", 4, 1)] == [3]


def test_after_a_rollback_training_goes_on_from_the_bundle_in_force(tmp_path):
    lead(tmp_path, 6, 2)
    bundles = BundleStore(tmp_path / FOLDER)
    assert bundles.load(bundles.current.digest).name == "compact-r2"
    bundles.roll_back()
    ((number, weights),) = lead(tmp_path, 6, 1)
    assert number == 3
    assert np.array_equal(weights, START.weights)


def test_a_stored_checkpoint_of_format_1_is_read_for_its_own_model_only(tmp_path):
    shutil.copy(STORED / "checkpoint-format-1.json", tmp_path / checkpoint.FILE)
    own = Trainable.open(STORED / "rows-format-1", Layers.FUSE)
    saved = Checkpoint.read(tmp_path, own)
    assert (saved.rounds, saved.judged, saved.optimiser.steps) == (3, 3, 3)
    assert saved.optimiser.weights == pytest.approx(own.weights, abs=1e-6)
    with pytest.raises(InputError, match="another --model"):
        Checkpoint.read(tmp_path, START)


def test_a_federation_of_release_0_3_0_goes_on_from_its_whole_state(tmp_path):
    """Never regenerate that state: users hold ones like it."""
    state = shutil.copytree(STORED / "state-0.3.0", tmp_path / "state")
    bundles, start = BundleStore(state / FOLDER), Trainable.open(WITHOUT_TREES, Layers.FUSE)
    first, trained = (bundles.load(digest).name for digest in bundles.index.history)
    assert (trained, bundles.current.serial) == (f"{first}-r3", 1799087305774)
    in_force = start.weights_of(*manifest.read(bundles.folder_of(bundles.current)))
    assert np.abs(in_force - start.weights).max() > 1e-3

    ((number, weights),) = lead(state, 5, 1, WITHOUT_TREES)
    assert number == 4
    assert weights == pytest.approx(in_force, abs=1e-6)
    assert Checkpoint.read(state, start).optimiser.steps == 4

    for terminal in ("terminal-1", "terminal-2"):
        Ledger(state / terminal).spend(1.024, 0.1)
        assert Ledger(state / terminal).history == [Spending(1.024, 0.1, 4)]

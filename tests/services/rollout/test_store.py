import json
import shutil

import pytest

from dohwatch.rollout.store import INDEX, KEPT, BundleStore
from dohwatch_common.errors import InputError
from dohwatch_models import bundle
from dohwatch_models.manifest import Thresholds
from tests.services.command import run
from tests.services.rollout.bundles import COMPACT, variant, with_other_answers


@pytest.fixture
def bundles(tmp_path):
    return BundleStore(tmp_path / "bundles")


def name_in_force(bundles):
    return bundles.load(bundles.current.digest).name


def test_rollbacks_step_back_under_rising_serials_as_far_as_bundles_are_kept(bundles, tmp_path):
    releases = [bundles.publish(variant(tmp_path / "next", name=f"v{n}")) for n in range(KEPT + 2)]
    assert len([held for held in bundles.folder.iterdir() if held.is_dir()]) == KEPT
    for number in range(KEPT, 1, -1):
        releases.append(bundles.roll_back())
        assert name_in_force(BundleStore(bundles.folder)) == f"v{number}"
    with pytest.raises(InputError, match="no earlier bundle"):
        bundles.roll_back()
    serials = [release.serial for release in releases]
    assert serials == sorted(set(serials))


def test_a_new_threshold_alone_is_a_new_release(bundles, tmp_path):
    first = bundles.publish(COMPACT)
    second = bundles.publish(variant(tmp_path / "stricter", thresholds=Thresholds(0.99, 0.99)))
    assert first.digest != second.digest
    assert bundles.load(second.digest).manifest.thresholds.dns == 0.99


def test_a_cloud_that_lost_its_disk_still_counts_upwards(bundles):
    before = bundles.publish(COMPACT)
    shutil.rmtree(bundles.folder)
    assert bundles.publish(COMPACT).serial > before.serial


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (with_other_answers, "does not give the answers"),
        (lambda folder: variant(folder, {"tail-int8.onnx": b"no graph"}), "does not run"),
        (lambda folder: variant(folder, features=999), "version 999"),
        (lambda _: bundle.locate("trees"), "needs a split model"),
    ],
)
def test_a_bundle_that_fails_a_check_changes_nothing(bundles, tmp_path, make, cause):
    release = bundles.publish(COMPACT)
    with pytest.raises(InputError, match=cause):
        bundles.publish(make(tmp_path / "bad"))
    assert bundles.current == release
    assert {held.name for held in bundles.folder.iterdir()} == {INDEX, release.digest}


def test_an_index_of_format_1_is_read_and_others_are_refused(bundles):
    bundles.folder.mkdir()
    index = {"format": 1, "serial": 7, "history": ["a" * 64, "b" * 64], "replaced": "a" * 64}
    (bundles.folder / INDEX).write_text(
        json.dumps(index | {"proof": {"certificate": "", "signature": "AQI="}})
    )
    assert (bundles.current, bundles.index.proof.signature) == ((7, "b" * 64), b"\1\2")
    for change, cause in ({"format": 2}, "has format 2"), ({"history": ["../elsewhere"]}, "damaged"):
        (bundles.folder / INDEX).write_text(json.dumps(index | change))
        with pytest.raises(InputError, match=cause):
            bundles.publish(COMPACT)


def test_the_command_lists_what_it_can_go_back_to_and_refuses_a_mistyped_folder(bundles, tmp_path):
    bundles.publish(variant(tmp_path / "first", name="first\x1b[2J"))
    bundles.publish(COMPACT)
    _, in_force, back = run("rollout", "status", "--state", tmp_path).stdout.splitlines()
    assert in_force.split() == ["in", "force", bundle.load("compact").hash, "'compact'"]
    assert back.startswith("back 1") and back.isprintable()
    done = run("rollout", "publish", "compact", "--state", tmp_path / "typo")
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert not (tmp_path / "typo").exists()

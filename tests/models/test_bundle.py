import io
import json
import shutil

import numpy as np
import pytest

from dohwatch_common.errors import InputError
from dohwatch_models import bundle, manifest


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(bundle.locate("compact"), tmp_path / "copy")


def edit(folder, **changes):
    path = folder / manifest.FILE
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_paper_has_the_papers_shape():
    shape = bundle.load("paper").manifest.architecture
    assert (shape.filters, shape.dilations, shape.dropout) == (128, (1, 2, 4, 8) * 2, 0.2)


def test_thresholds_can_be_edited_without_changing_the_hash(folder):
    edit(folder, thresholds={"dns": 0.25, "tunnel": 0.75})
    edited = bundle.load(folder)
    assert edited.manifest.thresholds.dns == 0.25
    assert edited.hash == bundle.load("compact").hash != bundle.load("paper").hash


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "tail.onnx").write_bytes(b"x"), r"tail\.onnx is damaged"),
        (lambda folder: (folder / "head.onnx").unlink(), r"head\.onnx: No such file"),
        (lambda folder: (folder / manifest.FILE).write_text("{"), r"manifest\.json is damaged"),
        (lambda folder: edit(folder, format=99), "format 99"),
        (lambda folder: edit(folder, features=99), "version 99"),
        (lambda folder: edit(folder, features=1), r"names version 1 .* fuse\.onnx does not read"),
        (lambda folder: edit(folder, files={}), "lists no head.onnx"),
        (lambda folder: edit(folder, thresholds={"dns": 7}), r"thresholds\.dns"),
        (shutil.rmtree, "give compact, paper, trees or a bundle's folder"),
    ],
)
def test_a_bad_bundle_is_refused_with_the_cause(folder, damage, cause):
    damage(folder)
    with pytest.raises(InputError, match=cause):
        bundle.load(folder)


def test_a_runtime_that_gives_other_answers_is_refused(folder):
    described, contents = manifest.read(folder)
    checks, changed = dict(np.load(io.BytesIO(contents["checks.npz"]))), io.BytesIO()
    np.savez(changed, **checks | {"fuse.out": checks["fuse.out"] * 1.1})
    manifest.write(folder, described, contents | {"checks.npz": changed.getvalue()})
    with pytest.raises(InputError, match="does not give the answers that this bundle recorded for `fuse`"):
        bundle.load(folder)


def test_a_folder_named_like_a_shipped_model_is_not_passed_over(folder, monkeypatch):
    monkeypatch.chdir(folder.rename(folder.with_name("paper")).parent)
    with pytest.raises(InputError, match=r"give \./paper"):
        bundle.load("paper")
    assert bundle.load("./paper").name == "compact"


@pytest.mark.parametrize("name", ["notes.txt", manifest.FILE])
def test_a_bundle_is_not_written_over_other_files(tmp_path, name):
    (tmp_path / name).write_text('{"name": "mine"}')
    with pytest.raises(InputError, match="neither an empty folder nor a bundle"):
        manifest.check_target(tmp_path)


def test_a_place_where_no_bundle_can_be_made_is_refused_before_training(tmp_path):
    manifest.check_target(tmp_path / "new" / "folders")
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="file is not a folder"):
        manifest.check_target(tmp_path / "file" / "model")

import shutil

import msgspec
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dohwatch.datasets.sheets import read_sheets
from dohwatch_common.errors import InputError
from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_flows.dohlyzer.meter import DohlyzerMeter
from dohwatch_models import bundle, manifest
from dohwatch_models.evidence import logit
from dohwatch_models.training.columns.headers import shifted
from tests.conftest import ROOT
from tests.flows.traffic import tls_connection
from tests.flows.wire import merged, pcap


@pytest.fixture(scope="module")
def trees():
    return bundle.load("trees")


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(bundle.locate("trees"), tmp_path / "copy")


def called_tunnel(model, values):
    scores = model.score(values[:, [STATISTICS.index(name) for name in model.columns]])
    return (scores >= [logit(model.manifest.thresholds.dns), logit(model.manifest.thresholds.tunnel)]).all(1)


def test_a_score_does_not_depend_on_its_batch(trees):
    values = np.random.default_rng(0).lognormal(3, 3, (5000, len(trees.columns)))
    values[::3, ::4] = np.nan
    values[::5, 1] = -1e300
    scores = trees.score(values)
    assert np.isfinite(scores).all()
    assert_array_equal(np.concatenate([trees.score(part) for part in np.split(values, [0, 1, 2049])]), scores)


def test_stats_are_read_in_any_case_and_missing_ones_are_named(trees):
    stats = {name.upper(): float(number) for number, name in enumerate(trees.columns)}
    assert_array_equal(trees.values([stats]), [range(len(trees.columns))])
    assert np.isnan(trees.values([stats | {"DURATION": None}])[0, 0])
    del stats["DURATION"], stats["PACKETLENGTHMEAN"]
    with pytest.raises(InputError, match=r"`stats` lacks columns .*: Duration, PacketLengthMean$"):
        trees.values([stats])


def test_trees_that_differ_from_the_recorded_answers_are_refused(copy):
    found, contents = manifest.read(copy)
    manifest.write(copy, found, contents | {"dns.trees.npz": contents["tunnel.trees.npz"]})
    with pytest.raises(InputError, match="does not give the answers"):
        bundle.load(copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"columns": ["Duration"]}, "does not describe"), ({"features": 99}, "version 99")],
)
def test_a_manifest_that_does_not_fit_is_refused(copy, change, message):
    found, contents = manifest.read(copy)
    manifest.write(copy, msgspec.structs.replace(found, **change), contents)
    with pytest.raises(InputError, match=message):
        bundle.load(copy)


def test_shifting_rows_agrees_with_metering_under_another_header(tmp_path):
    (tmp_path / "a.pcap").write_bytes(pcap(merged(tls_connection([90, -300, 120, -700] * 10))))
    plain, longer = (next(DohlyzerMeter(shift).read_all([tmp_path / "a.pcap"])).values for shift in (0, 6))
    by_direction = np.char.startswith(STATISTICS, "Flow")
    estimated = shifted(plain, 6)
    assert_allclose(estimated[:, ~by_direction], longer[:, ~by_direction], rtol=1e-5)
    assert_allclose(estimated[:, by_direction], longer[:, by_direction], rtol=0.005)


def keeps_its_recall(model, path):
    (sheet,) = read_sheets([path])
    tunnels, benign = (sheet.values[sheet.labels["tunnel"] == label] for label in (1, 0))
    recall = called_tunnel(model, tunnels).mean()
    for change in (-2, 2):
        assert called_tunnel(model, shifted(tunnels, change)).mean() >= 0.95 * recall
        assert called_tunnel(model, shifted(benign, change)).mean() <= 0.01
    return recall


def test_trees_has_not_learned_the_link_header_of_the_lab(trees):
    assert keeps_its_recall(trees, ROOT / "lab/columns.csv.gz") > 0.31


def test_trees_has_not_learned_the_link_header_of_cira(trees, shared):
    assert keeps_its_recall(trees, shared / "data/cira/benign-vs-malicious.csv.gz") > 0.9

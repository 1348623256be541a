from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from msgspec.structs import replace

from dohwatch_flows.batch import FlowBatch
from dohwatch_models import bundle, features, manifest
from dohwatch_models.boost import Boost
from dohwatch_models.runtime import Graph
from dohwatch_models.split import SplitModel
from dohwatch_models.training.export import export
from dohwatch_models.training.network import ARCHITECTURES, Network
from dohwatch_models.training.pruned import Pruned
from dohwatch_models.training.store import load_network, pack
from tests.models.samples import example, examples

WINDOWS = features.windows(examples().flows)
STEPS, LOCAL = torch.from_numpy(WINDOWS.steps), torch.from_numpy(WINDOWS.local)
RANDOM = np.random.default_rng(0)
LENGTHS = FlowBatch.of([example("dns", RANDOM, records) for records in [*range(2, 34)] * 16])
CUTS = [(name, k) for name, shape in ARCHITECTURES.items() for k in range(1, len(shape.dilations) + 1)]


def network_of(name, **changes):
    torch.manual_seed(0)
    network = Network(replace(ARCHITECTURES[name], **changes)).eval().requires_grad_(False)
    network.standardise_steps.fit(STEPS)
    network.standardise_local.fit(LOCAL)
    network.bottleneck.weight *= 3  # so that an untrained cut uses its levels
    network.fit_pca(STEPS[:64])
    return network


def graphs_of(network):
    return [Graph(content) for content in export(network, WINDOWS.steps).values()]


@pytest.mark.parametrize(("name", "k"), CUTS)
def test_every_k_gives_torchs_answers_at_any_batch_size(name, k):
    network = network_of(name, k=k, int8=False)
    head, tail, fuse = graphs_of(network)
    steps, local = WINDOWS.steps[:70], WINDOWS.local[:70]
    enhanced = tail(head(steps))
    logits = fuse(enhanced, local)
    expected = network.tail(network.head(STEPS[:70]))
    # A value on the very edge of two levels may round either way, in a window or two.
    same = np.isclose(enhanced, expected, atol=1e-4).all(1)
    assert same.mean() > 0.95
    assert expected.std(0).max() > 1e-3
    np.testing.assert_allclose(logits[same], network.fuse(expected, LOCAL[:70])[same], atol=1e-4)
    for size in (1, 2, 7, 33):
        parts = [fuse(tail(head(steps[at : at + size])), local[at : at + size]) for at in range(0, 70, size)]
        assert np.array_equal(np.concatenate(parts), logits)


@pytest.mark.parametrize("k", [1, 4, 8])
def test_int8_stays_near_torch_and_ignores_batch_mates(k):
    network = network_of("paper", k=k)
    head, tail, _ = graphs_of(network)
    enhanced, expected = tail(head(WINDOWS.steps[:40])), network.tail(network.head(STEPS[:40])).numpy()
    assert np.corrcoef(enhanced.ravel(), expected.ravel())[0, 1] > 0.98
    # A correlation would miss a wrong scale or offset.
    assert np.linalg.norm(enhanced - expected) < 0.2 * np.linalg.norm(expected - expected.mean(0))
    assert np.array_equal(np.concatenate([tail(head(row[None])) for row in WINDOWS.steps[:40]]), enhanced)


@pytest.mark.parametrize(("name", "k"), [("compact", 1), ("compact", 3), ("paper", 1), ("paper", 5)])
def test_the_plans_for_short_windows_give_the_same_bits(name, k):
    head, tail, _ = graphs_of(network_of(name, k=k))
    heads, tails, windows = head.plans(), tail.plans(), features.windows(LENGTHS)[:64]
    assert sorted(heads) == [4, 8, 16]
    for records, short_head in heads.items():
        steps = windows.steps[windows.records <= records]
        assert np.array_equal(short_head(steps[:, -1 - records :].copy()), head(steps))
        assert np.array_equal(tails[records](head(steps)), tail(head(steps)))


@pytest.mark.parametrize(
    "name",
    [*ARCHITECTURES, Path(__file__).parent / "stored/records-features-2"],
    ids=[*ARCHITECTURES, "without plans"],
)
def test_scoring_by_plans_is_head_then_tail_then_fuse(name):
    model = bundle.load(name)
    every = model.windows(LENGTHS)
    for windows in (every, every[every.records <= 8], every[::3]):
        expected = model.fuse(model.tail(model.head(windows.steps)), windows.local)
        assert np.array_equal(model.score(windows), expected)


@pytest.mark.parametrize("part", ["head", "tail"])
@pytest.mark.parametrize(("name", "file"), [("paper", "{}.onnx"), ("compact", "{}-int8.onnx")])
def test_int8_weights_cannot_saturate_on_a_cpu_without_vnni(name, file, part):
    graph = onnx.load(bundle.locate(name) / file.format(part)).graph
    weights = [
        onnx.numpy_helper.to_array(each)
        for each in graph.initializer
        if each.data_type == onnx.TensorProto.INT8
    ]
    assert 0 < 2 * 255 * max(int(np.abs(each).max()) for each in weights) <= np.iinfo(np.int16).max


@pytest.mark.parametrize(("name", "k"), [("compact", 1), ("compact", 3), ("paper", 2)])
def test_training_computes_the_plain_networks_function(name, k):
    network = network_of(name, k=k)
    difference = (Pruned(network).eval()(STEPS[:40], LOCAL[:40]) - network(STEPS[:40], LOCAL[:40])).abs()
    assert difference.amax(1).quantile(0.9) < 1e-5


@pytest.mark.parametrize(("name", "error"), [("compact", 0.03), ("paper", 0.2)])
def test_shipped_graphs_match_their_weights(name, error):
    model = bundle.load(name)
    windows = model.windows(examples().flows)
    expected = load_network(name)(STEPS, torch.from_numpy(windows.local)).detach().numpy()
    Boost.from_files(manifest.read(bundle.locate(name))[1]).add(expected, windows.local)
    assert np.abs(model.score(windows) - expected).mean() < error


def test_a_float_network_is_packed_with_int8_copies_that_run_in_its_place():
    files = pack(network_of("compact"), WINDOWS)
    described = manifest.read(bundle.locate("compact"))[0]
    floats = {name: content for name, content in files.items() if "int8" not in name}
    fast, exact = (SplitModel(described, each).score(WINDOWS) for each in (files, floats))
    assert 0 < np.abs(fast - exact).mean() < 0.02 * np.abs(exact).mean()

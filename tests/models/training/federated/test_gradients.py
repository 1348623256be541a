"""The mechanism is the one that the ledger accounts for: Poisson sampling, clipping, Gaussian noise."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from dohwatch_models import bundle, manifest
from dohwatch_models.federated import randomness
from dohwatch_models.federated.aggregators import CLIP
from dohwatch_models.federated.records import MOST_ROWS
from dohwatch_models.training.federated import gradients
from dohwatch_models.training.federated.gradients import ClippedGradients
from tests.models.federated.samples import KINDS, flows, prepared, rows


@pytest.fixture
def seeded(monkeypatch):
    """The same bytes in each run, where the operating system's would fail a test now and then."""
    monkeypatch.setattr(randomness.os, "urandom", random.Random(0).randbytes)


def each_clipped(clipper, weights, records):
    apart = replace(records, connection=np.arange(len(records), dtype=np.uint64))
    return clipper.clipped_sums(weights.astype(np.float32), apart, np.eye(len(records), dtype=np.float32))


@pytest.mark.parametrize("kind", KINDS)
def test_what_is_differentiated_is_what_is_served(kind, tmp_path):
    trainable, records = prepared(kind, tmp_path)
    logits, _ = ClippedGradients(trainable).forward(trainable.weights.astype(np.float32), records)
    manifest.write(tmp_path / "start", trainable.manifest, trainable.contents)
    model = bundle.load(tmp_path / "start")
    served = model.score(rows().data if model.of_columns else model.windows(flows().data))
    assert np.median(np.abs(logits.detach().numpy() - served)) < 1e-4


@pytest.mark.parametrize("kind", KINDS)
def test_each_row_gives_its_own_gradient_shortened_to_the_clip(kind, tmp_path, monkeypatch):
    trainable, records = prepared(kind, tmp_path)
    records = records.take(np.arange(0, len(records), 5))
    records.targets[::2] = 1 - records.targets[::2]  # surprising, so their gradients are long
    records.weights[::2] *= 5
    records.weights[1::2] *= 0.01
    clipper = ClippedGradients(trainable)
    found = each_clipped(clipper, trainable.weights, records)

    # By autograd on the weights themselves, one row at a time.
    leaf = torch.tensor(trainable.weights, dtype=torch.float32, requires_grad=True)
    monkeypatch.setattr(gradients.torch, "tensor", lambda rows: rows)
    lengths = []
    for at in range(len(records)):
        row = records.take(slice(at, at + 1))
        targets, weights = torch.from_numpy(row.targets), torch.from_numpy(row.weights)
        loss = trainable.temperature * torch.nn.functional.binary_cross_entropy_with_logits(
            clipper.forward(leaf, row)[0] / trainable.temperature, targets, weights, reduction="sum"
        )
        (expected,) = torch.autograd.grad(loss, leaf)
        lengths.append(float(expected.norm()))
        assert np.linalg.norm(found[at] - expected.numpy() * min(CLIP / lengths[-1], 1)) < 1e-3
    assert min(lengths) < CLIP < max(lengths)
    assert np.linalg.norm(found, axis=1).max() <= CLIP


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scale", [1e-30, 1, 1e4, 1e12, 1e30, np.inf, np.nan])
def test_no_weights_let_one_connection_move_the_sum_by_more_than_the_clip(kind, scale, tmp_path):
    trainable, records = prepared(kind, tmp_path)
    records.targets[:] = 1 - records.targets
    with np.errstate(invalid="ignore"):
        weights = (trainable.weights * scale).astype(np.float32)
    clipper = ClippedGradients(trainable)
    records = replace(records, connection=np.arange(len(records), dtype=np.uint64) // 3)
    with_it, without = (
        clipper.update(weights, each, 1, 0) for each in (records, records.take(slice(3, None)))
    )
    assert np.linalg.norm(with_it - without) <= CLIP


@pytest.mark.parametrize("power", [9, 15, 22.2, 22.4, 22.6, 30])
def test_nor_do_layers_scaled_against_each_other(power, tmp_path):
    trainable, records = prepared("fuse", tmp_path)
    weights = trainable.weights.copy()
    for layer, sign in zip(trainable.layers, (1, -1, 1), strict=True):
        layer.of(weights)[:] *= 10 ** (sign * power)
    assert np.linalg.norm(each_clipped(ClippedGradients(trainable), weights, records), axis=1).max() <= CLIP


def test_a_connection_of_many_slices_counts_once(tmp_path):
    trainable, records = prepared("tcn", tmp_path)
    copies = records.take(np.zeros(500, np.int64))
    copies.targets[:] = 1
    update = ClippedGradients(trainable).update(trainable.weights.astype(np.float32), copies, 1, 0)
    assert 0.9 * CLIP < np.linalg.norm(update) <= CLIP


@pytest.mark.parametrize("kind", KINDS)
def test_the_rows_of_a_connection_are_summed_and_share_its_clip(kind, tmp_path):
    trainable, records = prepared(kind, tmp_path)
    records = replace(records.take(slice(24)), connection=np.arange(24, dtype=np.uint64) % 4)
    records.targets[::3] = 1 - records.targets[::3]
    records.weights[:] *= np.where(records.connection == 0, 1e-3, 5)[:, None]
    clipper = ClippedGradients(trainable, [2, 0.5, 1])
    groups = (records.connection == np.arange(4)[:, None]).astype(np.float32)
    sums = groups @ each_clipped(clipper, trainable.weights, records)
    lengths = np.linalg.norm(sums, axis=1, keepdims=True)
    found = clipper.clipped_sums(trainable.weights.astype(np.float32), records, groups)
    assert lengths.min() < CLIP < lengths.max()
    assert found == pytest.approx(sums / np.maximum(lengths / CLIP, 1), abs=1e-3)
    assert np.linalg.norm(found, axis=1).max() <= CLIP


def test_connections_are_drawn_independently_at_the_rate_and_by_any_of_their_rows(tmp_path, seeded):
    _, records = prepared("tcn", tmp_path)
    numbered = replace(records, connection=np.arange(60, dtype=np.uint64) % 5, targets=np.arange(60.0))
    draws = [numbered.sample(0.25) for _ in range(3000)]
    sizes = np.array([len(set(draw.connection)) for draw in draws])
    # A batch of fixed size would have no variance.
    assert sizes.mean() == pytest.approx(5 * 0.25, rel=0.03)
    assert sizes.var() == pytest.approx(5 * 0.25 * 0.75, rel=0.1)
    assert [len(set(draw.targets)) for draw in draws] == (sizes * MOST_ROWS).tolist()
    assert stats.chisquare(np.bincount(np.concatenate([d.targets for d in draws]).astype(int))).pvalue > 0.01


@pytest.mark.parametrize("count", [0, 10])
def test_the_noise_is_gaussian_at_the_accounted_scale_however_many_flows(count, tmp_path, seeded):
    trainable, records = prepared("fuse", tmp_path)
    records = records.take(np.unique(records.connection, return_index=True)[1][:count])
    clipper, weights = ClippedGradients(trainable), trainable.weights.astype(np.float32)
    noise = clipper.update(weights, records, 1, 2.5) - clipper.update(weights, records, 1, 0)
    assert noise.std() == pytest.approx(2.5 * CLIP, rel=0.02)
    assert stats.kstest(noise / (2.5 * CLIP), "norm").pvalue > 0.01


def test_no_seed_repeats_the_noise():
    def drawn():
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        return randomness.normal(4)

    assert not np.array_equal(drawn(), drawn())


def test_the_noise_is_standard_normal(seeded):
    assert stats.kstest(randomness.normal(50_000), "norm").statistic < 0.01

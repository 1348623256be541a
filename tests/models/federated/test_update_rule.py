"""What the cloud adds to the terminals' updates."""

from dataclasses import replace

import numpy as np
import pytest

from dohwatch_models import bundle, manifest
from dohwatch_models.evidence import DNS, sigmoid
from dohwatch_models.federated.adam import Adam
from dohwatch_models.federated.plan import Layers, Plan
from dohwatch_models.federated.records import Labelled, Records
from dohwatch_models.federated.rehearsal import Rehearsal
from dohwatch_models.federated.trainable import Trainable
from dohwatch_models.federated.update_rule import UpdateRule
from dohwatch_models.simulation.flows import simulated
from dohwatch_models.training.federated.gradients import ClippedGradients

MODEL, START = bundle.load("compact"), Trainable.open("compact", Layers.FUSE)


@pytest.fixture(scope="module")
def records():
    """Simulated flows that the cloud does not rehearse."""
    examples = simulated(600, seed=1)
    answers = np.column_stack([examples.is_dns, np.full((len(examples), 2), -1)]).astype(np.int8)
    return Records.of(Labelled(examples.flows, answers, np.arange(600, dtype=np.uint64)), MODEL, START)


def dns_logits(weights, records):
    return ClippedGradients(START).forward(weights.astype(np.float32), records)[0].detach().numpy()[:, DNS]


def test_the_gains_give_each_layer_a_like_share_of_the_clip(records):
    clipper = ClippedGradients(START, Rehearsal(MODEL, START).gains)
    apart = replace(records.take(slice(100)), connection=np.arange(100, dtype=np.uint64))
    gradients = clipper.clipped_sums(START.weights.astype(np.float32), apart, np.eye(100, dtype=np.float32))
    shares = [np.linalg.norm(gradients[:, layer.first : layer.end]) for layer in START.layers]
    assert max(shares) < 1.5 * min(shares)


def test_rehearsal_leaves_the_start_alone_and_undoes_damage_through_each_layer(records):
    rehearsal, right = Rehearsal(MODEL, START), 2 * records.targets[:, DNS] - 1
    assert np.abs(rehearsal.gradient(START.weights, 0)).max() < 1e-6
    known = sigmoid(dns_logits(START.weights, records) * right)

    def forgotten(weights):
        return np.maximum(known - sigmoid(dns_logits(weights, records) * right), 0).mean()

    damaged = START.weights.copy()
    START.layers[-1].of(damaged)[-1, DNS] -= 5
    for layer, gain in zip(START.layers, rehearsal.gains, strict=True):
        mended = damaged.copy()
        for seed in range(10):
            layer.of(mended)[:] -= 4 * gain * layer.of(rehearsal.gradient(mended, seed))
        assert forgotten(mended) < forgotten(damaged) / 2


def test_corrections_of_one_class_are_learned_and_the_rest_is_kept(records):
    before, dns = dns_logits(START.weights, records), records.targets[:, DNS] == 1
    mistaken = np.flatnonzero(~dns)[before[~dns].argmax()]
    corrected = replace(records.take(np.full(300, mistaken)), connection=np.arange(300, dtype=np.uint64))
    rule, optimiser = UpdateRule(MODEL, START, Plan(60, sample_rate=1)), Adam.at(START.weights)
    clipper = ClippedGradients(START, rule.plan.gains)
    for number in range(1, 61):
        update = clipper.update(optimiser.weights.astype(np.float32), corrected, 1, 0)
        optimiser = rule.step(optimiser, number, update, 1)
    after = dns_logits(optimiser.weights, records)
    assert before[mistaken] > 0 > after[mistaken] + 3
    assert np.mean(after[dns] > 0) > np.mean(before[dns] > 0) - 0.02


@pytest.mark.parametrize("name", ["compact", "paper"])
def test_a_kernel_learns_a_correction_and_its_dead_zone_leaves_most_answers_as_they_were(name, tmp_path):
    model, start, examples = bundle.load(name), Trainable.open(name, Layers.KERNEL), simulated(300, seed=1)
    data = Labelled(examples.flows, np.zeros((300, 3), np.int8), np.arange(300, dtype=np.uint64))
    windows = model.windows(examples.flows)
    before = model.score(windows)[:, DNS]
    mistaken = np.where(examples.is_dns[windows.owner], -np.inf, before).argmax()
    corrected = Records.of(data, model, start).take(np.full(100, mistaken))
    corrected = replace(corrected, connection=np.arange(100, dtype=np.uint64))
    rule, optimiser = UpdateRule(model, start, Plan(30, sample_rate=1)), Adam.at(start.weights)
    clipper = ClippedGradients(start, rule.plan.gains)
    for number in range(1, 31):
        update = clipper.update(optimiser.weights.astype(np.float32), corrected, 1, 0)
        optimiser = rule.step(optimiser, number, update, 1)
    manifest.write(tmp_path, start.manifest, start.files_with(optimiser.weights, dead_zone=2))
    after = bundle.load(tmp_path).score(windows)[:, DNS]
    assert before[mistaken] > 0 > after[mistaken]
    assert np.mean(after == before) > 0.5

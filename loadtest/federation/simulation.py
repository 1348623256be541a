"""The services' own gradients, aggregators and optimiser in one process, where members can be made faulty."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from msgspec.structs import replace as replaced

from dohwatch.federation.publisher import Publisher, Ruling
from dohwatch_models import bundle, manifest
from dohwatch_models.features import Ints
from dohwatch_models.federated.adam import Adam
from dohwatch_models.federated.aggregators import CLIP, Aggregator, Vector, cloud_rule_for
from dohwatch_models.federated.ledger import Budget
from dohwatch_models.federated.plan import DEFAULT_TOLERANCE, Plan
from dohwatch_models.federated.records import Labelled, Records
from dohwatch_models.federated.trainable import Trainable
from dohwatch_models.federated.update_rule import UpdateRule
from dohwatch_models.training.federated import accounting
from dohwatch_models.training.federated.gradients import ClippedGradients

SCALE = -20.0


class Fault(StrEnum):
    FLIPPED = "flipped"  # trains on the opposite labels
    REVERSED = "reversed"  # sends the opposite of its update
    SCALED = "scaled"  # sends it times `SCALE`
    NOISELESS = "noiseless"  # sends the opposite of its gradient, with no noise


@dataclass(frozen=True)
class Setting:
    terminals: int
    edges: int
    epsilon: float
    plan: Plan = field(default_factory=Plan)
    faults: Mapping[int, Fault] = field(default_factory=dict)  # by terminal; terminal t is at edge t % edges
    sensitivity: int = 1  # a trainer on an agent's store multiplies its noise by this


@cache
def _noise(epsilon: float, plan: Plan) -> float:
    return accounting.noise_for(Budget(epsilon), plan.sample_rate, plan.rounds)


def simulate(trainable: Trainable, data: Labelled, owner: Ints, setting: Setting) -> Vector:
    """`owner` is the terminal of each row. All terminals' gradients are taken in one batch."""
    model = model_with(trainable, trainable.weights)
    records, rule = Records.of(data, model, trainable), UpdateRule(model, trainable, setting.plan)
    plan, clipper = rule.plan, ClippedGradients(trainable, rule.plan.gains)
    noise = _noise(setting.epsilon, replaced(Plan(), rounds=plan.rounds, sample_rate=plan.sample_rate))
    keys, first = np.unique(data.connection, return_index=True)
    faults = [setting.faults.get(terminal) for terminal in range(setting.terminals)]
    flipped = np.array([fault == Fault.FLIPPED for fault in faults])
    factor = np.array([{None: 1, Fault.FLIPPED: 1, Fault.SCALED: SCALE}.get(fault, -1) for fault in faults])
    noises = np.array(
        [0 if fault == Fault.NOISELESS else noise * CLIP * setting.sensitivity for fault in faults]
    )
    edges, cloud = [Aggregator() for _ in range(setting.edges)], Aggregator()
    random = np.random.default_rng()  # far cheaper than the system's, and nothing here is secret
    optimiser = Adam.at(trainable.weights)
    for number in range(1, plan.rounds + 1):
        batch, weights = records.sample(plan.sample_rate), optimiser.weights.astype(np.float32)
        terminal = owner[first[np.searchsorted(keys, batch.connection)]]
        batch.targets[flipped[terminal]] = 1 - batch.targets[flipped[terminal]]
        sums = random.normal(size=(len(faults), len(weights))) * noises[:, None]
        sums += clipper.clipped_sums(weights, batch, np.eye(len(faults), dtype=np.float32)[:, terminal])
        sums *= factor[:, None]
        joint = {
            str(at): edge({str(own): sums[own] for own in range(at, len(sums), len(edges))}, plan.edge_rule)
            for at, edge in enumerate(edges)
        }
        optimiser = rule.step(optimiser, number, cloud(joint, cloud_rule_for(plan.edge_rule)), len(sums))
    return optimiser.weights


@contextmanager
def gated(
    start: Path | str, weights: Vector, validation: Path | None = None
) -> Iterator[tuple[Path, Ruling]]:
    """The bundle that is in force once the gate has ruled on these weights."""
    with TemporaryDirectory() as state:
        trainable = Trainable.open(start, Plan().layers)
        publisher = Publisher(Path(state), start, trainable, validation, DEFAULT_TOLERANCE)
        ruling = publisher.consider(weights, "federated", {})
        yield publisher.in_force, ruling


def model_with(trainable: Trainable, weights: Vector) -> bundle.Model:
    with TemporaryDirectory() as folder:
        manifest.write(Path(folder), trainable.manifest, trainable.files_with(weights))
        return bundle.load(folder)

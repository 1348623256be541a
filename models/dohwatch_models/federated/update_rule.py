"""How the cloud turns each round's joint update into new weights."""

import math

import numpy as np
from msgspec.structs import replace

from dohwatch_models.bundle import Model
from dohwatch_models.federated.adam import Adam
from dohwatch_models.federated.aggregators import Vector
from dohwatch_models.federated.plan import Plan
from dohwatch_models.federated.rehearsal import Rehearsal
from dohwatch_models.federated.trainable import Trainable

_RATE_FROM_SCRATCH = 0.05
# Over the root of the rounds. One budget spread over more rounds leaves less signal in each.
_RATE_OF_ADJUSTING = 0.28
_REHEARSED = 10_000  # the connections that the rehearsal weighs as much as


class UpdateRule:
    def __init__(self, model: Model, start: Trainable, plan: Plan, rate: float | None = None) -> None:
        """A model of columns starts from scratch, so it has nothing to rehearse."""
        self._rehearsal = Rehearsal(model.split, start) if model.split else None
        gains = self._rehearsal.gains if self._rehearsal else ()
        self.plan = replace(plan, gains=gains)  # as the terminals must get it
        default = _RATE_OF_ADJUSTING / math.sqrt(max(plan.rounds, 1)) if gains else _RATE_FROM_SCRATCH
        self._rates = np.full(len(start.weights), rate or default)
        for layer, gain in zip(start.layers, gains, strict=False):
            layer.of(self._rates)[:] *= gain

    def step(self, optimiser: Adam, number: int, joint: Vector, terminals: int) -> Adam:
        """`joint` stands for the mean of so many terminals' updates in the round `number`."""
        if self._rehearsal:
            weight = _REHEARSED * self.plan.sample_rate / terminals
            joint = joint + weight * self._rehearsal.gradient(optimiser.weights, number)
        # The rate falls to nothing, so that the last rounds average the noise away.
        return optimiser.step(joint, self._rates * (1 - (number - 1) / self.plan.rounds))

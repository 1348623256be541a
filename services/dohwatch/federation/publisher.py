"""Turns weights into a bundle, and releases it if it passes the gate."""

from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from dohwatch.evaluate.gate import Figures, Gate, read_validation
from dohwatch.rollout.store import FOLDER, BundleStore
from dohwatch_models import bundle, manifest
from dohwatch_models.federated.aggregators import Vector
from dohwatch_models.federated.trainable import Trainable
from dohwatch_models.split import KERNEL_FILE

LATEST = "latest"  # within the state: the last bundle that passed
FOREIGN = "the bundle in force is not one that this federation trains"
_CANDIDATE = "candidate"
# Of the way from the bundle in force to the new weights. Less of a change forgets less.
_STEP_FRACTIONS = (1.0, 0.5, 0.25)
_DEAD_ZONES = (0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0)  # of a kernel, in logits. Wider forgets less


class Ruling(NamedTuple):
    step_fraction: float  # 0 if nothing passed
    figures: Figures
    objection: str | None
    dead_zone: float = 0


class Publisher:
    def __init__(
        self, state: Path, model: str | Path, start: Trainable, validation: Path | None, tolerance: float
    ):
        self.bundles, self._state, self._start = BundleStore(state / FOLDER), state, start
        self._first = bundle.load(model)
        self._split = start.manifest.kind == "records"  # no others are rolled out
        self._validation = read_validation(validation) if validation or self._split else None
        self._tolerance = tolerance
        self._gate(self._first)  # so that unusable data is refused before any round
        if self._split and self.bundles.current is None:
            self.bundles.publish(bundle.locate(model))
        if not self._split and not (state / LATEST / manifest.FILE).exists():
            manifest.write(state / LATEST, start.manifest, start.contents)

    @property
    def release(self) -> str:
        current = self.bundles.current
        return current.digest if current else ""

    @property
    def in_force(self) -> Path:
        current = self.bundles.current
        return self.bundles.folder_of(current) if current else self._state / LATEST

    def weights_in_force(self) -> Vector | None:
        """None if an operator has released a bundle that this federation does not train."""
        return self._start.weights_of(*manifest.read(self.in_force))

    def consider(self, weights: Vector, name: str, notes: dict[str, Any]) -> Ruling:
        release, before = self.release, self.weights_in_force()
        if before is None:
            return Ruling(0, {}, FOREIGN)
        in_force, start, refusals = bundle.load(self.in_force), self._start, []
        gate, training = self._gate(in_force), {"start": start.manifest.training, "federation": notes}
        described = replace(
            start.manifest, name=name, thresholds=in_force.manifest.thresholds, training=training
        )
        attempts = [(fraction, 0.0) for fraction in _STEP_FRACTIONS]
        if start.last_file == KERNEL_FILE:
            attempts = [(1.0, zone) for zone in _DEAD_ZONES]
        for step_fraction, dead_zone in attempts:
            files = start.files_with(before + step_fraction * (weights - before), dead_zone)
            manifest.write(self._state / _CANDIDATE, described, files)
            model, ruling = bundle.load(self._state / _CANDIDATE), Ruling(step_fraction, {}, None)
            if gate:
                thresholds, figures = gate.trial(model)
                described = replace(described, thresholds=thresholds)
                ruling = Ruling(step_fraction, figures, gate.objection(figures, (self._first, in_force)))
            if ruling.objection:
                refusals.append(ruling._replace(step_fraction=0))
                continue
            if self.release != release:
                return Ruling(0, {}, "an operator changed the release meanwhile")
            manifest.write(self._state / LATEST, described, files)
            if self._split:
                self.bundles.publish(self._state / LATEST)
            return ruling._replace(dead_zone=dead_zone)
        return refusals[0]

    def _gate(self, reference: bundle.Model) -> Gate | None:
        return Gate(self._validation, reference, self._tolerance) if self._validation else None

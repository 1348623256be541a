"""What the cloud needs to go on after it was killed."""

from pathlib import Path
from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from dohwatch_common.errors import InputError
from dohwatch_models.federated import durable
from dohwatch_models.federated.adam import Adam
from dohwatch_models.federated.trainable import Trainable

FILE = "checkpoint.json"
FORMAT = 1

Count = Annotated[int, Meta(ge=0)]


class Checkpoint(durable.Versioned):
    family: str  # of the model
    rounds: Count  # that are done
    judged: Count  # the last round whose weights went before the gate
    release: str  # the digest of the bundle in force, as this cloud last knew it
    steps: Count
    vectors: bytes  # the weights and Adam's two moments, as little-endian float64

    @classmethod
    def of(cls, family: str, rounds: int, judged: int, release: str, optimiser: Adam) -> Self:
        vectors = np.array([optimiser.weights, optimiser.first, optimiser.second], "<f8").tobytes()
        return cls(FORMAT, family, rounds, judged, release, optimiser.steps, vectors)

    @classmethod
    def family_in(cls, state: Path) -> str | None:
        found = durable.read(state / FILE, cls, FORMAT)
        return found.family if found else None

    @classmethod
    def read(cls, state: Path, trainable: Trainable) -> Self | None:
        found = durable.read(state / FILE, cls, FORMAT)
        if found and found.family != trainable.family:
            raise InputError(
                f"{state / FILE} is of a federation with another --model or --layers; "
                "give those, or remove it and bundles/ to start anew"
            )
        if found and len(found.vectors) != 3 * trainable.weights.nbytes:
            raise InputError(f"{state / FILE} is damaged: it does not hold the model's weights")
        return found

    @property
    def optimiser(self) -> Adam:
        weights, first, second = np.frombuffer(self.vectors, "<f8").reshape(3, -1)
        return Adam(weights, first, second, self.steps)

    def write(self, state: Path) -> None:
        durable.write(state / FILE, self)

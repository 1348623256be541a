"""Deals one data set to the terminals of a federation on one machine."""

import numpy as np

from dohwatch_models.features import Ints
from dohwatch_models.federated.records import Labelled

_CLASSES = 3
_CONCENTRATION = 0.5  # of the Dirichlet distribution from which skewed shares come


def deal(labelled: Labelled, terminals: int, *, skewed: bool = False, seed: int = 0) -> Ints:
    """The terminal of each row. A connection goes whole, and where it goes depends on no other."""
    random = np.random.default_rng(seed)
    _, first, connection = np.unique(labelled.connection, return_index=True, return_inverse=True)
    # The keys are hashes, and an odd multiplier leaves them uniform.
    mixed = labelled.connection[first] * (random.integers(2**64, dtype=np.uint64) | np.uint64(1))
    shares = np.full((_CLASSES, terminals), 1 / terminals)
    if skewed:
        shares = random.dirichlet([_CONCENTRATION] * terminals, _CLASSES)
    dns, tunnel = labelled.answers[first, :2].T == 1
    bounds = shares.cumsum(1)[:, :-1]
    owner = np.zeros(len(first), np.int64)
    for kind, own in enumerate((~dns, dns & ~tunnel, dns & tunnel)):
        owner[own] = np.searchsorted(bounds[kind], mixed[own] / 2.0**64)
    return owner[connection]

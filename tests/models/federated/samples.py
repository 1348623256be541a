"""Small labelled data, and a model of each kind to train on it."""

import numpy as np

from dohwatch_flows.dohlyzer.columns import VOLUMES
from dohwatch_models import bundle
from dohwatch_models.federated.plan import Layers, Network
from dohwatch_models.federated.records import Labelled, Records
from dohwatch_models.federated.trainable import Trainable
from dohwatch_models.training.federated.networks import write_untrained
from tests.models.samples import examples

KINDS = (*Network, *Layers)


def rows(count=60, seed=0):
    """DoH has few bytes, and a tunnel lasts long."""
    random = np.random.default_rng(seed)
    dns, tunnel = random.random((2, count)) < 0.5
    tunnel &= dns
    size = random.lognormal(np.where(dns, 7, 11), 0.5)
    seconds = random.lognormal(np.where(tunnel, 4.5, 1), 0.3)
    values = np.column_stack([seconds, size, size / seconds, 2 * size, 2 * size / seconds]).astype(np.float32)
    answers = np.column_stack([dns, tunnel]).astype(np.int8)
    return Labelled(values, answers, random.integers(2**63, size=count, dtype=np.uint64), VOLUMES)


def flows(each=4):
    found = examples(sources=2, each=each)
    answers = np.column_stack(
        [found.is_dns, np.where(found.is_dns, found.is_tunnel, -1), np.full(len(found), -1)]
    )
    return Labelled(found.flows, answers.astype(np.int8), np.arange(len(found), dtype=np.uint64))


def prepared(kind, folder):
    """What is trained, and records for it."""
    model, data = "compact", flows()
    if kind in list(Network):
        model, data = folder / kind, rows()
        write_untrained(model, VOLUMES, Network(kind))
    trainable = Trainable.open(model, Layers(kind) if kind in list(Layers) else Layers.ALL)
    return trainable, Records.of(data, bundle.load(model), trainable)

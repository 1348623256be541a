"""The settings that the cloud chooses for every tier."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

DEFAULT_DELTA = 1e-5
DEFAULT_TOLERANCE = 0.02  # of the validation gate
MOST_ROUNDS = 100_000
MOST_MEMBERS = 1024  # of one tier
LEAST_SAMPLE_RATE = 1e-4
MOST_NOISE = 1e4
MOST_SECONDS = 86_400


class Rule(StrEnum):
    FILTERED = "filtered"
    MEDOID = "medoid"
    FEDAVG = "fedavg"
    KRUM = "krum"
    TRIMMED_MEAN = "trimmed-mean"


class Layers(StrEnum):
    """What is trained in a split TCN. A model of columns is always trained whole."""

    KERNEL = "kernel"
    FUSE = "fuse"
    ALL = "all"


class Network(StrEnum):
    """What is trained from scratch on DoHLyzer's rows."""

    FOURIER = "fourier"
    TCN = "tcn"
    LSTM = "lstm"


class Plan(Struct, frozen=True):
    """Whatever these are, a terminal keeps to its own budget."""

    rounds: Annotated[int, Meta(ge=0, le=MOST_ROUNDS)] = 300
    sample_rate: Annotated[float, Meta(ge=LEAST_SAMPLE_RATE, le=1)] = 0.1
    layers: Layers = Layers.KERNEL
    edge_rule: Rule = Rule.FILTERED
    edge_noise: Annotated[float, Meta(ge=0, le=MOST_NOISE)] = 0.0
    patience_s: Annotated[float, Meta(gt=0, le=MOST_SECONDS)] = 30.0  # for a late terminal
    # By which each layer's gradient is multiplied before it is clipped. Without them, by 1.
    gains: tuple[Annotated[float, Meta(ge=0, le=1e6)], ...] = ()

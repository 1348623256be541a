"""What the detector needs to know of a model in order to read its scores."""

from typing import NamedTuple

from dohwatch_models.manifest import Thresholds
from dohwatch_models.pair_model import FITTED, PairModel


class ModelCard(NamedTuple):
    name: str
    thresholds: Thresholds
    prior_shift: float = 0.0  # as the manifest has it
    reads_records: bool = True  # or else DoHLyzer's columns
    # A model whose training posed only one of the two questions has no answer to the other.
    knows_dns: bool = True
    knows_tunnels: bool = True
    unscored: str | None = None  # why a connection gets no score, if it is not for being short
    pair_model: PairModel = FITTED

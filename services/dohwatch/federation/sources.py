"""Where a trainer gets its flows: from files, or from the store that its agent keeps."""

import logging
import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dohwatch.federation.flow_store.labels import read_labelled
from dohwatch_flows.dohlyzer.csv_reader import UNKNOWN
from dohwatch_models.bundle import Model
from dohwatch_models.evidence import DNS, OUTPUTS, TUNNEL
from dohwatch_models.federated.records import Labelled, Records
from dohwatch_models.federated.trainable import Trainable

STORE_REFRESH_S = 60.0
# A connection that enters a full store pushes another out, so it both adds a gradient and takes one away.
STORE_SENSITIVITY = 2

log = logging.getLogger(__name__)


def from_store(folder: Path, *, private: bool) -> Labelled:
    rows = read_labelled(folder)
    answers = np.full((len(rows), OUTPUTS), UNKNOWN, np.int8)
    answers[:, DNS] = rows.dns
    answers[rows.tunnel_known, TUNNEL] = rows.tunnel[rows.tunnel_known]
    labelled = Labelled(rows.flows, answers, rows.ids.astype(np.uint64), unnamed=rows.unnamed)
    # A connection that lends its label to others would count many times over.
    return labelled.take(np.flatnonzero(~rows.borrowed)) if private else labelled


class Refreshed:
    """Reads and describes the flows again when they are `every_s` old, so that training follows traffic."""

    def __init__(self, read: Callable[[], Labelled], model: Model, every_s: float = math.inf) -> None:
        self._read, self._model, self._every_s = read, model, every_s
        self._held: tuple[Trainable, Records] | None = None
        self._since, self._warned = 0.0, False

    def __call__(self, trainable: Trainable) -> Records:
        if not self._held or self._held[0] is not trainable or time.monotonic() - self._since > self._every_s:
            labelled = self._read()
            if labelled.unnamed and not self._warned:
                self._warned = True
                log.warning(
                    "%d flows name no connection, so epsilon holds for each flow, and a connection in k "
                    "of them has over k times as much; give its slices one `community_id`",
                    labelled.unnamed,
                )
            self._held = trainable, Records.of(labelled, self._model, trainable)
            self._since = time.monotonic()
        return self._held[1]

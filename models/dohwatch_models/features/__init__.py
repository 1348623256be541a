"""From flows to what a model reads: windows of records as a sequence, and statistics around each.

Only sizes, directions, times and the transport enter.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.batch import FlowBatch
from dohwatch_models.features import sequence, statistics_v1, stretches
from dohwatch_models.features.common import MIN_JUDGED, MIN_SCORED, STRETCH, WINDOW, Floats, Ints
from dohwatch_models.features.sequence import STEP_CHANNELS, STEP_NAMES, Cuts, count_windows

__all__ = [
    "LOCAL_CHANNELS",
    "LOCAL_NAMES",
    "MIN_JUDGED",
    "MIN_SCORED",
    "STEP_CHANNELS",
    "STEP_NAMES",
    "STRETCH",
    "VERSION",
    "VERSIONS",
    "WINDOW",
    "Floats",
    "Ints",
    "Windows",
    "count_windows",
    "windows",
]

# A bundle names the version that it was trained on. They differ in f_local only, which these compute.
VERSIONS = {1: statistics_v1, 2: stretches, 3: stretches}
VERSION = max(VERSIONS)
LOCAL_WIDTHS = {version: len(names) for version, names in {1: statistics_v1.NAMES, **stretches.NAMES}.items()}
LOCAL_NAMES = stretches.NAMES[VERSION]
LOCAL_CHANNELS = len(LOCAL_NAMES)


@dataclass(frozen=True, slots=True)
class Windows:
    steps: Floats  # [window, WINDOW, STEP_CHANNELS], the last record in the last step
    local: Floats  # [window, statistic]: f_local, which never leaves the terminal
    owner: Ints  # the flow that each window was cut from, ascending
    start: Ints  # the window's first record, counted within its flow
    records: Ints

    def __len__(self) -> int:
        return len(self.owner)

    def __getitem__(self, rows: slice | NDArray[np.integer]) -> Self:
        columns = self.steps, self.local, self.owner, self.start, self.records
        return type(self)(*(column[rows] for column in columns))  # type: ignore[arg-type]


def windows(flows: FlowBatch, version: int = VERSION) -> Windows:
    """Cut each flow into consecutive windows and describe them."""
    count = count_windows(flows.offsets)
    cuts = Cuts(flows.sizes, flows.times_ms, flows.offsets, flows.quic, *np.empty((3, count), np.int64))
    steps = sequence.cut(cuts)
    local = statistics_v1.describe(cuts) if version == 1 else stretches.describe(cuts, version)
    return Windows(steps, local, cuts.owner, cuts.start, cuts.records)

"""f_local: statistics of the stretch of records that a window lies in.

A window shows a few exchanges. Whether sizes repeat and polls keep to a timer shows only over dozens.
Version 3 is version 2 without QUIC's own traffic, followed by the statistics of bodies.
"""

import numpy as np

from dohwatch_common.native import Rows, kernel
from dohwatch_models.features import bodies, datagrams, statistics
from dohwatch_models.features.common import STRETCH, Floats, Sizes
from dohwatch_models.features.sequence import Cuts

NAMES = {2: statistics.NAMES, 3: statistics.NAMES + bodies.NAMES}
_BODIES_AT = len(statistics.NAMES)


def describe(cuts: Cuts, version: int) -> Floats:
    local = np.zeros((len(cuts.owner), len(NAMES[version])), np.float32)
    _describe(
        cuts, version, np.empty(1, statistics.Scratch.dtype), np.empty(STRETCH, np.int32), local.ravel()
    )
    return local


@kernel
def _describe(
    cuts: Cuts, version: int, room: Rows[statistics.Scratch], stripped: Sizes, local: Floats
) -> int:
    width = len(local) // max(len(cuts.owner), 1)
    for row, flow in enumerate(cuts.owner):
        out = local[row * width : (row + 1) * width]
        if cuts.start[row] % STRETCH:
            before = local[(row - 1) * width : row * width]
            for column in range(min(len(out), len(before))):
                out[column] = before[column]
            continue
        first = cuts.offsets[flow] + cuts.start[row]
        end = min(first + STRETCH, cuts.offsets[flow + 1])
        sizes = cuts.sizes[first:end]
        if version >= 3:
            if cuts.quic[flow]:
                datagrams.strip(sizes, stripped[: len(sizes)])
                sizes = stripped[: len(sizes)]
            bodies.describe(sizes, out[_BODIES_AT:])
        statistics.describe(sizes, cuts.times[first:end], cuts.quic[flow], room[0], out)
    return 0

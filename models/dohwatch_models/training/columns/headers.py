"""What DoHLyzer's rows would have been under a link header of another length."""

import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_models.training.columns.inputs import Matrix

_DIRECTIONS = (("FlowBytesSent", "FlowSentRate"), ("FlowBytesReceived", "FlowReceivedRate"))


def shifted(values: Matrix, change: int | NDArray[np.integer]) -> Matrix:
    """Rows of all the columns, with `change` bytes more in each packet.

    Exact but for the bytes and rates of each direction: a row does not say how its packets divide between
    the two, so they are taken to divide evenly.
    """
    result = values.astype(np.float64)
    column = dict(zip(STATISTICS, result.T, strict=True))
    sent, received = (column[total] for total, _ in _DIRECTIONS)
    with np.errstate(divide="ignore", invalid="ignore"):
        packets = (sent + received) / column["PacketLengthMean"]
        added = np.nan_to_num(change * packets / np.where((sent > 0) & (received > 0), 2, 1))
        for total, rate in _DIRECTIONS:
            growth = np.where(column[total] > 0, 1 + added / column[total], 1)
            column[total] *= growth
            column[rate] *= np.where(column[rate] > 0, growth, 1)  # -1 stands for no duration
        mean = column["PacketLengthMean"]
        column["PacketLengthCoefficientofVariation"] *= mean / (mean + change)
    for measure in ("Mean", "Median", "Mode"):
        column[f"PacketLength{measure}"] += change
    return result.astype(np.float32)

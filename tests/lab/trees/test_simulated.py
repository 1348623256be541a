from random import Random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_models.examples import LABELS
from lab.trees.corpus import from_simulation
from lab.trees.simulated.conversations import Conversation, recorded
from lab.trees.simulated.rows import metered
from lab.trees.simulated.tcp import Segment, carried

TRIP_MS = 30.0


def polls(count, period_ms, up=100, down=200):
    times = np.arange(count).repeat(2) * period_ms + np.tile([0, TRIP_MS], count)
    return Conversation(TRIP_MS, times, np.tile([up, -down], count))


@pytest.mark.parametrize("seed", range(20))
def test_tcp_carries_every_byte_and_acknowledges_what_nothing_else_does(seed):
    records = np.array([(1000.0 * second, 50_000, True) for second in range(1, 21)], Segment.dtype)
    segments = carried(records, TRIP_MS, Random(seed))
    assert (np.diff(segments["at_ms"]) >= 0).all()
    assert not segments["from_server"][0]
    down, up = segments[segments["from_server"]], segments[~segments["from_server"]]
    assert 1 <= down["payload"].sum() / records["payload"].sum() < 1.15  # the handshake, and some sent twice
    # The client has nothing to say after the handshake, so each second's data needs a bare acknowledgement.
    data, acknowledgements = down[down["payload"] > 0], up[up["payload"] == 0]
    bursts_end = data["at_ms"][np.diff(data["at_ms"], append=np.inf) > 500][1:]
    following = acknowledgements["at_ms"][acknowledgements["at_ms"].searchsorted(bursts_end)]
    assert len(bursts_end) == 20 and (following - bursts_end < 250).all()


def test_rows_belong_to_their_conversations_and_are_cut_as_dohlyzer_cuts_them():
    # More than one run of the meter holds.
    conversations = [polls(250, 1000) if number % 9 == 0 else polls(2, 10) for number in range(50)]
    values, numbers = metered(conversations, 2, Random(0))
    column = dict(zip(STATISTICS, values.T, strict=True))
    packets = (column["FlowBytesSent"] + column["FlowBytesReceived"]) / column["PacketLengthMean"]
    assert set(numbers) == set(range(50))
    assert set(numbers[packets > 60]) <= set(range(0, 50, 9))
    assert 90 < column["Duration"][packets > 200].max() < 170


def test_a_recorded_flow_gives_its_round_trip():
    _, times, sizes = polls(10, 500)
    times[5] += 300  # one slow answer
    assert recorded(times, sizes).trip_ms == TRIP_MS


def test_the_simulation_repeats():
    first, second = from_simulation(30), from_simulation(30)
    assert set(first.label) == set(LABELS) and not first.measured.any()
    assert_array_equal(first.values, second.values)

"""Estimating how far apart the clocks are that stamped a flow's two directions.

Nothing is acknowledged before it is sent. So the shortest delay from one side's data to the other's
acknowledgment is never negative, unless the clocks differ; and the two sides' delays add up to a round trip.
"""

from dohwatch_common.native import compiled
from dohwatch_flows.tracking.sequence import WINDOW_BYTES, beyond, distance
from dohwatch_flows.tracking.state import Mark, Side, TrackedFlow

ENOUGH_DELAYS = 4
HANDSHAKE_DELAYS = 2  # are enough, since a SYN and a hello are acknowledged at once
JITTER_US = 500  # between the queues of one network card
MAX_TRIP_US = 500_000
REACTION_US = 100  # that a client takes to acknowledge


@compiled
def skew_us(flow: TrackedFlow) -> int:
    """What to add to the server's times to put them on the client's clock, or 0 if nothing shows a skew.

    Any correction within a round trip would do. This one gives what a capture beside the client shows.
    """
    client, server = flow.sides[flow.client], flow.sides[1 - flow.client]
    if not (client.delays and server.delays):
        if server.delays and server.delay_us < -JITTER_US:
            return server.delay_us - REACTION_US
        return REACTION_US - client.delay_us if client.delays and client.delay_us < -JITTER_US else 0
    shortest_us, trip_us = min(client.delay_us, server.delay_us), client.delay_us + server.delay_us
    # A skew lengthens one delay as much as it shortens the other. A late copy of a packet does not.
    if shortest_us >= -JITTER_US or trip_us < shortest_us // 2:
        return 0
    if trip_us > MAX_TRIP_US and server.delay_us > 0:  # the client was not answering at once
        return REACTION_US - client.delay_us
    return server.delay_us - min(trip_us // 2, REACTION_US)


@compiled
def add_delay(flow: TrackedFlow, side: Side, delay_us: int) -> None:
    """Note how long after it was seen something that this side sent was answered."""
    side.delay_us = min(side.delay_us, delay_us) if side.delays else delay_us
    side.delays = min(side.delays + 1, ENOUGH_DELAYS)
    side.mark = Mark.NONE
    flow.disordered |= delay_us < -JITTER_US


@compiled
def forget_delays(flow: TrackedFlow) -> None:
    for sender in range(2):
        flow.sides[sender].delays, flow.sides[sender].mark = 0, Mark.NONE


@compiled
def wants_delays(flow: TrackedFlow) -> bool:
    return min(flow.sides[0].delays, flow.sides[1].delays) < (
        HANDSHAKE_DELAYS if flow.saw_syn else ENOUGH_DELAYS
    )


@compiled
def time_data(flow: TrackedFlow, side: Side, sequence: int, end: int, now_us: int) -> None:
    """Match the bytes from `sequence` to `end` with an acknowledgment that came first, or wait for one."""
    if side.mark == Mark.ACKNOWLEDGED:
        left = beyond(side, side.mark_sequence, end)
        if sequence - end < left <= 0:
            flow.disordered = True
            add_delay(flow, side, side.mark_us - now_us)
        elif -WINDOW_BYTES < left <= 0:
            side.mark = Mark.NONE
    elif side.mark == Mark.NONE and distance(end, side.sent) > 0:
        side.mark, side.mark_sequence, side.mark_us = Mark.SENT, end, now_us


@compiled
def time_acknowledgment(flow: TrackedFlow, side: Side, acknowledged: int, now_us: int) -> None:
    """Match a new acknowledgment of this side's stream with the data that it covers, or wait for that."""
    if side.mark == Mark.SENT and 0 <= beyond(side, acknowledged, side.mark_sequence) < WINDOW_BYTES:
        add_delay(flow, side, now_us - side.mark_us)
    if side.mark == Mark.NONE and (
        not side.started or 0 < beyond(side, acknowledged, side.sent) < WINDOW_BYTES
    ):
        side.mark, side.mark_sequence, side.mark_us = Mark.ACKNOWLEDGED, acknowledged, now_us

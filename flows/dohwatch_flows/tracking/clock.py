"""A steady time for each flow, from timestamps that may step, stray or be too coarse to use.

When a timestamp leaps, the flow's own time goes on from where it was. The next few packets show whether
that one was a stray, the clock was set, or the connection really was silent for that long.
"""

from dohwatch_common.native import Rows, compiled
from dohwatch_flows.packets import SECOND_US, Packet
from dohwatch_flows.tracking.blocks import clip_times, is_recognised
from dohwatch_flows.tracking.skew import forget_delays
from dohwatch_flows.tracking.state import Control, State, TrackedFlow

# Stub resolvers keep idle connections for many minutes.
CONNECTION_TIMEOUT_US = 3600 * SECOND_US
UNRECOGNISED_TIMEOUT_US = 600 * SECOND_US
# Long enough that a late retransmission or reset does not start a connection of its own.
CLOSED_TIMEOUT_US = 120 * SECOND_US
# A smaller step back is jitter or reordering, and a larger one means that the clock was set.
CLOCK_STEP_US = SECOND_US
YEAR_US = 365 * 86_400 * SECOND_US  # a longer leap is no silence
UNSET_CLOCK_US = 10 * YEAR_US  # a device that does not know the date counts from 1970
LEAP_PACKETS = 4  # in a row, to believe a flow's new time
STRAY_PACKETS = 2  # a stray and its copy
CAPTURE_LEAP_US = 60 * SECOND_US
CAPTURE_LEAP_SAMPLES = 3
VOTING_PACKETS = 9
# A gap between these shows a clock that is fine enough. Tools that sort or copy packets make smaller ones.
MIN_FINE_GAP_US, MAX_FINE_GAP_US = 100, 5000
UNTIMED_SHARE = 4  # one packet in this many


@compiled
def timeout_us(flow: TrackedFlow) -> int:
    if flow.closed:
        return CLOSED_TIMEOUT_US
    return CONNECTION_TIMEOUT_US if is_recognised(flow) else UNRECOGNISED_TIMEOUT_US


@compiled
def sample_capture_time(control: Control, ts_us: int) -> None:
    """Keep `control.now_us`, which follows a leap only once several packets have made it."""
    if abs(ts_us - control.sampled_us) > YEAR_US:  # a stray must not complete a leap that others began
        control.leaps = 0
    control.sampled_us = ts_us
    control.leaps = control.leaps + 1 if abs(ts_us - control.now_us) > CAPTURE_LEAP_US else 0
    if control.leaps % CAPTURE_LEAP_SAMPLES == 0:
        control.now_us, control.leaps = ts_us, 0


@compiled
def keep_steady_time(control: Control, packets: Rows[Packet], index: int) -> None:
    """For what has no flow to keep its time: `control.steady_us` leaps only if the next packets do too."""
    ts_us, before_us = packets[index].ts_us, control.steady_us
    if control.has_steady_time and abs(ts_us - before_us) <= CAPTURE_LEAP_US:
        control.steady_us = ts_us
        return
    end = min(index + VOTING_PACKETS, len(packets))
    after_us = _median_us(packets, index, end)
    if not control.has_steady_time:
        control.steady_us = ts_us if abs(ts_us - after_us) < YEAR_US else after_us
        control.has_steady_time = True
    elif end - index < VOTING_PACKETS and abs(ts_us - before_us) > YEAR_US:  # too few to outvote strays
        if control.now_us and abs(ts_us - control.now_us) < YEAR_US:
            control.steady_us = ts_us
    elif abs(after_us - ts_us) < abs(after_us - before_us):
        control.steady_us = ts_us


@compiled
def _median_us(packets: Rows[Packet], first: int, end: int) -> int:
    median_us = packets[first].ts_us
    for index in range(first, end):
        earlier = later = 0
        for other in range(first, end):
            earlier += packets[other].ts_us < packets[index].ts_us
            later += packets[other].ts_us > packets[index].ts_us
        if 2 * max(earlier, later) <= end - first:
            median_us = packets[index].ts_us
            break
    return median_us


@compiled
def unless_stray_us(control: Control, ts_us: int) -> int:
    return ts_us if abs(ts_us - control.steady_us) <= CAPTURE_LEAP_US else control.steady_us


@compiled
def start_clock(control: Control, flow: TrackedFlow, ts_us: int) -> None:
    flow.dated = abs(ts_us - control.now_us) <= CAPTURE_LEAP_US
    for sender in range(2):
        flow.sides[sender].first_us = flow.sides[sender].last_us = ts_us


@compiled
def last_us(flow: TrackedFlow) -> int:
    return max(flow.sides[0].last_us, flow.sides[1].last_us)


@compiled
def flow_time_us(flow: TrackedFlow, capture_us: int) -> int:
    """A time on the capture's clock, on the flow's own."""
    return capture_us + (flow.trusted_step_us if flow.doubted else flow.step_us)


@compiled
def has_timed_out(flow: TrackedFlow, capture_us: int) -> bool:
    idle_us = flow_time_us(flow, capture_us) - last_us(flow)
    if idle_us <= timeout_us(flow):
        return False
    # Its last timestamps may all have been strays, and so may its only one.
    returns = abs(capture_us + flow.trusted_step_us - last_us(flow)) <= timeout_us(flow)
    return not returns and (flow.dated or flow.packets > STRAY_PACKETS or idle_us < YEAR_US)


@compiled
def packet_time_us(state: State, flow: TrackedFlow, sender: int, ts_us: int) -> int:
    """Move the flow's clock on to a packet that is not counted yet, and return that packet's time on it."""
    side, peer = flow.sides[sender], flow.sides[1 - sender]
    now_us = ts_us + flow.step_us
    gap_us = now_us - side.last_us
    if not side.seen:
        now_us = side.first_us = side.last_us = _after_leap(state, flow, sender, ts_us)
        side.before_us = now_us - timeout_us(flow)
        return now_us
    if abs(gap_us) > CLOCK_STEP_US:
        now_us = _after_leap(state, flow, sender, ts_us)
    if not flow.fine_clock:
        flow.fine_clock = MIN_FINE_GAP_US <= gap_us < MAX_FINE_GAP_US
        # On a fine clock too, one side's copies and bursts share a timestamp, though not at whole seconds.
        repeats = -MIN_FINE_GAP_US < gap_us <= 0 and (now_us - side.first_us) % SECOND_US == 0
        flow.ties += repeats or (peer.seen and now_us == peer.last_us)
    side.before_us, side.last_us = side.last_us, max(side.last_us, now_us)
    return now_us


@compiled
def _after_leap(state: State, flow: TrackedFlow, sender: int, ts_us: int) -> int:
    """Each side is compared with itself, since the other may be stored late or have a skewed clock."""
    side, limit_us = flow.sides[sender], timeout_us(flow)
    own_us = side.last_us if side.seen else last_us(flow)
    earliest_us, latest_us = own_us - (CLOCK_STEP_US if side.seen else limit_us), last_us(flow) + limit_us
    now_us, trusted_us = ts_us + flow.step_us, ts_us + flow.trusted_step_us
    may_return = flow.doubted or not earliest_us <= now_us <= latest_us
    if (
        may_return
        and earliest_us <= trusted_us <= latest_us
        and abs(trusted_us - own_us) < abs(now_us - own_us)
    ):
        flow.strays += flow.packets - flow.leap_packets - 1
        _date_strays(state, flow, sender, trusted_us)
        flow.step_us, flow.doubted = flow.trusted_step_us, False
        return trusted_us
    if earliest_us <= now_us <= latest_us:
        return now_us
    flow.strays += 1
    if side.seen and side.before_us - CLOCK_STEP_US <= now_us < earliest_us:
        # This side's last packet was dated too late, by little enough to pass for a pause.
        side.first_us, side.last_us = min(side.first_us, now_us), now_us
        clip_times(state, flow, sender, 0, now_us - YEAR_US, now_us)
        forget_delays(flow)
        return now_us
    if not flow.disordered:
        own_us = last_us(flow)
    if not flow.doubted:
        flow.leap_us, flow.leap_packets, flow.leap_records = own_us, flow.packets, flow.records
        flow.sides[0].leap_bytes = flow.sides[1].leap_bytes = 0
    flow.step_us += own_us - now_us
    flow.doubted = True
    return own_us


@compiled
def _date_strays(state: State, flow: TrackedFlow, sender: int, now_us: int) -> None:
    """Data may come after any pause, but is soon acknowledged. So the packet after a stray dates it best."""
    peer = flow.sides[1 - sender]
    clip_times(state, flow, sender, flow.leap_records, now_us, now_us + YEAR_US)
    if peer.delays:
        clip_times(state, flow, 1 - sender, flow.leap_records, now_us - peer.delay_us, now_us + YEAR_US)


@compiled
def settle_leap(flow: TrackedFlow) -> bool:
    """Believe the leap that was in doubt, and return whether it was a silence that ended the connection."""
    flow.doubted = False
    misdated = flow.leap_packets <= STRAY_PACKETS or flow.leap_us - flow.trusted_step_us < UNSET_CLOCK_US
    silence_us = flow.trusted_step_us - flow.step_us
    if timeout_us(flow) < silence_us < YEAR_US and flow.leap_packets > STRAY_PACKETS:
        return True
    if misdated:
        flow.trusted_step_us = flow.step_us
        forget_delays(flow)
    return False


@compiled
def stop_clock(flow: TrackedFlow) -> None:
    """In a flow that ends while a leap is in doubt, the majority of its packets give the date."""
    if flow.doubted and flow.packets + (not flow.dated) > 2 * flow.leap_packets:
        flow.trusted_step_us = flow.step_us
    flow.doubted = False


@compiled
def is_erratic(flow: TrackedFlow) -> bool:
    """Whether so many timestamps strayed that the rest do not even show the order."""
    return flow.strays > STRAY_PACKETS and flow.strays * UNTIMED_SHARE >= flow.packets


@compiled
def is_untimed(flow: TrackedFlow) -> bool:
    coarse = not flow.fine_clock and flow.ties > 1 and flow.ties * UNTIMED_SHARE >= flow.packets
    return coarse or is_erratic(flow)

"""Following a flow from its first packet to its end."""

from dohwatch_common.native import Bytes, compiled, prefetch
from dohwatch_flows.coverage import Kind
from dohwatch_flows.decode.headers import TCP, Headers
from dohwatch_flows.packets import SECOND_US
from dohwatch_flows.tracking import quic, tcp
from dohwatch_flows.tracking.ports import is_encrypted_port, opens_vpn
from dohwatch_flows.tracking.state import NONE, Flow, State
from dohwatch_flows.tracking.table import end_flow, find_flow, open_flow, timeout_us

# A smaller step back is jitter or reordering, and a larger one means that the clock was set.
CLOCK_STEP_US = SECOND_US
# Interfaces in one file may have clocks years apart, so time alone does not show that a flow is over.
QUIET_PACKETS = 50_000
ENOUGH_TO_RECOGNISE_BYTES = 11


@compiled
def expire_flow(state: State, slot: int, now_us: int, hold_us: int) -> None:
    """End the flow if it has timed out, or has closed and been quiet for `hold_us`."""
    flow = state.flows[slot]
    idle_us = now_us - flow.last_us
    if flow.protocol and (idle_us > timeout_us(flow) or (flow.closed and idle_us > hold_us)):
        end_flow(state, slot)
    elif flow.protocol:
        tcp.release(state, slot, now_us + flow.clock_steps_us - tcp.MAX_WAIT_US)


@compiled
def sweep_one(state: State, now_us: int) -> None:
    control = state.control
    control.sweep_at = control.sweep_at + 1 if control.sweep_at < control.flows.highest else NONE
    flow = state.flows[control.sweep_at]
    prefetch(state.flows, control.sweep_at + 1)
    if flow.protocol and control.packets - flow.touched > QUIET_PACKETS:
        if now_us - flow.last_us > timeout_us(flow):
            end_flow(state, control.sweep_at)
        elif flow.held_pages:
            tcp.release(state, control.sweep_at, now_us + flow.clock_steps_us - tcp.MAX_WAIT_US)


@compiled
def track(state: State, data: Bytes, headers: Headers, bucket: int, ts_us: int) -> None:
    slot, sender = find_flow(state, bucket, headers)
    if slot != NONE and _is_over(state.flows[slot], sender, data, headers, ts_us):
        end_flow(state, slot)
        slot = NONE
    if slot == NONE:
        slot, sender = open_flow(state, bucket, headers, ts_us), 0
    flow = state.flows[slot]
    side = flow.sides[sender]
    side.seen, side.scope = True, headers.scope
    flow.touched = state.control.packets
    flow.packets += headers.packets
    side.bytes += headers.bytes
    if flow.last_us - ts_us > CLOCK_STEP_US:
        flow.clock_steps_us += flow.last_us - ts_us
        flow.last_us = ts_us
    flow.last_us = max(flow.last_us, ts_us)
    if flow.kind >= Kind.OTHER_TCP and headers.at < headers.wire_end:
        _name_other(flow, data, headers)
    if headers.protocol == TCP:
        tcp.add_segment(state, slot, sender, data, headers, ts_us + flow.clock_steps_us)
    else:
        quic.add_datagram(state, flow, sender, data, headers, ts_us + flow.clock_steps_us)


@compiled
def _is_over(flow: Flow, sender: int, data: Bytes, headers: Headers, ts_us: int) -> bool:
    if ts_us - flow.last_us > timeout_us(flow):
        return True
    if headers.protocol == TCP:
        return tcp.starts_anew(flow, sender, data, headers, ts_us)
    return quic.starts_anew(flow, sender, data, headers)


@compiled
def _name_other(flow: Flow, data: Bytes, headers: Headers) -> None:
    """Choose what the flow is counted as, should it not turn out to be TLS or QUIC."""
    if flow.probed == 0 and opens_vpn(data, headers):
        flow.kind = Kind.VPN
    elif headers.end < headers.wire_end and (
        headers.end - headers.at < ENOUGH_TO_RECOGNISE_BYTES
        or is_encrypted_port(headers.source_port)
        or is_encrypted_port(headers.destination_port)
    ):
        flow.kind = Kind.CUT_PAYLOAD

"""Following a flow from its first packet to its end."""

from dohwatch_common.native import Bytes, compiled, prefetch
from dohwatch_flows.coverage import Kind
from dohwatch_flows.decode.headers import TCP, Headers
from dohwatch_flows.tracking import clock, quic, tcp
from dohwatch_flows.tracking.hosts import note_flow, note_packet
from dohwatch_flows.tracking.ports import is_encrypted_port, opens_vpn
from dohwatch_flows.tracking.records import write_settled_slices
from dohwatch_flows.tracking.state import NONE, State, TrackedFlow
from dohwatch_flows.tracking.table import end_flow, find_flow, open_flow, prefetch_end, split_at_leap

# Interfaces in one file may have clocks years apart, so time alone does not show that a flow is over.
QUIET_PACKETS = 50_000
ENOUGH_TO_RECOGNISE_BYTES = 11


@compiled
def expire_flow(state: State, slot: int, now_us: int, hold_us: int) -> None:
    """End the flow if it has timed out, or has closed and been quiet for `hold_us`."""
    flow = state.flows[slot]
    if not flow.protocol:
        return
    now_us = clock.flow_time_us(flow, now_us)
    idle_us = now_us - clock.last_us(flow)
    if idle_us > clock.timeout_us(flow) or (flow.closed and idle_us > hold_us):
        end_flow(state, slot)
    else:
        tcp.release(state, slot, now_us - tcp.MAX_WAIT_US)
        write_settled_slices(state, flow, now_us)


@compiled
def sweep_one(state: State, ts_us: int) -> None:
    control = state.control
    clock.sample_capture_time(control, ts_us)
    control.sweep_at = control.sweep_at + 1 if control.sweep_at < control.flows.highest else NONE
    flow = state.flows[control.sweep_at]
    prefetch(state.flows, control.sweep_at + 2)
    if control.sweep_at < control.flows.highest and state.flows[control.sweep_at + 1].closed:
        prefetch_end(state, control.sweep_at + 1)
    if flow.protocol and control.packets - flow.touched > QUIET_PACKETS:
        if clock.has_timed_out(flow, control.now_us):
            end_flow(state, control.sweep_at)
        elif flow.held_pages:
            tcp.release(state, control.sweep_at, clock.flow_time_us(flow, control.now_us) - tcp.MAX_WAIT_US)


@compiled
def track(state: State, data: Bytes, headers: Headers, bucket: int, ts_us: int) -> None:
    slot, sender = find_flow(state, bucket, headers)
    if slot != NONE and _is_over(state, state.flows[slot], sender, data, headers, ts_us):
        end_flow(state, slot)
        slot = NONE
    if slot == NONE:
        slot, sender = open_flow(state, bucket, headers, ts_us), 0
        note_flow(state, state.flows[slot], data, headers, ts_us)
    flow = state.flows[slot]
    side = flow.sides[sender]
    now_us = clock.packet_time_us(state, flow, sender, ts_us)
    side.seen, side.scope = True, headers.scope
    flow.touched = state.control.packets
    flow.packets += headers.packets
    side.bytes += headers.bytes
    if flow.doubted:
        side.leap_bytes += headers.bytes
        if flow.packets - flow.leap_packets >= clock.LEAP_PACKETS and clock.settle_leap(flow):
            split_at_leap(state, flow)
    if flow.kind >= Kind.OTHER_TCP and headers.at < headers.wire_end:
        _name_other(flow, data, headers)
    note_packet(state, slot, sender, headers.wire_end - headers.at, ts_us)
    if headers.protocol == TCP:
        if not tcp.tells_nothing(flow, sender, headers):
            tcp.add_segment(state, slot, sender, data, headers, now_us)
    else:
        quic.add_datagram(state, flow, sender, data, headers, now_us)


@compiled
def _is_over(state: State, flow: TrackedFlow, sender: int, data: Bytes, headers: Headers, ts_us: int) -> bool:
    # One packet's timestamp may be a stray, so the rest of the capture must agree.
    paused = ts_us + flow.step_us - flow.sides[sender].last_us > clock.CLOSED_TIMEOUT_US
    if paused and clock.has_timed_out(flow, min(ts_us, state.control.now_us)):
        return True
    if headers.protocol == TCP:
        return tcp.starts_anew(flow, sender, data, headers, ts_us + flow.step_us)
    return quic.starts_anew(flow, sender, data, headers)


@compiled
def _name_other(flow: TrackedFlow, data: Bytes, headers: Headers) -> None:
    """Choose what the flow is counted as, should it not turn out to be TLS or QUIC."""
    if flow.probed == 0 and opens_vpn(data, headers):
        flow.kind = Kind.VPN
    elif headers.end < headers.wire_end and (
        headers.end - headers.at < ENOUGH_TO_RECOGNISE_BYTES
        or is_encrypted_port(headers.source_port)
        or is_encrypted_port(headers.destination_port)
    ):
        flow.kind = Kind.CUT_PAYLOAD

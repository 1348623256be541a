"""The meter's kernels: every packet goes through `add_packets`."""

from dohwatch_flows.coverage import Kind
from dohwatch_flows.decode.fragments import INCOMPLETE, add_fragment
from dohwatch_flows.decode.headers import TCP, Headers, Layer
from dohwatch_flows.decode.walk import first_layer, walk
from dohwatch_flows.native import Bytes, Rows, compiled, kernel, prefetch
from dohwatch_flows.packets import SECOND_US, Packet
from dohwatch_flows.tracking import quic, tcp
from dohwatch_flows.tracking.ports import is_encrypted_port, is_plain_dns, opens_vpn
from dohwatch_flows.tracking.records import copy_slice, is_recognised, output_is_full
from dohwatch_flows.tracking.state import DECODED_AHEAD, NONE, Decoded, Flow, State
from dohwatch_flows.tracking.table import bucket_of, end_flow, find_flow, free_blocks, open_flow, timeout_us

# A smaller step back is jitter or reordering, and a larger one means that the clock was set.
CLOCK_STEP_US = SECOND_US
PACKETS_PER_SWEEP_STEP = 8
# Interfaces in one file may have clocks years apart, so time alone does not show that a flow is over.
QUIET_PACKETS = 50_000
ENOUGH_TO_RECOGNISE_BYTES = 11


@kernel
def add_packets(state: State, data: Bytes, packets: Rows[Packet]) -> int:
    """Meter packets until the output is full, and return how many that was.

    When the output is emptied changes nothing, so rows come in the same order however fast the input does.
    """
    control = state.control
    done = decoded = 0
    while done < len(packets) and not output_is_full(state):
        if free_blocks(state):
            continue
        ts_us = packets[done].ts_us
        if control.packets - control.swept >= PACKETS_PER_SWEEP_STEP:
            control.swept = control.packets
            _sweep_one(state, ts_us)
            continue
        if done == decoded:
            decoded = min(done + DECODED_AHEAD, len(packets))
            _decode(state, data, packets, done, decoded)
        _add_packet(state, data, control.decoded[done % DECODED_AHEAD], ts_us)
        done += 1
    return done


@kernel
def sweep(state: State, slot: int, now_us: int, hold_us: int) -> int:
    """From this slot on, end the flows that have timed out, or closed and been quiet for `hold_us`.

    Returns the slot to go on from once the output is emptied, or `NONE` when done.
    """
    while slot <= state.control.flows.highest:
        if output_is_full(state):
            return slot
        flow = state.flows[slot]
        idle_us = now_us - flow.last_us
        if flow.protocol and (idle_us > timeout_us(flow) or (flow.closed and idle_us > hold_us)):
            end_flow(state, slot)
        elif flow.protocol:
            tcp.release(state, slot, now_us + flow.clock_steps_us - tcp.MAX_WAIT_US)
        slot += 1
    return NONE


@kernel
def peek(state: State, slot: int) -> int:
    """From this slot on, copy out the open slices that have changed. Returns as `sweep` does."""
    while slot <= state.control.flows.highest:
        if output_is_full(state):
            return slot
        flow = state.flows[slot]
        if flow.protocol and is_recognised(flow) and not flow.shown:
            copy_slice(state, flow, False)
        slot += 1
    return NONE


@compiled
def _decode(state: State, data: Bytes, packets: Rows[Packet], first: int, end: int) -> None:
    """Decode several packets and ask for their flows, so that the waits for memory overlap."""
    decoded = state.control.decoded
    for index in range(first, end):
        own = decoded[index % DECODED_AHEAD]
        own.layer = walk(data, own.headers, first_layer(data, own.headers, packets[index]))
        own.bucket = bucket_of(state, own.headers)
        prefetch(state.buckets, own.bucket)
    for index in range(first, end):
        prefetch(state.flows, state.buckets[decoded[index % DECODED_AHEAD].bucket])


@compiled
def _add_packet(state: State, data: Bytes, decoded: Decoded, ts_us: int) -> None:
    control, headers = state.control, decoded.headers
    control.packets += 1
    while decoded.layer == Layer.FRAGMENT:
        index = add_fragment(state.fragments, data, headers, ts_us)
        if index == INCOMPLETE:
            return
        data = state.fragments.buffers[index].data[:]
        decoded.layer = walk(data, headers, Layer.IP_PROTOCOL)
        decoded.bucket = bucket_of(state, headers)
    if decoded.layer == Layer.PAYLOAD and not is_plain_dns(data, headers):
        _track(state, data, headers, decoded.bucket, ts_us)
    else:
        kind = headers.kind if decoded.layer == Layer.COUNTED else Kind.PLAIN_DNS.value
        control.kind_packets[kind] += headers.packets
        control.kind_bytes[kind] += headers.bytes


@compiled
def _sweep_one(state: State, now_us: int) -> None:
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
def _track(state: State, data: Bytes, headers: Headers, bucket: int, ts_us: int) -> None:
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
    flow.bytes += headers.bytes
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

"""The meter's kernels: every packet goes through `add_packets`."""

from dohwatch_common.native import Bytes, Rows, compiled, kernel, prefetch
from dohwatch_flows.counting import count, count_undecoded
from dohwatch_flows.coverage import Kind
from dohwatch_flows.decode.fragments import INCOMPLETE, add_fragment
from dohwatch_flows.decode.headers import UDP, Headers, Layer
from dohwatch_flows.decode.state import DECODED_AHEAD, Decoded
from dohwatch_flows.decode.walk import first_layer, walk
from dohwatch_flows.decode.wrappers import forget_carriers, next_packet, take_frame
from dohwatch_flows.packets import Packet
from dohwatch_flows.plain_dns.packets import NOT_DNS, add_dns_packet, dns_output_is_full, is_on_dns_port
from dohwatch_flows.tracking.blocks import is_recognised
from dohwatch_flows.tracking.clock import keep_steady_time, unless_stray_us
from dohwatch_flows.tracking.following import expire_flow, sweep_one, track
from dohwatch_flows.tracking.hosts import prefetch_context
from dohwatch_flows.tracking.ports import kind_by_port
from dohwatch_flows.tracking.records import copy_slice, output_is_full
from dohwatch_flows.tracking.state import NONE, State
from dohwatch_flows.tracking.table import bucket_of, free_blocks, prefetch_end
from dohwatch_flows.tracking.tcp import FOREVER_US

PACKETS_PER_SWEEP_STEP = 8
FLOWS_AHEAD = 4  # that a sweep asks for, so that the waits for memory overlap


@kernel
def add_packets(state: State, data: Bytes, packets: Rows[Packet]) -> int:
    """Meter packets until the output is full, and return how many that was.

    When the output is emptied changes nothing, so rows come in the same order however fast the input does.
    """
    control, wrappers = state.control, state.decoder.wrappers
    done = decoded = 0
    while done < len(packets) and not (output_is_full(state) or dns_output_is_full(state.dns)):
        if free_blocks(state):
            continue
        ts_us = packets[done].ts_us
        if control.packets - control.swept >= PACKETS_PER_SWEEP_STEP:
            control.swept = control.packets
            sweep_one(state, ts_us)
            continue
        if done == decoded:
            decoded = min(done + DECODED_AHEAD, len(packets))
            _decode(state, data, packets, done, decoded)
        keep_steady_time(control, packets, done)
        own, buffer = state.decoder.decoded[done % DECODED_AHEAD], data
        if wrappers.ready:
            own = state.decoder.unwrapped
            index = next_packet(wrappers, own.headers)
            buffer, ts_us = wrappers.copies[index].data[:], wrappers.frames[index].ts_us
            own.layer = Layer.IP
        _add_packet(state, buffer, own, ts_us)
        if not wrappers.ready:  # a packet is not done until all that it held or released is
            done += 1
    return done


@kernel
def end_capture(state: State) -> int:
    forget_carriers(state.decoder.wrappers, state.counts)
    state.control.has_steady_time = False
    return 0


@kernel
def sweep(state: State, slot: int, now_us: int, hold_us: int) -> int:
    """From this slot on, end the flows that have timed out, or closed and been quiet for `hold_us`.

    Returns the slot to go on from once the output is emptied, or `NONE` when done.
    """
    while slot <= state.control.flows.highest:
        if output_is_full(state):
            return slot
        prefetch(state.flows, slot + 2 * FLOWS_AHEAD)
        if now_us == FOREVER_US:
            prefetch_end(state, min(slot + FLOWS_AHEAD, state.control.flows.highest))
        expire_flow(state, slot, now_us, hold_us)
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
    decoded = state.decoder.decoded
    for index in range(first, end):
        own = decoded[index % DECODED_AHEAD]
        own.layer = walk(data, own.headers, first_layer(data, own.headers, packets[index]))
        own.bucket = bucket_of(state, own.headers)
        if not is_on_dns_port(own.headers):
            prefetch(state.buckets, own.bucket)
    for index in range(first, end):
        own = decoded[index % DECODED_AHEAD]
        if not is_on_dns_port(own.headers):
            slot = state.buckets[own.bucket]
            prefetch(state.flows, slot)
            prefetch_context(state, own.headers, slot == NONE)


@compiled
def _add_packet(state: State, data: Bytes, decoded: Decoded, ts_us: int) -> None:
    control, headers = state.control, decoded.headers
    control.packets += 1
    while decoded.layer > Layer.PAYLOAD:
        layer = Layer.IP  # just out of a wrapper
        if decoded.layer == Layer.FRAGMENT:
            index = add_fragment(state.decoder.fragments, data, headers, unless_stray_us(control, ts_us))
            if index == INCOMPLETE:
                return
            data, layer = state.decoder.fragments.buffers[index].data[:], Layer.IP_PROTOCOL
        decoded.layer = walk(data, headers, layer)
        decoded.bucket = bucket_of(state, headers)
    if decoded.layer != Layer.PAYLOAD:
        if not take_frame(state.decoder.wrappers, state.counts, data, headers, ts_us):
            count_undecoded(state.counts, headers)
        return
    kind = add_dns_packet(state.dns, data, headers, unless_stray_us(control, ts_us))
    if kind == NOT_DNS:
        if headers.protocol == UDP:
            _look_inside(state, data, headers, decoded.bucket, ts_us)
        track(state, data, headers, decoded.bucket, ts_us)
    else:
        count(state.counts, kind, headers.packets, headers.bytes)


@compiled
def _look_inside(state: State, data: Bytes, headers: Headers, bucket: int, ts_us: int) -> None:
    """A datagram that wraps a packet still goes to its own flow, so that no payload can hide that flow."""
    wrappers, quic = state.decoder.wrappers, _is_quic(state, headers, bucket)
    if wrappers.trusts_any or not quic:
        headers.kind = Kind.QUIC if quic else kind_by_port(headers)
        take_frame(wrappers, state.counts, data, headers, ts_us)


@compiled
def _is_quic(state: State, headers: Headers, bucket: int) -> bool:
    """Whether a datagram is of a QUIC connection. A second call of `find_flow` would slow every packet."""
    ports, slot = headers.source_port + headers.destination_port, state.buckets[bucket]
    addresses = headers.source_low + headers.destination_low
    while slot != NONE:
        flow = state.flows[slot]
        one, other = flow.sides[0], flow.sides[1]
        same = one.port + other.port == ports and one.address_low + other.address_low == addresses
        if same and flow.kind == Kind.QUIC:
            return True
        slot = flow.next
    return False

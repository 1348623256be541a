"""The flow table: finding, opening and ending flows."""

from dohwatch_common.native import compiled, prefetch
from dohwatch_common.native.octets import mix
from dohwatch_flows.counting import count_flow
from dohwatch_flows.coverage import Kind
from dohwatch_flows.decode.headers import TCP, Headers
from dohwatch_flows.plain_dns.packets import find_lookup
from dohwatch_flows.tracking.blocks import drop_records, is_recognised
from dohwatch_flows.tracking.clock import last_us, start_clock, stop_clock, unless_stray_us
from dohwatch_flows.tracking.hello import finish_hello
from dohwatch_flows.tracking.order import order_records
from dohwatch_flows.tracking.ports import kind_by_port, sender_is_server
from dohwatch_flows.tracking.records import EVICTED, write_slices
from dohwatch_flows.tracking.sequence import WINDOW_BYTES, distance
from dohwatch_flows.tracking.state import (
    NONE,
    SPARE_BLOCKS,
    Phase,
    Side,
    State,
    TrackedFlow,
    give_back,
    spare,
    take,
)
from dohwatch_flows.tracking.tcp import ACK, FOREVER_US, SYN, release

MAX_CHAIN = 512  # reached only by one pair of ports in that many VLANs or tunnels
EVICTION_CANDIDATES = 8


@compiled
def bucket_of(state: State, headers: Headers) -> int:
    seed = state.control.seed
    source = mix(mix(seed + headers.source_port, headers.source_high), headers.source_low)
    destination = mix(mix(seed + headers.destination_port, headers.destination_high), headers.destination_low)
    return mix(source + destination, seed) & (len(state.buckets) - 1)


@compiled
def find_flow(state: State, bucket: int, headers: Headers) -> tuple[int, int]:
    """The packet's flow, or `NONE`, and which of its sides sent it.

    Each direction keeps to the VLANs and tunnels of its first packet, but the two may differ.
    """
    found = found_sender = best = steps = 0
    slot = state.buckets[bucket]
    while slot != NONE:
        flow = state.flows[slot]
        for sender in range(2):
            side, peer = flow.sides[sender], flow.sides[1 - sender]
            if flow.protocol != headers.protocol or not _joins(side, peer, headers):
                continue
            if side.seen and side.scope == headers.scope:
                return slot, sender
            rank = 0 if side.seen else _fit_as_answer(peer, headers)
            if rank > best:
                found, found_sender, best = slot, sender, rank
        steps += 1
        if steps >= MAX_CHAIN and found == NONE and flow.next == NONE:
            evict(state, slot)
            break
        slot = flow.next
    return found, found_sender


@compiled
def _joins(side: Side, peer: Side, headers: Headers) -> bool:
    return (
        side.port == headers.source_port
        and peer.port == headers.destination_port
        and side.address_low == headers.source_low
        and peer.address_low == headers.destination_low
        and side.address_high == headers.source_high
        and peer.address_high == headers.destination_high
    )


@compiled
def _fit_as_answer(peer: Side, headers: Headers) -> int:
    """Positive if this can be the first packet back to `peer`, and higher the likelier that is."""
    if peer.scope == headers.scope:
        return WINDOW_BYTES + 1
    if headers.protocol != TCP or not peer.started:
        return 1
    if not headers.tcp_flags & ACK:  # a SYN can only have been overtaken by its answer
        return 0 if headers.tcp_flags & SYN and peer.sent_data else 1
    return WINDOW_BYTES - abs(distance(headers.acknowledged, peer.wanted))


@compiled
def open_flow(state: State, bucket: int, headers: Headers, ts_us: int) -> int:
    """Start a flow whose side 0 sent this packet."""
    control = state.control
    if spare(control.flows, state.flows) == 0:
        evict(state, _least_useful(state, False))
    slot = take(control.flows, state.flows)
    prefetch(state.flows, control.flows.free or control.flows.highest + 1)  # for the next flow
    state.flows[slot] = state.flows[NONE]  # which stays zeroed
    flow = state.flows[slot]
    flow.next, flow.bucket = state.buckets[bucket], bucket
    state.buckets[bucket] = slot
    flow.connection = control.connections
    control.connections += 1
    flow.protocol, flow.kind, flow.client = headers.protocol, kind_by_port(headers), sender_is_server(headers)
    start_clock(control, flow, ts_us)
    flow.lookup = find_lookup(state.dns, headers, flow.client == 0, unless_stray_us(control, ts_us))
    flow.vlan, flow.tunnel = headers.vlan, headers.tunnel
    side, peer = flow.sides[0], flow.sides[1]
    side.address_high, side.address_low = headers.source_high, headers.source_low
    peer.address_high, peer.address_low = headers.destination_high, headers.destination_low
    side.port, peer.port = headers.source_port, headers.destination_port
    return slot


@compiled
def prefetch_end(state: State, slot: int) -> None:
    """Ask for what `end_flow` will read first, if the flow is still there."""
    flow = state.flows[slot]
    if flow.protocol:
        prefetch(state.buckets, flow.bucket)
        prefetch(state.blocks, flow.first_block)
        prefetch(state.blocks, flow.last_block)


@compiled
def end_flow(state: State, slot: int) -> None:
    control, flow = state.control, state.flows[slot]
    release(state, slot, FOREVER_US)
    finish_hello(state, flow)
    stop_clock(flow)
    _end_connection(state, flow, flow.records)
    drop_records(state, flow)
    before = state.buckets[flow.bucket]
    if before == slot:
        state.buckets[flow.bucket] = flow.next
    else:
        while state.flows[before].next != slot:
            before = state.flows[before].next
        state.flows[before].next = flow.next
    flow.protocol = 0
    give_back(control.flows, state.flows, slot)


@compiled
def _end_connection(state: State, flow: TrackedFlow, records: int) -> None:
    if is_recognised(flow):
        order_records(state, flow)
        write_slices(state, flow, records, True)
    server_port = flow.sides[1 - flow.client].port
    size = flow.sides[0].bytes + flow.sides[1].bytes
    count_flow(state.counts, flow.kind, flow.protocol, server_port, flow.packets, size)


@compiled
def split_at_leap(state: State, flow: TrackedFlow) -> None:
    """End the connection where its timestamps leapt. The packets since then begin another, in mid-stream."""
    packets, flow.packets = flow.packets - flow.leap_packets, flow.leap_packets
    latest_us = last_us(flow)
    for sender in range(2):
        side = flow.sides[sender]
        side.bytes -= side.leap_bytes
        side.last_us = min(side.last_us, flow.leap_us)
    _end_connection(state, flow, min(flow.leap_records, flow.records))
    flow.connection = state.control.connections
    state.control.connections += 1
    flow.packets, flow.slices, flow.flags, flow.phase = packets, 0, 0, Phase.UNSEEN
    flow.trusted_step_us, flow.ties, flow.strays = flow.step_us, 0, 0
    for sender in range(2):
        side = flow.sides[sender]
        side.bytes, side.first_us, side.last_us = side.leap_bytes, flow.leap_us, latest_us


@compiled
def evict(state: State, slot: int) -> None:
    flow = state.flows[slot]
    if not flow.closed:
        flow.flags |= EVICTED
        state.control.evictions += 1
    end_flow(state, slot)


@compiled
def free_blocks(state: State) -> bool:
    """End a flow if too little room is left for records, and return whether it was."""
    if spare(state.control.blocks, state.blocks) >= SPARE_BLOCKS:
        return False
    evict(state, _least_useful(state, True))
    return True


@compiled
def _least_useful(state: State, with_records: bool) -> int:
    """Of the next few flows, a closed one; or else one not recognised, so a flood spares the others."""
    control = state.control
    chosen, lowest, candidates = NONE, FOREVER_US, 0
    while candidates < EVICTION_CANDIDATES:
        control.evict_at = control.evict_at % control.flows.highest + 1
        flow = state.flows[control.evict_at]
        if flow.protocol and (flow.records or not with_records):
            candidates += 1
            rank = 0 if flow.closed else 1 if flow.kind > Kind.QUIC else 2 if flow.packets == 1 else 3
            worth = rank << 56 | flow.touched
            if worth < lowest:
                chosen, lowest = control.evict_at, worth
    return chosen

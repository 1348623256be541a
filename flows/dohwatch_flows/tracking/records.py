"""Collecting a flow's records, and writing them out as slices."""

from dohwatch_common.native import compiled
from dohwatch_flows.coverage import Kind
from dohwatch_flows.slices import Flag
from dohwatch_flows.tracking.state import (
    BATCH_NOTE_BYTES,
    BATCH_RECORDS,
    BATCH_SLICES,
    BLOCK_RECORDS,
    NONE,
    SPARE_NOTES,
    Flow,
    Phase,
    State,
    give_back,
    spare,
    take,
)

# numba has no type for a flag enum.
MID_STREAM, ONE_WAY, SNAPPED = Flag.MID_STREAM.value, Flag.ONE_WAY.value, Flag.SNAPPED.value
GAPS, EVICTED = Flag.GAPS.value, Flag.EVICTED.value


@compiled
def output_is_full(state: State) -> bool:
    control = state.control
    return (
        max(control.slices, control.notes) >= BATCH_SLICES
        or control.records >= BATCH_RECORDS
        or control.note_bytes >= BATCH_NOTE_BYTES
    )


@compiled
def is_recognised(flow: Flow) -> bool:
    return flow.kind <= Kind.QUIC


@compiled
def add_record(state: State, flow: Flow, sender: int, size: int, ts_us: int) -> None:
    control = state.control
    # Only a flood of records a few bytes long gets past what is kept free for one packet.
    if (
        spare(control.blocks, state.blocks) == 0
        or control.slices + SPARE_NOTES // 2 >= len(state.slices)
        or control.records + 3 * control.slice_records >= len(state.sizes)
    ):
        flow.flags |= GAPS
        return
    index = flow.records % BLOCK_RECORDS
    if index == 0:
        added = take(control.blocks, state.blocks)
        if flow.records:
            state.blocks[flow.last_block].next = added
        else:
            flow.first_block = added
        flow.last_block = added
    block = state.blocks[flow.last_block]
    # A record that waited for a late segment counts from when that came, as it did for the receiver.
    flow.record_us = block.times_us[index] = max(ts_us, flow.record_us)
    block.sizes[index] = -size if sender else size
    flow.records += 1
    flow.shown = False
    if flow.records == control.slice_records:
        write_slice(state, flow, False)


@compiled
def drop_records(state: State, flow: Flow) -> None:
    index = flow.first_block
    while index != NONE:
        following = state.blocks[index].next
        give_back(state.control.blocks, state.blocks, index)
        index = following
    flow.records = flow.first_block = 0


@compiled
def write_slice(state: State, flow: Flow, last: bool) -> None:
    copy_slice(state, flow, last)
    drop_records(state, flow)
    flow.slices += 1


@compiled
def copy_slice(state: State, flow: Flow, last: bool) -> None:
    control = state.control
    block = state.blocks[flow.first_block]
    origin_us = block.times_us[0]
    sign = -1 if flow.client else 1
    for record in range(flow.records):
        index = record % BLOCK_RECORDS
        if record and index == 0:
            block = state.blocks[block.next]
        state.sizes[control.records + record] = sign * block.sizes[index]
        state.times_ms[control.records + record] = (block.times_us[index] - origin_us) / 1000
    control.records += flow.records

    row = state.slices[control.slices]
    control.slices += 1
    client, server = flow.sides[flow.client], flow.sides[1 - flow.client]
    row.client_ip[0], row.client_ip[1] = client.address_high, client.address_low
    row.server_ip[0], row.server_ip[1] = server.address_high, server.address_low
    row.client_port, row.server_port = client.port, server.port
    row.connection, row.slice, row.last = flow.connection, flow.slices, last
    row.first_us, row.lookup = flow.first_us, flow.lookup
    row.last_us = max(flow.last_us + flow.clock_steps_us, flow.record_us, flow.first_us)
    row.packets, row.vlan, row.tunnel = flow.packets, flow.vlan, flow.tunnel
    row.bytes, row.bytes_up, row.bytes_down = client.bytes + server.bytes, client.bytes, server.bytes
    row.quic = flow.kind == Kind.QUIC
    row.records_end = control.records
    row.flags = flow.flags
    if flow.phase == Phase.UNSEEN:
        row.flags |= MID_STREAM
    if not (client.seen and server.seen):
        row.flags |= ONE_WAY
    flow.shown = True


@compiled
def add_note(state: State, flow: Flow, size: int, quic_initial: bool) -> None:
    """Claim the bytes that were just written at the end of `state.note_bytes`."""
    control = state.control
    note = state.notes[control.notes]
    control.notes += 1
    flow.shown = False
    control.note_bytes += size
    note.connection, note.end, note.quic_initial = flow.connection, control.note_bytes, quic_initial

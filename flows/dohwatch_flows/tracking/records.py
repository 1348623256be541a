"""Collecting a flow's records, and writing them out as slices."""

from math import nan

from dohwatch_common.native import compiled
from dohwatch_flows.coverage import Kind
from dohwatch_flows.packets import SECOND_US
from dohwatch_flows.slices import Flag
from dohwatch_flows.tracking.blocks import append_record, replace_records
from dohwatch_flows.tracking.clock import is_untimed, last_us
from dohwatch_flows.tracking.order import order_records
from dohwatch_flows.tracking.skew import skew_us
from dohwatch_flows.tracking.state import (
    BATCH_NOTE_BYTES,
    BATCH_RECORDS,
    BATCH_SLICES,
    MAX_WAITING_RECORDS,
    SPARE_BLOCKS,
    SPARE_RECORDS,
    Phase,
    State,
    TrackedFlow,
    spare,
)

# numba has no type for a flag enum.
MID_STREAM, ONE_WAY, SNAPPED = Flag.MID_STREAM.value, Flag.ONE_WAY.value, Flag.SNAPPED.value
GAPS, EVICTED = Flag.GAPS.value, Flag.EVICTED.value

LATE_DIRECTION_US = 5 * SECOND_US  # how long a full slice waits for a direction that may be stored late


@compiled
def output_is_full(state: State) -> bool:
    control = state.control
    return (
        max(control.slices, control.notes) >= BATCH_SLICES
        or control.records >= BATCH_RECORDS
        or control.note_bytes >= BATCH_NOTE_BYTES
    )


@compiled
def add_record(
    state: State, flow: TrackedFlow, sender: int, size: int, ts_us: int, sequence: int, acknowledged: int
) -> None:
    """`sequence` is that of a byte in the record. `acknowledged` is negative if there is no such number."""
    control = state.control
    # Only a flood of records a few bytes long gets past what is kept free for one packet.
    if (
        spare(control.blocks, state.blocks) == 0
        or control.records >= BATCH_RECORDS + SPARE_RECORDS
        or (
            control.slices >= BATCH_SLICES
            and (control.slices - BATCH_SLICES) * control.slice_records >= SPARE_RECORDS
        )
    ):
        flow.flags |= GAPS
        return
    record = append_record(state, flow)
    record.ts_us, record.size, record.sender = ts_us, size, sender
    record.sequence, record.acknowledged, record.acknowledges = sequence, acknowledged, acknowledged >= 0
    flow.disordered |= ts_us < flow.record_us
    flow.record_us, flow.shown = ts_us, False
    if flow.records >= control.slice_records:
        _write_full_slices(state, flow)


@compiled
def _write_full_slices(state: State, flow: TrackedFlow) -> None:
    """At once, unless records that belong in them may be yet to come."""
    control, one, other = state.control, flow.sides[0], flow.sides[1]
    if flow.records == control.slice_records:
        flow.filled_us = last_us(flow)
    both = one.seen and other.seen
    crowded = spare(control.blocks, state.blocks) - SPARE_BLOCKS < control.blocks.taken
    if crowded or (both and not (flow.disordered or flow.doubted)):
        keep = 0
    elif flow.records >= control.slice_records + MAX_WAITING_RECORDS:
        keep = MAX_WAITING_RECORDS // 2
    else:
        write_settled_slices(state, flow, min(one.last_us, other.last_us) if both else last_us(flow))
        return
    order_records(state, flow)
    write_slices(state, flow, flow.records - keep, False)


@compiled
def write_settled_slices(state: State, flow: TrackedFlow, now_us: int) -> None:
    """Write the full slices that have waited long enough for a late direction."""
    count = state.control.slice_records
    settled_us = now_us - LATE_DIRECTION_US
    if (
        flow.records < count
        or settled_us <= flow.filled_us
        or settled_us - abs(skew_us(flow)) <= flow.filled_us
    ):
        return
    order_records(state, flow)
    while count < flow.records and state.ordered[count].ts_us <= flow.filled_us:
        count += 1
    write_slices(state, flow, count, False)


@compiled
def write_slices(state: State, flow: TrackedFlow, count: int, last: bool) -> None:
    """Hand out the whole slices among the first `count` of `state.ordered`; if `last`, their rest too."""
    length, first = state.control.slice_records, 0
    while first + length <= count or last:
        end = min(first + length, count)
        _write_slice(state, flow, first, end, end - first < length)
        flow.slices += 1
        last, first = last and end - first == length, end
    flow.leap_records = max(flow.leap_records - first, 0)
    replace_records(state, flow, state.ordered, first, flow.records)
    flow.filled_us, flow.shown = last_us(flow), flow.records == 0


@compiled
def copy_slice(state: State, flow: TrackedFlow, last: bool) -> None:
    """Hand out a look at the open slice, which stays open."""
    order_records(state, flow)
    _write_slice(state, flow, 0, min(flow.records, state.control.slice_records), last)
    flow.shown = True


@compiled
def _write_slice(state: State, flow: TrackedFlow, first: int, end: int, last: bool) -> None:
    control, skew, untimed = state.control, skew_us(flow), is_untimed(flow)
    origin_us = elapsed_us = 0
    for index in range(first, end):
        record = state.ordered[index]
        from_client = record.sender == flow.client
        ts_us = record.ts_us + (0 if from_client else skew)
        if index == first:
            origin_us = ts_us
        # A record that waited for a late segment counts from when that came, as it did for the receiver.
        elapsed_us = max(elapsed_us, ts_us - origin_us)
        state.sizes[control.records] = record.size if from_client else -record.size
        state.times_ms[control.records] = nan if untimed else elapsed_us / 1000
        control.records += 1

    row = state.slices[control.slices]
    control.slices += 1
    client, server = flow.sides[flow.client], flow.sides[1 - flow.client]
    row.client_ip[0], row.client_ip[1] = client.address_high, client.address_low
    row.server_ip[0], row.server_ip[1] = server.address_high, server.address_low
    row.client_port, row.server_port = client.port, server.port
    row.connection, row.slice, row.last = flow.connection, flow.slices, last
    row.first_us = min(client.first_us, server.first_us + skew) - flow.trusted_step_us
    row.last_us = max(client.last_us, server.last_us + skew) - flow.trusted_step_us
    row.packets, row.vlan, row.tunnel, row.lookup = flow.packets, flow.vlan, flow.tunnel, flow.lookup
    row.bytes, row.bytes_up, row.bytes_down = client.bytes + server.bytes, client.bytes, server.bytes
    row.new_connections, row.followed = flow.context.new_connections, flow.context.followed
    if untimed or skew:  # such clocks cannot show what followed an answer
        row.new_connections, row.followed = 0, 0
    row.quic = flow.kind == Kind.QUIC
    row.records_end = control.records
    row.flags = flow.flags
    if flow.phase == Phase.UNSEEN:
        row.flags |= MID_STREAM
    if not (client.seen and server.seen):
        row.flags |= ONE_WAY


@compiled
def add_note(state: State, flow: TrackedFlow, size: int, subject: int) -> None:
    """Claim the bytes that were just written at the end of `state.note_bytes`."""
    control = state.control
    note = state.notes[control.notes]
    control.notes += 1
    flow.shown = False
    control.note_bytes += size
    note.connection, note.end, note.subject = flow.connection, control.note_bytes, subject

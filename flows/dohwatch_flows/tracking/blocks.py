"""A flow's records that are not handed out yet: a list of blocks, in the order in which they were read."""

from dohwatch_common.native import Rows, compiled
from dohwatch_flows.coverage import Kind
from dohwatch_flows.tracking.state import BLOCK_RECORDS, NONE, Record, State, TrackedFlow, give_back, take


@compiled
def is_recognised(flow: TrackedFlow) -> bool:
    return flow.kind <= Kind.QUIC


@compiled
def append_record(state: State, flow: TrackedFlow) -> Record:
    """Room for one more, to be filled in. There must be a block to spare."""
    index = flow.records % BLOCK_RECORDS
    if index == 0:
        added = take(state.control.blocks, state.blocks)
        if flow.records:
            state.blocks[flow.last_block].next = added
        else:
            flow.first_block = added
        flow.last_block = added
    flow.records += 1
    return state.blocks[flow.last_block].records[index]


@compiled
def copy_records(state: State, flow: TrackedFlow, out: Rows[Record]) -> None:
    block = state.blocks[flow.first_block]
    for first in range(0, flow.records, BLOCK_RECORDS):
        for index in range(min(flow.records - first, BLOCK_RECORDS)):
            out[first + index] = block.records[index]
        block = state.blocks[block.next]


@compiled
def drop_records(state: State, flow: TrackedFlow) -> None:
    index = flow.first_block
    while index != NONE:
        following = state.blocks[index].next
        give_back(state.control.blocks, state.blocks, index)
        index = following
    flow.records = flow.first_block = 0


@compiled
def replace_records(state: State, flow: TrackedFlow, records: Rows[Record], first: int, end: int) -> None:
    drop_records(state, flow)
    for index in range(first, end):
        append_record(state, flow)
        state.blocks[flow.last_block].records[(flow.records - 1) % BLOCK_RECORDS] = records[index]


@compiled
def take_back_records(state: State, flow: TrackedFlow, sender: int, count: int) -> None:
    """Remove this side's last few."""
    records, first = state.arrived, flow.records
    copy_records(state, flow, records)
    for index in range(flow.records - 1, -1, -1):
        if count and records[index].sender == sender:
            count -= 1
        else:
            first -= 1
            records[first] = records[index]
    replace_records(state, flow, records, first, flow.records)


@compiled
def clip_times(
    state: State, flow: TrackedFlow, sender: int, start: int, earliest_us: int, latest_us: int
) -> None:
    """Of this side's records, from the flow's record number `start` on."""
    block = state.blocks[flow.first_block]
    for first in range(0, flow.records, BLOCK_RECORDS):
        for index in range(max(start - first, 0), min(flow.records - first, BLOCK_RECORDS)):
            record = block.records[index]
            if record.sender == sender:
                record.ts_us = min(max(record.ts_us, earliest_us), latest_us)
        block = state.blocks[block.next]

"""Merging a flow's two directions in the order in which they were sent, however they were stored."""

from dohwatch_common.native import Rows, compiled
from dohwatch_flows.tracking.blocks import copy_records
from dohwatch_flows.tracking.clock import is_erratic
from dohwatch_flows.tracking.sequence import acknowledges
from dohwatch_flows.tracking.skew import skew_us
from dohwatch_flows.tracking.state import Record, State, TrackedFlow


@compiled
def order_records(state: State, flow: TrackedFlow) -> None:
    """Fill `state.ordered`: by acknowledgments, else by time less the skew, else as the records were read."""
    if not flow.disordered:
        copy_records(state, flow, state.ordered)
        return
    records, count = state.arrived, flow.records
    copy_records(state, flow, records)
    client, server = flow.sides[flow.client], flow.sides[1 - flow.client]
    skew, erratic = skew_us(flow), is_erratic(flow)
    up, down = _next_from(records, 0, count, flow.client), _next_from(records, 0, count, 1 - flow.client)
    for place in range(count):
        client_first = down == count
        if max(up, down) < count:
            ours, theirs = records[up], records[down]
            client_first = theirs.acknowledges and acknowledges(_number(theirs), client, ours.sequence)
            if client_first == (ours.acknowledges and acknowledges(_number(ours), server, theirs.sequence)):
                lead_us = 0 if erratic else theirs.ts_us + skew - ours.ts_us
                client_first = lead_us > 0 if lead_us else up < down
        state.ordered[place] = records[up if client_first else down]
        if client_first:
            up = _next_from(records, up + 1, count, flow.client)
        else:
            down = _next_from(records, down + 1, count, 1 - flow.client)


@compiled
def _number(record: Record) -> int:
    return record.acknowledged & 0xFFFFFFFF


@compiled
def _next_from(records: Rows[Record], at: int, end: int, sender: int) -> int:
    while at < end and records[at].sender != sender:
        at += 1
    return at

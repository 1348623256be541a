"""The kernel that decodes each frame as the meter does, and says what makes it a wanted one.

Not every frame can be judged when it is read. A fragment has no ports, a frame in an unknown wrapper waits
for others like it, and a TCP connection's first segments name no domain. So the kernel gives notes about
items. An item is a frame, by its number in the input, or a datagram or a flow, by a negative number.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Annotated, NamedTuple

from dohwatch_common.native import Bytes, Int32, Rows, Struct, compiled, kernel, new, rows
from dohwatch_flows.counting import Counts
from dohwatch_flows.decode.fragments import DATAGRAMS, INCOMPLETE, Fragments, add_fragment, datagram_of
from dohwatch_flows.decode.headers import UDP, Headers, Layer
from dohwatch_flows.decode.walk import first_layer, walk
from dohwatch_flows.decode.wrappers import FRAMES, Status, Wrappers, next_packet, take_frame
from dohwatch_flows.extraction.patterns import (
    DnsReading,
    Match,
    Pattern,
    PatternRow,
    best_match,
    flow_key,
    pattern_rows,
)
from dohwatch_flows.packets import Packet
from dohwatch_flows.plain_dns.table import first_sight
from dohwatch_flows.tracking.ports import kind_by_port

NOTES = 1 << 14
MAX_NOTES_A_PACKET = 2 * DATAGRAMS + 8  # each fragment in a fragment completes another datagram
SEEN_FLOWS = 1 << 20
NEGATIVE = -1 << 63


class Says(IntEnum):
    WANTED = 0
    WANTED_WITH = 1  # if the other item turns out to be
    IN_FLOW = 2  # the other item is its flow


class Note(Struct):
    says: int
    item: int
    other: int


class NewFlow(Struct):
    item: int
    headers: Headers


class Control(Struct):
    notes_flows: bool
    frames: int  # how many are done
    datagrams: int
    notes: int
    new_flows: int
    headers: Headers
    datagram_items: Annotated[Rows[int], DATAGRAMS]
    wrapped_items: Annotated[Rows[int], FRAMES]
    seen_flows: Annotated[Rows[Int32], SEEN_FLOWS]


class State(NamedTuple):
    control: Control
    patterns: Rows[PatternRow]
    dns: DnsReading
    fragments: Fragments
    wrappers: Wrappers
    counts: Counts
    notes: Rows[Note]
    new_flows: Rows[NewFlow]  # a flow comes again if it has been pushed out of `Control.seen_flows`


def new_state(patterns: Sequence[Pattern], *, notes_flows: bool) -> State:
    control = new(Control)
    control.notes_flows = notes_flows
    decoding = new(DnsReading), new(Fragments), new(Wrappers), new(Counts)
    return State(control, pattern_rows(patterns), *decoding, rows(Note, NOTES), rows(NewFlow, NOTES))


@kernel
def examine_packets(state: State, data: Bytes, packets: Rows[Packet]) -> int:
    """Examine packets until the notes are full, and return how many that was."""
    control, wrappers, done = state.control, state.wrappers, 0
    while done < len(packets) and control.notes + MAX_NOTES_A_PACKET <= NOTES:
        buffer, item, layer = data, control.frames, Layer.IP
        if wrappers.ready:
            index = next_packet(wrappers, control.headers)
            buffer, item = wrappers.copies[index].data[:], control.wrapped_items[index]
        else:
            layer = first_layer(data, control.headers, packets[done])
        _examine(state, buffer, layer, item, packets[done].ts_us)
        if not wrappers.ready:  # a frame is not done until all that it held or released is
            done += 1
            control.frames += 1
    return done


@compiled
def _examine(state: State, data: Bytes, layer: Layer, item: int, ts_us: int) -> None:
    headers = state.control.headers
    while True:
        layer = walk(data, headers, layer)
        _note_match(state, data, item, layer == Layer.PAYLOAD)
        if layer != Layer.FRAGMENT:
            break
        item = _join_datagram(state, item, ts_us)
        index = add_fragment(state.fragments, data, headers, ts_us)
        if index == INCOMPLETE:
            return
        data, layer = state.fragments.buffers[index].data[:], Layer.IP_PROTOCOL
    if layer == Layer.PAYLOAD:
        if state.control.notes_flows:
            _note_flow(state, item)
        if headers.protocol != UDP:
            return
        headers.kind = kind_by_port(headers)
    if take_frame(state.wrappers, state.counts, data, headers, ts_us):
        _follow_wrapper(state, item)


@compiled
def _note(state: State, says: Says, item: int, other: int) -> None:
    note = state.notes[state.control.notes]
    note.says, note.item, note.other = says.value, item, other
    state.control.notes += 1


@compiled
def _note_match(state: State, data: Bytes, item: int, has_ports: bool) -> None:
    headers = state.control.headers
    match = best_match(state.patterns, state.dns, data, headers, has_ports)
    if match == Match.PACKET:
        _note(state, Says.WANTED, item, item)
    elif match != Match.NONE:
        flow = flow_key(headers) | NEGATIVE
        _note(state, Says.WANTED_WITH, item, flow)
        if match == Match.CONNECTION:
            _note(state, Says.WANTED, flow, flow)


@compiled
def _note_flow(state: State, item: int) -> None:
    control = state.control
    key = flow_key(control.headers)
    _note(state, Says.IN_FLOW, item, key | NEGATIVE)
    if first_sight(control.seen_flows, key):
        flow = state.new_flows[control.new_flows]
        flow.item = key | NEGATIVE
        flow.headers = control.headers
        control.new_flows += 1


@compiled
def _join_datagram(state: State, item: int, ts_us: int) -> int:
    """Returns the item of the fragment's datagram."""
    control = state.control
    control.headers.packets = 1  # which a wrapper may have left at 0, the sign of a free buffer
    index = datagram_of(state.fragments, control.headers, ts_us)
    if not state.fragments.datagrams[index].packets:
        control.datagrams += 1
        control.datagram_items[index] = -control.datagrams
    _note(state, Says.WANTED_WITH, item, control.datagram_items[index])
    return control.datagram_items[index]


@compiled
def _follow_wrapper(state: State, item: int) -> None:
    """Remember the item of the frame that was just taken. One that has to wait may be wanted much later."""
    wrappers = state.wrappers
    for index in range(wrappers.used):
        if wrappers.frames[index].serial == wrappers.serial:
            state.control.wrapped_items[index] = item
            if wrappers.frames[index].status == Status.WAITING:
                _note(state, Says.WANTED_WITH, item, item)
            return

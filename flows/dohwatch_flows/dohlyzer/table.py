"""DoHLyzer's flow table. Its rules are odd, and kept exactly, since they decide where rows are cut."""

import secrets
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import Bytes, Int32, Rows, Struct, compiled, kernel, new, rows
from dohwatch_common.native.octets import mix
from dohwatch_flows.decode.headers import TCP, Headers, Layer
from dohwatch_flows.decode.walk import first_layer, walk
from dohwatch_flows.dohlyzer.columns import MEASURES, STATISTICS, VOLUMES
from dohwatch_flows.dohlyzer.statistics import UNDEFINED, describe
from dohwatch_flows.packets import SECOND_US, Packet

HTTPS_PORT = 443
IDLE_US = 40 * SECOND_US
OLD_US = 90 * SECOND_US  # a sweep takes flows older than this
TOO_OLD_US = 120 * SECOND_US  # and a flow older than this brings on a sweep
PACKETS_PER_SWEEP = 10_000

MAX_FLOWS = 250_000
MAX_SAMPLES = 8_000_000
BATCH_ROWS = 8192
LENGTHS_AT, TIMES_AT, RESPONSES_AT = (len(VOLUMES) + series * len(MEASURES) for series in range(3))


class Key(Struct):
    source_ip: Annotated[Rows[int], 2]
    destination_ip: Annotated[Rows[int], 2]
    source_port: int
    destination_port: int
    generation: int


class DohlyzerFlow(Struct):
    key: Key
    first_us: int
    last_us: int
    first_sample: int
    last_sample: int
    samples: int


class Sample(Struct):
    """One packet."""

    ts_us: int
    length: Int32  # negative in reverse
    next: Int32


class Row(Struct):
    key: Key
    first_us: int
    values: Annotated[NDArray[np.float64], len(STATISTICS)]


class Control(Struct):
    header_shift: int
    look_inside: bool
    seed: int
    packets: int
    accepted: int
    wrapped: int  # to port 443, but left out for being in a VLAN or a tunnel
    evictions: int
    flows: int
    rows: int
    mask: int  # the index uses this much of its array
    samples: int
    free_sample: int
    highest_sample: int
    headers: Headers
    key: Key


class State(NamedTuple):
    control: Control
    flows: Rows[DohlyzerFlow]  # in the order in which they were opened
    positions: Rows[Int32]  # an open-addressed index of them, counting from 1
    samples: Rows[Sample]
    series: NDArray[np.int64]
    rows: Rows[Row]


def new_state(header_shift: int, look_inside: bool) -> State:
    control = new(Control)
    control.header_shift, control.look_inside, control.seed = header_shift, look_inside, secrets.randbits(63)
    control.mask = (1 << (2 * PACKETS_PER_SWEEP).bit_length()) - 1
    return State(
        control=control,
        flows=rows(DohlyzerFlow, MAX_FLOWS),
        positions=np.zeros(1 << (2 * (MAX_FLOWS + PACKETS_PER_SWEEP)).bit_length(), np.int32),
        samples=rows(Sample, 1 + MAX_SAMPLES),
        series=np.empty(MAX_SAMPLES, np.int64),
        rows=rows(Row, BATCH_ROWS + MAX_FLOWS),
    )


@kernel
def add_packets(state: State, data: Bytes, packets: Rows[Packet]) -> int:
    """Meter packets until a batch of rows is ready, and return how many that was."""
    control = state.control
    done = 0
    while done < len(packets) and control.rows < BATCH_ROWS:
        packet = packets[done]
        done += 1
        control.packets += 1
        if not _accepts(control, data, packet):
            continue
        flow = _add(state, control.headers, packet)
        control.accepted += 1
        if control.flows == MAX_FLOWS or control.samples == MAX_SAMPLES:
            control.evictions += control.flows
            _sweep(state, packet.ts_us, True)
        elif control.accepted % PACKETS_PER_SWEEP == 0 or flow.last_us - flow.first_us > TOO_OLD_US:
            _sweep(state, packet.ts_us, False)
    return done


@kernel
def write_all(state: State) -> int:
    _sweep(state, 0, True)
    return state.control.rows


@compiled
def _accepts(control: Control, data: Bytes, packet: Packet) -> bool:
    """What the filter `tcp port 443` lets through."""
    headers = control.headers
    layer = walk(data, headers, first_layer(data, headers, packet))
    if layer == Layer.FRAGMENT and headers.fragment_offset == 0:
        layer = walk(data, headers, Layer.IP_PROTOCOL)
    if layer != Layer.PAYLOAD or headers.protocol != TCP:
        return False
    if headers.source_port != HTTPS_PORT and headers.destination_port != HTTPS_PORT:
        return False
    left_out = headers.scope != 0 and not control.look_inside
    control.wrapped += left_out
    return not left_out


@compiled
def _add(state: State, headers: Headers, packet: Packet) -> DohlyzerFlow:
    control, key, ts_us = state.control, state.control.key, packet.ts_us
    key.generation = 0
    _set_ends(key, headers, False)
    place, reverse = _place_of(state, key), False
    if state.positions[place] == 0:
        _set_ends(key, headers, True)
        reverse = state.positions[_place_of(state, key)] != 0
        _set_ends(key, headers, reverse)
        place = _place_of(state, key)
    # A flow that has been idle goes on as the next generation, and each of those is more patient.
    while state.positions[place]:
        if ts_us - state.flows[state.positions[place] - 1].last_us <= IDLE_US * (key.generation + 1):
            break
        key.generation += 1
        place = _place_of(state, key)

    index = control.free_sample
    if index == 0:
        index = control.highest_sample = control.highest_sample + 1
    sample = state.samples[index]
    control.free_sample = sample.next
    control.samples += 1
    length = max(packet.captured + control.header_shift, 1)
    sample.ts_us, sample.length, sample.next = ts_us, -length if reverse else length, 0
    if state.positions[place] == 0:
        flow = state.flows[control.flows]
        control.flows += 1
        state.positions[place] = control.flows
        flow.key, flow.first_us, flow.last_us, flow.first_sample, flow.samples = key, ts_us, ts_us, index, 0
    else:
        flow = state.flows[state.positions[place] - 1]
        state.samples[flow.last_sample].next = index
    flow.last_us, flow.last_sample = max(flow.last_us, ts_us), index
    flow.samples += 1
    return flow


@compiled
def _set_ends(key: Key, headers: Headers, reverse: bool) -> None:
    sender, receiver = (key.destination_ip, key.source_ip) if reverse else (key.source_ip, key.destination_ip)
    sender[0], sender[1] = headers.source_high, headers.source_low
    receiver[0], receiver[1] = headers.destination_high, headers.destination_low
    key.source_port = headers.destination_port if reverse else headers.source_port
    key.destination_port = headers.source_port if reverse else headers.destination_port


@compiled
def _fields(key: Key) -> tuple[int, int, int, int, int]:
    rest = key.generation << 32 | key.source_port << 16 | key.destination_port
    return rest, key.source_ip[0], key.source_ip[1], key.destination_ip[0], key.destination_ip[1]


@compiled
def _place_of(state: State, key: Key) -> int:
    """Where in the index this key is, or would go."""
    fields, place = _fields(key), state.control.seed
    for field in fields:
        place = mix(place, field)
    place &= state.control.mask
    while state.positions[place] and _fields(state.flows[state.positions[place] - 1].key) != fields:
        place = (place + 1) & state.control.mask
    return place


@compiled
def _sweep(state: State, now_us: int, everything: bool) -> None:
    control = state.control
    kept = 0
    for position in range(control.flows):
        flow = state.flows[position]
        if everything or now_us - flow.last_us > IDLE_US or flow.last_us - flow.first_us > OLD_US:
            _write(state, flow, state.rows[control.rows])
            control.rows += 1
            state.samples[flow.last_sample].next = control.free_sample
            control.free_sample = flow.first_sample
            control.samples -= flow.samples
        else:
            state.flows[kept] = flow
            kept += 1
    needed = 2 * (kept + PACKETS_PER_SWEEP)  # enough until the next sweep
    if kept == control.flows and control.mask >= needed:
        return
    for place in range(control.mask + 1):
        state.positions[place] = 0
    control.flows, control.mask = kept, 1
    while control.mask < needed:
        control.mask = 2 * control.mask + 1
    for position in range(kept):
        state.positions[_place_of(state, state.flows[position].key)] = position + 1


@compiled
def _write(state: State, flow: DohlyzerFlow, row: Row) -> None:
    row.key, row.first_us = flow.key, flow.first_us
    series, values = state.series[: flow.samples], row.values
    sent = received = responses = 0
    sample = state.samples[flow.first_sample]
    for index in range(flow.samples):
        series[index] = abs(sample.length)
        sent += max(sample.length, 0)
        received += max(-sample.length, 0)
        sample = state.samples[sample.next]
    describe(series, 1, values[LENGTHS_AT:])

    sample = state.samples[flow.first_sample]
    for index in range(flow.samples):
        series[index] = sample.ts_us - flow.first_us
        sample = state.samples[sample.next]
    describe(series, SECOND_US, values[TIMES_AT:])
    duration = (series[flow.samples - 1] - series[0]) / SECOND_US
    values[0], values[1], values[3] = duration, sent, received
    values[2] = sent / duration if duration else UNDEFINED
    values[4] = received / duration if duration else UNDEFINED

    sample = state.samples[flow.first_sample]
    for _ in range(flow.samples - 1):
        following = state.samples[sample.next]
        if sample.length > 0 > following.length:
            series[responses] = following.ts_us - sample.ts_us
            responses += 1
        sample = following
    describe(series[:responses], SECOND_US, values[RESPONSES_AT:])

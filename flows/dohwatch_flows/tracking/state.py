"""Everything that the meter remembers, in arrays whose size is fixed when it starts."""

import secrets
from enum import IntEnum
from typing import Annotated, Any, NamedTuple

import numpy as np

from dohwatch_common.native import Bytes, Int8, Int32, Rows, Struct, compiled, new, rows
from dohwatch_flows.counting import Counts
from dohwatch_flows.decode.state import Decoder
from dohwatch_flows.plain_dns.state import DnsState

NONE = 0  # the index that no pool hands out

MIN_SLICE_RECORDS = 32  # a flow is recognised or ruled out before it has this many
BLOCK_RECORDS = 16
PAGE_BYTES = 2048
PAGES = 16_384
HELLO_BYTES = 16_384
HELLOS = 1024
PROXY_REQUEST_BYTES = 280
RECENT_DATAGRAMS = 8

# One packet can release a whole queue of held segments, so this much is free before each packet.
SPARE_RECORDS = 1 << 16
SPARE_BLOCKS = SPARE_RECORDS // BLOCK_RECORDS
# The output is handed on once it holds any of these.
BATCH_SLICES = 8192
BATCH_RECORDS = 1 << 18
BATCH_NOTE_BYTES = 1 << 20
MAX_NOTE_BYTES = 1 << 16
SPARE_NOTES = 16


class Phase(IntEnum):
    UNSEEN = 0  # no handshake so far
    HANDSHAKE = 1
    ESTABLISHED = 2


class Side(Struct):
    """One end of a flow, and what it has sent."""

    address_high: int
    address_low: int
    scope: int
    bytes: int  # whole frames
    port: Int32
    seen: bool
    # TCP
    started: bool  # `first` and `wanted` are set
    sent_data: bool
    sent_record: bool
    first: Int32  # sequence number
    wanted: Int32  # the next byte that matters: usually a record header
    held_first: Int32
    held_last: Int32
    header: int  # as much of a record header as has come
    header_bytes: Int8
    in_step: bool  # record boundaries are known
    aligned: bool  # the header began a segment
    changed_cipher: bool
    finished: bool
    # QUIC
    first_byte: Int8
    connection_id: Int32  # the first four bytes of the one that this side writes
    own_id: Int32  # and of the one that it asked for


class Flow(Struct):
    next: Int32  # in its bucket, or among the free flows
    bucket: Int32
    protocol: Int8  # 0 while free
    kind: Int8
    flags: Int8
    client: Int8  # index into `sides`
    phase: Int8
    saw_syn: bool
    closed: bool
    ruled_out: bool  # not QUIC, unless a handshake comes
    old_quic: bool  # Google's QUIC from before long headers
    greased: bool  # some short header had its fixed bit cleared
    last_us: int  # by the capture's clock
    clock_steps_us: int  # how far that clock has stepped back
    touched: int  # the meter's packet count at the last packet
    packets: int
    record_us: int  # of the last record
    records: Int32  # in the open slice
    shown: bool  # `peek` has nothing new to say of it
    first_block: Int32
    last_block: Int32
    held_pages: Int32
    hello: Int32
    hello_left: Int32  # bytes of the current record still to copy into it
    probed: Int32  # bytes or datagrams examined without recognising it
    evidence: Int32
    sides: Annotated[Rows[Side], 2]
    connection: int
    lookup: int
    first_us: int
    slices: int
    vlan: Int32
    tunnel: Int32
    hello_acknowledged: Int32  # what the client had sent by the ServerHello
    first_bytes: Int32  # a set of the protected bits seen in short headers
    original_id: Int32
    initials: Int8
    recent_at: Int8
    recent: Annotated[Rows[Int32], RECENT_DATAGRAMS]


class Block(Struct):
    """Some records of an open slice. Sizes are positive from `sides[0]`."""

    next: Int32
    sizes: Annotated[Rows[Int32], BLOCK_RECORDS]
    times_us: Annotated[Rows[int], BLOCK_RECORDS]


class Segment(Struct):
    sequence: int
    acknowledged: int  # negative without the ACK flag
    start: int
    captured: int
    length: int
    ts_us: int


class Page(Struct):
    """A segment that came early, or a part of one."""

    next: Int32
    segment: Segment
    data: Annotated[Bytes, PAGE_BYTES]


class Hello(Struct):
    """A ClientHello as far as it has come, and the request to a proxy before it."""

    next: Int32
    owner: Int32
    size: int
    request_size: int
    request: Annotated[Bytes, PROXY_REQUEST_BYTES]
    data: Annotated[Bytes, HELLO_BYTES]


class SliceRow(Struct):
    connection: int
    lookup: int
    first_us: int
    last_us: int
    packets: int
    bytes: int
    bytes_up: int
    bytes_down: int
    client_ip: Annotated[Rows[int], 2]
    server_ip: Annotated[Rows[int], 2]
    slice: int
    records_end: int
    tunnel: Int32
    vlan: Int32
    client_port: Int32
    server_port: Int32
    flags: Int8
    last: bool
    quic: bool


class Note(Struct):
    """Bytes that Python reads a connection's names from."""

    connection: int
    end: int  # in `State.note_bytes`; it starts where the one before ends
    quic_initial: bool  # or else the names of a TLS hello


class Pool(Struct):
    free: int  # the head of a list
    highest: int  # nothing beyond it was ever used, so the system has not had to find memory for it
    taken: int


class Control(Struct):
    slice_records: int
    seed: int  # of the table's hash, so that no sender can aim at one bucket
    packets: int
    connections: int
    evictions: int
    sweep_at: int
    swept: int  # the packet count at the last step
    evict_at: int
    steal_at: int
    flows: Pool
    blocks: Pool
    pages: Pool
    hellos: Pool
    # How much of each output array is in use.
    slices: int
    records: int
    notes: int
    note_bytes: int
    segment: Segment


class State(NamedTuple):
    control: Control
    counts: Counts
    decoder: Decoder
    dns: DnsState
    buckets: Rows[Int32]
    flows: Rows[Flow]
    blocks: Rows[Block]
    pages: Rows[Page]
    hellos: Rows[Hello]
    slices: Rows[SliceRow]
    sizes: Rows[Int32]
    times_ms: Rows[float]
    notes: Rows[Note]
    note_bytes: Bytes


def new_state(slice_records: int, max_flows: int, dns: DnsState) -> State:
    control = new(Control)
    control.slice_records = slice_records
    control.seed = secrets.randbits(63)
    output_records = BATCH_RECORDS + SPARE_RECORDS + 3 * slice_records
    return State(
        control=control,
        counts=new(Counts),
        dns=dns,
        decoder=new(Decoder),
        buckets=np.zeros(1 << max_flows.bit_length(), np.int32),
        flows=rows(Flow, 1 + max_flows),
        blocks=rows(Block, 2 + 2 * max_flows + SPARE_BLOCKS + slice_records // BLOCK_RECORDS),
        pages=rows(Page, 1 + PAGES),
        hellos=rows(Hello, 1 + HELLOS),
        slices=rows(SliceRow, BATCH_SLICES + SPARE_NOTES + SPARE_RECORDS // slice_records),
        sizes=np.empty(output_records, np.int32),
        times_ms=np.empty(output_records, np.float64),
        notes=rows(Note, BATCH_SLICES + SPARE_NOTES),
        note_bytes=np.empty(BATCH_NOTE_BYTES + 2 * MAX_NOTE_BYTES, np.uint8),
    )


@compiled
def spare(pool: Pool, items: Rows[Any]) -> int:
    return len(items) - 1 - pool.taken


@compiled
def take(pool: Pool, items: Rows[Any]) -> int:
    """An unused item's index; there must be one to spare."""
    index = pool.free
    if index == NONE:
        index = pool.highest = pool.highest + 1
    item = items[index]
    pool.free = item.next
    pool.taken += 1
    item.next = NONE
    return index


@compiled
def give_back(pool: Pool, items: Rows[Any], index: int) -> None:
    items[index].next = pool.free
    pool.free = index
    pool.taken -= 1

"""Everything that the meter remembers, in arrays whose size is fixed when it starts."""

import secrets
from enum import IntEnum
from typing import Annotated, Any, NamedTuple

import numpy as np

from dohwatch_common.native import Bytes, Int8, Int32, Rows, Struct, compiled, new, rows
from dohwatch_flows.context import Context, FlowContext
from dohwatch_flows.counting import Counts
from dohwatch_flows.decode.state import Decoder
from dohwatch_flows.plain_dns.state import DnsState

NONE = 0  # the index that no pool hands out

MIN_SLICE_RECORDS = 32  # a flow is recognised or ruled out before it has this many
BLOCK_RECORDS = 8  # most flows have few records, and each takes a whole block
BLOCKS_PER_FLOW = 4  # on average, in a full table
PAGE_BYTES = 2048
PAGES = 16_384
HELLO_BYTES = 16_384
HELLOS = 1024
PROXY_REQUEST_BYTES = 280
RECENT_DATAGRAMS = 8
MAX_WAITING_RECORDS = 8192  # of one flow, beyond a slice, while its other direction may be stored late

# One packet can release a whole queue of held segments, so this much is free before each packet.
SPARE_RECORDS = 1 << 16
SPARE_BLOCKS = SPARE_RECORDS // BLOCK_RECORDS
# The output is handed on once it holds any of these.
BATCH_SLICES = 8192
BATCH_RECORDS = 1 << 18
BATCH_NOTE_BYTES = 1 << 20
MAX_NOTE_BYTES = 1 << 16
SPARE_NOTES = 16
MAX_ENDED_FLOWS = 4  # by one packet: its own, before and after it, and those evicted for it


class Phase(IntEnum):
    UNSEEN = 0  # no handshake so far
    HANDSHAKE = 1
    ESTABLISHED = 2  # of QUIC; each side of TLS has its own `Stage`


class Stage(IntEnum):
    """How far one side of TLS has come with its handshake."""

    HELLO = 0
    FINISHING = 1  # its Finished is still to come
    CERTIFICATE = 2  # the record with its certificate may have held its Finished too
    DATA = 3


class Mark(IntEnum):
    """What was seen first of the place in a stream whose acknowledgment is being timed."""

    NONE = 0
    SENT = 1
    ACKNOWLEDGED = 2


class Subject(IntEnum):
    """What a note holds."""

    TLS_NAMES = 0
    QUIC_INITIAL = 1
    QUIC_RIVAL = 2  # an Initial that may start over, since the one before it was not answered


class Side(Struct):
    """One end of a flow, and what it has sent. Fields of one size stay together, to leave no padding."""

    address_high: int
    address_low: int
    scope: int
    bytes: int  # whole frames
    # By the flow's own clock.
    first_us: int
    last_us: int
    before_us: int  # `last_us` before the last packet
    mark_us: int
    delay_us: int  # the shortest from its data to the other side's acknowledgment
    header: int  # as much of a record header as has come
    port: Int32
    leap_bytes: Int32  # since the leap that is in doubt
    # TCP's sequence numbers
    first: Int32
    wanted: Int32  # the next byte that matters: usually a record header
    sent: Int32  # the end of its furthest segment, kept only while delays are measured or there is a shift
    acknowledged: Int32  # its furthest acknowledgment, likewise
    shift: Int32  # what a firewall adds to them, where both of its sides were captured
    mark_sequence: Int32
    digest: Int32  # of its first data, by which a shifted copy is known
    digest_sequence: Int32
    hello_acknowledged: Int32  # what it had received by its hello, or by its certificate
    held_first: Int32
    held_last: Int32
    # QUIC
    connection_id: Int32  # the first four bytes of the one that this side writes
    own_id: Int32  # and of the one that it asked for
    addressed_id: Int32  # and of the one that its last long header was sent to
    datagram_bytes: Int32  # the size of a full one
    own_id_bytes: Int8
    first_byte: Int8
    # TCP
    started: bool  # `first` and `wanted` are set
    synchronised: bool  # and `first` is from a SYN
    acknowledges: bool  # `acknowledged` is set
    sent_record: bool
    header_bytes: Int8
    in_step: bool  # record boundaries are known
    aligned: bool  # the header began a segment
    changed_cipher: bool
    finished: bool
    far_segments: Int8  # in a row, that do not fit its sequence numbers
    stage: Int8
    flight_records: Int8
    # Both
    seen: bool
    said_hello: bool
    sent_data: bool
    hop_limit: Int8  # of its SYN, or its last Initial
    mark: Int8
    delays: Int8  # how many were measured


class TrackedFlow(Struct):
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
    shown: bool  # `peek` has nothing new to say of it
    disordered: bool  # its records may have been read in another order than they were sent
    opening: bool  # the client's first flight is held until it is answered
    opened: bool  # or has been
    early_data: bool
    dated: bool  # its first packet agreed with the capture's clock
    doubted: bool  # its timestamps have leapt, and too few packets have followed to believe it
    fine_clock: bool
    initials: Int8
    recent_at: Int8
    records: Int32  # that are not handed out yet
    step_us: int  # from the packets' timestamps to the flow's own steady clock
    trusted_step_us: int  # the same, for those timestamps that give its date
    touched: int  # the meter's packet count at the last packet
    packets: int
    record_us: int  # of the last record
    filled_us: int  # since when a full slice has waited
    first_block: Int32
    last_block: Int32
    held_pages: Int32
    hello: Int32
    hello_left: Int32  # bytes of the current record still to copy into it
    probed: Int32  # bytes or datagrams examined without recognising it
    evidence: Int32
    ties: Int32  # packets with the timestamp of the one before
    sides: Annotated[Rows[Side], 2]
    connection: int
    context: FlowContext
    lookup: int
    slices: int
    reply_us: int  # when a QUIC client first showed that it had heard the server
    # The time, packets and records before the leap that is in doubt.
    leap_us: int
    leap_packets: int
    leap_records: Int32
    strays: Int32
    vlan: Int32
    tunnel: Int32
    first_bytes: Int32  # a set of the protected bits seen in short headers
    original_id: Int32
    recent: Annotated[Rows[Int32], RECENT_DATAGRAMS]


class Record(Struct):
    ts_us: int
    size: Int32
    sequence: Int32
    acknowledged: Int32
    acknowledges: bool
    sender: Int8


class Block(Struct):
    next: Int32
    records: Annotated[Rows[Record], BLOCK_RECORDS]


class Segment(Struct):
    sequence: int
    acknowledged: int  # negative without the ACK flag
    start: int
    captured: int
    length: int
    ts_us: int


class Page(Struct):
    """A segment that came early or may be a decoy, or a part of one."""

    next: Int32
    oddness: Int32
    header_sum: Int32
    is_true: bool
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
    new_connections: Int32
    followed: Int32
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
    subject: Int8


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
    now_us: int  # the capture's time, without strays
    leaps: int  # samples in a row that were far from it
    sampled_us: int  # the timestamp that was last compared with `now_us`
    steady_us: int  # the latest timestamp that was no stray
    has_steady_time: bool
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
    context: Context
    counts: Counts
    decoder: Decoder
    dns: DnsState
    buckets: Rows[Int32]
    flows: Rows[TrackedFlow]
    blocks: Rows[Block]
    # Room to put one flow's records in order.
    arrived: Rows[Record]
    ordered: Rows[Record]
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
    flow_records = slice_records + MAX_WAITING_RECORDS
    spare_records = SPARE_RECORDS + (1 + MAX_ENDED_FLOWS) * flow_records
    output_records = BATCH_RECORDS + spare_records
    return State(
        control=control,
        context=new(Context),
        counts=new(Counts),
        dns=dns,
        decoder=new(Decoder),
        buckets=np.zeros(1 << max_flows.bit_length(), np.int32),
        flows=rows(TrackedFlow, 1 + max_flows),
        blocks=rows(Block, 2 + BLOCKS_PER_FLOW * max_flows + SPARE_BLOCKS + slice_records // BLOCK_RECORDS),
        arrived=rows(Record, flow_records),
        ordered=rows(Record, flow_records),
        pages=rows(Page, 1 + PAGES),
        hellos=rows(Hello, 1 + HELLOS),
        slices=rows(SliceRow, BATCH_SLICES + SPARE_NOTES + spare_records // slice_records),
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

"""What the meter remembers of plain DNS, in arrays whose size is fixed when it starts."""

import secrets
from typing import Annotated, NamedTuple

import numpy as np

from dohwatch_common.native import Bytes, Int32, Rows, Struct, new, rows
from dohwatch_flows.plain_dns.message import MAX_NAME_BYTES, Message
from dohwatch_flows.plain_dns.table import Table, new_table

# Each is a power of two.
MAX_PAIRS = 1 << 18
MAX_LOOKUPS = 1 << 18
MAX_NAMES = 1 << 16
MAX_STREAMS = 1 << 12
OPEN_QUERIES = 1 << 13
SCORED_DOMAIN_KEYS = 1 << 16
DNSCRYPT_KEYS = 1 << 10

STREAM_BUFFER_BYTES = 2048
# The queue of messages to score is emptied once it holds either of these.
BATCH_MESSAGES = 4096
BATCH_BYTES = 1 << 19
# One TCP segment can hold many messages.
SPARE_MESSAGES = 8192
SPARE_BYTES = 1 << 18


class Ends(Struct):
    """Addresses are two halves, as in `Headers`."""

    client: Annotated[Rows[int], 2]
    server: Annotated[Rows[int], 2]
    tunnel: int
    vlan: Int32
    client_port: Int32
    server_port: Int32
    tcp: bool


class Traffic(Struct):
    ends: Ends  # of the first message
    first_us: int
    last_us: int
    queries: int
    answers: int
    packets: int
    bytes_up: int  # whole frames
    bytes_down: int
    changed: bool  # since Python last cleared this


class Text(Struct):
    """A name in the form of `Name.data`."""

    size: Annotated[int, np.uint8]
    data: Annotated[Bytes, MAX_NAME_BYTES]


class Pair(Struct):
    """A client's use of one resolver, by one protocol."""

    traffic: Traffic
    dnscrypt: bool
    provider: int  # the number of a `StoredName`, or 0


class StoredName(Struct):
    number: int  # the row is in its low bits, and the rest tells it from the row's earlier names
    text: Text


class Lookup(Struct):
    """An address that a client was given."""

    name: int  # the number of a `StoredName`
    ts_us: int
    connected: bool


class OpenQuery(Struct):
    """Where a query was seen, since its answer may come in another VLAN or tunnel."""

    key: int
    vlan: int
    tunnel: int


class StreamSide(Struct):
    started: bool
    in_step: bool  # whether it is known where messages begin
    wanted: int  # the next sequence number
    received: int  # of the current message, with its two length bytes
    kept: int  # the first so many of those are in the buffer
    packets: int  # since the last message
    bytes: int


class Stream(Struct):
    """A TCP connection on port 53, or a QUIC connection there."""

    content: int
    saw_syn: bool
    sides: Annotated[Rows[StreamSide], 2]
    buffers: Annotated[Bytes, 2 * STREAM_BUFFER_BYTES]


class EncryptedQuery(Struct):
    """A datagram that has the length of a DNSCrypt query. An answer with its nonce shows that it was one."""

    nonce: int
    magic_key: int
    bytes: int


class Event(Struct):
    """The message in hand."""

    ends: Ends
    from_client: bool
    ts_us: int
    packets: int
    bytes: int
    client_key: int
    connected: bool  # whether the client has connected to an address that this answer gives
    clock_us: int  # on a clock that starts at 0 and never goes back
    now_s: int  # on the same clock
    exchange_key: int  # the same for a query and its answer
    not_dns: bool
    plain: bool  # nothing in it could score
    # Where its bytes are in the queue.
    start: int
    end: int
    wire_end: int


class DnsControl(Struct):
    seed: int
    capture_seed: int  # changes with each unrelated capture, so that nothing links the two
    last_us: int
    dnscrypt_seen: bool
    messages: int
    malformed: int
    cut: int
    stream_gaps: int
    queued: int
    queued_bytes: int
    unqueued: int


class DnsState(NamedTuple):
    control: DnsControl
    message: Message
    event: Event
    open_queries: Rows[OpenQuery]
    scored_domains: Rows[Int32]
    queue: Rows[Event]
    queue_bytes: Bytes
    encrypted_queries: Rows[EncryptedQuery]
    client_magics: Rows[Int32]
    pair_table: Table
    pairs: Rows[Pair]
    lookup_table: Table
    lookups: Rows[Lookup]
    name_table: Table
    names: Rows[StoredName]
    stream_table: Table
    streams: Rows[Stream]


def new_dns_state() -> DnsState:
    control = new(DnsControl)
    control.seed = control.capture_seed = secrets.randbits(62)
    return DnsState(
        control=control,
        message=new(Message),
        event=new(Event),
        open_queries=rows(OpenQuery, OPEN_QUERIES),
        scored_domains=np.zeros(SCORED_DOMAIN_KEYS, np.int32),
        queue=rows(Event, BATCH_MESSAGES + SPARE_MESSAGES),
        queue_bytes=np.empty(BATCH_BYTES + SPARE_BYTES, np.uint8),
        encrypted_queries=rows(EncryptedQuery, DNSCRYPT_KEYS),
        client_magics=np.zeros(16 * DNSCRYPT_KEYS, np.int32),
        pair_table=new_table(MAX_PAIRS),
        pairs=rows(Pair, MAX_PAIRS),
        lookup_table=new_table(MAX_LOOKUPS),
        lookups=rows(Lookup, MAX_LOOKUPS),
        name_table=new_table(MAX_NAMES),
        names=rows(StoredName, MAX_NAMES),
        stream_table=new_table(MAX_STREAMS),
        streams=rows(Stream, MAX_STREAMS),
    )

"""Gathering a ClientHello, and picking out its names."""

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import be16, be32, be64, copy, u8
from dohwatch_flows.tracking.records import add_note
from dohwatch_flows.tracking.state import (
    HELLO_BYTES,
    HELLOS,
    NONE,
    PROXY_REQUEST_BYTES,
    Hello,
    State,
    Subject,
    TrackedFlow,
    give_back,
    spare,
    take,
)

SERVER_NAME_EXTENSION = 0
ALPN_EXTENSION = 16
ECH_EXTENSION = 0xFE0D
MAX_NAME_BYTES = 255
NAMES_BYTES = 2 * (1 + MAX_NAME_BYTES) + 1
SESSION_ID_AT = 38  # after the message header, the version and the random bytes
HTTP_CONNECT = int.from_bytes(b"CONNECT ")
SOCKS4_CONNECT = 0x0401
SOCKS5_CONNECTS = (0x05010001, 0x05010003, 0x05010004)  # to IPv4, a name and IPv6


@compiled
def hello_of(state: State, flow: TrackedFlow, slot: int) -> Hello:
    """The flow's buffer. When all are taken, another flow makes do with what it has gathered."""
    control = state.control
    if flow.hello == NONE:
        if spare(control.hellos, state.hellos) == 0:
            control.steal_at = control.steal_at % HELLOS + 1
            finish_hello(state, state.flows[state.hellos[control.steal_at].owner])
        flow.hello = take(control.hellos, state.hellos)
        hello = state.hellos[flow.hello]
        hello.owner, hello.size, hello.request_size = slot, 0, 0
    return state.hellos[flow.hello]


@compiled
def keep_proxy_request(state: State, flow: TrackedFlow, slot: int, data: Bytes, at: int, end: int) -> None:
    if at + 9 <= end and (
        be64(data, at) == HTTP_CONNECT
        or be16(data, at) == SOCKS4_CONNECT
        or be32(data, at) in SOCKS5_CONNECTS
    ):
        hello = hello_of(state, flow, slot)
        hello.request_size = min(end - at, PROXY_REQUEST_BYTES)
        copy(hello.request[:], 0, data, at, hello.request_size)


@compiled
def extend_hello(state: State, flow: TrackedFlow, data: Bytes, at: int, count: int) -> None:
    if flow.hello == NONE:
        return
    hello = state.hellos[flow.hello]
    count = min(count, HELLO_BYTES - hello.size)
    copy(hello.data[:], hello.size, data, at, count)
    hello.size += count
    if hello.size >= min(4 + (be32(hello.data[:], 0) & 0xFFFFFF), HELLO_BYTES):
        finish_hello(state, flow)


@compiled
def finish_hello(state: State, flow: TrackedFlow) -> None:
    """Note the names in what was gathered, and free the buffer."""
    if flow.hello == NONE:
        return
    hello = state.hellos[flow.hello]
    if hello.size:
        out = state.note_bytes[state.control.note_bytes :]
        size = write_names(hello.data[:], hello.size, out)
        copy(out, size, hello.request[:], 0, hello.request_size)
        add_note(state, flow, size + hello.request_size, Subject.TLS_NAMES)
    give_back(state.control.hellos, state.hellos, flow.hello)
    flow.hello = NONE


@compiled
def write_names(hello: Bytes, end: int, out: Bytes) -> int:
    """Write what a ClientHello says, and return the size of that.

    The server name and the ALPN list each follow a length byte. The last byte is 1 if the hello has ECH.
    """
    name_at = name_size = alpn_at = alpn_size = ech = 0
    at = _extensions_at(hello, end)
    while at + 4 <= end:
        extension, size = be16(hello, at), be16(hello, at + 2)
        at += 4
        if extension == ECH_EXTENSION:
            ech = 1
        elif at + size > end:  # half a name is another name
            break
        # Both hold a list, after its length. A server name has a type and a length of its own too.
        elif extension == SERVER_NAME_EXTENSION and size > 5 and not name_at:
            name_at, name_size = at + 5, min(size - 5, be16(hello, at + 3))
        elif extension == ALPN_EXTENSION and size > 2 and not alpn_at:
            alpn_at, alpn_size = at + 2, size - 2
        at += size
    written = _write_counted(out, 0, hello, name_at, name_size)
    written = _write_counted(out, written, hello, alpn_at, alpn_size)
    out[written] = ech
    return written + 1


@compiled
def _write_counted(out: Bytes, at: int, source: Bytes, start: int, size: int) -> int:
    size = min(size, MAX_NAME_BYTES)
    out[at] = size
    copy(out, at + 1, source, start, size)
    return at + 1 + size


@compiled
def _extensions_at(hello: Bytes, end: int) -> int:
    at = SESSION_ID_AT
    for length_bytes in (1, 2, 1):  # the session ID, cipher suites and compression methods
        if at + 2 > end:
            return end
        at += length_bytes + (u8(hello, at) if length_bytes == 1 else be16(hello, at))
    return at + 2

"""Gathering a ClientHello, and picking out its names."""

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import be16, be32, be64, copy, u8
from dohwatch_flows.tracking.records import add_note
from dohwatch_flows.tracking.state import (
    HELLO_BYTES,
    HELLOS,
    NONE,
    PROXY_REQUEST_BYTES,
    Flow,
    Hello,
    State,
    give_back,
    spare,
    take,
)

SERVER_NAME_EXTENSION = 0
ALPN_EXTENSION = 16
MAX_NAME_BYTES = 255
NAMES_BYTES = 2 * (1 + MAX_NAME_BYTES)
SESSION_ID_AT = 38  # after the message header, the version and the random bytes
HTTP_CONNECT = int.from_bytes(b"CONNECT ")
SOCKS4_CONNECT = 0x0401
SOCKS5_CONNECTS = (0x05010001, 0x05010003, 0x05010004)  # to IPv4, a name and IPv6


@compiled
def hello_of(state: State, flow: Flow, slot: int) -> Hello:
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
def keep_proxy_request(state: State, flow: Flow, slot: int, data: Bytes, at: int, end: int) -> None:
    if at + 9 <= end and (
        be64(data, at) == HTTP_CONNECT
        or be16(data, at) == SOCKS4_CONNECT
        or be32(data, at) in SOCKS5_CONNECTS
    ):
        hello = hello_of(state, flow, slot)
        hello.request_size = min(end - at, PROXY_REQUEST_BYTES)
        copy(hello.request[:], 0, data, at, hello.request_size)


@compiled
def extend_hello(state: State, flow: Flow, data: Bytes, at: int, count: int) -> None:
    if flow.hello == NONE:
        return
    hello = state.hellos[flow.hello]
    count = min(count, HELLO_BYTES - hello.size)
    copy(hello.data[:], hello.size, data, at, count)
    hello.size += count
    if hello.size >= min(4 + (be32(hello.data[:], 0) & 0xFFFFFF), HELLO_BYTES):
        finish_hello(state, flow)


@compiled
def finish_hello(state: State, flow: Flow) -> None:
    """Note the names in what was gathered, and free the buffer."""
    if flow.hello == NONE:
        return
    hello = state.hellos[flow.hello]
    if hello.size:
        out = state.note_bytes[state.control.note_bytes :]
        size = write_names(hello.data[:], hello.size, out)
        copy(out, size, hello.request[:], 0, hello.request_size)
        add_note(state, flow, size + hello.request_size, False)
    give_back(state.control.hellos, state.hellos, flow.hello)
    flow.hello = NONE


@compiled
def write_names(hello: Bytes, end: int, out: Bytes) -> int:
    """Write a ClientHello's server name and its ALPN list, each after a length byte, and return the size."""
    size = 0
    for extension in (SERVER_NAME_EXTENSION, ALPN_EXTENSION):
        at, stop = _find_extension(hello, end, extension)
        # Both hold a list, after its length. A server name has a type and a length of its own too.
        at = min(at + (5 if extension == SERVER_NAME_EXTENSION else 2), stop)
        count = min(stop - at, MAX_NAME_BYTES)
        if count and extension == SERVER_NAME_EXTENSION:
            count = min(count, be16(hello, at - 2))
        out[size] = count
        copy(out, size + 1, hello, at, count)
        size += 1 + count
    return size


@compiled
def _find_extension(hello: Bytes, end: int, wanted: int) -> tuple[int, int]:
    """Where its body starts and ends. One that is cut short is not found: half a name is another name."""
    at = SESSION_ID_AT
    for length_bytes in (1, 2, 1):  # the session ID, cipher suites and compression methods
        if at + 2 > end:
            return 0, 0
        at += length_bytes + (u8(hello, at) if length_bytes == 1 else be16(hello, at))
    at += 2
    while at + 4 <= end:
        stop = at + 4 + be16(hello, at + 2)
        if be16(hello, at) == wanted and stop <= end:
            return at + 4, stop
        at = stop
    return 0, 0

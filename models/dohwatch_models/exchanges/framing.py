"""Finds the records that hold DNS messages, and how many bytes of framing surround each message."""

from typing import NamedTuple

import numpy as np

from dohwatch_common.native import compiled
from dohwatch_models.features.common import CONTROL_BYTES, RECORD_OVERHEAD, Sizes, Times

CLIENT, SERVER = 1, -1

_FRAME = 9  # HTTP/2's frame header
_LENGTH = 2  # that DoT and DoQ put before a message
_CHACHA_OVERHEAD, _GCM_OVERHEAD = 21, 29  # of a TLS 1.2 record
_CIPHER_BLOCK, _CBC_OVERHEAD = 16, 64
_DATAGRAM_OVERHEAD = 27  # of a stream's data, in a datagram that `datagrams.strip` has sized
_QUIC_GREETING = 60  # such as new connection ids, which may share the first query's datagram
_ANY_OVERHEAD = 1 << _CHACHA_OVERHEAD | 1 << RECORD_OVERHEAD | 1 << _GCM_OVERHEAD
_OPT = 15  # bytes of EDNS, which some clients of HTTP/2 leave out when they work out their padding

_WINDOW_UPDATE, _ALERT = 13, 2  # bytes in a record
# Of HTTP/2's greeting, as records: the client's in one piece or in three, and the server's.
_LARGEST_PREFACE, _LARGEST_MAGIC, _LARGEST_PIECE, _LARGEST_SETTINGS = 176, 62, 126, 84
_SMALLEST_HEADERS, _SMALL_HEADERS = 37, 100  # as records, once they are compressed
_LARGEST_TICKET = 400

_TOGETHER_MS = 20.0  # within which a sender writes the headers and the body of one message
_HEADERS_VARY, _HEADERS_REPEAT = 28, 6  # bytes, as a date comes and goes, and between equal requests

# The least that headers add to a message in the same record: HTTP/1.1, then HTTP/2 or 3 at first and later.
_REQUEST_HEADERS, _RESPONSE_HEADERS = (105, 60, 30), (150, 60, 25)


class Side(NamedTuple):
    """How one end of a connection wraps its messages."""

    headers: int  # the usual size of a record that holds only headers; 0 if those are not seen
    bare: bool  # a message has a record to itself, so its length is known
    first: int  # bytes around the first message; if it is not bare, the fewest that there can be
    later: int  # and around each of the others
    overheads: int  # a bit for each number of bytes by which a bare, padded record may pass its blocks


@compiled
def is_padded(size: int, block: int, side: Side) -> bool:
    """Whether a record holds just a message that is padded to a multiple of `block`."""
    rest = np.uint32(size) % np.uint32(block)
    return bool(size > block and rest < 63 and side.overheads >> rest & 1)


@compiled
def record_overhead(sizes: Sizes) -> int:
    """The overhead of a TLS record if HTTP/2's control frames show it, or else 0."""
    tls13 = gcm = chacha = 0
    for i in range(len(sizes)):
        size = abs(sizes[i])
        if size > CONTROL_BYTES:
            continue
        # An empty frame under TLS 1.3 is as large as the alert that closes TLS 1.2.
        closes = size == _GCM_OVERHEAD + _ALERT and i + 2 >= len(sizes) and abs(sizes[-1]) == size
        tls13 += (size == RECORD_OVERHEAD + _FRAME and not closes) or size == RECORD_OVERHEAD + _WINDOW_UPDATE
        gcm += size == _GCM_OVERHEAD + _FRAME
        chacha += size == _CHACHA_OVERHEAD + _FRAME
    if tls13:
        return RECORD_OVERHEAD
    return _CHACHA_OVERHEAD if chacha else _GCM_OVERHEAD if gcm else 0


@compiled
def keep_messages(
    sizes: Sizes, times: Times, http2_overhead: int, kept: Sizes, kept_times: Times
) -> tuple[int, int]:
    """Copies all but control frames, ACKs, session tickets and HTTP/2's greeting.

    Returns the number copied, and how many of the client's came straight after headers too small to keep.
    """
    count = announced = sent = asked = tickets = previous = 0
    greeting, pieces = True, False
    for i in range(len(sizes)):
        size = sizes[i]
        sent += size > 0
        pieces = pieces or (sent == 1 and 0 < size <= _LARGEST_MAGIC)
        if size > CONTROL_BYTES:
            preface = (
                size <= _LARGEST_PREFACE if sent == 1 else pieces and sent <= 3 and size <= _LARGEST_PIECE
            )
            keep = not (http2_overhead and preface)
            announced += (
                asked > 0 and _could_be_headers(previous, http2_overhead) and not _apart(times, i - 1, i)
            )
            asked += keep
        elif size < -CONTROL_BYTES:
            ticket = greeting and tickets < 2 and _is_ticket(sizes, i)
            keep = not (ticket or (greeting and http2_overhead and -size <= _LARGEST_SETTINGS))
            greeting, tickets = not keep, tickets + ticket
        else:
            keep = False
        # Headers always have a body after them. A PING of the same size need not.
        announced -= 2 * (asked > 0 and size <= CONTROL_BYTES and _could_be_headers(previous, http2_overhead))
        if keep:
            kept[count], kept_times[count] = size, times[i]
            count += 1
        previous = size
    return count, announced


@compiled
def _could_be_headers(size: int, http2_overhead: int) -> bool:
    return _SMALLEST_HEADERS <= size <= CONTROL_BYTES and size - http2_overhead not in (
        _FRAME,
        _WINDOW_UPDATE,
    )


@compiled
def _is_ticket(sizes: Sizes, i: int) -> bool:
    """OpenSSL sends two session tickets, each a byte short of whole cipher blocks."""
    alike = 0
    for size in sizes[max(i - 2, 0) : i + 3]:
        alike += size % _CIPHER_BLOCK == 1 and abs(size - sizes[i]) <= _CIPHER_BLOCK
    return bool(alike >= 2 and sizes[i] % _CIPHER_BLOCK == 1 and -sizes[i] <= _LARGEST_TICKET)


@compiled
def _apart(times: Times, earlier: int, later: int) -> bool:
    return bool(times[later] - times[earlier] > _TOGETHER_MS)  # never, without times


@compiled
def _ends_burst(sizes: Sizes, times: Times, i: int) -> bool:
    """Whether the sender then stops. Headers are always followed by their body, so this is a message."""
    return i + 1 == len(sizes) or (sizes[i] > 0) != (sizes[i + 1] > 0) or _apart(times, i, i + 1)


@compiled
def _headers_size(sizes: Sizes, times: Times, side: int) -> int:
    """Headers travel apart if most bursts open with much the same size, and end with another."""
    bursts = split = first = usual = 0
    for i in range(len(sizes)):
        size = sizes[i] * side
        if size < 0:
            continue
        first = first or size
        if _ends_burst(sizes, times, i):
            bursts += 1
            if abs(size - first) > (_HEADERS_REPEAT // 2 if first < _SMALL_HEADERS else 2 * _HEADERS_REPEAT):
                # The first headers are not compressed, so the second set the size.
                split += bursts <= 2 or abs(first - usual) <= _HEADERS_VARY
                usual = first if bursts <= 2 else min(usual or first, first)
            first = 0
    if 10 * split < 7 * bursts:
        return 0
    # One large first request before several small ones is no pattern.
    alike = equal = records = 0
    for size in sizes:
        records += size * side > 0
        alike += size * side > 0 and abs(size * side - usual) <= _HEADERS_VARY
        equal += size * side > 0 and abs(size * side - usual) <= 2 * _HEADERS_REPEAT
    return usual if records <= 4 or (records <= 3 * alike and equal < records) else 0


@compiled
def _is_block_cipher(sizes: Sizes) -> bool:
    """CBC's records are a header and whole blocks, with or without a SHA-1 code after them."""
    rest = abs(sizes[0]) % _CIPHER_BLOCK if len(sizes) >= 4 else 0
    if rest not in (5, 9):
        return False
    others = changes = query = answer = 0
    for size in sizes:
        others += abs(size) % _CIPHER_BLOCK != rest
        changes += size not in (query, answer)
        query, answer = (size, answer) if size > 0 else (query, size)
    return others == 0 and changes > 2  # one query and one answer, repeated, fit by chance


@compiled
def side_of(
    sizes: Sizes, times: Times, side: int, http: bool, quic: bool, http2_overhead: int, announced: int
) -> Side:
    """`sizes` are those that `keep_messages` kept, and `http2_overhead` is what `record_overhead` gave."""
    overhead = _DATAGRAM_OVERHEAD if quic else http2_overhead or RECORD_OVERHEAD
    # A stream's offset and a passing ACK make a datagram's overhead vary.
    overheads = 0x3FFF << overhead - 6 if quic else 1 << http2_overhead if http2_overhead else _ANY_OVERHEAD
    if not quic and _is_block_cipher(sizes):
        return Side(0, False, _CBC_OVERHEAD, _CBC_OVERHEAD, 0)
    if not http:
        around = overhead + _LENGTH
        return Side(0, True, around + _QUIC_GREETING * quic, around, overheads << _LENGTH | overheads)
    headers = 0 if quic else _headers_size(sizes, times, side)
    messages = 0
    for size in sizes:
        messages += size * side > 0
    if headers or (not quic and announced and 10 * announced >= 6 * messages):
        frame = _FRAME * (http2_overhead > 0 or headers < _SMALL_HEADERS)
        # Without control frames, large headers may be HTTP/1.1's or those of a stack that hardly compresses.
        overheads = overheads << _FRAME | overheads * (http2_overhead == 0)
        overheads |= (overheads << _OPT) * (side == CLIENT and headers < _SMALL_HEADERS)
        return Side(headers, True, overhead + frame, overhead + frame, overheads)
    http1, first, later = _REQUEST_HEADERS if side == CLIENT else _RESPONSE_HEADERS
    if quic or http2_overhead:
        return Side(0, False, overhead + first, overhead + later, 0)
    return Side(0, False, overhead + http1, overhead + http1, 0)


@compiled
def drop_headers(sizes: Sizes, times: Times, client: Side, server: Side, http: bool) -> int:
    """Moves the records that hold messages to the front, and returns their number."""
    count = headers = 0
    opening = http
    for i in range(len(sizes)):
        size = abs(sizes[i])
        usual = client.headers if sizes[i] > 0 else server.headers
        opening = opening and (count == 0 or sizes[i] > 0)
        if _ends_burst(sizes, times, i):
            headers = 0
        elif opening and abs(size - sizes[i + 1]) > _HEADERS_REPEAT:
            continue  # settings, or headers that are not yet compressed
        elif usual and abs(size - (headers or usual)) <= (_HEADERS_REPEAT if headers else _HEADERS_VARY):
            headers = size
            continue
        else:
            headers = 0
        if count or sizes[i] > 0:  # what comes before the first query answers nothing
            sizes[count], times[count] = sizes[i], times[i]
            count += 1
    return count

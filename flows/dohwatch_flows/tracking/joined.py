"""Telling apart the QUIC datagrams that offload joined into one. All but the last have the same size."""

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import be32, u8
from dohwatch_flows.tracking.state import Side

MAX_DATAGRAM_BYTES = 1500  # anything longer may be several
MIN_JOINED_BYTES = 1000
MIN_SHORT_BYTES = 21
COMPARED_ID_BYTES = 4
# What QUIC libraries and the usual links allow.
USUAL_SIZES = (1200, 1232, 1250, 1252, 1280, 1350, 1357, 1452, 1472)
# The bits that must agree by more than chance, and what a likely size is worth of them.
ENOUGH_BITS, USUAL_SIZE_BITS, KNOWN_SIZE_BITS = 14, 11, 12
CERTAIN_BITS = 32


@compiled
def joined_size(side: Side, data: Bytes, at: int, end: int, id_bytes: int) -> int:
    """The size at which short headers recur from `at` to `end`, or else the whole length.

    They start with the same three bits and the same connection ID, which has at least `id_bytes` bytes.
    """
    found, most = end - at, ENOUGH_BITS - 1
    if side.datagram_bytes:
        bits = _agreeing_bits(data, at, end, side.datagram_bytes, id_bytes)
        if bits + KNOWN_SIZE_BITS > most:
            found, most = side.datagram_bytes, bits + KNOWN_SIZE_BITS
    for size in range(MIN_JOINED_BYTES, MAX_DATAGRAM_BYTES + 1):
        if most >= CERTAIN_BITS:
            break
        bits = _agreeing_bits(data, at, end, size, id_bytes)
        if bits and size in USUAL_SIZES:
            bits += USUAL_SIZE_BITS
        if bits > most:
            found, most = size, bits
    return found


@compiled
def common_bytes(one: int, other: int) -> int:
    """How many leading bytes two 32-bit numbers share."""
    count = 0
    while count < COMPARED_ID_BYTES and not (one ^ other) >> 24 - 8 * count & 0xFF:
        count += 1
    return count


@compiled
def _agreeing_bits(data: Bytes, at: int, end: int, size: int, id_bytes: int) -> int:
    """How much the starts of datagrams of this size have in common, or 0 if they cannot be short headers."""
    first_bits = identifier = others = 0
    for start in range(at + size, end, size):
        if start + MIN_SHORT_BYTES > end:
            return 0
        first_bits |= u8(data, start) ^ u8(data, at)
        identifier |= be32(data, start + 1) ^ be32(data, at + 1)
        others += 1
        if first_bits & 0x80 or identifier >> 32 - 8 * id_bytes:
            return 0
    # The fixed bit may be greased, and the spin bit random.
    return others * (1 + (not first_bits & 0x40) + (not first_bits & 0x20) + 8 * common_bytes(identifier, 0))

"""Takes QUIC's own traffic out of a flow, so that what is left compares with TLS records.

Connection ids add up to 20 bytes to every datagram, which makes one stack's ACK the size of another's query,
and a probe for the path's MTU looks like a large object.
"""

from dohwatch_common.native import compiled
from dohwatch_models.features.common import CONTROL_BYTES, Sizes

_USUAL_ACK, _LARGEST_ACK = 28, 60
_ACK_SPREAD = 12  # more ranges, or a small frame beside them
_FULL = 1200  # every path carries this much, so probes are larger
_MOST_PROBES = 5


@compiled
def _strip_side(sizes: Sizes, side: int) -> None:
    ack, full, previous, filled = _LARGEST_ACK, 0, 0, False
    for i in range(len(sizes)):
        size = sizes[i] * side
        if size > 0:
            ack, full = min(ack, size), full + (size >= _FULL)
            # An object fills datagrams of one size, whereas each probe tries another.
            filled, previous = filled | (size >= _FULL) & (size == previous), size
    probing = full <= _MOST_PROBES and not filled
    for i in range(len(sizes)):
        size = sizes[i] * side
        if size > 0:
            control = size <= ack + _ACK_SPREAD or (probing and size >= _FULL)
            sizes[i] = side * (_USUAL_ACK if control else max(size - ack + _USUAL_ACK, CONTROL_BYTES + 1))


@compiled
def strip(sizes: Sizes, stripped: Sizes) -> None:
    """Writes the sizes as they would be with the usual overhead. Probes become control records."""
    for i in range(len(sizes)):
        stripped[i] = sizes[i]
    for side in (1, -1):
        _strip_side(stripped, side)

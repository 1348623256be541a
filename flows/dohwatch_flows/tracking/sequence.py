"""TCP's sequence numbers, which wrap, and which a firewall may shift on their way through it."""

from dohwatch_common.native import compiled
from dohwatch_flows.tracking.state import Side

WINDOW_BYTES = 1 << 25  # sequence numbers further apart than this do not belong together


@compiled
def distance(sequence: int, origin: int) -> int:
    """`sequence - origin`, for numbers that wrap at 32 bits."""
    return ((sequence - origin + (1 << 31)) & 0xFFFFFFFF) - (1 << 31)


@compiled
def beyond(side: Side, number: int, origin: int) -> int:
    """How far a number in this side's stream lies past `origin`, on either side of a firewall."""
    plain = distance(number, origin)
    if not side.shift:
        return plain
    unshifted = distance(plain, side.shift)
    return unshifted if abs(unshifted) < abs(plain) else plain


@compiled
def unshifted_sequence(side: Side, sequence: int, length: int) -> int:
    """A segment's sequence number as the flow counts. Most segments follow the last one, or are its copy."""
    ahead = distance(sequence, side.sent)
    unshifted = distance(ahead, side.shift)
    nearer = min(abs(unshifted), abs(unshifted + length)) < min(abs(ahead), abs(ahead + length))
    return sequence - side.shift if nearer else sequence


@compiled
def acknowledges(acknowledged: int, side: Side, sequence: int) -> bool:
    """Whether an acknowledgment number, negative if there is none, covers this byte of the side's stream."""
    # One byte more may be a FIN.
    return acknowledged >= 0 and 1 < beyond(side, acknowledged, sequence) < WINDOW_BYTES

"""Walks ensembles of decision trees, without the mispredicted branches that slow the usual walk."""

import io
from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import Rows, Struct, compiled, kernel
from dohwatch_models import bitwise
from dohwatch_models.bitwise import ROWS, Block, Layout

LANES = 8  # trees walked in step, so that the CPU overlaps their loads
LEAST_SHARE = 1e-3  # a unanimous forest is not certain, and its logit must be finite
FEW_ROWS = 8  # fewer are quicker to walk one by one than as a block

Floats = NDArray[np.float32]


class Node(Struct):
    """A row goes to node `left` if its feature is at most `threshold`, else to the node after that.

    A leaf has an infinite threshold and is its own `left`.
    """

    left: Annotated[int, np.uint32]
    feature: Annotated[int, np.uint32]
    threshold: Annotated[float, np.float32]
    value: Annotated[float, np.float32]


class Trees(NamedTuple):
    nodes: NDArray[np.void]  # children come after their parents
    roots: NDArray[np.uint32]  # a multiple of `LANES`
    votes: bool  # the leaves add up to a probability, not to a logit

    def logits(self, features: Floats) -> Floats:
        """`features` holds no NaN."""
        return self.walker()(features)

    def walker(self) -> Callable[[Floats], Floats]:
        """`logits`, made ready for many calls. Later edits of the trees do not reach it."""
        walk = Walker([self])
        return lambda features: self._as_logits(walk(features)[0])

    def _as_logits(self, sums: Floats) -> Floats:
        if not self.votes:
            return sums
        shares = sums.clip(LEAST_SHARE, 1 - LEAST_SHARE)
        return np.asarray(np.log(shares / (1 - shares)), np.float32)

    def to_bytes(self) -> bytes:
        content = io.BytesIO()
        np.savez_compressed(content, **self._asdict())
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        with np.load(io.BytesIO(content)) as arrays:
            return cls(arrays["nodes"].astype(Node.dtype), arrays["roots"], bool(arrays["votes"]))


class _Forest(NamedTuple):
    nodes: Rows[Node]
    roots: NDArray[np.uint32]
    ensembles: NDArray[np.int64]  # that each tree belongs to
    layout: Layout


class Walker:
    """Sums the leaves of several ensembles on the same features. No row's sum depends on the other rows."""

    def __init__(self, ensembles: Sequence[Trees]) -> None:
        firsts = np.cumsum([0, *(len(own.nodes) for own in ensembles)], dtype=np.uint32)
        owners = np.repeat(range(len(ensembles)), [len(own.roots) for own in ensembles])
        nodes = np.concatenate([own.nodes for own in ensembles], dtype=Node.dtype)
        nodes["left"] += np.repeat(firsts[:-1], np.diff(firsts))
        roots = np.concatenate([own.roots for own in ensembles]) + firsts[owners]
        self._walk = _walk.bind(_Forest(nodes, roots, owners, bitwise.lay_out(nodes, roots)))
        self._count = len(ensembles)

    def __call__(self, features: Floats) -> Floats:
        """A row of sums for each ensemble. `features` holds no NaN."""
        rows, width = features.shape
        sums = np.zeros((self._count, rows + ROWS), np.float32)
        self._walk(features.ravel(), width, np.empty(rows, np.int64), np.empty(1, Block.dtype), sums.ravel())
        return sums[:, :rows]


@compiled
def _step(nodes: Rows[Node], row: Floats, at: int) -> int:
    node = nodes[at]
    return np.uint32(node.left + (row[node.feature] > node.threshold))  # type: ignore[return-value]


@compiled
def _add_lanes(nodes: Rows[Node], roots: NDArray[np.uint32], row: Floats, total: float) -> float:
    """Adds one row's leaves in `LANES` trees, in the order that `bitwise.add_four` does: to the same bits."""
    a, b, c, d, e, f, g, h = roots[0], roots[1], roots[2], roots[3], roots[4], roots[5], roots[6], roots[7]
    # Every step leads to a higher index, so the sum stands still only when all are at leaves.
    before, reached = -1, 0
    while reached > before:
        a, b, c, d = _step(nodes, row, a), _step(nodes, row, b), _step(nodes, row, c), _step(nodes, row, d)
        e, f, g, h = _step(nodes, row, e), _step(nodes, row, f), _step(nodes, row, g), _step(nodes, row, h)
        before, reached = reached, np.int64(a + b + c + d + e + f + g + h)  # type: ignore[assignment]
    total += (nodes[a].value + nodes[b].value) + (nodes[c].value + nodes[d].value)
    return total + ((nodes[e].value + nodes[f].value) + (nodes[g].value + nodes[h].value))  # type: ignore[no-any-return]


@compiled
def _repeats(bits: NDArray[np.int32], start: int, width: int) -> bool:
    for at in range(start, start + width):  # noqa: SIM110  numba has no generators
        if start == 0 or bits[at] != bits[at - width]:
            return False
    return True


@kernel
def _walk(
    forest: _Forest, features: Floats, width: int, starts: NDArray[np.int64], room: Rows[Block], sums: Floats
) -> int:
    """A row that repeats the one before it, as the windows of a stretch do, is not walked again."""
    bits, stride, distinct = features.view(np.int32), len(starts) + ROWS, 0
    for start in range(0, len(features), width):
        starts[distinct] = start
        distinct += not _repeats(bits, start, width)

    done = 0
    while len(forest.layout.trees) and distinct - done >= FEW_ROWS:
        count = min(distinct - done, ROWS)
        bitwise.answer_tests(forest.layout.rulers, bits, starts[done : done + count], room[0])
        for first in range(0, len(forest.roots), 4):
            at = forest.ensembles[first] * stride + done
            bitwise.add_four(forest.layout, first, room[0], sums[at : at + count + 7])
        done += count
    for first in range(0, len(forest.roots), LANES):
        own, roots = sums[forest.ensembles[first] * stride :], forest.roots[first:]
        for row in range(done, distinct):
            own[row] = _add_lanes(forest.nodes, roots, features[starts[row] : starts[row] + width], own[row])

    walked = distinct - 1
    for row in range(len(starts) - 1, -1, -1):
        walked -= starts[walked] > row * width
        for at in range(0, len(sums), stride):
            sums[at + row] = sums[at + walked]
    return 0

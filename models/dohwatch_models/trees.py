"""Walks an ensemble of decision trees, without the mispredicted branches that slow the usual walk."""

import io
from typing import Annotated, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.native import Rows, Struct, compiled, kernel

LANES = 8  # trees walked in step, so that the CPU overlaps their loads
LEAST_SHARE = 1e-3  # a unanimous forest is not certain, and its logit must be finite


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

    def logits(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """`features` holds no NaN."""
        sums = np.zeros(len(features), np.float32)
        _add_leaves(self.nodes, self.roots, features.ravel(), features.shape[1], sums)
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


@compiled
def _step(nodes: Rows[Node], row: NDArray[np.float32], at: int) -> int:
    node = nodes[at]
    return np.uint32(node.left + (row[node.feature] > node.threshold))  # type: ignore[return-value]


@kernel
def _add_leaves(
    nodes: Rows[Node],
    roots: NDArray[np.uint32],
    features: NDArray[np.float32],
    width: int,
    sums: NDArray[np.float32],
) -> int:
    for first in range(0, len(roots), LANES):
        for index in range(len(sums)):
            row = features[index * width : (index + 1) * width]
            a, b, c, d = roots[first], roots[first + 1], roots[first + 2], roots[first + 3]
            e, f, g, h = roots[first + 4], roots[first + 5], roots[first + 6], roots[first + 7]
            # Every step leads to a higher index, so the sum stands still only when all are at leaves.
            before, reached = -1, 0
            while reached > before:
                a, b, c, d = (
                    _step(nodes, row, a),
                    _step(nodes, row, b),
                    _step(nodes, row, c),
                    _step(nodes, row, d),
                )
                e, f, g, h = (
                    _step(nodes, row, e),
                    _step(nodes, row, f),
                    _step(nodes, row, g),
                    _step(nodes, row, h),
                )
                before, reached = reached, np.int64(a + b + c + d + e + f + g + h)  # type: ignore[assignment]
            sums[index] += (nodes[a].value + nodes[b].value) + (nodes[c].value + nodes[d].value)
            sums[index] += (nodes[e].value + nodes[f].value) + (nodes[g].value + nodes[h].value)
    return 0

"""Walks an ensemble of decision trees, without the mispredicted branches that slow the usual walk."""

import io
from collections.abc import Callable
from typing import Annotated, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.native import Rows, Struct, compiled, kernel

LANES = 8  # trees walked in step, so that the CPU overlaps their loads
LEAST_SHARE = 1e-3  # a unanimous forest is not certain, and its logit must be finite
FULL_DEPTH = 7
_LEAVES, _WIDEST = 1 << FULL_DEPTH, 256

Walker = Callable[[NDArray[np.float32]], NDArray[np.float32]]


class Node(Struct):
    """A row goes to node `left` if its feature is at most `threshold`, else to the node after that.

    A leaf has an infinite threshold and is its own `left`.
    """

    left: Annotated[int, np.uint32]
    feature: Annotated[int, np.uint32]
    threshold: Annotated[float, np.float32]
    value: Annotated[float, np.float32]


class _FullTree(Struct):
    """Filled out to `FULL_DEPTH`. Node n leads to 2n and 2n + 1: no pointer to load, no end to test."""

    features: Annotated[Rows[Annotated[int, np.uint8]], _LEAVES]
    thresholds: Annotated[Rows[Annotated[int, np.uint32]], _LEAVES]  # see `_ordered`
    leaves: Annotated[Rows[Annotated[float, np.float32]], _LEAVES]


class _WideRow(Struct):
    """As wide as a byte can index, which lets the compiler drop the bounds checks."""

    features: Annotated[Rows[Annotated[int, np.uint32]], _WIDEST]


class Trees(NamedTuple):
    nodes: NDArray[np.void]  # children come after their parents
    roots: NDArray[np.uint32]  # a multiple of `LANES`
    votes: bool  # the leaves add up to a probability, not to a logit

    def logits(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """`features` holds no NaN."""
        sums = np.zeros(len(features), np.float32)
        _add_leaves(self.nodes, self.roots, features.ravel(), features.shape[1], sums)
        return self._as_logits(sums)

    def walker(self) -> Walker:
        """What `logits` does, to the bit, and for shallow trees much faster. Later edits do not reach it."""
        at, levels = self.roots[:, None], [np.zeros((len(self.roots), 1), Node.dtype)]  # no node is number 0
        for _ in range(FULL_DEPTH):
            levels.append(self.nodes.take(at))
            left = levels[-1]["left"]
            at = np.stack([left, left + (left != at)], 2).reshape(len(at), -1)
        inner, leaves = np.concatenate(levels, 1), self.nodes.take(at)
        if (leaves["left"] != at).any() or inner["feature"].max() >= _WIDEST:
            return self.logits
        full = np.empty(len(at), _FullTree.dtype)
        full["features"], full["thresholds"] = inner["feature"], _ordered(inner["threshold"])
        full["leaves"] = leaves["value"]
        add, width = _add_full_leaves.bind(full), int(inner["feature"].max()) + 1

        def logits(features: NDArray[np.float32]) -> NDArray[np.float32]:
            sums, rows = np.zeros(len(features), np.float32), np.empty(len(features), _WideRow.dtype)
            rows["features"][:, :width] = _ordered(features[:, :width])
            add(rows, sums)
            return self._as_logits(sums)

        return logits

    def _as_logits(self, sums: NDArray[np.float32]) -> NDArray[np.float32]:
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


def _ordered(numbers: NDArray[np.float32]) -> NDArray[np.uint32]:
    """Unsigned integers in the same order, which compare in less time than floats."""
    bits = (numbers + np.float32(0)).view(np.int32)  # the sum makes 0 of -0
    return np.asarray(bits ^ (bits >> 31 | np.int32(-1 << 31))).view(np.uint32)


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


@compiled
def _full_step(tree: _FullTree, row: _WideRow, at: int) -> int:
    node = at & _LEAVES - 1  # changes nothing, but spares the bounds checks
    return 2 * at + (tree.thresholds[node] < row.features[tree.features[node]])


@compiled
def _leaf(tree: _FullTree, at: int) -> float:
    return tree.leaves[at & _LEAVES - 1]


@kernel
def _add_full_leaves(trees: Rows[_FullTree], rows: Rows[_WideRow], sums: NDArray[np.float32]) -> int:
    for first in range(0, len(trees), LANES):
        p, q, r, s = trees[first], trees[first + 1], trees[first + 2], trees[first + 3]
        t, u, v, w = trees[first + 4], trees[first + 5], trees[first + 6], trees[first + 7]
        for index in range(len(sums)):
            row = rows[index]
            a = b = c = d = e = f = g = h = 1
            for _ in range(FULL_DEPTH):
                a, b = _full_step(p, row, a), _full_step(q, row, b)
                c, d = _full_step(r, row, c), _full_step(s, row, d)
                e, f = _full_step(t, row, e), _full_step(u, row, f)
                g, h = _full_step(v, row, g), _full_step(w, row, h)
            sums[index] += (_leaf(p, a) + _leaf(q, b)) + (_leaf(r, c) + _leaf(s, d))
            sums[index] += (_leaf(t, e) + _leaf(u, f)) + (_leaf(v, g) + _leaf(w, h))
    return 0

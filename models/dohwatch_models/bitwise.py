"""Takes 64 rows through a shallow tree at once, each row as one bit of a word.

First every test that any tree makes is answered for all the rows. A node then costs an AND: the rows that
reach it and pass its test go right. It needs no vector instructions, so it is as fast on any CPU.
"""

from typing import Annotated, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import Rows, Struct, compiled

ROWS = 64
MAX_DEPTH = 8  # a path through a tree fits in a byte
_LEAVES = 1 << MAX_DEPTH
_FORKS = _LEAVES // 2
_RANK_BITS = 7
_RANKS = 1 << _RANK_BITS
_TESTS = 1 << 16
_NO_ROWS, _ALL_ROWS = cast(tuple[int, int], (np.uint64(0), np.uint64((1 << ROWS) - 1)))
# A sorted list as a search tree: place n leads to 2n and 2n + 1.
_SEARCH_ORDER = [
    0,
    *((2 * at + 1) * _RANKS >> level + 1 for level in range(_RANK_BITS) for at in range(1 << level)),
]

_Words = Rows[Annotated[int, np.uint64]]
_Test = Annotated[int, np.uint16]


class Ruler(Struct):
    """Thresholds that one feature is tested against. A value's rank is how many of them it exceeds."""

    feature: int
    thresholds: Annotated[Rows[Annotated[int, np.uint32]], _RANKS]  # as `_ordered`, in `_SEARCH_ORDER`


class _Fork(Struct):
    """The tests of a node and of its two children, each as `_RANKS` * ruler + the least rank that passes."""

    own: _Test
    left: _Test
    right: _Test


class FullTree(Struct):
    """Filled out to the depth of the deepest. The root is node 1, and node n leads to 2n and 2n + 1."""

    forks: Annotated[Rows[_Fork], _FORKS]
    leaves: Annotated[Rows[Annotated[float, np.float32]], _LEAVES]  # by path: a bit for each level


class _Bytes(Struct):
    """A byte for each row: that of row 8k + j is byte k of word j."""

    words: Annotated[_Words, 8]


class Block(Struct):
    """Room to work in. As large as its indices can be, which lets the compiler drop the bounds checks."""

    values: Annotated[Rows[Annotated[int, np.uint32]], ROWS]
    ranks: _Bytes
    paths: Annotated[Rows[_Bytes], 4]
    reached: Annotated[_Words, 4 * _FORKS]  # the rows that reach each node
    passed: Annotated[_Words, _TESTS]  # the rows that pass each test


class Layout(NamedTuple):
    rulers: Rows[Ruler]
    trees: Rows[FullTree]  # none if they do not fit
    depth: int


NO_LAYOUT = Layout(np.empty(0, Ruler.dtype), np.empty(0, FullTree.dtype), 0)


def lay_out(nodes: NDArray[np.void], roots: NDArray[np.uint32]) -> Layout:
    """A leaf that is not at the bottom stands for all the nodes below it."""
    at = roots[:, None]
    levels = [at]  # no node is number 0
    while ((left := nodes["left"][at]) != at).any() or len(levels) == 1:
        if len(levels) > MAX_DEPTH:
            return NO_LAYOUT
        levels.append(at)
        at = np.stack([left, left + (left != at)], 2).reshape(len(at), -1)

    thresholds = _ordered((nodes["threshold"] + np.float32(0)).view(np.int32))  # the sum makes 0 of -0
    tests, test_of = np.unique(nodes["feature"].astype(np.int64) << 32 | thresholds, return_inverse=True)
    feature = tests >> 32
    # A feature with more thresholds than a ruler holds gets several rulers.
    rank = (np.arange(len(tests)) - feature.searchsorted(feature)) % (_RANKS - 1) + 1
    ruler = np.cumsum(rank == 1) - 1
    if ruler[-1] >= _TESTS // _RANKS:
        return NO_LAYOUT
    ascending = np.full((ruler[-1] + 1, _RANKS), np.iinfo(np.uint32).max)
    ascending[ruler, rank] = tests.astype(np.uint32)
    rulers, trees = np.empty(len(ascending), Ruler.dtype), np.zeros(len(roots), FullTree.dtype)
    rulers["feature"], rulers["thresholds"] = feature[rank == 1], ascending[:, _SEARCH_ORDER]
    made = np.zeros((len(roots), _LEAVES), np.uint16)
    made[:, : at.shape[1]] = (_RANKS * ruler + rank)[test_of[np.hstack(levels)]]
    forks = trees["forks"]
    forks["own"], forks["left"], forks["right"] = made[:, :_FORKS], made[:, ::2], made[:, 1::2]
    trees["leaves"][:, : at.shape[1]] = nodes["value"][at]
    return Layout(rulers, trees, len(levels) - 1)


@compiled
def _ordered(bits: NDArray[np.int32]) -> Any:
    """From the bits of floats, or of one, unsigned integers in the same order, which compare in less time."""
    return np.uint32(bits ^ (bits >> 31 | -1 << 31))


@compiled
def _swap(of: _Bytes, apart: int, mask: int) -> None:
    for low in range(8):
        if not low & apart:
            differing = (of.words[low] >> apart ^ of.words[low + apart]) & mask
            of.words[low] ^= differing << apart
            of.words[low + apart] ^= differing


@compiled
def _transpose(of: _Bytes) -> None:
    """Turns a byte for each row into a word for each of their bits, or back."""
    _swap(of, 4, 0x0F0F0F0F0F0F0F0F)
    _swap(of, 2, 0x3333333333333333)
    _swap(of, 1, 0x5555555555555555)


@compiled
def _search(ruler: Ruler, value: int, at: int) -> int:
    return 2 * at + (ruler.thresholds[at] < value)


@compiled
def _rank(ruler: Ruler, count: int, block: Block) -> None:
    """Four searches in step, so that the CPU overlaps their loads."""
    values, words = block.values, block.ranks.words
    for word in range(8):
        words[word] = 0
    for four in range((count + 3) // 4):
        row = 4 * four & ROWS - 1
        a = b = c = d = 1
        for _ in range(_RANK_BITS):
            a, b = _search(ruler, values[row], a), _search(ruler, values[row + 1], b)
            c, d = _search(ruler, values[row + 2], c), _search(ruler, values[row + 3], d)
        for lane, rank in enumerate((a, b, c, d)):
            words[(row & 7) + lane] |= rank << (row & ~7)


@compiled
def answer_tests(
    rulers: Rows[Ruler], bits: NDArray[np.int32], starts: NDArray[np.int64], block: Block
) -> None:
    """For up to `ROWS` rows, whose features begin at `starts` in `bits`."""
    for number in range(len(rulers)):
        ruler, first = rulers[number], number * _RANKS & _TESTS - 1
        feature = ruler.feature
        for row in range(min(len(starts), ROWS)):
            block.values[row] = _ordered(bits[np.uint64(starts[row] + feature)])
        _rank(ruler, len(starts), block)
        _transpose(block.ranks)
        # The rows whose rank is at least n, judged by one more of its bits in each round.
        block.passed[first] = _ALL_ROWS
        for bit in range(_RANK_BITS):
            with_bit = block.ranks.words[bit]
            for least in range(first, first + (1 << bit)):
                block.passed[least + (1 << bit)] = block.passed[least] & with_bit
                block.passed[least] |= with_bit


@compiled
def _two_levels(tree: FullTree, first: int, last: bool, block: Block) -> tuple[int, int]:
    """The rows that go right at the level that begins with node `first`, and at the next."""
    reached, passed, upper, lower = block.reached, block.passed, _NO_ROWS, _NO_ROWS
    for number in range(first, 2 * first):
        node = number & _FORKS - 1  # changes nothing, but spares the bounds checks
        fork = tree.forks[node]
        right = reached[node] & passed[fork.own]
        left = reached[node] ^ right
        left_right, right_right = left & passed[fork.left], right & passed[fork.right]
        upper, lower = upper | right, lower | left_right | right_right
        if not last:
            reached[4 * node], reached[4 * node + 1] = left ^ left_right, left_right
            reached[4 * node + 2], reached[4 * node + 3] = right ^ right_right, right_right
    return upper, lower


@compiled
def _descend(tree: FullTree, depth: int, block: Block, paths: _Bytes) -> None:
    words, right = paths.words, block.passed[tree.forks[1].own]
    for bit in range(MAX_DEPTH):
        words[bit] = 0
    block.reached[1], block.reached[2], block.reached[3] = _ALL_ROWS, ~right, right
    words[depth - 1] = right  # so an odd depth leaves pairs of levels too
    for level in range(depth % 2, depth, 2):
        bit = depth - 1 - level
        words[bit], words[bit - 1] = _two_levels(tree, 1 << level, bit == 1, block)
    _transpose(paths)


@compiled
def _leaf(tree: FullTree, paths: _Bytes, row: int) -> float:
    return tree.leaves[paths.words[row & 7] >> (row & ROWS - 8) & 0xFF]


@compiled
def add_four(layout: Layout, first: int, block: Block, sums: NDArray[np.float32]) -> None:
    """Adds the leaves that the block's rows reach in four trees. `sums` has a multiple of 8 places."""
    trees, paths = layout.trees, block.paths
    for lane in range(4):
        _descend(trees[first + lane], layout.depth, block, paths[lane])
    a, b, c, d = trees[first], trees[first + 1], trees[first + 2], trees[first + 3]
    for eight in range(len(sums) // 8):
        for lane in range(8):
            row = 8 * (eight & 7) + lane
            sums[row] += (_leaf(a, paths[0], row) + _leaf(b, paths[1], row)) + (
                _leaf(c, paths[2], row) + _leaf(d, paths[3], row)
            )

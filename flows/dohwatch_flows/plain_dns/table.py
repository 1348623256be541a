"""Hash tables of a fixed size, which give up their least useful row when they are full."""

from typing import NamedTuple

import numpy as np

from dohwatch_common.native import CACHE_LINE_BYTES, Int32, Rows, Struct, compiled, new, prefetch, rows

ABSENT = -1
PROBES = 16
FNV_PRIME = 0x100000001B3  # for hashing text a byte at a time


class Slot(Struct):
    key: int  # a 64-bit hash, or 0 while the slot is free
    row: Int32
    keep_until_s: Int32  # the earliest is given up first


SLOTS_PER_CACHE_LINE = CACHE_LINE_BYTES // Slot.dtype.itemsize


class Usage(Struct):
    rows: int
    lost: int  # rows given up before their time


class Table(NamedTuple):
    """The index of an array of rows. They are handed out in order, so unused ones take no memory."""

    slots: Rows[Slot]
    usage: Usage


def new_table(size: int) -> Table:
    """The size must be a power of two."""
    return Table(rows(Slot, size), new(Usage))


@compiled
def find_slot(table: Table, key: int) -> int:
    """The key's slot, or else the one that it would take."""
    slots = table.slots
    mask = len(slots) - 1
    chosen, earliest_s = 0, 1 << 31
    for step in range(PROBES):
        index = (key >> 1) + step & mask
        slot = slots[index]
        if slot.key == key | 1 or slot.key == 0:
            return index
        if slot.keep_until_s < earliest_s:
            chosen, earliest_s = index, slot.keep_until_s
    return chosen


@compiled
def prefetch_slots(table: Table, key: int) -> None:
    for step in range(0, PROBES, SLOTS_PER_CACHE_LINE):
        prefetch(table.slots, (key >> 1) + step & len(table.slots) - 1)


@compiled
def find_row(table: Table, key: int) -> int:
    slot = table.slots[find_slot(table, key)]
    return np.int64(slot.row) if slot.key == key | 1 else ABSENT  # type: ignore[return-value]


@compiled
def claim_row(table: Table, key: int, now_s: int, keep_s: int) -> tuple[int, bool]:
    """The key's row, and whether it is new to the key, in which case the caller must reset it."""
    slot = table.slots[find_slot(table, key)]
    is_new = slot.key != key | 1
    if slot.key == 0:
        slot.row = table.usage.rows
        table.usage.rows += 1
    elif is_new and slot.keep_until_s > now_s:
        table.usage.lost += 1
    slot.key = key | 1
    slot.keep_until_s = now_s + keep_s if is_new else max(slot.keep_until_s, now_s + keep_s)
    return np.int64(slot.row), is_new  # type: ignore[return-value]


@compiled
def has_seen(seen: Rows[Int32], key: int) -> bool:
    return seen[key & len(seen) - 1] == key >> 32 | 1


@compiled
def first_sight(seen: Rows[Int32], key: int) -> bool:
    """Add the key to a set that forgets old keys as new ones come, and return whether it was missing."""
    missing = not has_seen(seen, key)
    seen[key & len(seen) - 1] = key >> 32 | 1
    return missing

"""Reads the TPACKET_V3 rings of several interfaces in place, as one stream in the order of time."""

import ctypes
import mmap
import os
import socket
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import CACHE_LINE_BYTES, Bytes, Rows, compiled, kernel, prefetch, prepare
from dohwatch_common.native.octets import copy, fill, le16, le32, u8
from dohwatch_flows.live import translation
from dohwatch_flows.live.sockets import BLOCK_BYTES, RETIRE_MS, VLAN_TAG_BYTES
from dohwatch_flows.live.translation import (
    COOKED_BYTES,
    COOKED_DEVICE_TYPE,
    COOKED_INTERFACE,
    COOKED_PACKET_TYPE,
)
from dohwatch_flows.packets import PACKET, SECOND_US, Link, Packet

# How long a packet may wait in a block that the kernel is still filling.
HANDOVER_US = 3 * RETIRE_MS * 1000
_BLOCKS_A_TURN = 16  # few enough that the kernel soon has them back
_MOST_PACKETS = BLOCK_BYTES // 64
_FETCH_AHEAD_BYTES = 4096  # only a packet says where the next begins, so each would be a wait for memory

# Offsets in `tpacket_block_desc`, and in `tpacket3_hdr` with the `sockaddr_ll` that follows it.
_BLOCK_STATUS, _BLOCK_PACKETS, _BLOCK_FIRST = 8, 12, 16
_SECONDS, _NANOSECONDS, _CAPTURED, _LENGTH, _STATUS, _START = 4, 8, 12, 16, 20, 24
_VLAN_ID, _VLAN_TYPE, _PROTOCOL, _INTERFACE, _DEVICE_TYPE, _PACKET_TYPE = 32, 36, 50, 52, 56, 58
_KERNELS, _OURS, _VLAN_VALID = 0, 1, 1 << 4
_ADDRESSES_BYTES = 12
_MAP_FIXED = 0x10


@compiled
def _restore_tag(memory: Bytes, header: int, start: int) -> None:
    copy(memory, start, memory, start + VLAN_TAG_BYTES, _ADDRESSES_BYTES)
    tag = start + _ADDRESSES_BYTES
    memory[tag], memory[tag + 1] = u8(memory, header + _VLAN_TYPE + 1), u8(memory, header + _VLAN_TYPE)
    memory[tag + 2], memory[tag + 3] = u8(memory, header + _VLAN_ID + 1), u8(memory, header + _VLAN_ID)


@compiled
def _write_cooked_header(memory: Bytes, header: int, start: int) -> None:
    """The kernel leaves this room as it was, so it holds bytes of the ring's earlier packets."""
    fill(memory, start, COOKED_BYTES, 0)
    copy(memory, start, memory, header + _PROTOCOL, 2)
    device = start + COOKED_DEVICE_TYPE
    memory[device] = u8(memory, header + _DEVICE_TYPE + 1)
    memory[device + 1] = u8(memory, header + _DEVICE_TYPE)
    for byte in range(4):
        memory[start + COOKED_INTERFACE + byte] = u8(memory, header + _INTERFACE + 3 - byte)
    memory[start + COOKED_PACKET_TYPE] = u8(memory, header + _PACKET_TYPE)


@kernel
def _index_block(memory: Bytes, block: int, ethernet: int, packets: Rows[Packet]) -> int:
    """List a block's packets, made up as tcpdump would write them. Returns how many there are."""
    header, count = block + le32(memory, block + _BLOCK_FIRST), le32(memory, block + _BLOCK_PACKETS)
    fetched = header
    for row in range(count):
        fetched = max(fetched, header)
        while fetched < header + _FETCH_AHEAD_BYTES:
            prefetch(memory, fetched)
            fetched += CACHE_LINE_BYTES
        packet = packets[row]
        start, added = header + le16(memory, header + _START), 0
        packet.link = Link.ETHERNET.value if ethernet else Link.LINUX_COOKED_V2.value
        if not ethernet:
            added = COOKED_BYTES
            _write_cooked_header(memory, header, start - added)
        elif le32(memory, header + _STATUS) & _VLAN_VALID:
            added = VLAN_TAG_BYTES
            _restore_tag(memory, header, start - added)
        packet.start = start - added
        packet.captured = le32(memory, header + _CAPTURED) + added
        packet.length = le32(memory, header + _LENGTH) + added
        packet.ts_us = (
            le32(memory, header + _SECONDS) * SECOND_US + le32(memory, header + _NANOSECONDS) // 1000
        )
        header += le32(memory, header)
    return count


def prepare_kernels() -> None:
    prepare(_index_block, translation)


class _Ring:
    def __init__(self, memory: Bytes, start: int, size: int, ethernet: bool) -> None:
        self._memory, self._start, self._ethernet = memory, start, ethernet
        self._statuses = memory[start + _BLOCK_STATUS : start + size].view(np.uint32)[:: BLOCK_BYTES // 4]
        self._scratch = np.empty(_BLOCKS_A_TURN * _MOST_PACKETS, PACKET)
        self._filter = None if ethernet else translation.TranslationFilter()
        self._oldest = 0
        self._held: deque[int] = deque()  # how many packets each block has, from that one on
        self._unread = self._scratch[:0]  # the last of those packets
        self._taken = 0  # and how many come before them
        self._newest_us = 0

    @property
    def behind(self) -> bool:
        """Whether a block is ready that has not been taken on."""
        held, blocks = len(self._held), len(self._statuses)
        return held < blocks and bool(self._statuses[(self._oldest + held) % blocks] & _OURS)

    def collect(self, now_us: int) -> int:
        """Take on the blocks that are ready. Returns the time up to which no more packets will come."""
        parts, used = list[NDArray[np.void]](), 0
        while len(parts) < _BLOCKS_A_TURN and self.behind:
            block = (self._oldest + len(self._held)) % len(self._statuses)
            room = self._scratch[used:]
            packets = room[
                : _index_block(self._memory, self._start + block * BLOCK_BYTES, self._ethernet, room)
            ]
            used += len(packets)
            parts.append(self._filter.originals(self._memory, packets) if self._filter else packets)
            self._held.append(len(parts[-1]))
        if used:
            self._newest_us = int(self._scratch["ts_us"][:used].max())
            self._unread = _joined([self._unread, *parts])
        return self._newest_us if self.behind else max(self._newest_us, now_us - HANDOVER_US)

    def take(self, until_us: int, now_us: int) -> NDArray[np.void]:
        packets, times = self._unread, self._unread["ts_us"]
        # A packet from the future means that the clock was set back, and must not hold up the ring.
        later = (times > until_us) & (times <= now_us + SECOND_US)
        due = int(later.argmax()) if later.any() else len(packets)
        self._unread, self._taken = packets[due:], self._taken + due
        return packets[:due]

    def release(self) -> None:
        while self._held and self._held[0] <= self._taken:
            self._taken -= self._held.popleft()
            self._statuses[self._oldest] = _KERNELS
            self._oldest = (self._oldest + 1) % len(self._statuses)


def _joined(parts: list[NDArray[np.void]]) -> NDArray[np.void]:
    """NumPy would copy them field by field."""
    return np.frombuffer(bytearray().join(part.view(np.uint8).data for part in parts), PACKET)


class Rings:
    """The rings lie side by side in `memory`, so that one list of packets can point into all of them."""

    def __init__(self, count: int, ring_bytes: int) -> None:
        prepare_kernels()
        self.memory: Bytes = np.frombuffer(mmap.mmap(-1, count * ring_bytes, mmap.MAP_PRIVATE), np.uint8)
        self.until_us = 0  # every packet up to this time has been handed out
        self._ring_bytes = ring_bytes
        self._rings: dict[int, _Ring] = {}

    @property
    def behind(self) -> bool:
        return any(ring.behind for ring in self._rings.values())

    def place(self, number: int, sock: socket.socket) -> None:
        """Read this socket's ring, in place of any other of that number. The socket may then be closed."""
        start = number * self._ring_bytes
        map_at = ctypes.CDLL(None, use_errno=True).mmap
        map_at.restype = ctypes.c_ssize_t
        where = ctypes.c_void_p(self.memory.ctypes.data + start), ctypes.c_size_t(self._ring_bytes)
        how = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
        if map_at(*where, *how, sock.fileno(), ctypes.c_long(0)) == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self._rings[number] = _Ring(self.memory, start, self._ring_bytes, sock.type == socket.SOCK_RAW)

    @contextmanager
    def packets(self, now: float) -> Iterator[NDArray[np.void]]:
        """The next packets, which stay in `memory` until the block ends.

        One interface's packets wait for the others', or the two halves of a tap would be out of step.
        """
        now_us, rings = int(now * SECOND_US), self._rings.values()
        self.until_us = min([now_us, *(ring.collect(now_us) for ring in rings)])
        packets = _joined([ring.take(self.until_us, now_us) for ring in rings])
        yield packets[packets["ts_us"].argsort(kind="stable")] if len(rings) > 1 else packets
        for ring in rings:
            ring.release()

"""Piecing a ClientHello together from the frames of QUIC Initials, which may split and shuffle it."""

from typing import NamedTuple

import numpy as np

from dohwatch_common.native import Bytes, compiled, kernel
from dohwatch_common.native.octets import be16, be64, copy, fill, find, u8
from dohwatch_flows.tracking.hello import NAMES_BYTES, write_names
from dohwatch_flows.tracking.state import HELLO_BYTES

PADDING, PING = 0, 1
ACK_FRAMES = (2, 3)
CRYPTO_FRAMES = (6, 8)  # the second is Google's
MAX_PAYLOAD_BYTES = 2 * HELLO_BYTES  # of all a connection's Initials
LENGTH_BYTES = 2


class _Scratch(NamedTuple):
    payloads: Bytes  # each after its length
    hello: Bytes
    present: Bytes  # 1 for each byte of the hello that has come
    names: Bytes


class HelloReader:
    """Its buffers are bound to the kernel once, since passing an array costs more than reading a hello."""

    def __init__(self) -> None:
        sizes = MAX_PAYLOAD_BYTES, HELLO_BYTES, HELLO_BYTES, NAMES_BYTES
        scratch = _Scratch(*(np.zeros(size, np.uint8) for size in sizes))
        self._gather = gather.bind(scratch)
        self._payloads, self._hello, _, self._names = (array.data for array in scratch)

    def read(self, payloads: bytes) -> tuple[bytes, bytes]:
        """The hello as far as it is unbroken, and its names as `write_names` packs them."""
        self._payloads[: len(payloads)] = payloads
        hello, names = self._hello[: self._gather(len(payloads))], self._names
        alpn_at = 1 + names[0]
        return hello.tobytes(), names[: alpn_at + 2 + names[alpn_at]].tobytes()


def with_payload(payloads: bytes, frames: bytes) -> bytes:
    """Add one more Initial's frames, as far as there is room."""
    kept = frames[: max(MAX_PAYLOAD_BYTES - LENGTH_BYTES - len(payloads), 0)]
    return payloads + len(kept).to_bytes(LENGTH_BYTES) + kept if kept else payloads


@kernel
def gather(scratch: _Scratch, size: int) -> int:
    fill(scratch.present, 0, HELLO_BYTES, 0)
    at = 0
    while at < size:
        end = at + LENGTH_BYTES + be16(scratch.payloads, at)
        _add_frames(scratch, at + LENGTH_BYTES, end)
        at = end
    unbroken = find(scratch.present, 0, 0, HELLO_BYTES)
    write_names(scratch.hello, unbroken, scratch.names)
    return unbroken


@compiled
def _add_frames(scratch: _Scratch, at: int, end: int) -> None:
    data = scratch.payloads
    while at < end:
        kind = u8(data, at)
        at += 1
        if kind in CRYPTO_FRAMES:
            start, at = _varint(data, at, end)
            size, at = _varint(data, at, end)
            count = min(size, end - at)
            if count > 0 and start + count <= HELLO_BYTES:
                copy(scratch.hello, start, data, at, count)
                fill(scratch.present, start, count, 1)
            at += size
        elif kind in ACK_FRAMES:
            at = _varint(data, _varint(data, at, end)[1], end)[1]
            ranges, at = _varint(data, at, end)
            for _ in range(1 + 2 * min(ranges, max(end - at, 0)) + 3 * (kind & 1)):
                at = _varint(data, at, end)[1]
        elif kind == PADDING:
            while at + 8 <= end and be64(data, at) == PADDING:
                at += 8
        elif kind != PING:
            return


@compiled
def _varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The number at `at`, and where it ends. One that runs past the end is 0, and uses up all."""
    if at >= end or at + (1 << (u8(data, at) >> 6)) > end:
        return 0, end
    number, after = u8(data, at) & 0x3F, at + (1 << (u8(data, at) >> 6))
    for index in range(at + 1, after):
        number = number << 8 | u8(data, index)
    return number, after

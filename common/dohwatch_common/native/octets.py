"""Reading and moving bytes in compiled code. Every access is checked against its array."""

import numpy as np

from dohwatch_common.native import Bytes, compiled, from_libc


@from_libc
def memmove(target: int, source: int, count: int) -> int:
    raise NotImplementedError


@from_libc
def memchr(start: int, byte: int, count: int) -> int:
    raise NotImplementedError


@from_libc
def memset(target: int, byte: int, count: int) -> int:
    raise NotImplementedError


@compiled
def u8(data: Bytes, at: int) -> int:
    # Unsigned, so that a negative index fails the check and does not count from the end. The result is
    # signed, since numba makes a float of any sum of signed and unsigned 64-bit numbers.
    return np.int64(data[np.uint64(at)])  # type: ignore[return-value]


@compiled
def be16(data: Bytes, at: int) -> int:
    return u8(data, at + 1) | u8(data, at) << 8


@compiled
def be32(data: Bytes, at: int) -> int:
    return be16(data, at + 2) | be16(data, at) << 16


@compiled
def be64(data: Bytes, at: int) -> int:
    return be32(data, at + 4) | be32(data, at) << 32


@compiled
def le16(data: Bytes, at: int) -> int:
    return u8(data, at + 1) << 8 | u8(data, at)


@compiled
def le32(data: Bytes, at: int) -> int:
    return le16(data, at + 2) << 16 | le16(data, at)


@compiled
def _address(data: Bytes, at: int, count: int) -> int:
    if at < 0 or count < 0 or at + count > len(data):
        raise IndexError
    return np.int64(data.ctypes.data) + at  # type: ignore[return-value]


@compiled
def copy(target: Bytes, at: int, source: Bytes, start: int, count: int) -> None:
    memmove(_address(target, at, count), _address(source, start, count), count)


@compiled
def fill(target: Bytes, at: int, count: int, byte: int) -> None:
    memset(_address(target, at, count), byte, count)


@compiled
def find(data: Bytes, byte: int, start: int, end: int) -> int:
    """Where the byte first occurs in `data[start:end]`, or `end`."""
    if start >= end:
        return end
    address = _address(data, start, end - start)
    found = memchr(address, byte, end - start)
    return start + found - address if found else end


@compiled
def mix(digest: int, value: int) -> int:
    """Fold a value into a 64-bit hash."""
    digest = (digest ^ value) * 0x2545F4914F6CDD1D
    return digest ^ (digest >> 32 & 0xFFFFFFFF)

"""gzip through zlib-ng, which is much faster than Python's zlib.

Its own file reader drops what it has decompressed when it meets the end of a file that was cut short.
"""

import io
from collections.abc import Iterator

from zlib_ng import zlib_ng

_WITH_GZIP_HEADER = 16 + zlib_ng.MAX_WBITS
_READ_BYTES, _PIECE_BYTES = 1 << 16, 1 << 18


class Gunzipped:
    def __init__(self, stream: io.RawIOBase) -> None:
        self._pieces = _pieces(stream)
        self._unread = memoryview(b"")
        self._told = 0

    def readinto1(self, buffer: memoryview) -> int:
        unread = self._unread or memoryview(next(self._pieces, b""))
        count = min(len(unread), len(buffer))
        buffer[:count], self._unread = unread[:count], unread[count:]
        self._told += count
        return count

    def tell(self) -> int:
        return self._told


def _pieces(stream: io.RawIOBase) -> Iterator[bytes]:
    """Through all members, and the zeros that may pad them."""
    member = None
    while data := stream.read(_READ_BYTES):
        while member or (data := data.lstrip(b"\0")):
            member = member or zlib_ng.decompressobj(_WITH_GZIP_HEADER)
            if piece := member.decompress(data, _PIECE_BYTES):
                yield piece
            if member.eof:
                data, member = member.unused_data, None
            elif not (data := member.unconsumed_tail) and not piece:
                break
    if member:
        raise EOFError("the compressed data ends early")

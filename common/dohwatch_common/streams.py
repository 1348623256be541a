"""Opening a file, pipe or file object, and undoing its compression."""

import importlib
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from dohwatch_common.errors import InputError

Named = str | os.PathLike[str]
Source = Named | IO[bytes]
Progress = Callable[[int], object]

STANDARD_INPUT = "-"
UNNAMED = "the capture"  # what messages call a file object
MAGIC_BYTES = 4
GZIP_MAGIC = b"\x1f\x8b"
# Modules whose `open` reads through any number of joined streams.
STANDARD_CODECS = {b"BZh": "bz2", b"\xfd7zX": "lzma", b"\x04\x22\x4d\x18": "lz4.frame"}
ZSTD_MAGICS = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")  # pzstd opens with a skippable frame
COMPRESSION_MAGICS = (GZIP_MAGIC, *STANDARD_CODECS, *ZSTD_MAGICS)


class BrokenStream(Exception):
    """The bytes so far were good, and no more can be had."""


def name_of(source: Source) -> str:
    """The source as messages name it: on one line, with no control characters."""
    if not isinstance(source, str | os.PathLike):
        return UNNAMED
    name = "standard input" if source == STANDARD_INPUT else os.fspath(source)
    return name if name.isprintable() else ascii(name)


@contextmanager
def opened(source: Source, progress: Progress | None) -> Iterator[Callable[[memoryview], int]]:
    """A function that reads the next uncompressed bytes into a buffer, and returns 0 at the end."""
    with ExitStack() as stack:
        if source == STANDARD_INPUT:
            source = sys.stdin.buffer
        elif isinstance(source, str | os.PathLike):
            try:
                source = stack.enter_context(Path(source).open("rb"))
            except OSError as error:
                raise InputError(f"{name_of(source)}: {error.strerror}") from None
        raw = _Sniffed(source, progress)
        stream = _decompressed(raw)

        def read_into(buffer: memoryview) -> int:
            try:
                count = int(stream.readinto1(buffer))
            except Exception as error:  # each codec has errors of its own
                raise BrokenStream(str(error)) from error
            if not count and stream is not raw and not stream.tell():
                raise BrokenStream("nothing in it can be decompressed")
            return count

        yield read_into


class _Sniffed(io.RawIOBase):
    """A stream whose first bytes are known before they are read, as a pipe cannot be rewound."""

    def __init__(self, stream: Any, progress: Progress | None) -> None:
        # Bytes left in the stream's own buffer would make `readinto1` wait on a pipe for more.
        read, self._unread = getattr(stream, "read1", stream.read), b""
        while len(self._unread) < MAGIC_BYTES and (more := read(MAGIC_BYTES - len(self._unread))):
            self._unread += more
        self.magic = self._unread
        self._read_into = getattr(stream, "readinto1", None) or stream.readinto
        self._progress = progress

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := min(len(self._unread), len(buffer)):
            buffer[:count], self._unread = self._unread[:count], self._unread[count:]
        else:
            count = self._read_into(buffer)
        if self._progress:
            self._progress(count)
        return count

    readinto1 = readinto


def _decompressed(stream: _Sniffed) -> Any:
    if stream.magic in ZSTD_MAGICS:
        import zstandard

        return zstandard.ZstdDecompressor().stream_reader(io.BufferedReader(stream), read_across_frames=True)
    if stream.magic.startswith(GZIP_MAGIC):
        from dohwatch_common.gunzip import Gunzipped

        return Gunzipped(stream)
    for magic, codec in STANDARD_CODECS.items():
        if stream.magic.startswith(magic):
            return importlib.import_module(codec).open(io.BufferedReader(stream))
    return stream

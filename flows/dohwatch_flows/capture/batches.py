"""Several captures as pcapng files of a bounded size, which give the meter what the captures give it."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple

from dohwatch_common.streams import Named
from dohwatch_flows.capture import formats
from dohwatch_flows.capture.joined import _pieces
from dohwatch_flows.capture.series import Series


class Part(NamedTuple):
    """The pcapng blocks of a few thousand packets at most."""

    blocks: bytes
    unrelated: bool  # to the part before, so no flow goes on into this one


class Batcher:
    """`series` has the notices and the damage once the batches are used up."""

    def __init__(self) -> None:
        self.series = Series()
        self._head = b""  # the section and the interfaces so far, with which every file starts

    def batches(self, sources: Iterable[Named], max_bytes: int) -> Iterator[list[Part]]:
        """The parts of each file, and one file at least. A file ends where a capture ends, if it can."""
        batch: list[Part] = []
        size = boundaries = 0
        for part in self._parts(sources):
            batch.append(part)
            size, boundaries = size + len(part.blocks), boundaries + part.unrelated
            while len(batch) > 1 and (
                len(self._head) + size > max_bytes or boundaries > formats.MAX_BOUNDARIES
            ):
                done, batch = split(batch, len(batch) - 1)
                size -= sum(len(each.blocks) for each in done)
                boundaries -= sum(each.unrelated for each in done)
                yield done
        yield batch

    def write(self, batch: Sequence[Part], file: IO[bytes]) -> None:
        file.write(self._head)
        file.writelines(part.blocks for part in batch)

    def _parts(self, sources: Iterable[Named]) -> Iterator[Part]:
        for piece in _pieces(self.series, sources, None):
            at, boundary = 0, b""
            while at < len(piece):
                kind, size = struct.unpack_from("<II", piece, at)
                if kind == formats.PACKET_BLOCK:
                    yield Part(boundary + piece[at:], bool(boundary))
                    break
                if kind == formats.BOUNDARY_BLOCK:
                    boundary = piece[at : at + size]
                else:
                    self._head += piece[at : at + size]
                at += size


def split(batch: list[Part], near: int) -> tuple[list[Part], list[Part]]:
    """Where an unrelated capture begins nearest to the index `near`, or at that index if none does."""
    starts = (at for at, part in enumerate(batch) if at and part.unrelated)
    at = min(starts, key=lambda start: abs(start - near), default=near)
    return batch[:at], batch[at:]

"""A text file or pipe as numbered lines, and the list format: one item a line."""

import codecs
import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, compress, islice, starmap
from pathlib import Path

from dohwatch_common.errors import InputError
from dohwatch_common.streams import STANDARD_INPUT, BrokenStream, Named, Progress, name_of, opened

MAX_LINE = 4 << 20  # characters; the longest valid flow fits
TOP_LINES = 30  # a header, or the first JSON object, must be among this many lines that are not blank
_BLOCK_BYTES = 1 << 20
_BLANK_RUN = _BLOCK_BYTES // 4  # characters; more than a CSV cell may hold, so no part of a quoted one
_QUOTED_CHARACTERS = 40

Block = tuple[int, list[str]]
"""The number of a line, counted from 1, and the lines from it on, without their ends."""


class Text:
    """Read once, by `blocks`. `top` looks ahead without using anything up."""

    def __init__(self, name: str, read_into: Callable[[memoryview], int], *, live: bool) -> None:
        self.name = name
        self._blocks = self._split(read_into, live)
        self._ahead: deque[Block] = deque()  # not `itertools.tee`, which holds on to dozens of blocks

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {cause}")

    def top(self) -> Iterator[tuple[int, str]]:
        """The first lines that are not blank, with their numbers."""
        return islice(chain.from_iterable(starmap(not_blank, self._looking_ahead())), TOP_LINES)

    def blocks(self, start: int = 1) -> Iterator[Block]:
        """The lines from number `start` on. Long runs of blank ones may be left out."""
        ahead = (self._ahead.popleft() for _ in range(len(self._ahead)))
        for first, lines in chain(ahead, self._blocks):
            if wanted := lines[max(start - first, 0) :]:
                yield max(first, start), wanted

    def _looking_ahead(self) -> Iterator[Block]:
        yield from list(self._ahead)
        for block in self._blocks:
            self._ahead.append(block)
            yield block

    def _split(self, read_into: Callable[[memoryview], int], live: bool) -> Iterator[Block]:
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")(), translate=True)
        buffer = memoryview(bytearray(_BLOCK_BYTES))
        number, unfinished, ended = 1, "", False
        while not ended:
            filled, broken = 0, None
            try:
                # What a pipe brings is handed on at once; a file's blocks are filled, for speed.
                while not ended and filled < (1 if live else _BLOCK_BYTES):
                    count = read_into(buffer[filled:])
                    filled, ended = filled + count, not count
            except BrokenStream as error:
                broken = error
            try:
                text = decoder.decode(buffer[:filled], ended)
            except UnicodeDecodeError as error:
                before = error.object[: error.start].count(b"\n")
                raise self.error(number + before, "not UTF-8 text") from None
            if len(text) >= _BLANK_RUN and not unfinished.strip() and text.isspace() and "\n" in text:
                number, unfinished = number + text.count("\n"), ""
                text = text.rpartition("\n")[2]
            *lines, rest = text.split("\n")
            # A block is shorter than the limit, so only a line that was carried over can pass it.
            if len(unfinished) + len(lines[0] if lines else rest) > MAX_LINE:
                raise self.error(number, f"longer than the limit of {MAX_LINE:,} characters")
            if lines:
                lines[0], unfinished = unfinished + lines[0], ""
            unfinished += rest
            if ended and unfinished:
                lines.append(unfinished)
            if lines:
                yield number, lines
            number += len(lines)
            if broken:
                raise self.error(number, f"the rest cannot be read: {broken}")


@contextmanager
def open_text(source: Named, progress: Progress | None = None) -> Iterator[Text]:
    """A path or "-", plain or compressed, in UTF-8 with any line ends."""
    with opened(source, progress) as read_into:
        yield Text(name_of(source), read_into, live=source == STANDARD_INPUT or not Path(source).is_file())


def open_texts(sources: Iterable[Named]) -> Iterator[Text]:
    """Each is open until the next is asked for."""
    for source in sources:
        with open_text(source) as text:
            yield text


def not_blank(first: int, lines: list[str]) -> Iterator[tuple[int, str]]:
    """Those lines of a block, with their numbers."""
    return compress(enumerate(lines, first), map(str.strip, lines))


def items(text: Text) -> Iterator[tuple[int, str]]:
    """Each line's number and item, without blank lines and what follows a `#`."""
    for first, lines in text.blocks():
        for number, line in not_blank(first, lines):
            if item := line.partition("#")[0].strip():
                yield number, item


def folded(word: str) -> str:
    """What is left of a name or keyword once letter case, spaces and punctuation are set aside."""
    return "".join(filter(str.isalnum, word.casefold()))


def quoted(value: str) -> str:
    """A value from the file, short and safe enough for a message."""
    return repr(value[:_QUOTED_CHARACTERS]) + ("..." if len(value) > _QUOTED_CHARACTERS else "")

"""What commands share when they write: results go to stdout, progress and notices to stderr."""

import csv
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from itertools import chain, islice
from typing import Any, TypeVar

Batch = TypeVar("Batch")

# Also after a semicolon, where spreadsheets in many countries start a new cell.
_BEFORE_FORMULA = re.compile(r"""(?:^|(?<=;))(?=[ "]*[=+\-@\t\r])""")


class Format(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"
    CSV = "csv"


def printable(text: str) -> str:
    """With control characters spelled out, so that a terminal cannot take them for commands."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def cell(value: object) -> object:
    """A value for CSV, which a spreadsheet will not run as a formula."""
    if isinstance(value, tuple | list):
        value = "|".join(map(str, value))
    if not isinstance(value, str):
        return value
    return printable(_BEFORE_FORMULA.sub("'", value))


def notice(message: str) -> None:
    print(f"dohwatch: {printable(message)}", file=sys.stderr)


def announce_compiling() -> None:
    notice("compiling for this machine, on the first run only")


def started(batches: Iterator[Batch]) -> Iterator[Batch]:
    """With the first batch already read, so that a bad file is refused before a header is written."""
    return chain(list(islice(batches, 1)), batches)


def write_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(cell, row) for row in rows)


def write_jsonl(rows: Iterable[Any]) -> None:
    from msgspec.json import Encoder

    encoder, rows = Encoder(), iter(rows)
    while lines := encoder.encode_lines(islice(rows, 1024)):
        sys.stdout.buffer.write(lines)


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each amount done. A bar shows on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda amount: bar.advance(task, amount)

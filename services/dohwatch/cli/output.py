"""What commands share when they write: results go to stdout, progress and notices to stderr."""

import csv
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from itertools import chain, islice
from operator import attrgetter
from pathlib import Path
from types import NoneType
from typing import Any, TypeVar

from dohwatch.runtime.text import printable
from dohwatch_common.errors import InputError

Batch = TypeVar("Batch")
Row = TypeVar("Row")

# Also after a semicolon, where spreadsheets in many countries start a new cell.
_OPENING = r"""[ "]*[=+\-@\t\r]"""
_FORMULA = re.compile(f";{_OPENING}")
_BEFORE_FORMULA = re.compile(f"(?:^|(?<=;))(?={_OPENING})")
_BEYOND_ASCII = re.compile(r"[^\0-~]")
_ROWS_AT_ONCE = 1024
_PROGRESS_LINES = 5


class Format(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"
    CSV = "csv"


def cell(text: str) -> str:
    """Text for CSV, which a spreadsheet will not run as a formula."""
    return printable(_BEFORE_FORMULA.sub("'", text))


def check_is_no_capture(option: str, path: Path | None) -> None:
    """Before lines are added to a file: `--eve *.pcap` would otherwise damage the first capture."""
    if path and os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises if the folder is closed to us
        from dohwatch.datasets.captures import is_capture  # which loads the meter

        if is_capture(path):
            raise InputError(f"{option} {path}: is a capture, so nothing is added to it")


def notice(message: str) -> None:
    print(f"dohwatch: {printable(message)}", file=sys.stderr)


def started(batches: Iterator[Batch]) -> Iterator[Batch]:
    """With the first batch already read, so that a bad file is refused before a header is written."""
    return chain(list(islice(batches, 1)), batches)


def batched(rows: Iterable[Row]) -> Iterator[list[Row]]:
    each = iter(rows)
    return iter(lambda: list(islice(each, _ROWS_AT_ONCE)), [])


def write_csv(fields: Sequence[str], batches: Iterable[Sequence[object]]) -> None:
    """These attributes of each row."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(fields)
    for rows in batches:
        writer.writerows(zip(*(_cells(list(map(attrgetter(field), rows))) for field in fields), strict=True))


def _cells(column: list[Any]) -> list[Any]:
    """A column is checked in one piece, since nearly all are harmless."""
    kinds = set(map(type, column))
    if kinds == {list, NoneType}:
        column, kinds = [each or [] for each in column], {list}
    if kinds == {list, type(None)}:  # such as the times of flows, of which some are untimed
        column, kinds = [value or [] for value in column], {list}
    if kinds == {list}:  # of numbers, which a JSON encoder spells as `str` does, and ten times as fast
        from msgspec.json import encode

        spelled = encode(column).decode().replace("],[", "\n").replace(",", "|")[2:-2]
        return ("\n" + spelled).replace("\n-", "\n'-")[1:].split("\n")
    if kinds == {tuple}:
        column, kinds = list(map("|".join, column)), {str}
    if str not in kinds:
        return column
    texts = ";" + ";".join({value for value in column if isinstance(value, str)})
    if texts.isprintable() and not _FORMULA.search(texts):
        return column
    return [cell(value) if isinstance(value, str) else value for value in column]


def write_jsonl(rows: Iterable[Any]) -> None:
    from msgspec.json import Encoder

    sys.stdout.buffer.writelines(map(_escaped, map(Encoder().encode_lines, batched(rows))))


def _escaped(lines: bytes) -> bytes:
    """JSON may hold other controls than C0, and marks of direction, as they are. A terminal obeys them."""
    if lines.isascii() and b"\x7f" not in lines:
        return lines
    return _BEYOND_ASCII.sub(_escape, lines.decode()).encode()


def _escape(found: re.Match[str]) -> str:
    import json

    return found[0] if found[0].isprintable() else json.dumps(found[0])[1:-1]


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


@contextmanager
def long_progress(label: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """For work that takes minutes: a bar on a terminal, and a few lines in a log."""
    done, whole = 0, max(total, 1)

    def advance(amount: int) -> None:
        nonlocal done
        before, done = done, done + amount
        bar(amount)
        if not sys.stderr.isatty() and done * _PROGRESS_LINES // whole > before * _PROGRESS_LINES // whole:
            notice(f"{unit} {done:,} of {total:,}")

    with progress(label, total) as bar:
        yield advance

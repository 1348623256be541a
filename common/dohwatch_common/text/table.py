"""CSV as people save it: any common separator, names in any case, a title above the header, empty rows."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import repeat

import msgspec
import numpy as np
from numpy.typing import NDArray

from dohwatch_common.errors import InputError
from dohwatch_common.text.lines import TOP_LINES, Block, Text, folded, quoted
from dohwatch_common.text.numbers import decimal_mark, number

SEPARATORS = ",;\t|"
_TOTALS = frozenset({"total", "totals", "grandtotal", "sum"})
_NAMES_LISTED = 6


@dataclass(frozen=True, slots=True)
class Cells:
    """Some rows, by column. Only the known columns that the file has are here."""

    lines: Sequence[int]
    columns: dict[str, list[str]]


@dataclass(frozen=True, slots=True)
class Row:
    table: "Table"
    line: int
    cells: dict[str, str]

    def text(self, column: str) -> str:
        """Without spaces around it; empty if the file lacks the column."""
        return self.cells.get(column, "").strip()

    def number(self, column: str) -> float:
        """NaN if the cell is empty or the file lacks the column."""
        return self.table.number(self.text(column), column, self.line)

    def error(self, cause: str) -> InputError:
        return self.table.text.error(self.line, cause)


class Table:
    """Finds the header by the `known` column names, and reports columns under those spellings.

    The file must have the `required` ones. A row may stop short of the others unless `whole_rows` is set.
    """

    def __init__(
        self, text: Text, known: Iterable[str], required: Sequence[str] = (), *, whole_rows: bool = False
    ) -> None:
        self.text = text
        spellings = {folded(name): name for name in (*required, *known)}
        top = list(text.top())
        self._line, self._separator, self._header = self._find_header(top, spellings)
        self.columns: dict[str, int] = {}
        for index, cell in enumerate(self._header):
            if (name := spellings.get(folded(cell))) and self.columns.setdefault(name, index) != index:
                raise self.error(f"two columns are named {name}")
        if missing := [name for name in required if name not in self.columns]:
            raise self.error(f"the header lacks {', '.join(missing)}")
        needed = self.columns if whole_rows else required
        self._least_width = 1 + max((self.columns[name] for name in needed), default=0)
        self._width = 1 + max(index for index, cell in enumerate(self._header) if cell.strip())

        rows = [(at, _cells(line, self._separator)) for at, line in top]
        for at, cells in rows:
            if at < self._line and len(cells) >= self._width and sum(map(_is_number, cells)) > len(cells) / 2:
                raise text.error(at, f"data above the header, which is on line {self._line}")
        known_at = set(self.columns.values())
        below = (cell for _, cells in rows for index, cell in enumerate(cells) if index in known_at)
        # A file that separates with commas comes from a country that writes decimal points.
        self._mark = decimal_mark(below) or ("." if self._separator == "," else None)

    def error(self, cause: str) -> InputError:
        """An error that points at the header."""
        return self.text.error(self._line, cause)

    def rows(self) -> Iterator[Row]:
        for cells in self.batches():
            for line, *values in zip(cells.lines, *cells.columns.values(), strict=True):
                yield Row(self, line, dict(zip(cells.columns, values, strict=True)))

    def batches(self) -> Iterator[Cells]:
        blocks = self.text.blocks(self._line + 1)
        for first, lines in blocks:
            cells = self._plain(first, lines) or self._parsed(first, lines, blocks)
            if cells.lines:
                yield cells

    def numbers(self, cells: Cells, column: str) -> NDArray[np.float64]:
        if self._mark == ".":
            with suppress(msgspec.ValidationError):
                return np.array(msgspec.convert(cells.columns[column], list[float], strict=False))
        return np.array(list(map(self.number, cells.columns[column], repeat(column), cells.lines)))

    def number(self, cell: str, column: str, line: int) -> float:
        try:
            return number(cell, self._mark)
        except ValueError as error:
            raise self.text.error(line, f"{quoted(cell)} in {column} {error}") from None

    def _find_header(
        self, top: list[tuple[int, str]], spellings: dict[str, str]
    ) -> tuple[int, str, list[str]]:
        """The line with the most known names, since a title may hold one too."""
        best, most = None, 0
        for at, line in top:
            for separator in SEPARATORS:
                cells = _cells(line, separator)
                if (found := len(spellings.keys() & map(folded, cells))) > most:
                    best, most = (at, separator, cells), found
        if best is None:
            names = ", ".join(list(spellings.values())[:_NAMES_LISTED])
            raise InputError(
                f"{self.text.name}: no header with columns such as {names} in its first {TOP_LINES} lines"
                if top
                else f"{self.text.name} is empty"
            )
        return best

    def _plain(self, first: int, lines: list[str]) -> Cells | None:
        """One split for a whole block, if every line of it is an ordinary, unquoted row."""
        separator, width = self._separator, len(self._header)
        joined = separator.join(lines)
        if (
            '"' in joined
            or width != self._width
            or set(map(str.count, lines, repeat(separator))) != {width - 1}
            or not all(map(str.strip, lines, repeat(f"{separator} \t")))
            or separator.join(self._header) in lines
            or self._is_total(lines[-1].partition(separator)[0])
        ):
            return None
        cells = joined.split(separator)
        columns = {name: cells[index::width] for name, index in self.columns.items()}
        return Cells(range(first, first + len(lines)), columns)

    def _parsed(self, first: int, lines: list[str], later: Iterator[Block]) -> Cells:
        pending = deque(lines)

        def feed() -> Iterator[str]:
            # Only a quoted line break at the very end of the block makes the reader ask for more.
            while True:
                if not pending:
                    pending.extend(next(later, (0, ()))[1])
                if not pending:
                    return
                yield f"{pending.popleft()}\n"

        reader = csv.reader(feed(), delimiter=self._separator, skipinitialspace=True, strict=True)
        numbers, rows = [], []
        while pending:
            if not pending[0].strip():  # far quicker here than through the reader
                pending.popleft()
                first += 1
                continue
            line = first + reader.line_num
            try:
                cells = next(reader)
            except csv.Error as error:
                raise self.text.error(line, f"broken quotes or an oversize cell ({error})") from None
            if not "".join(cells).strip() or cells == self._header:  # joined files repeat their header
                continue
            if len(cells) < self._least_width or "".join(cells[self._width :]).strip():
                raise self.text.error(
                    line, f"{len(cells)} cells separated by {self._separator!r}; the header has {self._width}"
                )
            if self._is_total(cells[0]):
                raise self.text.error(line, "a row of totals; remove it")
            numbers.append(line)
            rows.append(cells + [""] * (self._width - len(cells)))
        return Cells(numbers, {name: [row[index] for row in rows] for name, index in self.columns.items()})

    def _is_total(self, first_cell: str) -> bool:
        return folded(first_cell) in _TOTALS and self.columns.get("id") != 0


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # too long a cell for a header; a row is reported when it is read
        return []


def _is_number(cell: str) -> bool:
    return cell.strip().lstrip("-")[:1].isdigit()

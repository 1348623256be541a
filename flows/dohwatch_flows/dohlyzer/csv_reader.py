"""DoHLyzer's CSV, and the CIRA data set's, as arrays of columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.text.lines import Text, folded, quoted
from dohwatch_common.text.table import Cells, Table
from dohwatch_flows.dohlyzer.columns import LABEL, STATISTICS

UNKNOWN = -1
ID = "id"
NOTES = (ID, "source", "tool")

# What each word says of the two questions: is it DNS, and if so is it a tunnel?
_UNLABELLED = dict.fromkeys(("", "unknown"), (UNKNOWN, UNKNOWN))
_MEANINGS = {
    "Label": _UNLABELLED
    | dict.fromkeys(("nondoh", "other"), (0, UNKNOWN))
    | dict.fromkeys(("benign", "dns"), (1, 0))
    | dict.fromkeys(("malicious", "tunnel"), (1, 1))
    | {"doh": (1, UNKNOWN)},
    LABEL: _UNLABELLED
    | dict.fromkeys(("false", "no", "0"), (0, UNKNOWN))
    | dict.fromkeys(("true", "yes", "1"), (1, UNKNOWN)),
}
_EXPECTED = {"Label": "NonDoH, DoH, Benign or Malicious (or other, dns or tunnel)", LABEL: "True or False"}


@dataclass(frozen=True, slots=True)
class Rows:
    values: NDArray[np.float64]  # a column for each name asked for; NaN where missing or infinite
    dns: NDArray[np.int8]  # 1, 0 or UNKNOWN
    tunnel: NDArray[np.int8]  # UNKNOWN too for what is not DNS
    notes: dict[str, list[str]]  # the cells of whichever of the notes asked for the file has

    def __len__(self) -> int:
        return len(self.values)


class DohlyzerTable:
    """Addresses, ports and timestamps never enter `values`, so no model can learn them."""

    def __init__(self, text: Text, *, labelled: bool = False, notes: Sequence[str] = NOTES) -> None:
        """Labels are read only if `labelled`, and the file must then have a `Label` or a `DoH` column."""
        self._notes = notes
        self._table = table = Table(text, (*STATISTICS, *notes, *_MEANINGS), whole_rows=True)
        self.columns = [name for name in STATISTICS if name in table.columns]
        self._labels = [name for name in _MEANINGS if labelled and name in table.columns]
        if not self.columns:
            raise table.error(
                f"the header has none of DoHLyzer's statistics, such as {STATISTICS[1]}; "
                "flows of record sizes go in JSONL"
            )
        if labelled and not self._labels:
            raise table.error(f"the header has no `Label` or `{LABEL}` column")

    def batches(self, columns: Sequence[str] = STATISTICS) -> Iterator[Rows]:
        """A column that the file lacks is NaN throughout."""
        for cells in self._table.batches():
            values = np.full((len(cells.lines), len(columns)), np.nan)
            for index, name in enumerate(columns):
                if name in cells.columns:
                    values[:, index] = self._table.numbers(cells, name)
            values[np.isinf(values)] = np.nan
            labels = np.full((len(values), 2), UNKNOWN, np.int8)
            for name in self._labels:
                labels = np.where(labels == UNKNOWN, self._meanings(cells, name), labels)
            present = (name for name in self._notes if name in cells.columns)
            notes = {name: list(map(str.strip, cells.columns[name])) for name in present}
            yield Rows(values, labels[:, 0], labels[:, 1], notes)

    def _meanings(self, cells: Cells, column: str) -> NDArray[np.int8]:
        words, meanings = cells.columns[column], {}
        for word in dict.fromkeys(words):
            if (meaning := _MEANINGS[column].get(folded(word))) is None:
                line = cells.lines[words.index(word)]
                raise self._table.text.error(line, f"{quoted(word)} in {column} is not {_EXPECTED[column]}")
            meanings[word] = meaning
        return np.array([meanings[word] for word in words], np.int8)

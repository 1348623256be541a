"""Applies marks to a scan."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from dohwatch.detect.marks import Marks
from dohwatch.detect.report import ScanCoverage
from dohwatch.detect.result import FOUND, Connection


class MarkedRows:
    """A marked row is treated as one that the allow-list covers. Use up `rows` before `coverage`."""

    def __init__(self, marks: Marks, now: float, *, all_rows: bool) -> None:
        self._marks, self._now, self._all_rows = marks, now, all_rows
        self._counts: Counter[str] = Counter()

    def rows(self, rows: Iterable[Connection]) -> Iterator[Connection]:
        for row in rows:
            mark = self._marks.of_row(row, self._now) if row.verdict in FOUND and not row.allowed else None
            if mark and mark.status != "open":
                self._counts[row.verdict] += 1
                if not self._all_rows:
                    continue
                row.allowed = True
                row.evidence += (
                    f"Marked {mark.status}: {mark.note}" if mark.note else f"Marked {mark.status}.",
                )
            yield row

    def coverage(self, unmarked: ScanCoverage) -> ScanCoverage:
        return replace(unmarked, marked=dict(self._counts))

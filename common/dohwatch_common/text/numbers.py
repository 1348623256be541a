"""Numbers as spreadsheets in different countries write them."""

import re
from collections.abc import Iterable
from math import nan

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none"})
_OTHER_MARK = {".": ",", ",": "."}
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is a fraction or a thousand and more
_WRITTEN_WITH = {
    mark: re.compile(
        rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{other}\s']\d{{3}})+)(?:[{mark}]\d*)?(?:e[-+]?\d+)?", re.IGNORECASE
    )
    for mark, other in _OTHER_MARK.items()
}


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the first cell that can be read in only one way, if there is one."""
    for cell in map(_tidied, cells):
        marks = [mark for mark, pattern in _WRITTEN_WITH.items() if pattern.fullmatch(cell)]
        if len(marks) == 1 and marks[0] in cell:
            return marks[0]
    return None


def number(cell: str, mark: str | None) -> float:
    """NaN for a missing value. A `ValueError` says what is wrong with the cell."""
    cell = _tidied(cell)
    if cell.lower() in MISSING:
        return nan
    if mark is None and _EITHER.fullmatch(cell):
        raise ValueError(
            "could be a fraction or thousands; save the file with decimal points and no grouping"
        )
    mark = mark or decimal_mark([cell]) or "."
    if _WRITTEN_WITH[mark].fullmatch(cell):
        cell = re.sub(rf"[{_OTHER_MARK[mark]}\s']", "", cell).replace(mark, ".")
    elif _OTHER_MARK[mark] in cell:
        raise ValueError(f"is not a number with {mark!r} for its decimal mark, as the others are")
    try:
        return float(cell)
    except ValueError:
        raise ValueError("is not a number") from None


def _tidied(cell: str) -> str:
    return cell.strip().replace("\N{MINUS SIGN}", "-")

"""Typed rows that turn into a pandas or polars frame."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints, overload

from msgspec import Struct

from dohwatch.detect.report import ScanCoverage
from dohwatch.detect.result import table_fields
from dohwatch.runtime.text import aligned, printable
from dohwatch_flows.dohlyzer.columns import STATISTICS

if TYPE_CHECKING:
    import pandas
    import polars

Row = TypeVar("Row", bound=Struct, covariant=True)

_ROWS_SHOWN = 10
_FIELDS_SHOWN = (
    *("id", "verdict", "protocol", "client_ip", "source_ip", "server_ip", "destination_ip"),
    *("server_port", "destination_port", "sni", "bytes", "reason"),
)
_PANDAS_TYPES = {str: "string", int: "int64", float: "float64", bool: "bool"}


class Table(Sequence[Row]):
    """`notices` says what could not be read or seen. A scan's `coverage` counts what was looked at."""

    def __init__(
        self,
        kind: type[Row],
        rows: list[Row],
        notices: Sequence[str] = (),
        coverage: ScanCoverage | None = None,
    ) -> None:
        self._kind = kind
        self._rows = rows
        self.notices = list(notices)
        self.coverage = coverage

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> "Table[Row]": ...
    def __getitem__(self, index: int | slice) -> "Row | Table[Row]":
        if isinstance(index, slice):
            return Table(self._kind, self._rows[index], self.notices, self.coverage)
        return self._rows[index]

    def __repr__(self) -> str:
        fields = table_fields(self._kind)
        chosen = [name for name in _FIELDS_SHOWN if name in fields]
        cells = [chosen, *([str(getattr(row, name)) for name in chosen] for row in self._rows[:_ROWS_SHOWN])]
        shown = [*aligned(cells), *["..."] * (len(self) > _ROWS_SHOWN)] if self._rows else []
        warning = self.coverage and self.coverage.warning
        title = (
            f"Table of {len(self):,} {self._kind.__name__} rows; `to_pandas()` has all {len(fields)} fields"
        )
        return "\n".join(
            map(
                printable,
                [
                    title,
                    *([warning] if warning else []),
                    *shown,
                    *(self.coverage.lines() if self.coverage else []),
                    *self.notices,
                ],
            )
        )

    def to_dict(self) -> dict[str, list[Any]]:
        """A list for each column. DoHLyzer's `stats` become columns of their own."""
        return {name: values for name, _, values in self._columns()}

    def to_pandas(self) -> "pandas.DataFrame":
        import pandas

        def dtype(hint: Any) -> str:
            return "boolean" if hint == bool | None else _PANDAS_TYPES.get(_plain(hint), "object")

        return pandas.DataFrame(
            {name: pandas.Series(values, dtype=dtype(hint)) for name, hint, values in self._columns()}
        )

    def to_polars(self) -> "polars.DataFrame":
        import polars

        return polars.DataFrame(
            [polars.Series(name, values, _plain(hint)) for name, hint, values in self._columns()]
        )

    def _columns(self) -> Iterator[tuple[str, Any, list[Any]]]:
        """Each with its declared type, so that an empty or all-null column has the same type as any other."""
        hints = get_type_hints(self._kind)
        for name in table_fields(self._kind):
            hint, values = hints[name], list(map(attrgetter(name), self._rows))
            if name == "stats":
                yield from ((column, float, [stats[column] for stats in values]) for column in STATISTICS)
            elif name == "id" and hint is not str:  # whatever the rows came with
                numbered = all(isinstance(value, int) and value.bit_length() < 64 for value in values)
                yield (name, int, values) if numbered else (name, str, list(map(str, values)))
            elif get_origin(hint) is tuple:
                yield name, list[str], list(map(list, values))
            else:
                yield name, hint, values


def _plain(hint: Any) -> Any:
    """Without `None`, and with `str` for a choice of words."""
    if get_origin(hint) in (Union, UnionType):
        (hint,) = (member for member in get_args(hint) if member is not NoneType)
    return str if get_origin(hint) is Literal else hint

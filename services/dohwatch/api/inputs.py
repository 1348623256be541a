"""From whatever holds flows in a notebook to validated `Flow`s."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, Protocol, runtime_checkable

import msgspec
import numpy as np

from dohwatch_common.errors import InputError
from dohwatch_common.text.lines import folded
from dohwatch_flows.dohlyzer.columns import STATISTICS
from dohwatch_flows.flow import Flow

_NAMES = {folded(name): name for name in (*Flow.__struct_fields__, *STATISTICS)}
_STATISTICS = frozenset(STATISTICS)


@runtime_checkable
class Frame(Protocol):
    """A data frame of pandas or polars."""

    @property
    def columns(self) -> Any: ...
    def __getitem__(self, column: Any, /) -> Any: ...


Given = Frame | Iterable[msgspec.Struct | Mapping[str, Any]]


def flows_in(given: Given) -> Iterator[Flow]:
    """Always new objects, so the caller may change them."""
    for number, row in enumerate(_rows_of(given) if isinstance(given, Frame) else given, 1):
        try:
            yield msgspec.convert(_fields(row), Flow)
        except ValueError as error:
            raise InputError(f"flow {number}: {error}") from None


def _rows_of(frame: Frame) -> Iterator[dict[str, Any]]:
    names = [name for name in frame.columns if _known(name)]
    if not names:
        raise InputError("the frame has no `sizes` column, and none of DoHLyzer's statistics")
    if len(set(map(_known, names))) < len(names):
        raise InputError("two of the frame's columns have the same name")
    columns = [frame[name].to_list() for name in names]
    return (dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True))


def _fields(row: object) -> dict[str, Any]:
    if isinstance(row, msgspec.Struct):
        return {name: getattr(row, name) for name in Flow.__struct_fields__ if hasattr(row, name)}
    if not isinstance(row, Mapping):
        raise ValueError(f"expected a Flow or a dict, got {type(row).__name__}")
    fields: dict[str, Any] = {}
    stats = {}
    for key, value in row.items():
        if name := _known(key):
            plain = _plain(value)
            if name in _STATISTICS:
                stats[name] = plain
            elif plain is not None:
                # pandas makes floats of a column of ports that has a gap.
                whole = isinstance(plain, float) and plain.is_integer()
                fields[name] = int(plain) if whole else plain
    if isinstance(fields.get("id"), float):
        raise InputError(
            f"the id {fields['id']} was read as a number, which makes one of the slices 7.1 and 7.10: "
            'give pandas dtype={"id": str}'
        )
    return {"stats": stats} | fields if stats else fields


@lru_cache(maxsize=1024)
def _known(key: object) -> str | None:
    """The field or statistic that a key names in any letter case, as in files."""
    return _NAMES.get(folded(str(key)))


def _plain(value: Any) -> Any:
    """Python's types for NumPy's, and None for each of the ways in which frames write a gap."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    elif isinstance(value, list) and value and isinstance(value[0], np.generic):
        value = np.array(value).tolist()
    return None if type(value).__name__ == "NAType" or value != value else value

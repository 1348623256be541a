"""Structured dtypes declared as classes, so that mypy checks the fields that compiled code uses."""

from typing import Annotated, Any, ClassVar, Protocol, TypeVar, cast, get_args, get_origin, overload

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Int8 = Annotated[int, np.int8]
Int32 = Annotated[int, np.int32]

CACHE_LINE_BYTES = 64
_PLAIN = {int: np.int64, float: np.float64, bool: np.bool_}


class Struct:
    """Each annotation is a field: a number, or a fixed array written `Annotated[Rows[Item], length]`."""

    dtype: ClassVar[np.dtype[np.void]]

    def __init_subclass__(cls) -> None:
        fields = [(name, dtype_of(hint)) for name, hint in cls.__annotations__.items()]
        cls.dtype = np.dtype(fields, align=True)


Item = TypeVar("Item")
SomeStruct = TypeVar("SomeStruct", bound=Struct)


class Rows(Protocol[Item]):
    """A one-dimensional NumPy array of structs or numbers."""

    def __len__(self) -> int: ...
    @overload
    def __getitem__(self, index: int, /) -> Item: ...
    @overload
    def __getitem__(self, index: slice, /) -> "Rows[Item]": ...
    def __setitem__(self, index: int, item: Item, /) -> None: ...


def dtype_of(hint: Any) -> np.dtype[Any]:
    """The dtype of a field or number, or of an array's items."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        inner, detail = arguments
        return np.dtype((dtype_of(inner), (detail,)) if isinstance(detail, int) else detail)
    if origin is Rows:
        return dtype_of(arguments[0])
    if origin is not None:  # NDArray[scalar], which NumPy may expand to ndarray[shape, dtype[scalar]]
        return dtype_of(arguments[-1])
    return np.dtype(hint.dtype if issubclass(hint, Struct) else _PLAIN.get(hint, hint))


def rows(struct: type[SomeStruct], count: int) -> Rows[SomeStruct]:
    """Zeroed structs. The system commits their memory only as it is used."""
    return cast(Rows[SomeStruct], np.zeros(count, (np.record, struct.dtype)))


def new(struct: type[SomeStruct]) -> SomeStruct:
    """One zeroed struct, which kernels change in place."""
    return rows(struct, 1)[0]

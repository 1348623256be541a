"""How compiled code sees the words that hold a kernel's arguments. Only the builder imports this."""

from itertools import accumulate
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_getattr_generic, models, register_model

from dohwatch_common.native.kernels import is_named_tuple, is_struct
from dohwatch_common.native.structs import dtype_of

WORD = ir.IntType(64)


class Packed(types.Type):
    """A named tuple that stays in its words, whose fields are read when they are wanted.

    numba's own tuples pass seven numbers for each array in every call, which is slow to compile and to run.
    """

    def __init__(self, name: str, hints: dict[str, Any]) -> None:
        self.kinds = {field: _numba_type(hint) for field, hint in hints.items()}
        *starts, self.words = accumulate(map(_words_in, self.kinds.values()), initial=0)
        self.starts = dict(zip(self.kinds, starts, strict=True))
        super().__init__(name)


def _numba_type(hint: Any) -> Any:
    if hint is int:
        return types.int64
    if is_named_tuple(hint):
        return Packed(f"{hint.__module__}.{hint.__name__}", hint.__annotations__)
    item = numba.from_dtype(dtype_of(hint))
    return item if is_struct(hint) else types.Array(item, 1, "C")


def _words_in(kind: Any) -> int:
    return kind.words if isinstance(kind, Packed) else 2 if isinstance(kind, types.Array) else 1


@register_model(Packed)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Packed) -> None:
        super().__init__(manager, kind, WORD.as_pointer())  # type: ignore[no-untyped-call]


@infer_getattr
class _Fields(AttributeTemplate):
    key = Packed

    def generic_resolve(self, packed: Packed, field: str) -> Any:  # type: ignore[override]
        return packed.kinds.get(field)


@lower_getattr_generic(Packed)  # type: ignore[no-untyped-call,untyped-decorator]
def read_field(context: Any, builder: Any, packed: Packed, words: Any, field: str) -> Any:
    kind, start = packed.kinds[field], packed.starts[field]
    if isinstance(kind, Packed):
        return builder.gep(words, [WORD(start)])

    def word(index: int) -> Any:
        loaded = builder.load(builder.gep(words, [WORD(start + index)]))
        # Or LLVM would have to read it again after every store.
        loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
        return loaded

    if isinstance(kind, types.Record):
        return builder.inttoptr(word(0), context.get_value_type(kind))
    if not isinstance(kind, types.Array):
        return word(0)
    array = context.make_array(kind)(context, builder)
    data = builder.inttoptr(word(0), array.data.type)
    size = WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    context.populate_array(array, data=data, shape=[word(1)], strides=[size], itemsize=size, meminfo=None)
    return array._getvalue()

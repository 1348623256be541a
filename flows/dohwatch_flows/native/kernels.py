"""Marking functions for compilation, and calling the result."""

import ctypes
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar, cast

import numpy as np

from dohwatch_flows.native import store
from dohwatch_flows.native.structs import Struct, dtype_of

Parameters = ParamSpec("Parameters")
Function = TypeVar("Function", bound=Callable[..., Any])

COMPILED: list[Callable[..., Any]] = []
FROM_LIBC: list[Callable[..., int]] = []

# Every kernel is entered as `failed = entry(words)`. The first word receives the result. After it, a number
# takes one word, a struct its address, an array its address and length, and a named tuple its fields in turn.
_Entry = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.POINTER(ctypes.c_int64))
_Packer = Callable[[Any], Sequence[int]]

_engines: dict[str, Any] = {}
_loading = threading.Lock()


def compiled(function: Function) -> Function:
    """Let kernels call this function."""
    COMPILED.append(function)
    return function


def from_libc(stub: Function) -> Function:
    """Let kernels call the C library's function of this name, whose arguments are all pointer-sized."""
    FROM_LIBC.append(stub)
    return stub


class kernel(Generic[Parameters]):
    """A compiled function that Python calls, and that returns an int.

    Annotate each parameter as `int`, a `Struct`, a one-dimensional `NDArray[...]` or `Rows[...]`, or a
    `NamedTuple` of those.
    """

    def __init__(self, function: Callable[Parameters, int]) -> None:
        update_wrapper(self, function)
        self.function = function
        self.hints = [hint for name, hint in function.__annotations__.items() if name != "return"]
        self._packers = [_packer(hint) for hint in self.hints]
        self._entry: Callable[[Any], bool] | None = None

    def __call__(self, *args: Parameters.args, **_: Parameters.kwargs) -> int:
        name = self.function.__name__
        if self._entry is None:
            prepare(self)
            self._entry = _Entry(_engines[self.function.__module__].get_function_address(name))
        values = [word for pack, value in zip(self._packers, args, strict=True) for word in pack(value)]
        words = (ctypes.c_int64 * (1 + len(values)))(0, *values)
        if self._entry(words):
            raise RuntimeError(f"compiled code raised in {name}: an index out of bounds or a zero divisor")
        return cast(int, words[0])


def prepare(*kernels: kernel[...], on_compile: Callable[[], object] | None = None) -> None:
    """Load these kernels now. `on_compile` is called once, first, if that means compiling any."""
    with _loading:
        modules = {each.function.__module__ for each in kernels} - _engines.keys()
        objects = {module: store.saved(module) for module in modules}
        missing = [module for module, code in objects.items() if code is None]
        if missing and on_compile:
            on_compile()
        built = store.build(missing)
        for module, code in objects.items():
            _engines[module] = _link(code or built[module])


def target_machine() -> Any:
    """Generic code for this architecture, so that one build serves every machine that shares the files."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "default"  # as numba's own JIT chooses
    return target.create_target_machine(opt=2, reloc=relocation, codemodel="jitdefault", jit=True)


def _link(code: bytes) -> Any:
    import llvmlite.binding as llvm

    machine = target_machine()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def is_named_tuple(hint: Any) -> bool:
    return hasattr(hint, "_fields")


def is_struct(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, Struct)


def _packer(hint: Any) -> _Packer:
    if hint is int:
        return lambda number: (number,)
    if is_named_tuple(hint):
        packers = [_packer(field) for field in hint.__annotations__.values()]

        def pack_fields(fields: Sequence[Any]) -> Iterator[int]:
            for pack, field in zip(packers, fields, strict=True):
                yield from pack(field)

        return lambda fields: list(pack_fields(fields))
    dtype = dtype_of(hint)

    def pack_array(array: np.ndarray[Any, Any]) -> Sequence[int]:
        if array.dtype != dtype or array.ndim != 1 or not array.flags.c_contiguous:
            raise TypeError(f"a kernel wants a flat, contiguous array of {dtype}, not of {array.dtype}")
        return array.ctypes.data, len(array)

    return (lambda struct: pack_array(struct.base)[:1]) if is_struct(hint) else pack_array

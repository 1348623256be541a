"""Marking functions for compilation, and calling the result."""

import ctypes
import threading
from array import array
from collections.abc import Callable, Sequence
from functools import cache, update_wrapper
from types import ModuleType
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from dohwatch_common.native import store
from dohwatch_common.native.structs import Struct, dtype_of

Parameters = ParamSpec("Parameters")
Function = TypeVar("Function", bound=Callable[..., Any])

COMPILED: list[Callable[..., Any]] = []
FROM_LIBC: list[Callable[..., int]] = []

# Every kernel is entered as `failed = entry(words)`. The first word receives the result. After it, a number
# takes one word, a struct its address, an array its address and length, and a named tuple its fields in turn.
_Entry = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)
_Packer = Callable[[Any], Sequence[int]]

# NumPy's C interface puts the address of an array's data first. `ndarray.ctypes` takes ten times as long.
_DATA_FIELD, _pointer_at = object.__basicsize__, ctypes.c_ssize_t.from_address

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


def prefetch(items: object, index: int) -> None:
    """In compiled code, start to bring an array's item into the cache. Any index is harmless."""


class kernel(Generic[Parameters]):
    """A compiled function that Python calls, and that returns an int.

    Annotate each parameter as `int`, a `Struct`, a one-dimensional `NDArray[...]` or `Rows[...]`, or a
    `NamedTuple` of those, whose fields can then be read by name only.
    """

    def __init__(self, function: Callable[Parameters, int]) -> None:
        update_wrapper(self, function)
        self.function = function
        self.hints = {name: hint for name, hint in function.__annotations__.items() if name != "return"}
        self._packers = [_packer(hint) for hint in self.hints.values()]
        self._entry: Callable[[int], bool] | None = None

    def __call__(self, *args: Parameters.args, **_: Parameters.kwargs) -> int:
        return self._run([], self._packers, args)

    def bind(self, first: object) -> Callable[..., int]:
        """The kernel with its first argument given, which is then checked and packed only once."""
        packed, others = list(self._packers[0](first)), self._packers[1:]
        return lambda *args, _kept_alive=first: self._run(packed, others, args)

    def _run(self, packed: list[int], packers: list[_Packer], args: Sequence[object]) -> int:
        name = self.function.__name__
        if self._entry is None:
            prepare(self)
            self._entry = _Entry(_engines[self.function.__module__].get_function_address(name))
        words = array("q", [0, *packed])
        for pack, value in zip(packers, args, strict=True):
            words.extend(pack(value))
        if self._entry(words.buffer_info()[0]):
            raise RuntimeError(f"compiled code raised in {name}: an index out of bounds or a zero divisor")
        return words[0]


def prepare(*kernels: kernel[...] | ModuleType) -> None:
    """Load these kernels, or modules of them, now. Name the slowest to compile first."""
    modules = (each.function.__module__ if isinstance(each, kernel) else each.__name__ for each in kernels)
    with _loading:
        objects = {module: store.saved(module) for module in modules if module not in _engines}
        missing = [module for module, code in objects.items() if code is None]
        if missing:
            _announce()
        built = store.build(missing)
        for module, code in objects.items():
            _engines[module] = _link(code or built[module])


@cache
def _announce() -> None:
    """Once. Python prints a warning on stderr even where no logging is set up."""
    import logging

    logging.getLogger("dohwatch").warning("compiling this part of dohwatch for this machine, once only")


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
        return lambda fields: [
            word for pack, field in zip(packers, fields, strict=True) for word in pack(field)
        ]
    dtype = dtype_of(hint)

    def pack_array(items: np.ndarray[Any, Any]) -> Sequence[int]:
        if not (isinstance(items, np.ndarray) and items.ndim == 1 and items.flags.c_contiguous):
            raise TypeError("a kernel wants a flat, contiguous array")
        if items.dtype != dtype:
            raise TypeError(f"a kernel wants an array of {dtype}, not of {items.dtype}")
        return _pointer_at(id(items) + _DATA_FIELD).value, len(items)

    return (lambda struct: pack_array(struct.base)[:1]) if is_struct(hint) else pack_array

"""The child process that compiles a module's kernels with numba, and writes one object file to stdout."""

import ctypes
import importlib
import sys
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload, register_jitable

from dohwatch_flows.native import store
from dohwatch_flows.native.kernels import (
    COMPILED,
    FROM_LIBC,
    is_named_tuple,
    is_struct,
    kernel,
    prefetch,
    target_machine,
)
from dohwatch_flows.native.structs import dtype_of

# Without numba's runtime there is no reference counting, and the code needs nothing from numba to run.
OPTIONS: Any = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
WORD = ir.IntType(64)
CACHE_LINE_BYTES = 64
READ_DATA_AND_KEEP_CLOSE = (0, 3, 1)  # the arguments of `llvm.prefetch` after the address


def numba_type(hint: Any) -> Any:
    if hint is int:
        return types.int64
    if is_named_tuple(hint):
        fields = [numba_type(field) for field in hint.__annotations__.values()]
        return types.BaseTuple.from_types(fields, hint)  # type: ignore[no-untyped-call]
    item = numba.from_dtype(dtype_of(hint))
    return item if is_struct(hint) else types.Array(item, 1, "C")


def unpack(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    """Rebuild one argument from the words that `kernel` packed."""
    if isinstance(kind, types.NamedTuple | types.NamedUniTuple):
        return context.make_tuple(
            builder, kind, [unpack(context, builder, field, words) for field in kind.types]
        )
    if isinstance(kind, types.Record):
        return builder.inttoptr(next(words), context.get_value_type(kind))
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder)
        data = builder.inttoptr(next(words), array.data.type)
        size = WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
        context.populate_array(
            array, data=data, shape=[next(words)], strides=[size], itemsize=size, meminfo=None
        )
        return array._getvalue()
    return next(words)


def compile_kernel(entry: kernel[...]) -> Any:
    """The kernel, its callees and a C entry point, as one LLVM module."""
    arguments = tuple(numba_type(hint) for hint in entry.hints)
    result = numba.njit(types.int64(*arguments), **OPTIONS)(entry.function).overloads[arguments]
    context = result.target_context
    module = context.create_module("entry")
    signature = ir.FunctionType(ir.IntType(8), [WORD.as_pointer()])
    function = ir.Function(module, signature, entry.function.__name__)
    builder = ir.IRBuilder(function.append_basic_block())
    words = (builder.load(builder.gep(function.args[0], [WORD(index)])) for index in count(1))
    values = [unpack(context, builder, kind, words) for kind in arguments]
    callee = context.declare_function(module, result.fndesc)
    status, returned = context.call_conv.call_function(builder, callee, types.int64, arguments, values)
    builder.store(returned, function.args[0])
    builder.ret(builder.zext(status.is_error, signature.return_type))
    linked = llvm.parse_assembly(result.library.get_llvm_str())
    linked.link_in(llvm.parse_assembly(str(module)))
    return linked


def declare(stub: Callable[..., int]) -> None:
    signature = types.intp(*[types.intp] * stub.__code__.co_argcount)
    external = types.ExternalFunction(stub.__name__, signature)
    overload(stub, jit_options=OPTIONS, strict=False)(lambda *_: lambda *args: external(*args))


@intrinsic
def prefetch_lines(_: Any, items: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        size = context.get_abi_sizeof(context.get_data_type(items.dtype))
        start = builder.ptrtoint(context.make_array(items)(context, builder, arguments[0]).data, WORD)
        start = builder.add(start, builder.mul(arguments[1], WORD(size)))
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], signature)
        for offset in range(0, size, CACHE_LINE_BYTES):
            address = builder.inttoptr(builder.add(start, WORD(offset)), pointer)
            builder.call(function, [address, *map(flag, READ_DATA_AND_KEEP_CLOSE)])

    return types.void(items, types.int64), emit


def object_code(kernels: list[kernel[...]]) -> bytes:
    whole, *others = map(compile_kernel, kernels)
    for other in others:
        whole.link_in(other)
    # Once all else is private, LLVM may inline it and drop the arrays that a function does not use.
    entries = {entry.function.__name__ for entry in kernels}
    for value in (*whole.functions, *whole.global_variables):
        if not value.is_declaration and value.name not in entries:
            value.linkage = "internal"
    machine = target_machine()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(whole, passes)
    libc = ctypes.CDLL(None)
    for value in (*whole.functions, *whole.global_variables):
        if value.is_declaration and not value.name.startswith("llvm.") and not hasattr(libc, value.name):
            raise SystemExit(f"compiled code uses {value.name}, which exists only where numba is imported")
    return bytes(machine.emit_object(whole))


def main(name: str) -> None:
    module = importlib.import_module(name)
    # Taken before compiling, so that an edit made meanwhile is not mistaken for built.
    packages = {each.partition(".")[0] for each in (name, store.__name__)}
    sources = store.checksums(each for each in sys.modules if each.partition(".")[0] in packages)
    for function in COMPILED:
        register_jitable(**OPTIONS)(function)
    for stub in FROM_LIBC:
        declare(stub)
    overload(prefetch, jit_options=OPTIONS, strict=False)(lambda *_: lambda *args: prefetch_lines(*args))
    found = [value for value in vars(module).values() if isinstance(value, kernel)]
    code = object_code([entry for entry in found if entry.function.__module__ == name])
    sys.stdout.buffer.write(store.pack(sources, code))


if __name__ == "__main__":
    main(sys.argv[1])

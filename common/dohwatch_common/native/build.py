"""The child process that compiles kernels with numba, and writes an object file for each module to stdout."""

import ctypes
import gc
import importlib
import marshal
import sys
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.extending import intrinsic, overload, register_jitable

from dohwatch_common.native import store
from dohwatch_common.native.arguments import WORD, Packed, read_field
from dohwatch_common.native.kernels import COMPILED, FROM_LIBC, kernel, prefetch, target_machine
from dohwatch_common.native.structs import CACHE_LINE_BYTES

# Without numba's runtime there is no reference counting, and the code needs nothing from numba to run.
OPTIONS: Any = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
READ_DATA_AND_KEEP_CLOSE = (0, 3, 1)  # the arguments of `llvm.prefetch` after the address


def collect_functions() -> list[Any]:
    """From now on numba only adds each function's LLVM module to this list, and none of them can run here.

    Left alone, it links each function with all its callees and makes machine code of the lot: over and over
    for a deep call tree, which takes three times the time and memory.
    """
    functions: list[Any] = []

    class Collected(JITCodeLibrary):
        def add_llvm_module(self, module: Any) -> None:
            functions.append(module)

        def finalize(self) -> None:
            self._finalized = True

    context = cpu_target.target_context
    context.refresh()  # which compiles numba's own runtime, in the usual way
    codegen: Any = context.codegen()
    codegen._library_class, codegen.set_env = Collected, lambda *_: None
    return functions


def compile_kernel(entry: kernel[...]) -> Any:
    """Compile the kernel and its callees, and return an LLVM module with its C entry point."""
    name = entry.function.__name__
    packed = Packed(name, {"return": int, **entry.hints})
    kinds = tuple(packed.kinds[parameter] for parameter in entry.hints)
    result = numba.njit(types.int64(*kinds), **OPTIONS)(entry.function).overloads[kinds]
    context = result.target_context
    module = context.create_module("entry")
    signature = ir.FunctionType(ir.IntType(8), [WORD.as_pointer()])
    function = ir.Function(module, signature, name)
    builder, (words,) = ir.IRBuilder(function.append_basic_block()), function.args
    values = [read_field(context, builder, packed, words, parameter) for parameter in entry.hints]
    callee = context.declare_function(module, result.fndesc)
    status, returned = context.call_conv.call_function(builder, callee, types.int64, kinds, values)
    builder.store(returned, words)
    builder.ret(builder.zext(status.is_error, signature.return_type))
    return llvm.parse_assembly(str(module))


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


def linked(modules: list[Any]) -> Any:
    """By halves, since each link takes time in proportion to what its target already holds."""
    if len(modules) == 1:
        return modules[0]
    whole, rest = linked(modules[: len(modules) // 2]), linked(modules[len(modules) // 2 :])
    whole.link_in(rest)
    return whole


def object_code(kernels: list[kernel[...]], functions: list[Any]) -> bytes:
    whole = linked(list(map(compile_kernel, kernels)))
    functions[:] = [linked(functions)]
    whole.link_in(functions[0].clone())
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


def sources_of(name: str) -> dict[str, int]:
    """Imports it too. Taken before compiling, so that an edit made meanwhile is not mistaken for built."""
    importlib.import_module(name)
    packages = name.partition(".")[0], "dohwatch"  # the second begins the name of each of our packages
    return store.checksums([store.BUILDER, *(each for each in sys.modules if each.startswith(packages))])


def main(names: list[str]) -> None:
    gc.set_threshold(50_000)  # at the default, collecting takes a fifth of the time
    sources = {name: sources_of(name) for name in names}
    for function in COMPILED:
        register_jitable(**OPTIONS)(function)
    for stub in FROM_LIBC:
        declare(stub)
    overload(prefetch, jit_options=OPTIONS, strict=False)(lambda *_: lambda *args: prefetch_lines(*args))
    functions, built = collect_functions(), {}
    for name in names:
        found = [value for value in vars(sys.modules[name]).values() if isinstance(value, kernel)]
        code = object_code([entry for entry in found if entry.function.__module__ == name], functions)
        built[name] = store.pack(sources[name], code)
    marshal.dump(built, sys.stdout.buffer)


if __name__ == "__main__":
    main(sys.argv[1:])

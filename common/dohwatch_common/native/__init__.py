"""Functions that numba compiles once, and that later runs load as machine code without importing numba.

Importing numba and waking its cache takes longer than metering a gigabyte, and that cache misses edits to
callees in other files. So a child process builds each module's kernels into one object file, which is kept
until any source that went into it changes.

Compiled code is bounds-checked, runs without the GIL and cannot allocate: callers pass every array in.
Avoid `:=` in it, whose target numba sometimes cannot type.
"""

from dohwatch_common.native.kernels import compiled, from_libc, kernel, prefetch, prepare
from dohwatch_common.native.structs import CACHE_LINE_BYTES, Bytes, Int8, Int32, Rows, Struct, new, rows

__all__ = [
    "CACHE_LINE_BYTES",
    "Bytes",
    "Int8",
    "Int32",
    "Rows",
    "Struct",
    "compiled",
    "from_libc",
    "kernel",
    "new",
    "prefetch",
    "prepare",
    "rows",
]

"""Run the few loops that NumPy cannot vectorise as machine code, without the GIL.

A loop is an ordinary Python function with the decorator `compiled_loop`. Numba compiles it on its first call. The
packages `fusion` and `lists` use such loops to match, sort and copy hits.

We avoid Numba's own cache, because using it costs half a second and 110 MB in every process, which would dominate a
small job. Instead, this package caches each loop as an object file that llvmlite can load alone, and imports Numba only
when it has to compile.

A loop follows the rules of a C function:

- Each argument is annotated as `int` or as one of the array types below, and the result is an int.
- An array arrives as a bare pointer, so its length must be passed separately. The caller allocates the outputs.
- Nothing checks bounds, so the caller first validates lengths and indices with `compiled.checks`.
- Apart from what Numba has built in, a loop may only call functions that have the decorator `compiled_helper`.

`compiled.machine_code` compiles, caches and loads the loops, and `compiled.fingerprint` describes a loop for the cache
key. `compiled.id_operations` has the helpers that hash, compare and copy ids, and `compiled.strings` gathers them
into new arrays. Other loops are defined where they are used. The command `nightfuse warm` must run each of them, which
it does mostly through `nightfuse.internal.engine.warm_up`.

Example:
    >>> @compiled_loop
    ... def add_up(values: Int64Array, count: int) -> int:
    ...     total = 0
    ...     for index in range(count):
    ...         total += values[index]
    ...     return total
    >>> add_up(np.array([1, 2, 3], np.int64), 3)
    6
"""

import ctypes
from collections.abc import Callable
from functools import wraps
from threading import Lock
from typing import Annotated, Any, TypeVar, cast, get_args

import numpy as np
import pyarrow as pa

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

UInt8Array = Annotated[np.ndarray, np.uint8]
UInt16Array = Annotated[np.ndarray, np.uint16]
Int32Array = Annotated[np.ndarray, np.int32]
Int64Array = Annotated[np.ndarray, np.int64]
UInt64Array = Annotated[np.ndarray, np.uint64]
Float32Array = Annotated[np.ndarray, np.float32]
Float64Array = Annotated[np.ndarray, np.float64]

_HELPERS: list[Callable[..., Any]] = []
# All loops share one LLVM engine, so only one thread at a time may load a loop.
_LOAD_LOCK = Lock()


def compiled_helper(function: FunctionT) -> FunctionT:
    """Register a function that compiled loops may call. It is inlined into them, so it must not be recursive."""
    _HELPERS.append(function)
    return function


def compiled_loop(function: FunctionT) -> FunctionT:
    """Replace a function by a wrapper that runs it as machine code, which is loaded on the first call.

    The wrapper takes positional arguments only. It raises TypeError for an array that is not contiguous or does not
    have the annotated dtype. Its `__wrapped__` attribute is the plain Python function, which helps with debugging.
    """
    dtypes = [_get_dtype(annotation) for name, annotation in function.__annotations__.items() if name != "return"]
    native_function: Callable[..., int] | None = None

    @wraps(function)
    def call(*arguments: Any) -> int:
        nonlocal native_function
        if native_function is None:
            # The import is lazy so that a process that only looks up published rankings never loads llvmlite.
            from nightfuse.internal.compiled.machine_code import load_loop

            # Ints and pointers are both passed as 64-bit integers. ctypes releases the GIL during the call.
            signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(dtypes))
            with _LOAD_LOCK:
                if native_function is None:
                    native_function = signature(load_loop(function, dtypes, _HELPERS))
        return native_function(*map(_convert_argument, arguments, dtypes))

    return cast(FunctionT, call)


def _get_dtype(annotation: Any) -> np.dtype | None:
    """Return the dtype of an array annotation such as `Int32Array`, or None for `int`."""
    if annotation is int:
        return None
    return np.dtype(get_args(annotation)[1])


def _convert_argument(argument: Any, dtype: np.dtype | None) -> int:
    """Return an int as it is, and an array as its address."""
    # We avoid `np.ctypeslib.ndpointer`, which would make the same checks, because it takes three times as long.
    if dtype is None:
        return argument
    if argument.dtype != dtype or not argument.flags.c_contiguous:
        raise TypeError(
            f"A compiled loop needs a contiguous array of {dtype}, "
            f"but got an array of {argument.dtype} with the strides {argument.strides}."
        )
    # This is five times as quick as `argument.ctypes.data`, which matters for a single live query.
    return pa.py_buffer(argument).address

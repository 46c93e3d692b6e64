"""Loops that Numba compiles. They run without the GIL, and check no bounds: their callers use `checks` first.

Numba's own cache takes half a second and 110 MB in every process, which is more than a small job. So a loop's machine
code is kept as an object file, which llvmlite alone loads, and Numba is imported only to make one.
"""

import ctypes
from collections.abc import Callable
from functools import wraps
from threading import Lock
from typing import Annotated, Any, TypeVar, cast, get_args

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])
# A loop takes these and ints, and returns an int. It sees an array as a pointer, without a length.
UInt8Array = Annotated[np.ndarray, np.uint8]
UInt16Array = Annotated[np.ndarray, np.uint16]
Int32Array = Annotated[np.ndarray, np.int32]
Int64Array = Annotated[np.ndarray, np.int64]
UInt64Array = Annotated[np.ndarray, np.uint64]
Float32Array = Annotated[np.ndarray, np.float32]
Float64Array = Annotated[np.ndarray, np.float64]

_HELPERS: list[Callable[..., Any]] = []
_LOADING = Lock()


def compiled_helper(function: F) -> F:
    """A function that loops may call."""
    _HELPERS.append(function)
    return function


def compiled_loop(function: F) -> F:
    kinds = [kind for name, kind in function.__annotations__.items() if name != "return"]
    items = [None if kind is int else np.dtype(get_args(kind)[1]) for kind in kinds]
    loaded: list[Callable[..., int]] = []

    @wraps(function)
    def call(*arguments: Any) -> int:
        if not loaded:
            from nightfuse.internal.compiled.machine_code import address_of

            signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(items))
            with _LOADING:
                if not loaded:
                    loaded.append(signature(address_of(function, items, _HELPERS)))
        return loaded[0](*map(_passed, arguments, items))

    return cast(F, call)


def _passed(array: Any, item: np.dtype | None) -> int:
    """NumPy's `ndpointer` does the same, in three times as long."""
    if item is None:
        return array
    if array.dtype != item or not array.flags.c_contiguous:
        raise TypeError(f"a loop needs contiguous {item}, not {array.dtype} with the strides {array.strides}")
    return array.ctypes.data

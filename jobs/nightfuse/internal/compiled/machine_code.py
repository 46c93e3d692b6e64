"""Compile a loop once for each machine, cache it as an object file, and load it into this process.

A loop is a function with the decorator `compiled_loop`, whose wrapper calls `load_loop` on its first call. Importing
Numba is slow, so it happens only when a loop is not in the cache. A cached loop is loaded with llvmlite, the much
smaller binding to LLVM that Numba itself is built on.

A cache file is named `<loop>_<key>.o`, where the key is a hash of everything that decides the machine code. It is
stored in this package's `__pycache__` folder or, if that is read-only, in the user's cache folder. If neither can be
written, every process compiles the loop again.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any
from uuid import uuid4

import llvmlite
import llvmlite.binding as llvm
import numpy as np
from xxhash import xxh3_64_digest, xxh3_64_hexdigest

from nightfuse.internal.cache_folder import get_cache_folder
from nightfuse.internal.compiled.fingerprint import describe_code, describe_function

# A cache file starts with a checksum of the rest, because running damaged machine code could do anything.
_CHECKSUM_BYTES = 8


def load_loop(loop: Callable, dtypes: list[np.dtype | None], helpers: list[Callable]) -> int:
    """Load a loop's machine code, and compile it first if it is not cached.

    Args:
        loop: The Python function to run as machine code.
        dtypes: For each argument, the array's dtype, or None for an int.
        helpers: All functions that loops may call.

    Returns:
        The address of the loaded function.
    """
    symbol = f"{loop.__name__}_{_compute_cache_key(loop, dtypes, helpers)}"
    folders = [Path(__file__).with_name("__pycache__"), get_cache_folder()]
    paths = [folder / f"{symbol}.o" for folder in folders]
    code = _read_cached_code(paths)
    if code is None:
        code, may_be_cached = _compile_loop(loop, symbol, dtypes, helpers)
        if may_be_cached:
            _write_cached_code(paths, code)
    engine = _get_execution_engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address(symbol)


def _compute_cache_key(loop: Callable, dtypes: list[np.dtype | None], helpers: list[Callable]) -> str:
    """Return a hash of everything that decides a loop's machine code."""
    functions_with_compiler_options = (_compile_loop, _create_target_machine, _register_helper.__wrapped__)
    inputs = [
        describe_function(loop, helpers),
        dtypes,
        [describe_code(function.__code__) for function in functions_with_compiler_options],
        sys.implementation.cache_tag,
        _read_installed_numba_version(),
        llvmlite.__version__,
        llvm.get_process_triple(),
        _detect_processor(),
    ]
    return xxh3_64_hexdigest(repr(inputs).encode())


def _read_cached_code(paths: list[Path]) -> bytes | None:
    """Return the object file from the first path that has an intact one, or None if no path has."""
    for path in paths:
        try:
            content = path.read_bytes()
        except OSError:
            continue
        code = content[_CHECKSUM_BYTES:]
        if code and content[:_CHECKSUM_BYTES] == xxh3_64_digest(code):
            return code
    return None


def _write_cached_code(paths: list[Path], code: bytes) -> None:
    """Store an object file at the first path that can be written, if there is one."""
    for path in paths:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            # The file is renamed into place so that another process never reads half of it.
            temporary_path = path.with_suffix(f".{uuid4().hex}")
            temporary_path.write_bytes(xxh3_64_digest(code) + code)
            temporary_path.replace(path)
            return


def _compile_loop(
    loop: Callable, symbol: str, dtypes: list[np.dtype | None], helpers: list[Callable]
) -> tuple[bytes, bool]:
    """Compile a loop to an object file that exports it under the name `symbol`.

    Returns:
        The object file, and whether it may be cached. It may not if it still needs Numba's runtime, or if the
        imported Numba is not the version in the cache key because of an upgrade while this process ran.
    """
    import numba

    for helper in helpers:
        _register_helper(helper)
    pointer_to: Any = numba.types.CPointer
    argument_types = [numba.int64 if dtype is None else pointer_to(numba.from_dtype(dtype)) for dtype in dtypes]
    # NumPy's error model raises no exceptions, so the optimizer can remove the calls into Numba's runtime.
    compiled = numba.cfunc(numba.int64(*argument_types), error_model="numpy")(loop)

    # Only the loop is exported. The other functions become internal, so that the optimizer may inline or drop them.
    module = llvm.parse_assembly(compiled.inspect_llvm())
    for function in module.functions:
        if function.name == compiled.native_name:
            function.name = symbol
        elif not function.is_declaration:
            function.linkage = "internal"
    machine = _create_target_machine()
    pass_builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    pass_builder.getModulePassManager().run(module, pass_builder)

    external_names = [function.name for function in module.functions if function.is_declaration]
    runs_without_numba = all(name.startswith("llvm.") for name in external_names)
    may_be_cached = runs_without_numba and numba.__version__ == _read_installed_numba_version()
    return machine.emit_object(module), may_be_cached


@cache
def _register_helper(helper: Callable) -> None:
    """Let Numba inline a helper into the loops that call it."""
    from numba.extending import register_jitable

    register_jitable(error_model="numpy", forceinline=True)(helper)


@cache
def _read_installed_numba_version() -> str:
    """Return Numba's version without importing it, which would take half a second."""
    return version("numba")


@cache
def _detect_processor() -> tuple[str, str]:
    """Initialize LLVM for this machine, and return the processor's name and its instruction set features."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        # LLVM cannot detect the features on every system.
        features = ""
    return llvm.get_host_cpu_name(), features


def _create_target_machine() -> Any:
    """Return an LLVM code generator for this machine's processor."""
    name, features = _detect_processor()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(name, features, opt=3, jit=True)


@cache
def _get_execution_engine() -> Any:
    """Return the process's one LLVM engine. It owns the memory of the loaded loops, so it must never be freed."""
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _create_target_machine())

"""Compile a loop once for a machine, keep it, and load it."""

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
from xxhash import xxh3_64_digest, xxh3_64_hexdigest

from nightfuse.internal.cache_folder import cache_folder
from nightfuse.internal.compiled.fingerprint import describe_code, describe_function


@cache
def _processor() -> tuple[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = ""
    with suppress(RuntimeError):  # not every system tells
        features = llvm.get_host_cpu_features().flatten()
    return llvm.get_host_cpu_name(), features


def _machine() -> Any:
    name, features = _processor()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(name, features, opt=3, jit=True)


@cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())


@cache
def _installed_numba_version() -> str:
    """Return Numba's version without importing it, which would take half a second."""
    return version("numba")


def _cache_key(loop: Callable, items: list[Any], helpers: list[Callable]) -> str:
    """Return a hash of everything that decides a loop's machine code."""
    inputs = [
        describe_function(loop, helpers),
        items,
        # These functions hold the compiler's options.
        [describe_code(function.__code__) for function in (_compiled, _machine, _register_helper.__wrapped__)],
        sys.implementation.cache_tag,
        _installed_numba_version(),
        llvmlite.__version__,
        llvm.get_process_triple(),
        _processor(),
    ]
    return xxh3_64_hexdigest(repr(inputs).encode())


def address_of(loop: Callable, items: list[Any], helpers: list[Callable]) -> int:
    """Load a loop's machine code, and compile it first if it is not cached.

    Args:
        loop: The Python function to run as machine code.
        items: For each argument, the array's dtype, or None for an int.
        helpers: All functions that loops may call.

    Returns:
        The address of the loaded function.
    """
    name = f"{loop.__name__}_{_cache_key(loop, items, helpers)}"
    paths = [folder / f"{name}.o" for folder in (Path(__file__).with_name("__pycache__"), cache_folder())]
    code = next(filter(None, map(_kept, paths)), None)
    if code is None:
        code, may_be_cached = _compiled(loop, name, items, helpers)
        if may_be_cached:
            for path in paths:
                if _keep(path, code):
                    break
    _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
    _engine().finalize_object()
    return _engine().get_function_address(name)


def _kept(path: Path) -> bytes | None:
    with suppress(OSError):
        content = path.read_bytes()
        return content[8:] if content[:8] == xxh3_64_digest(content[8:]) else None
    return None


def _keep(path: Path, code: bytes) -> bool:
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{uuid4().hex}")
        draft.write_bytes(xxh3_64_digest(code) + code)
        draft.replace(path)
        return True
    return False


@cache
def _register_helper(helper: Callable) -> None:
    """Let Numba inline a helper into the loops that call it."""
    from numba.extending import register_jitable

    register_jitable(error_model="numpy", forceinline=True)(helper)


def _compiled(loop: Callable, name: str, items: list[Any], helpers: list[Callable]) -> tuple[bytes, bool]:
    """Compile a loop to an object file.

    NumPy's error model raises no exceptions, so the optimizer can remove the calls into Numba's runtime.

    Returns:
        The object file, and whether it may be cached. It may not if it still needs Numba's runtime, or if the
        imported Numba is not the version in the cache key because of an upgrade while this process ran.
    """
    import numba

    for helper in helpers:
        _register_helper(helper)
    pointer: Any = numba.types.CPointer
    kinds = [numba.int64 if item is None else pointer(numba.from_dtype(item)) for item in items]
    function = numba.cfunc(numba.int64(*kinds), error_model="numpy")(loop)
    module = llvm.parse_assembly(function.inspect_llvm())
    for other in module.functions:
        if other.name == function.native_name:
            other.name = name
        elif not other.is_declaration:
            other.linkage = "internal"
    passes = llvm.create_pass_builder(machine := _machine(), llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    calls = {other.name for other in module.functions if other.is_declaration}
    runs_without_numba = all(call.startswith("llvm.") for call in calls)
    return machine.emit_object(module), runs_without_numba and numba.__version__ == _installed_numba_version()

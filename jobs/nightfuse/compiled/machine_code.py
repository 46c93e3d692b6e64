"""Compile a loop once for a machine, keep it, and load it."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from inspect import getsource
from pathlib import Path
from typing import Any
from uuid import uuid4

import llvmlite.binding as llvm
from xxhash import xxh3_64_digest, xxh3_64_hexdigest

from nightfuse.cache_folder import cache_folder
from nightfuse.compiled import ids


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


def address_of(loop: Callable, items: list[Any], helpers: list[Callable]) -> int:
    """`items` has each array's type, and None for an int."""
    sources = [getsource(sys.modules[name]) for name in (loop.__module__, ids.__name__, __name__)]
    name = f"{loop.__name__}_{xxh3_64_hexdigest(repr([sources, llvm.get_process_triple(), _processor()]).encode())}"
    paths = [folder / f"{name}.o" for folder in (Path(__file__).with_name("__pycache__"), cache_folder())]
    code = next(filter(None, map(_kept, paths)), None)
    if code is None:
        code, stands_alone = _compiled(loop, name, items, helpers)
        any(_keep(path, code) for path in paths if stands_alone)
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


def _compiled(loop: Callable, name: str, items: list[Any], helpers: list[Callable]) -> tuple[bytes, bool]:
    """And whether it runs without Numba. With NumPy's rules nothing raises, so the code that would falls away."""
    import numba
    from numba.extending import register_jitable

    while helpers:
        register_jitable(error_model="numpy", forceinline=True)(helpers.pop())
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
    return machine.emit_object(module), all(call.startswith("llvm.") for call in calls)

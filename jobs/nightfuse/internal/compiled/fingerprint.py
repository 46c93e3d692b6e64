"""Describe a compiled loop's Python code, for the key under which `compiled.machine_code` caches its object file.

The description covers the loop's bytecode and every helper and constant that it uses, so a change to any of them
makes the loop compile again. It is taken from the imported functions and not from the source files. An upgrade may
replace those files while a process runs, and that process would then cache its old code under the new code's key.
"""

import pickle
from collections.abc import Callable, Collection
from types import CodeType, ModuleType
from typing import Any


def describe_code(code: CodeType) -> list[Any]:
    """Return a code object's instructions, names and literals, without its file name and line numbers."""
    literals = [describe_code(value) if isinstance(value, CodeType) else repr(value) for value in code.co_consts]
    return [code.co_code, code.co_names, code.co_varnames, literals]


def describe_function(function: Callable, helpers: Collection[Callable]) -> list[Any]:
    """Describe a function together with every helper and constant that it uses.

    Args:
        function: A loop, or a helper that a loop calls.
        helpers: All functions that loops may call. They must not be recursive, since they are inlined.

    Returns:
        A nested list whose `repr` changes whenever the function would compile to different code.
    """
    names = _collect_names(function.__code__)
    values = list(function.__defaults__ or ())
    values += [cell.cell_contents for cell in function.__closure__ or ()]
    values += _look_up(names, function.__globals__)

    description: list[Any] = [describe_code(function.__code__)]
    for value in values:
        if isinstance(value, ModuleType):
            # Numba treats a module's attribute, such as `limits.ID_BYTES`, as a constant too.
            description.append(value.__name__)
            description += [_describe_value(attribute, helpers) for attribute in _look_up(names, vars(value))]
        else:
            description.append(_describe_value(value, helpers))
    return description


def _collect_names(code: CodeType) -> list[str]:
    """Return the global and attribute names that the code uses, including those in nested functions."""
    names = list(code.co_names)
    for literal in code.co_consts:
        if isinstance(literal, CodeType):
            names += _collect_names(literal)
    return names


def _look_up(names: list[str], namespace: dict[str, Any]) -> list[Any]:
    """Return the values of those names that the namespace defines."""
    return [namespace[name] for name in names if name in namespace]


def _describe_value(value: Any, helpers: Collection[Callable]) -> Any:
    """Describe a helper by its code, a constant by its value, and a library's function or type by its name."""
    if any(value is helper for helper in helpers):
        return describe_function(value, helpers)
    if isinstance(value, ModuleType):
        return value.__name__
    return pickle.dumps(value)

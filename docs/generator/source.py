"""Reads the package's source, which has docstrings and annotations that are not kept at run time."""

from functools import cache
from pathlib import Path

import griffe

_SOURCE_FOLDERS = [Path(__file__).parents[2] / name for name in ("jobs", "plugins")]


@cache
def _load_package(name: str) -> griffe.Object | griffe.Alias:
    return griffe.load(name, search_paths=_SOURCE_FOLDERS, docstring_parser="google", allow_inspection=False)


def find_definition(path: str) -> griffe.Object:
    """Return the definition that a dotted path such as `nightfuse.Project` leads to, following any imports."""
    package, _, path_in_package = path.partition(".")
    member = _load_package(package)[path_in_package]
    return member.final_target if member.is_alias else member


def get_docstring(member: griffe.Object | griffe.Alias) -> str:
    """Return a member's docstring, or an empty string if it has none."""
    return member.docstring.value if member.docstring else ""

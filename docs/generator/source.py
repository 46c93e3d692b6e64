"""Reads the package's source, which has docstrings and annotations that are not kept at run time."""

from functools import cache
from pathlib import Path

import griffe

_JOBS_FOLDER = Path(__file__).parents[2] / "jobs"


@cache
def _load_package() -> griffe.Object | griffe.Alias:
    return griffe.load("nightfuse", search_paths=[_JOBS_FOLDER], docstring_parser="google", allow_inspection=False)


def find_definition(path: str) -> griffe.Object:
    """Return the definition that a dotted path such as `nightfuse.Project` leads to, following any imports."""
    member = _load_package()[path.removeprefix("nightfuse.")]
    return member.final_target if member.is_alias else member


def get_docstring(member: griffe.Object | griffe.Alias) -> str:
    """Return a member's docstring, or an empty string if it has none."""
    return member.docstring.value if member.docstring else ""

"""Read scopes from files of questions and from callers.

A *scope* names the part of the corpus that a question was searched in, such as one tenant's documents. A lookup finds a
question only if both have the same scope, or both have none. `questions` applies that rule.
"""

from numbers import Integral

import pyarrow as pa

from nightfuse.errors import DumpError, NightfuseError
from nightfuse.internal.dumps.schema import conversion
from nightfuse.internal.dumps.schema.raw_rows import RawRows

# PostgreSQL cannot index a much longer one.
_MAX_SCOPE_BYTES = 1000


def parse_scope(scope: object) -> str | None:
    """Return a caller's scope as text, or None if the caller gave none.

    Raises:
        NightfuseError: The scope is neither a string nor an integer, or is empty. An empty one is not taken for "no
            scope", because it usually means that the caller has lost track of its tenant.

    Example:
        >>> parse_scope(42), parse_scope("acme"), parse_scope(None)
        ('42', 'acme', None)
    """
    if scope is None or (isinstance(scope, str) and scope):
        return scope
    if isinstance(scope, Integral) and not isinstance(scope, bool):
        return str(scope)
    raise NightfuseError("`scope` must be an integer, or a string that is not empty.")


def extract_scopes(rows: RawRows) -> list[str | None]:
    """Return each question's scope, or None where its cell is empty. The cells are read as ids are.

    Raises:
        DumpError: A scope is invalid.
    """
    column = rows.layout.columns["scope"]
    values = rows.extra_columns["scope"]
    # pandas saves a column of integers as floats if it has a gap.
    float_ids = "whole" if pa.types.is_floating(values.type) else "keep"
    parsed, _ = conversion.parse_ids(values, column, float_ids)
    scopes = parsed.to_pylist()
    for row, scope in enumerate(scopes):
        if len(scope.encode()) > _MAX_SCOPE_BYTES or any(character in scope for character in "\0\r\n"):
            raise DumpError(f"{rows.locate_row(row)}: a scope must be one line of at most {_MAX_SCOPE_BYTES:,} bytes.")
    return [None if scope in ("", conversion.DATABASE_NULL) else scope for scope in scopes]


def add_unique_scope(scope_by_id: dict[str, str | None], query_id: str, scope: str | None, location: str) -> None:
    """Add a query's scope to a dict, or raise a NightfuseError if the file at `location` has given it another."""
    if scope_by_id.setdefault(query_id, scope) != scope:
        raise NightfuseError(
            f"{location} has two different scopes for the id {query_id!r}. A query has one ranking, so give the "
            "question another id in each scope, in the dumps too."
        )

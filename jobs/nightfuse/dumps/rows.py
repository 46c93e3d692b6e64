"""What a format's reader hands on: hits as they were stored, with where each came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from nightfuse.config.ranking import Role

# Stands for the query id column of arrays that have none.
ROW_NUMBER = "(row number)"


@dataclass(frozen=True)
class Layout:
    """How a file was understood."""

    format: str
    columns: dict[Role, str]
    by_position: bool = False
    """The ranks are positions in a list or array."""

    @property
    def has_ranks(self) -> bool:
        return self.by_position or "rank" in self.columns

    @property
    def names_distances(self) -> bool:
        name = self.columns.get("score", "").lower()
        return "distance" in name or name in ("dist", "dists", "l2")


@dataclass(frozen=True)
class BadRow:
    place: str
    problem: str
    text: str
    file: str = ""


@dataclass(frozen=True)
class Rows:
    """Some rows of a file, a row per hit. The arrays have the types that the file gave them."""

    layout: Layout
    query_ids: pa.Array
    doc_ids: pa.Array
    ranks: pa.Array | None
    scores: pa.Array | None
    place: Callable[[int], str]
    """Where a row stands in the file, such as "line 3"."""
    broken: Sequence[BadRow] = ()
    """Rows that could not be split into these columns."""
    without_hits: pa.Array | None = None
    """The queries whose list is empty."""

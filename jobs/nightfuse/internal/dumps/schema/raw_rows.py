"""What a format's reader hands on: hits as they were stored, with where each came from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from nightfuse.internal.config.ranking import ScoreDirection
from nightfuse.internal.dumps.schema import name_rules

# Stands for the query id column of arrays that have none.
ROW_NUMBER_COLUMN = "(row number)"


@dataclass(frozen=True)
class FileLayout:
    """How a file was understood."""

    format: str
    columns: dict[str, str]
    by_position: bool = False
    """The ranks are positions in a list or array."""
    rank_is_guessed: bool = False
    """They come from a column with a weak name, such as `position`."""
    rank_has_no_header: bool = False
    """They come from a file without a header."""
    rivals: tuple[str, ...] | None = None
    """Set where the doc id is a guess from the name `id`: the other columns that could hold it."""

    @property
    def has_ranks(self) -> bool:
        return self.by_position or "rank" in self.columns

    @property
    def named_direction(self) -> ScoreDirection | None:
        return name_rules.direction_of(self.columns.get("score", ""))


@dataclass(frozen=True)
class BadRow:
    place: str
    problem: str
    text: str
    file: str = ""


@dataclass(frozen=True)
class RawRows:
    """Some rows of a file, a row per hit. The arrays have the types that the file gave them."""

    layout: FileLayout
    query_ids: pa.Array
    doc_ids: pa.Array
    ranks: pa.Array | None
    scores: pa.Array | None
    locate_row: Callable[[int], str]
    """Where a row stands in the file, such as "line 3"."""
    malformed_rows: Sequence[BadRow] = ()
    """Rows that could not be split into these columns."""
    queries_without_hits: pa.Array | None = None
    """The queries whose list is empty."""
    extra_columns: Mapping[str, pa.Array] = field(default_factory=dict)
    """By name, spare columns that may say which list a row belongs to. For texts, by role, the text and its title."""
    unselected: int = 0
    """Rows that `where` has left out."""

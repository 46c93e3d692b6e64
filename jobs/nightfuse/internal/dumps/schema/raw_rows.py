"""The values that every format's reader produces: hits that are not yet checked, and where each came from.

The readers are in `dumps.formats`, and `validation.row_checks` checks what they produce.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from nightfuse.internal.config.ranking import ScoreDirection
from nightfuse.internal.dumps.schema import name_rules

# NumPy arrays that come without query ids use their row numbers. A layout reports this name as their query id column.
ROW_NUMBER_COLUMN = "(row number)"


@dataclass(frozen=True)
class FileLayout:
    """How a file was understood, and which parts of that are guesses that validation has to confirm.

    Attributes:
        format: The name of the file's format, such as `csv`.
        columns: The name of the column for each role that the file has, as in `{"query_id": "qid", "doc_id": "id"}`.
        by_position: Whether the ranks are the hits' positions in a list or an array, and not a column.
        rank_is_guessed: Whether the ranks come from a column whose name may mean something else, such as `position`.
        rank_has_no_header: Whether the rank column was guessed from its values, in a file without a header.
        doc_id_alternatives: If the doc id column was chosen only because it is called `id`, the names of the other
            columns that could be the doc id, which may be none. It is None if the choice is not in doubt.
    """

    format: str
    columns: dict[str, str]
    by_position: bool = False
    rank_is_guessed: bool = False
    rank_has_no_header: bool = False
    doc_id_alternatives: tuple[str, ...] | None = None

    @property
    def has_ranks(self) -> bool:
        """Whether the file ranks its hits, either in a column or by their positions."""
        return self.by_position or "rank" in self.columns

    @property
    def named_direction(self) -> ScoreDirection | None:
        """Whether the score column's name says `distance` or `similarity`, or None if it says neither."""
        return name_rules.infer_score_direction(self.columns.get("score", ""))


@dataclass(frozen=True)
class BadRow:
    """A row that cannot be used as a hit. Its fields are the keys of a line in `bad_rows.jsonl`.

    Attributes:
        place: Where the row is in its file, such as "line 3".
        problem: What is wrong with the row, as a phrase for a message.
        text: The row's content, which may be shortened.
        file: The file's location. A format's reader leaves it empty, and validation fills it in.
    """

    place: str
    problem: str
    text: str
    file: str = ""


@dataclass(frozen=True)
class RawRows:
    """A batch of one file's hits, as parallel arrays that still have the types that the file gave them.

    Attributes:
        layout: How the file was understood.
        query_ids: The query of each hit.
        doc_ids: The document of each hit.
        ranks: The rank of each hit, or None if the file has no ranks.
        scores: The score of each hit, or None if the file has no scores.
        locate_row: A function that takes an index into the arrays and returns a place in the file, such as "line 3".
        malformed_rows: The rows that could not be split into columns. They are not in the arrays.
        queries_without_hits: The ids of the queries whose list is empty or null.
        has_null_list: Whether one of those lists is null.
        extra_columns: Further parallel arrays. For hits, these are the label columns by name: columns such as `model`
            that may show that the file mixes several lists for one query. For texts, they are `text`, `title`,
            `scope` and the layout's `doc_id_alternatives`.
        unselected_count: The number of rows that the `where` setting left out.
        records: For texts that are read with metadata, a dict for each row that has at least the metadata's columns.
    """

    layout: FileLayout
    query_ids: pa.Array
    doc_ids: pa.Array
    ranks: pa.Array | None
    scores: pa.Array | None
    locate_row: Callable[[int], str]
    malformed_rows: Sequence[BadRow] = ()
    queries_without_hits: pa.Array | None = None
    has_null_list: bool = False
    extra_columns: Mapping[str, pa.Array] = field(default_factory=dict)
    unselected_count: int = 0
    records: Sequence[dict] = ()

    @property
    def hit_arrays(self) -> dict[str, pa.Array]:
        """The arrays of ids, ranks and scores that the file has, by field name, as `dataclasses.replace` takes them."""
        arrays = {"query_ids": self.query_ids, "doc_ids": self.doc_ids, "ranks": self.ranks, "scores": self.scores}
        return {name: values for name, values in arrays.items() if values is not None}

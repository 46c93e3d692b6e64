"""Detect a dump that mixes several lists for one query, such as the hits of two models in one table.

Merging such lists would give a meaningless ranking. They can usually be told apart by a spare column, such as `model`
or `tenant`. So the values of all spare columns that could do this, the *label columns*, are encoded as one string, the
*label*, which travels with each part of a list. If the parts of one query's list turn out to have different labels,
`compaction.merge` uses this module to find the column that differs, and to judge whether the parts really are separate
lists.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import Remedy, join_remedies
from nightfuse.internal.arrays import factorize_strings, mark_run_starts
from nightfuse.internal.dumps.schema import name_rules
from nightfuse.internal.dumps.schema.value_heuristics import cast_to_strings

# A label has `<start>name<separator>value` for each column. These control characters do not occur in ordinary text.
_COLUMN_START = "\x1e"
_VALUE_SEPARATOR = "\x1f"
# A spare column may hold long texts, which would make the shuffle much larger.
_MAX_VALUE_CHARACTERS = 200
_MAX_VALUES_OFFERED = 3

# By chance, lists of fewer than 3 hits may have the same length, and lists of 1 hit may have the same rank.
_MIN_EQUAL_LENGTH = 3
_MIN_SHARED_RANKS = 2


def find_label_changes(columns: Mapping[str, pa.Array]) -> np.ndarray:
    """Return the indices of the first row and of each row at which any of the label columns changes."""
    codes = [factorize_strings(cast_to_strings(values)) for values in columns.values()]
    return np.flatnonzero(mark_run_starts(*codes))


def encode_labels(columns: Mapping[str, pa.Array], rows: np.ndarray) -> pa.Array:
    """Return the label of each row whose index is in `rows`. The labels are null if there are no label columns."""
    if not columns:
        return pa.nulls(len(rows), pa.string())
    parts = []
    for name, values in columns.items():
        parts.append(f"{_COLUMN_START}{name}{_VALUE_SEPARATOR}")
        parts.append(pc.utf8_slice_codeunits(cast_to_strings(values.take(rows)), 0, _MAX_VALUE_CHARACTERS))
    return pc.binary_join_element_wise(*parts, "")


class SplittingColumn(NamedTuple):
    """A label column that has several values among the hits of one query.

    Attributes:
        name: The column's dotted name.
        values: The distinct values, sorted.
    """

    name: str
    values: list[str]

    @property
    def has_label_name(self) -> bool:
        """Whether the column has a name such as `model`, which is proof enough that it separates lists."""
        return name_rules.is_list_label_name(self.name.rpartition(".")[2])

    def offer_where(self) -> tuple[str | Remedy, ...]:
        """Return sentences for an error that offer to select one of the lists with the `where` setting."""
        remedies = [Remedy(f"where.{self.name}", value) for value in self.values[:_MAX_VALUES_OFFERED]]
        advice = f"The column {self.name!r} splits the query's hits into several lists. Select one with "
        return advice, *join_remedies(remedies), "."


def find_splitting_column(labels: list[str | None]) -> SplittingColumn | None:
    """Return a column in which the labels differ, preferring one with a name such as `model`, or None if none does.

    Example:
        >>> columns = {"lang": pa.array(["en", "en"]), "model": pa.array(["e5", "bm25"])}
        >>> find_splitting_column(encode_labels(columns, np.array([0, 1])).to_pylist())
        SplittingColumn(name='model', values=['bm25', 'e5'])
    """
    values_by_column: dict[str, set[str]] = {}
    for label in filter(None, labels):
        for entry in label.split(_COLUMN_START)[1:]:
            name, _, value = entry.partition(_VALUE_SEPARATOR)
            values_by_column.setdefault(name, set()).add(value)
    columns = [SplittingColumn(name, sorted(values)) for name, values in values_by_column.items() if len(values) > 1]
    return max(columns, key=lambda column: column.has_label_name, default=None)


def have_competing_hits(partial_lists: pa.RecordBatch) -> bool:
    """Tell whether one query's hits, grouped by label, look like separate top-k lists.

    They do if the groups all have the same length, or if a document is in more than one.
    """
    doc_id_sets = _group_by_label(partial_lists, "doc_ids")
    sizes = [len(doc_ids) for doc_ids in doc_id_sets]
    if min(sizes) == max(sizes) >= _MIN_EQUAL_LENGTH:
        return True
    return len(set().union(*doc_id_sets)) < sum(sizes)


def have_same_ranks(partial_lists: pa.RecordBatch) -> bool:
    """Tell whether one query's hits, grouped by label, each use the same ranks, as far as the shortest group goes."""
    rank_sets = _group_by_label(partial_lists, "ranks")
    shared_ranks = set.intersection(*rank_sets)
    return len(shared_ranks) == min(map(len, rank_sets)) >= _MIN_SHARED_RANKS


def _group_by_label(partial_lists: pa.RecordBatch, column: str) -> list[set]:
    """Return, for each distinct label, the set of the values that its lists have in `column`."""
    values_by_label: dict[str, set] = {}
    for label, values in zip(partial_lists["label"].to_pylist(), partial_lists[column].to_pylist(), strict=True):
        values_by_label.setdefault(label, set()).update(values)
    return list(values_by_label.values())

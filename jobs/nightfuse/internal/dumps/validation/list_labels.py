"""Spare columns that may say which list a row belongs to, such as `model` or `tenant`."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import Remedy, join_remedies
from nightfuse.internal.arrays import factorize_strings, mark_run_starts
from nightfuse.internal.dumps.schema import name_rules
from nightfuse.internal.dumps.schema.value_heuristics import cast_to_strings

_BETWEEN, _IS = "\x1e", "\x1f"


def starts_of(columns: dict[str, pa.Array]) -> np.ndarray:
    """The rows at which any of the columns changes."""
    return np.flatnonzero(mark_run_starts(*(factorize_strings(cast_to_strings(values)) for values in columns.values())))


def joined(columns: dict[str, pa.Array], rows: np.ndarray) -> pa.Array:
    """These rows' labels, each as one text."""
    parts = [
        part
        for name, values in columns.items()
        for part in (f"{_BETWEEN}{name}{_IS}", pc.utf8_slice_codeunits(cast_to_strings(values.take(rows)), 0, 200))
    ]
    return pc.binary_join_element_wise(*parts, "") if parts else pa.nulls(len(rows), pa.string())


class Split(NamedTuple):
    column: str
    values: list[str]

    @property
    def is_certain(self) -> bool:
        return name_rules.is_list_label_name(self.column.rpartition(".")[2])

    def advice(self) -> tuple[str | Remedy, ...]:
        fault = f"The column {self.column!r} splits its hits into several lists. Select one with "
        remedies = [Remedy(f"where.{self.column}", value) for value in self.values[:3]]
        return fault, *join_remedies(remedies), "."


def split_by(labels: list[str | None]) -> Split | None:
    """The column in which the labels differ, if any does."""
    found: dict[str, set[str]] = {}
    for label in filter(None, labels):
        for pair in label.split(_BETWEEN)[1:]:
            column, _, value = pair.partition(_IS)
            found.setdefault(column, set()).add(value)
    splits = [Split(column, sorted(values)) for column, values in found.items() if len(values) > 1]
    return max(splits, key=lambda split: split.is_certain, default=None)


def _by_label(lists: pa.RecordBatch, column: str) -> list[set]:
    found: dict[str, set] = {}
    for label, values in zip(lists["label"].to_pylist(), lists[column].to_pylist(), strict=True):
        found.setdefault(label, set()).update(values)
    return list(found.values())


def are_rivals(lists: pa.RecordBatch) -> bool:
    """Whether one query's lists have one length, or share a hit."""
    hits = _by_label(lists, "doc_ids")
    sizes = list(map(len, hits))
    return min(sizes) == max(sizes) >= 3 or len(set().union(*hits)) < sum(sizes)


def rank_alike(lists: pa.RecordBatch) -> bool:
    """Whether one query's lists each count through the same ranks."""
    ranks = _by_label(lists, "ranks")
    return len(set.intersection(*ranks)) == min(map(len, ranks)) >= 2

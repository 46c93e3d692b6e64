"""Which ids are blocked, and rankings without them."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.internal.arrays import compute_positions, factorize_strings, mark_run_starts, to_numpy_mask
from nightfuse.internal.fusion.chunks import extract_document_id, extract_document_ids

_FEW = 200


@dataclass(frozen=True)
class BlockFilter:
    ids: frozenset[str] = frozenset()
    prefixes: frozenset[str] = frozenset()
    patterns: frozenset[str] = frozenset()
    """Each way in which `fusion.document` may find one of `ids` in a chunk's id."""

    def __bool__(self) -> bool:
        return bool(self.ids or self.prefixes)

    def __contains__(self, doc_id: str) -> bool:
        return self._names(doc_id) or (
            bool(self.patterns) and any(self._names(extract_document_id(doc_id, pattern)) for pattern in self.patterns)
        )

    def _names(self, name: str) -> bool:
        return name in self.ids or not self.prefixes.isdisjoint([name[:length] for length in self._prefix_lengths])

    @cached_property
    def _prefix_lengths(self) -> set[int]:
        return set(map(len, self.prefixes))

    @cached_property
    def _as_arrays(self) -> list[pa.Array]:
        return [pa.array(names, pa.string()) for names in (self.ids, self.prefixes)]

    def _names_each(self, names: pa.Array) -> np.ndarray:
        ids, prefixes = self._as_arrays
        found = to_numpy_mask(pc.is_in(names, ids))
        for length in self._prefix_lengths:
            found = found | to_numpy_mask(pc.is_in(pc.utf8_slice_codeunits(names, 0, length), prefixes))
        return found

    def match_ids(self, doc_ids: pa.Array) -> np.ndarray:
        found, names = self._names_each(doc_ids), self.ids | self.prefixes
        if self.patterns:
            # Finding documents is slow, and only an id that holds a blocked name can have it as its document.
            suspects = np.arange(len(doc_ids))
            if len(names) <= _FEW:
                any_name = "|".join(re.sub(r"[!-/:-@\[-^`{-~]", r"\\\g<0>", name[:64]) for name in names)
                suspects = suspects[to_numpy_mask(pc.match_substring_regex(doc_ids, any_name))]
            for pattern in self.patterns:
                found[suspects] |= self._names_each(extract_document_ids(doc_ids.take(suspects), pattern))
        return found

    def match_rows(self, rows: pa.RecordBatch) -> np.ndarray:
        return np.any([self.match_ids(ids) for ids in _id_columns(rows)], axis=0)

    def find_blocked_ids(self, rows: pa.RecordBatch) -> set[str]:
        return {name for ids in _id_columns(rows) for name in ids.filter(self.match_ids(ids)).unique().to_pylist()}

    def remove_blocked(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Whole rankings, or one without `query_id`. The other hits keep their order, and their ranks close up."""
        if not self or not (blocked := self.match_rows(rows)).any():
            return rows
        rows = rows.filter(~blocked)
        queries = factorize_strings(rows["query_id"]) if "query_id" in rows.schema.names else np.zeros(len(rows))
        ranks = compute_positions(np.diff(np.flatnonzero(mark_run_starts(queries)), append=len(rows)))
        return rows.set_column(rows.schema.get_field_index("rank"), "rank", pa.array(ranks))


def _id_columns(rows: pa.RecordBatch) -> list[pa.Array]:
    return [rows[name].fill_null("") for name in ("doc_id", "chunk_id") if name in rows.schema.names]


NOTHING_BLOCKED = BlockFilter()

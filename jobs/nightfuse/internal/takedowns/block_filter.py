"""Recognise blocked ids, and remove them from rankings.

A *block* is an order to leave a document out, as for a takedown request, and `block_list` builds a filter from the
blocks in force. A block names an id or a prefix of ids. It also covers the chunks of a blocked document, which are
found by applying the regular expression in the setting `fusion.document` to a chunk's id.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.internal.arrays import compute_positions, factorize_strings, mark_run_starts, to_numpy_mask
from nightfuse.internal.fusion.chunks import extract_document_id, extract_document_ids

# Up to this many blocked names, one regular expression can search ids for all of them. It is kept small by using only
# the start of each name.
_MAX_NAMES_IN_REGEX = 200
_MAX_NAME_LENGTH_IN_REGEX = 64
# Arrow's regular expressions are RE2's. Escaping ASCII punctuation, and nothing else, makes a name literal there.
_PUNCTUATION = re.compile(r"[!-/:-@\[-^`{-~]")
ID_COLUMNS = ("doc_id", "chunk_id")


@dataclass(frozen=True)
class BlockFilter:
    """The ids that are blocked at one moment. It is false if there are none, and implements `fusion.kernel.IdFilter`.

    Attributes:
        ids: The blocked ids.
        prefixes: The blocked prefixes.
        patterns: Each value of `fusion.document` by which a chunk's id may lead to a blocked document.

    Example:
        >>> blocked = BlockFilter(ids=frozenset({"d1"}), patterns=frozenset({"^[^#]+"}))
        >>> blocked.keep_allowed(["d1", "d1#3", "d10"])
        ['d10']
    """

    ids: frozenset[str] = frozenset()
    prefixes: frozenset[str] = frozenset()
    patterns: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.ids or self.prefixes)

    def __contains__(self, doc_id: str) -> bool:
        if self._is_named(doc_id):
            return True
        # Testing `self.patterns` first saves creating a generator for each hit of a lookup.
        return bool(self.patterns) and any(
            self._is_named(extract_document_id(doc_id, pattern)) for pattern in self.patterns
        )

    def keep_allowed(self, doc_ids: Iterable[str]) -> list[str]:
        """Return the ids that are not blocked, in their order."""
        return [doc_id for doc_id in doc_ids if doc_id not in self]

    def allows_hit(self, doc_id: str, chunk_id: str | None) -> bool:
        """Return whether a hit may be shown, which it may not if either of its ids is blocked."""
        return doc_id not in self and not (chunk_id and chunk_id in self)

    def match_ids(self, doc_ids: pa.Array) -> np.ndarray:
        """Return a boolean for each id, which is True if the id is blocked."""
        is_blocked = self._match_names(doc_ids)
        if self.patterns:
            suspects = self._find_suspects(doc_ids)
            for pattern in self.patterns:
                is_blocked[suspects] |= self._match_names(extract_document_ids(doc_ids.take(suspects), pattern))
        return is_blocked

    def find_blocked_ids(self, rows: pa.RecordBatch) -> set[str]:
        """Return the blocked values of `doc_id` and `chunk_id` in these rows."""
        blocked_ids: set[str] = set()
        for ids in _get_id_columns(rows):
            blocked_ids.update(ids.filter(self.match_ids(ids)).unique().to_pylist())
        return blocked_ids

    def remove_blocked(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Remove the blocked hits from rankings. The other hits keep their order, and their ranks close up.

        Args:
            rows: Whole rankings, or a single ranking without the column `query_id`.
        """
        if not self:
            return rows
        is_blocked = np.any([self.match_ids(ids) for ids in _get_id_columns(rows)], axis=0)
        if not is_blocked.any():
            return rows
        rows = rows.filter(~is_blocked)
        query_codes = factorize_strings(rows["query_id"]) if "query_id" in rows.schema.names else np.zeros(len(rows))
        lengths = np.diff(np.flatnonzero(mark_run_starts(query_codes)), append=len(rows))
        return rows.set_column(rows.schema.get_field_index("rank"), "rank", pa.array(compute_positions(lengths)))

    @cached_property
    def _prefix_lengths(self) -> set[int]:
        return set(map(len, self.prefixes))

    @cached_property
    def _id_array(self) -> pa.Array:
        return pa.array(self.ids, pa.string())

    @cached_property
    def _prefix_array(self) -> pa.Array:
        return pa.array(self.prefixes, pa.string())

    def _is_named(self, name: str) -> bool:
        """Return whether a block names this very id, or a prefix of it."""
        return name in self.ids or not self.prefixes.isdisjoint([name[:length] for length in self._prefix_lengths])

    def _match_names(self, names: pa.Array) -> np.ndarray:
        """Apply `_is_named` to a whole array."""
        is_named = to_numpy_mask(pc.is_in(names, self._id_array))
        for length in self._prefix_lengths:
            starts = pc.utf8_slice_codeunits(names, 0, length)
            is_named = is_named | to_numpy_mask(pc.is_in(starts, self._prefix_array))
        return is_named

    def _find_suspects(self, doc_ids: pa.Array) -> np.ndarray:
        """Return the positions of the ids that could be chunks of a blocked document.

        Extracting documents is slow, and only an id that contains a blocked name can have that name as its document.
        """
        positions = np.arange(len(doc_ids))
        names = self.ids | self.prefixes
        if len(names) > _MAX_NAMES_IN_REGEX:
            return positions
        any_name = "|".join(_PUNCTUATION.sub(r"\\\g<0>", name[:_MAX_NAME_LENGTH_IN_REGEX]) for name in names)
        return positions[to_numpy_mask(pc.match_substring_regex(doc_ids, any_name))]


def _get_id_columns(rows: pa.RecordBatch) -> list[pa.Array]:
    return [rows[name].fill_null("") for name in ID_COLUMNS if name in rows.schema.names]


NOTHING_BLOCKED = BlockFilter()

"""Recognise blocked ids, and remove them from rankings.

A *block* is an order to leave a document out, as for a takedown request, and `block_list` builds a filter from the
blocks in force. A block names an id or a prefix of ids, and covers every spelling of it (see `spelling`). It also
covers the chunks of a blocked document. Those are the chunks that `nightfuse retrieve` has named after a blocked file,
and those in whose id the regular expression in the setting `fusion.document` finds a blocked document.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.internal.arrays import compute_positions, factorize_strings, mark_run_starts, to_numpy_mask
from nightfuse.internal.fusion.chunks import extract_document_id
from nightfuse.internal.takedowns.spelling import MAY_BE_RESPELLED, list_prefix_spellings, normalize_id

# Up to this many blocked names, one regular expression can search ids for a piece of each.
_MAX_NAMES_IN_REGEX = 200
# These characters are the same in every Unicode form of an id. Among those of ASCII, ";" and "`" are not.
_PLAIN_PIECE = re.compile(r"[0-9A-Za-z _./:#=?&-]+")
_MAX_PIECE_LENGTH = 64
# Arrow hashes all blocked ids in every call. That takes about as long as testing one id in Python for this many.
_BLOCKED_IDS_PER_PYTHON_TEST = 20
# This is how `rag.chunking` names a file's chunks, such as `notes.txt#28f271b6` and `manual.pdf#p1-9ac43788`.
RETRIEVED_CHUNK_ID = re.compile(
    r"(?P<file>.+\.(?:pdf|txt|md|markdown))#(?P<page>p\d+-)?(?P<hash>[0-9a-f]{8})", re.IGNORECASE | re.DOTALL
)
_ENDS_LIKE_RETRIEVED_CHUNK = r"#(?i:(p\d+-)?[0-9a-f]{8})$"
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
        >>> "pay%20slips.pdf#p1-9ac43788" in BlockFilter(ids=frozenset({"pay slips.pdf"}))
        True
    """

    ids: frozenset[str] = frozenset()
    prefixes: frozenset[str] = frozenset()
    patterns: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.ids or self.prefixes)

    def __contains__(self, doc_id: str) -> bool:
        names = self._list_names(doc_id)
        if not self._normalized_ids.isdisjoint(names):
            return True
        return bool(self.prefixes) and not self._prefix_spellings.isdisjoint(self._cut_to_prefixes([doc_id, *names]))

    def list_unmatched(self, doc_ids: Iterable[str]) -> set[str]:
        """Return the blocked ids and prefixes, as they were given, that cover none of these ids."""
        names = {name for doc_id in doc_ids for name in (doc_id, *self._list_names(doc_id))}
        starts = set(self._cut_to_prefixes(names))
        unmatched_ids = {doc_id for doc_id in self.ids if normalize_id(doc_id) not in names}
        return unmatched_ids | {prefix for prefix in self.prefixes if starts.isdisjoint(list_prefix_spellings(prefix))}

    def keep_allowed(self, doc_ids: Iterable[str]) -> list[str]:
        """Return the ids that are not blocked, in their order."""
        return [doc_id for doc_id in doc_ids if doc_id not in self]

    def allows_hit(self, doc_id: str, chunk_id: str | None) -> bool:
        """Return whether a hit may be shown, which it may not if either of its ids is blocked."""
        return doc_id not in self and not (chunk_id and chunk_id in self)

    def match_ids(self, doc_ids: pa.Array) -> np.ndarray:
        """Return a boolean for each id, which is True if the id is blocked."""
        if len(doc_ids) * _BLOCKED_IDS_PER_PYTHON_TEST < len(self.ids):
            return self._match_one_by_one(doc_ids)
        is_blocked = self._match_literally(doc_ids)
        suspects = np.flatnonzero(self._mark_suspects(doc_ids) & ~is_blocked)
        if len(suspects):
            is_blocked[suspects] = self._match_one_by_one(doc_ids.take(suspects))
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
    def _normalized_ids(self) -> frozenset[str]:
        return frozenset(map(normalize_id, self.ids))

    @cached_property
    def _prefix_spellings(self) -> frozenset[str]:
        return frozenset(spelling for prefix in self.prefixes for spelling in list_prefix_spellings(prefix))

    @cached_property
    def _prefix_lengths(self) -> set[int]:
        return set(map(len, self._prefix_spellings))

    @cached_property
    def _id_array(self) -> pa.Array:
        return pa.array(self._normalized_ids, pa.string())

    @cached_property
    def _prefix_array(self) -> pa.Array:
        return pa.array(self._prefix_spellings, pa.string())

    @cached_property
    def _blocked_piece_regex(self) -> str | None:
        """A regular expression that every blocked id matches, or None if there are too many blocks for one.

        A plain piece of a blocked name is in every spelling of the name, unless that is percent-encoded. The end of
        the longest piece is used, because ids such as URLs often start alike.
        """
        if len(self.ids) + len(self.prefixes) > _MAX_NAMES_IN_REGEX:
            return None
        names = map(normalize_id, self.ids | self.prefixes)
        pieces = {max(_PLAIN_PIECE.findall(name), key=len, default="")[-_MAX_PIECE_LENGTH:] for name in names}
        return "(?i)" + "|".join(["%", *(rf"\Q{piece}\E" for piece in pieces)])

    def _list_names(self, doc_id: str) -> list[str]:
        """Return the normalized ids under which a hit can be blocked: its own, its file's and its document's."""
        normalized = normalize_id(doc_id)
        names = [normalized]
        if "#" in normalized:
            file_name = normalized.rpartition("#")[0]
            if file_name in self._normalized_ids and RETRIEVED_CHUNK_ID.fullmatch(normalized):
                names.append(file_name)
        for pattern in self.patterns:
            names.append(normalize_id(extract_document_id(doc_id, pattern)))
        return names

    def _cut_to_prefixes(self, names: Iterable[str]) -> list[str]:
        """Return each start of these names that is as long as a blocked prefix."""
        return [name[:length] for name in names for length in self._prefix_lengths]

    def _match_one_by_one(self, doc_ids: pa.Array) -> np.ndarray:
        """Test each distinct id in Python, which is exact but slow."""
        encoded = doc_ids.dictionary_encode()
        is_blocked = np.array([doc_id in self for doc_id in encoded.dictionary.to_pylist()], dtype=bool)
        return is_blocked[encoded.indices.to_numpy()]

    def _match_literally(self, doc_ids: pa.Array) -> np.ndarray:
        """Mark the ids that equal a normalized blocked id, or start with a blocked prefix."""
        is_named = to_numpy_mask(pc.is_in(doc_ids, self._id_array))
        for length in self._prefix_lengths:
            starts = pc.utf8_slice_codeunits(doc_ids, 0, length)
            is_named = is_named | to_numpy_mask(pc.is_in(starts, self._prefix_array))
        return is_named

    def _mark_suspects(self, doc_ids: pa.Array) -> np.ndarray:
        """Mark the ids that could be blocked as chunks or in another spelling, so that few need a test in Python."""
        is_suspect = np.ones(len(doc_ids), dtype=bool)
        if not self.patterns:
            may_have_other_name = f"{_ENDS_LIKE_RETRIEVED_CHUNK}|{MAY_BE_RESPELLED}"
            is_suspect &= to_numpy_mask(pc.match_substring_regex(doc_ids, may_have_other_name))
        if self._blocked_piece_regex and is_suspect.any():
            is_suspect &= to_numpy_mask(pc.match_substring_regex(doc_ids, self._blocked_piece_regex))
        return is_suspect


def _get_id_columns(rows: pa.RecordBatch) -> list[pa.Array]:
    return [rows[name].fill_null("") for name in ID_COLUMNS if name in rows.schema.names]


NOTHING_BLOCKED = BlockFilter()

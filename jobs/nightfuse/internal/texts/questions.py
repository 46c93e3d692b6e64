"""Finds the query that a question belongs to, even if the question is typed a little differently.

A question is the text of a query. A release (one published version of a night's rankings) stores a `QuestionIndex`, so
that a ranking can be looked up by its question. Questions are compared in their *folded* form, which ignores case, the
width of characters, spacing and closing punctuation. Releases store that form, so `fold_question` must never change, or
their questions would not be found.
"""

import re
import unicodedata
from collections.abc import Mapping
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.internal.arrays import SortedStringIndex, deserialize_batch, serialize_batch
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.store.store import Store
from nightfuse.internal.texts.text_files import collapse_whitespace

_SCHEMA = pa.schema({"folded": pa.string(), "query_id": pa.string(), "question": pa.string()})

_FULL_OR_HALF_WIDTH = re.compile("[\uff00-\uffef]+")
# Chinese and Japanese are written without spaces, so a space beside one of their characters means nothing. Neither
# does a space before punctuation.
_UNSPACED_SCRIPT = "[\u3001-\u30ff\u3400-\u9fff]"
_MEANINGLESS_SPACE = re.compile(f" (?={_UNSPACED_SCRIPT}|[,;:?!])|(?<={_UNSPACED_SCRIPT}) ")
# The escapes are the ellipsis, the Chinese comma and full stop, the Arabic question mark and full stop, and the danda.
_CLOSING_PUNCTUATION = " .?!,;:\u2026\u3001\u3002\u061f\u06d4\u0964"
# The escapes are the inverted question mark and exclamation mark of Spanish.
_OPENING_PUNCTUATION = " \u00bf\u00a1"
_COMBINING_ACCENT = "[\u0300-\u036f]"

# Each word of a search costs a pass over the questions, so further words are ignored.
_MAX_SEARCH_WORDS = 20


def fold_question(question: str) -> str:
    """Return a question without its differences in case, character width, spacing and closing punctuation.

    Other symbols are kept, so `C#` stays different from `C`. A question of nothing but punctuation keeps it.

    Example:
        >>> fold_question("  What is  C# ?")
        'what is c#'
    """
    # NFKC is applied only to the width variants, because on the whole text it would also turn "10²" into "102".
    text = _FULL_OR_HALF_WIDTH.sub(lambda match: unicodedata.normalize("NFKC", match[0]), question)
    text = unicodedata.normalize("NFC", text.casefold())
    text = _MEANINGLESS_SPACE.sub("", collapse_whitespace(text))
    return text.rstrip(_CLOSING_PUNCTUATION).lstrip(_OPENING_PUNCTUATION) or text


class QuestionIndex:
    """The questions of a release, indexed by their folded form.

    Attributes:
        rows: The columns `folded`, `query_id` and `question`, sorted by `folded`.

    Example:
        >>> index = QuestionIndex.from_mapping({"q1": "How do I reset it?", "q2": "Where is my invoice?"})
        >>> index.find_query_ids("how do i RESET it")
        ['q1']
        >>> index.search_by_words("invoice where")["query_id"].to_pylist()
        ['q2']
    """

    def __init__(self, rows: pa.RecordBatch) -> None:
        self.rows = rows
        self._folded_index = SortedStringIndex(rows["folded"])

    @classmethod
    def from_mapping(cls, questions: Mapping[str, str]) -> "QuestionIndex":
        """Build the index from the questions by query id, in the order of their file."""
        folded = [fold_question(question) for question in questions.values()]
        rows = pa.record_batch([folded, list(questions), list(questions.values())], schema=_SCHEMA)
        return cls(rows.sort_by("folded"))

    @classmethod
    def load(cls, store: Store, file: StoredFile) -> "QuestionIndex":
        """Read an index that `save` wrote."""
        with store.open(file, whole=True) as opened:
            return cls(deserialize_batch(opened))

    def save(self, store: Store) -> StoredFile:
        """Write the index to the store, and return its file. Releases with the same questions share that file."""
        return store.write_texts(serialize_batch(self.rows, "zstd"), ".questions")

    @cached_property
    def by_id(self) -> dict[str, str]:
        """The questions as they were written, by query id."""
        return dict(zip(self.rows["query_id"].to_pylist(), self.rows["question"].to_pylist(), strict=True))

    def find_query_ids(self, question: str) -> list[str]:
        """Return the ids of the queries whose question has the same folded form as `question`.

        Questions that equal `question` apart from spacing come first, and the others follow in the order of their file.
        """
        folded = fold_question(question)
        position = self._folded_index.find_position(folded) if folded else None
        if position is None:
            return []
        matches = []
        while position < len(self.rows) and self.rows["folded"][position].as_py() == folded:
            matches += self.rows[position : position + 1].to_pylist()
            position += 1
        as_typed = collapse_whitespace(question)
        matches.sort(key=lambda row: collapse_whitespace(row["question"]) != as_typed)
        return [row["query_id"] for row in matches]

    def search_by_words(self, words: str) -> pa.RecordBatch:
        """Return the rows that have each of these words somewhere in the question or the id.

        Case is ignored, and so are the accents in the words and the questions.
        """
        rows = self.rows.set_column(0, "folded", _remove_accents(self.rows["folded"]))
        plain_words = _remove_accents(pa.array([fold_question(words)]))[0].as_py().split()
        for word in plain_words[:_MAX_SEARCH_WORDS]:
            is_in_question = pc.match_substring(rows["folded"], word)
            is_in_id = pc.match_substring(rows["query_id"], word, ignore_case=True)
            rows = rows.filter(pc.or_(is_in_question, is_in_id))
        return rows


def _remove_accents(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_normalize(texts, "NFD"), _COMBINING_ACCENT, "")

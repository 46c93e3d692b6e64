"""A release's questions, found by their words. Stored files depend on `folded`, so it must not change."""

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
_OTHER_WIDTH = re.compile("[\uff00-\uffef]+")
_UNSPACED_SCRIPT = "[\u3001-\u30ff\u3400-\u9fff]"
_IDLE_SPACE = re.compile(f" (?={_UNSPACED_SCRIPT}|[,;:?!])|(?<={_UNSPACED_SCRIPT}) ")
_CLOSING, _OPENING = " .?!,;:\u2026\u3001\u3002\u061f\u06d4\u0964", " \u00bf\u00a1"


def folded(question: str) -> str:
    """Without case, width, spacing and closing punctuation. `C#` and `10\u00b2` stay apart from `C` and `102`."""
    narrow = _OTHER_WIDTH.sub(lambda found: unicodedata.normalize("NFKC", found[0]), question)
    line = _IDLE_SPACE.sub("", collapse_whitespace(unicodedata.normalize("NFC", narrow.casefold())))
    return line.rstrip(_CLOSING).lstrip(_OPENING) or line


class QuestionIndex:
    def __init__(self, rows: pa.RecordBatch) -> None:
        self.rows, self._folded = rows, SortedStringIndex(rows["folded"])

    @classmethod
    def from_mapping(cls, questions: Mapping[str, str]) -> "QuestionIndex":
        columns = [list(map(folded, questions.values())), list(questions), list(questions.values())]
        return cls(pa.record_batch(columns, schema=_SCHEMA).sort_by("folded"))

    @classmethod
    def load(cls, store: Store, file: StoredFile) -> "QuestionIndex":
        with store.open(file, whole=True) as opened:
            return cls(deserialize_batch(opened))

    def save(self, store: Store) -> StoredFile:
        return store.write_texts(serialize_batch(self.rows, "zstd"), ".questions")

    def find_query_ids(self, question: str) -> list[str]:
        """Of the questions that fold alike: one that was typed exactly so first, and then in their file's order."""
        key, alike = folded(question), []
        place = self._folded.find_position(key) if key else None
        while place is not None and place < len(self.rows) and self.rows["folded"][place].as_py() == key:
            alike += self.rows[place : place + 1].to_pylist()
            place += 1
        alike.sort(key=lambda row: collapse_whitespace(row["question"]) != collapse_whitespace(question))
        return [row["query_id"] for row in alike]

    def search_by_words(self, words: str) -> pa.RecordBatch:
        """Those that have each of these words, in the question or in the id, with accents or without."""

        def plain(texts: pa.Array) -> pa.Array:
            return pc.replace_substring_regex(pc.utf8_normalize(texts, "NFD"), "[\u0300-\u036f]", "")

        rows = self.rows.set_column(0, "folded", plain(self.rows["folded"]))
        for word in plain(pa.array([folded(words)]))[0].as_py().split()[:20]:
            in_id = pc.match_substring(rows["query_id"], word, ignore_case=True)
            rows = rows.filter(pc.or_(pc.match_substring(rows["folded"], word), in_id))
        return rows

    @cached_property
    def by_id(self) -> dict[str, str]:
        return dict(zip(self.rows["query_id"].to_pylist(), self.rows["question"].to_pylist(), strict=True))

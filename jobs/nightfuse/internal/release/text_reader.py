"""Read a release's questions and the texts of its documents.

A *question* is the text of a query. `release.texts` stores both kinds of text with a release, which is one version of a
night's rankings. Lookups and copies to other systems read them through this module.
"""

from collections.abc import Collection
from functools import cached_property

import pyarrow as pa

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.texts import CorpusFiles
from nightfuse.internal.store.manifest import Draft
from nightfuse.internal.store.store import Store
from nightfuse.internal.texts.corpus_file import CorpusFile
from nightfuse.internal.texts.questions import QuestionIndex
from nightfuse.internal.texts.stored_texts import StoredTextReader, decode_metadata, decode_text


class ReleaseTexts:
    """The texts that are stored with a release, or for a release that stores none, those of the files that it names.

    The texts of documents that a takedown has blocked are still among them. So look up only the ids of hits that are
    already filtered, or go through `takedowns.reading`.

    Args:
        store: The store that holds the release.
        release: The release's manifest.
        corpus: The location of a corpus to read instead of the release's own.
    """

    def __init__(self, store: Store, release: Draft, corpus: str | None = None) -> None:
        self._store = store
        self._release = release
        self._corpus = corpus

    @property
    def has_corpus(self) -> bool:
        """Whether there are `passages`."""
        return bool(self._corpus or self._release.corpus or self._release.texts.corpus)

    @property
    def metadata_fields(self) -> list[str]:
        """The fields of metadata that the `passages` have. A corpus that replaces the release's own has none."""
        return [] if self._corpus else self._release.texts.read_settings.get("corpus", {}).get("metadata", [])

    @cached_property
    def questions(self) -> QuestionIndex | None:
        """The release's questions, or None if it has none."""
        if self._release.questions:
            return QuestionIndex.load(self._store, self._release.questions.file)
        files = self._release.texts.settings.queries
        return QuestionIndex.from_files(files) if files else None

    @cached_property
    def passages(self) -> StoredTextReader | CorpusFile:
        """The texts by document or chunk id. Without a corpus, asking for them raises a NightfuseError."""
        if self._release.corpus and not self._corpus:
            return StoredTextReader(self._store, self._release.corpus)
        files = CorpusFiles.at(self._corpus) if self._corpus else self._release.texts.settings.corpus
        if files:
            return CorpusFile(files)
        raise NightfuseError(
            "This release names no corpus. Set `texts.corpus` and run the night again, or in Python give one: "
            "nightfuse.open(store, corpus=PATH)."
        )

    def add_text_columns(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Append `question` and `text` to rows of the release, and `metadata` and `scope` if the release has those."""
        query_ids = rows["query_id"].to_pylist()
        question_by_id = self.questions.by_id if self.questions else {}
        passage_ids = rows[self._release.fusion.passage_column].to_pylist()
        entry_by_id = self.passages.read_entries(set(passage_ids))
        columns = {"question": pa.array(map(question_by_id.get, query_ids), pa.string())}
        columns |= self.build_text_columns(list(map(entry_by_id.get, passage_ids)))
        if self.questions and self.questions.has_scopes:
            columns["scope"] = pa.array(map(self.questions.scope_by_id.get, query_ids), pa.string())
        for name, values in columns.items():
            rows = rows.append_column(name, values)
        return rows

    def build_text_columns(self, entries: Collection[bytes | None]) -> dict[str, pa.Array]:
        """Return the column `text` for some entries, and `metadata` as JSON if the release has any."""
        columns = {"text": pa.array([None if entry is None else decode_text(entry) for entry in entries], pa.string())}
        if "metadata" in self._release.texts.read_settings.get("corpus", {}):
            columns["metadata"] = pa.array([decode_metadata(entry or b"") or None for entry in entries], pa.string())
        return columns

"""Serves documents' texts from the user's corpus files, for a release that has no stored texts.

A release is one published version of a night's rankings. `release.text_reader` chooses between this and `stored_texts`.
"""

import os
import weakref
from collections.abc import Iterable, Iterator
from itertools import islice
from tempfile import TemporaryFile

from nightfuse.internal.config.texts import CorpusFiles
from nightfuse.internal.texts import text_files

_TEXTS_PER_BATCH = 10_000


class CorpusFile:
    """Looks up texts by id in a corpus, through the same methods as `StoredTextReader`.

    The corpus is read once and copied to a temporary file, so that only the ids and their offsets stay in memory.

    Args:
        corpus: The corpus's files.

    Raises:
        NightfuseError: The corpus is missing or invalid, or has two different texts for one id.
    """

    def __init__(self, corpus: CorpusFiles) -> None:
        # The file has to stay open for as long as this object lives.
        self._file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offset_and_size_by_id: dict[str, tuple[int, int]] = {}
        for file in text_files.find_text_files(corpus.path):
            for doc_id, text in text_files.read_text_file(corpus, file):
                self._add_text(doc_id, text, corpus.path)
        self._file.flush()

    def get(self, ids: Iterable[str]) -> dict[str, str]:
        """Return the texts by id, leaving out the ids that the corpus does not have."""
        return {doc_id: entry.decode() for doc_id, entry in self.read_entries(ids).items()}

    def read_entries(self, ids: Iterable[str]) -> dict[str, bytes]:
        """Return the same texts in UTF-8. They have no metadata."""
        texts = {}
        for doc_id in ids:
            if doc_id in self._offset_and_size_by_id:
                offset, size = self._offset_and_size_by_id[doc_id]
                # `pread` does not move the file's position, so several threads can read at the same time.
                texts[doc_id] = os.pread(self._file.fileno(), size, offset)
        return texts

    def iter_batches(self) -> Iterator[dict[str, bytes]]:
        """Yield all the entries by id, in batches that fit in memory."""
        ids = iter(self._offset_and_size_by_id)
        while batch := self.read_entries(islice(ids, _TEXTS_PER_BATCH)):
            yield batch

    def _add_text(self, doc_id: str, text: str, location: str) -> None:
        if doc_id in self._offset_and_size_by_id:
            # An id may be repeated only with the same text, so the first text is read back for comparison.
            self._file.flush()
            text_files.add_unique_text(self.get([doc_id]), doc_id, text, location)
            return
        offset = self._file.tell()
        size = self._file.write(text.encode())
        self._offset_and_size_by_id[doc_id] = (offset, size)

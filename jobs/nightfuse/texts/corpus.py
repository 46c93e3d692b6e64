"""Documents' texts by id. The texts wait in a scratch file; only their places are held in memory."""

import os
import weakref
from tempfile import TemporaryFile

from nightfuse.texts import text_files


class Corpus:
    def __init__(self, location: str) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._places: dict[str, tuple[int, int]] = {}
        for file in text_files.files_of(location):
            for doc_id, text in text_files.read(file):
                if doc_id in self._places:
                    self._file.flush()
                    text_files.keep({doc_id: self.get(doc_id)}, doc_id, text, location)
                else:
                    self._places[doc_id] = (self._file.tell(), self._file.write(text.encode()))
        self._file.flush()

    def get(self, doc_id: str) -> str | None:
        if doc_id not in self._places:
            return None
        start, size = self._places[doc_id]
        return os.pread(self._file.fileno(), size, start).decode()

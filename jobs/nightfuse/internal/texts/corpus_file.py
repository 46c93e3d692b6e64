"""A corpus file's texts by id, for a release that keeps none. They wait in a scratch file."""

import os
import weakref
from collections.abc import Iterable, Iterator
from itertools import islice
from tempfile import TemporaryFile

from nightfuse.internal.texts import text_files


class CorpusFile:
    def __init__(self, location: str) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._places: dict[str, tuple[int, int]] = {}
        for file in text_files.find_text_files(location):
            for doc_id, text in text_files.read_text_file(file):
                if doc_id in self._places:
                    self._file.flush()
                    text_files.add_unique_text({doc_id: self.get([doc_id])[doc_id]}, doc_id, text, location)
                else:
                    self._places[doc_id] = (self._file.tell(), self._file.write(text.encode()))
        self._file.flush()

    def get(self, ids: Iterable[str]) -> dict[str, str]:
        places = {doc_id: self._places[doc_id] for doc_id in ids if doc_id in self._places}
        return {doc_id: os.pread(self._file.fileno(), size, start).decode() for doc_id, (start, size) in places.items()}

    def iter_batches(self) -> Iterator[dict[str, str]]:
        ids = iter(self._places)
        while some := self.get(islice(ids, 10_000)):
            yield some

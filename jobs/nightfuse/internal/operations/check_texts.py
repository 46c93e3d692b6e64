"""Report how the questions and the corpus are read, and how many of the dumps' ids they match, for `check`."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from nightfuse.errors import NightfuseError
from nightfuse.internal.arrays import map_in_threads
from nightfuse.internal.config.texts import CorpusFiles, TextFiles, TextKind
from nightfuse.internal.engine.scratch_store import ScratchDumps
from nightfuse.internal.release.texts import list_files_if_present
from nightfuse.internal.store import bucket_files
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.texts import text_files
from nightfuse.internal.texts.scopes import add_unique_scope


@dataclass
class TextReport:
    """How the questions or the corpus were read.

    Attributes:
        path: Where the files are.
        files: How many files were found. It is 0 if they are missing or still being written.
        formats: The names of the files' formats.
        columns: The first file's column for each of `id`, `text`, `title` and `scope` that it has.
        rows: How many texts were read.
        dump_ids: How many different query ids, or document ids, the dumps have.
        matched_ids: How many of those have a text.
        example_missing_id: One that has none.
        sample: The first `id` and its `text`.
        sample_metadata: That text's metadata, if the corpus has the setting `metadata`.
        scopes: The number of questions in each scope. Those without a scope are not counted.
        problem: Why a run would fail with these files, if it would.
    """

    path: str
    files: int
    dump_ids: int
    formats: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)
    rows: int = 0
    matched_ids: int = 0
    example_missing_id: str | None = None
    sample: dict[str, str] | None = None
    sample_metadata: dict[str, Any] | None = None
    scopes: dict[str, int] = field(default_factory=dict)
    problem: str | None = None


def check_texts(source: TextFiles, scratch: ScratchDumps) -> TextReport:
    """Read every text of the questions or of the corpus, and compare their ids with those of the dumps."""
    dump_ids = _collect_dump_ids(scratch, source.kind)
    files = list_files_if_present(source.path)
    report = TextReport(source.path, len(files), len(dump_ids))
    # A hash is enough to notice two different texts for one id, and keeps a large corpus out of memory.
    hash_by_id: dict[str, int] = {}
    scope_by_id: dict[str, str | None] = {}
    names = source.metadata if isinstance(source, CorpusFiles) else ()
    try:
        if isinstance(source, CorpusFiles):
            text_files.require_metadata(source, files)
        for file in files:
            for batch in text_files.read_file_batches(source, file, metadata=names):
                report.formats = sorted({*report.formats, batch.format})
                report.columns = report.columns or batch.columns
                report.sample = report.sample or {"id": batch.ids[0], "text": batch.texts[0]}
                report.rows += len(batch.ids)
                report.sample_metadata = report.sample_metadata or json.loads(batch.metadata[0] or "null")
                rows = zip(batch.ids, batch.texts, batch.scopes, batch.metadata, strict=True)
                for text_id, text, scope, metadata in rows:
                    if source.kind == "queries":
                        add_unique_scope(scope_by_id, text_id, scope, source.path)
                    if text_id in dump_ids or source.kind == "queries":
                        content = hash((text, metadata))
                        text_files.add_unique_text(hash_by_id, text_id, content, source.path, bool(names))
    except NightfuseError as error:
        report.problem = str(error)
        return report

    report.scopes = dict(Counter(filter(None, scope_by_id.values())).most_common())
    missing_ids = dump_ids - hash_by_id.keys()
    report.matched_ids = len(dump_ids) - len(missing_ids)
    report.example_missing_id = min(missing_ids, default=None)
    if files and dump_ids and not report.matched_ids:
        report.problem = (
            f"{source.path} has none of the dumps' ids, such as {report.example_missing_id!r}. If another column "
            "holds them, name it with `columns: {id: NAME}`."
        )
    return report


def _collect_dump_ids(scratch: ScratchDumps, kind: TextKind) -> set[str]:
    """Return the dumps' query ids or document ids. Arrow drops most repeats, which is far quicker than a set."""

    def read_distinct_ids(files: Sequence[StoredFile]) -> pa.Array:
        if kind == "queries":
            columns = [ids for file in files for ids in bucket_files.read_query_ids(scratch.store, file)]
        else:
            columns = [bucket_files.read(scratch.store, file)["doc_ids"].flatten() for file in files]
        return pa.chunked_array(columns, pa.string()).unique()

    # The models' lists for the same queries share most of their documents, so they are read together.
    files_by_bucket = zip(*(lists_record.bucket_files for lists_record in scratch.lists.values()), strict=True)
    ids: set[str] = set()
    for bucket_ids in map_in_threads(read_distinct_ids, files_by_bucket):
        ids.update(bucket_ids.to_pylist())
    return ids

"""Reads the user's files of questions and documents, which the config names as `texts.queries` and `texts.corpus`.

The files go through the same format readers as dumps (`dumps.formats`). This module checks the rows that those return.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
from xxhash import xxh3_64

from nightfuse.errors import DumpError, NightfuseError, errors_about
from nightfuse.internal import files
from nightfuse.internal.config.texts import CorpusFiles, TextFiles
from nightfuse.internal.dumps.discovery.listing import DumpFile, list_dump
from nightfuse.internal.dumps.formats import file_reader
from nightfuse.internal.dumps.schema import conversion, metadata_columns
from nightfuse.internal.dumps.schema.raw_rows import RawRows
from nightfuse.internal.dumps.schema.text_columns import TextReadOptions, choose_ids
from nightfuse.internal.store.records import digest
from nightfuse.internal.texts.scopes import add_unique_scope, extract_scopes

_HASH_CHUNK_BYTES = 8 << 20


class TextBatch(NamedTuple):
    """Some rows of a file of texts.

    Attributes:
        format: The name of the file's format.
        columns: The file's column for each of `id`, `text`, `title` and `scope` that it has.
        ids: The id of each row.
        texts: The text of each row, with its title in front.
        scopes: The scope of each row, which is None for a document and for a question without one.
        metadata: The metadata of each row as a JSON object, which is None unless metadata was asked for.
    """

    format: str
    columns: dict[str, str]
    ids: list[str]
    texts: list[str]
    scopes: list[str | None]
    metadata: list[bytes | None]


def find_text_files(location: str) -> list[DumpFile]:
    """List the files of texts at a location, which is a file, a folder, a glob or a Delta table.

    Raises:
        NightfuseError: There are no files, or some are still being written.
    """
    listing = list_dump(location)
    if listing.unfinished_files or not listing.files:
        raise NightfuseError(
            f"There are no complete texts at {location}. Check `texts` in the config, or run `nightfuse retrieve`."
        )
    return listing.files


def read_texts_by_id(source: TextFiles) -> dict[str, str]:
    r"""Read all the texts of some files into memory.

    Raises:
        NightfuseError: The files are missing or invalid, or have two different texts for one id.

    Example:
        >>> from pathlib import Path
        >>> from nightfuse.internal.config.texts import CorpusFiles
        >>> corpus = Path("corpus.jsonl").absolute()
        >>> _ = corpus.write_text('{"_id": "d1", "title": "Tides", "text": "The moon pulls the sea."}\n')
        >>> read_texts_by_id(CorpusFiles.at(str(corpus)))
        {'d1': 'Tides The moon pulls the sea.'}
    """
    texts: dict[str, str] = {}
    for file in find_text_files(source.path):
        for text_id, text in read_text_file(source, file):
            add_unique_text(texts, text_id, text, source.path)
    return texts


def read_questions_and_scopes(source: TextFiles) -> tuple[dict[str, str], dict[str, str]]:
    """Return all questions by query id, and the scopes of those that have one.

    Raises:
        NightfuseError: The files are missing or invalid, or have two different questions or scopes for one id.
    """
    questions: dict[str, str] = {}
    scopes: dict[str, str | None] = {}
    for file in find_text_files(source.path):
        for batch in read_file_batches(source, file):
            for query_id, question, scope in zip(batch.ids, batch.texts, batch.scopes, strict=True):
                add_unique_scope(scopes, query_id, scope, source.path)
                add_unique_text(questions, query_id, question, source.path)
    return questions, {query_id: scope for query_id, scope in scopes.items() if scope is not None}


def require_metadata(source: CorpusFiles, text_files: list[DumpFile]) -> None:
    """Raise a NightfuseError if no document has one of the metadata's columns.

    Reading a file does not show that, because any single JSON record may lack a field. This usually reads one batch.
    """
    unseen = set(source.metadata)
    if not (unseen and text_files):
        return
    for file in text_files:
        with errors_about(file.location):
            for rows in file_reader.read_file_rows(file, TextReadOptions.for_files(source, source.metadata)):
                for record in rows.records:
                    unseen.difference_update(metadata_columns.select_metadata(record, unseen))
                    if not unseen:
                        return
    raise NightfuseError(
        f"No document in {source.path} has {min(unseen)!r}, which `texts.corpus.metadata` names. "
        "For a nested field, give its whole path, such as `metadata.url`."
    )


def read_text_file(
    source: TextFiles, file: DumpFile, slice_index: int = 0, slice_count: int = 1
) -> Iterator[tuple[str, str]]:
    """Stream each id and its text. The arguments and errors are those of `read_file_batches`."""
    for batch in read_file_batches(source, file, slice_index, slice_count):
        yield from zip(batch.ids, batch.texts, strict=True)


def read_file_batches(
    source: TextFiles, file: DumpFile, slice_index: int = 0, slice_count: int = 1, metadata: tuple[str, ...] = ()
) -> Iterator[TextBatch]:
    """Stream the texts of one file, or of one slice of it if several tasks share the file.

    Args:
        source: The settings that say how to read the file.
        file: The file to read.
        slice_index: The number of the slice to read, from 0.
        slice_count: How many slices the file is divided into.
        metadata: The names of the columns to read as metadata.

    Raises:
        DumpError: The file can be understood in more than one way, or a record is malformed or has an invalid id.
    """
    read_options = TextReadOptions.for_files(source, metadata)
    with errors_about(file.location):
        for rows in file_reader.read_file_rows(file, read_options, slice_index, slice_count):
            if rows.malformed_rows:
                bad_row = rows.malformed_rows[0]
                raise DumpError(f"{bad_row.place} is not a record with an id and a text ({bad_row.problem}).")
            if len(rows.doc_ids):
                yield _extract_texts(rows, read_options)


def add_unique_text(
    texts_by_id: dict[str, Any], text_id: str, text: Any, location: str, has_metadata: bool = False
) -> None:
    """Add a text to a dict, allowing its id to be repeated only with the same text.

    Args:
        texts_by_id: The texts so far.
        text_id: The text's id.
        text: The text, as `str` or as `bytes`.
        location: Where the texts come from, for the error message.
        has_metadata: Whether `text` includes metadata, for the error message.

    Raises:
        NightfuseError: The id already has a different text.
    """
    if texts_by_id.setdefault(text_id, text) != text:
        what = "texts, or different metadata," if has_metadata else "texts"
        raise NightfuseError(f"{location} has two different {what} for the id {text_id!r}. Remove one of them.")


def collapse_whitespace(question: str) -> str:
    """Return a question with single spaces between its words, and none around it."""
    return " ".join(question.split())


def compute_content_digest(source: TextFiles, text_files: list[DumpFile]) -> str:
    """Return a digest of the files' bytes and of any settings that say how they are read. It goes into release ids."""
    files_digest = _hash_files(tuple(text_files))
    return digest([files_digest, source.read_settings]) if source.read_settings else files_digest


@lru_cache(maxsize=16)
def _hash_files(text_files: tuple[DumpFile, ...]) -> str:
    """Return a digest of the files' bytes, which does not depend on the files' names or order.

    The result is cached, because a run asks for it several times and a corpus can be large.
    """
    file_hashes = []
    for file in text_files:
        hasher = xxh3_64()
        with files.open_file(file.location) as opened:
            while chunk := opened.read(_HASH_CHUNK_BYTES):
                hasher.update(chunk)
        file_hashes.append(hasher.hexdigest())
    return digest(sorted(file_hashes))


def _extract_texts(rows: RawRows, read_options: TextReadOptions) -> TextBatch:
    """Check the ids of a batch of rows, and join each title to its text."""
    columns = dict(rows.layout.columns)
    id_column, raw_ids = choose_ids(rows, read_options)
    del columns["doc_id"]
    # pandas saves a column of integers as floats if it ever had a gap. Those are read if no digit can have been lost.
    float_ids = "whole" if pa.types.is_floating(raw_ids.type) else "keep"
    parsed_ids, rows_by_problem = conversion.parse_ids(
        raw_ids, "the id" if id_column.isdigit() else id_column, float_ids
    )
    for problem, has_problem in rows_by_problem.items():
        if has_problem.any():
            raise DumpError(f"{rows.locate_row(int(has_problem.argmax()))}: {problem}.")

    ids = parsed_ids.to_pylist()
    if id_column == columns["text"]:
        ids = texts = [collapse_whitespace(question) for question in ids]
    else:
        texts = _read_strings(rows, "text")
    if "title" in columns:
        texts = [f"{title} {text}".strip() for title, text in zip(_read_strings(rows, "title"), texts, strict=True)]
    columns = {"id": id_column, **columns}
    scopes = _extract_scopes(rows, columns, read_options)
    return TextBatch(rows.layout.format, columns, ids, texts, scopes, _extract_metadata(rows, read_options.metadata))


def _extract_scopes(rows: RawRows, columns: dict[str, str], read_options: TextReadOptions) -> list[str | None]:
    if "scope" not in columns and "scope" not in read_options.columns:
        return [None] * len(rows.doc_ids)
    # A lookup by id needs no scope, so it would find such a question for anybody.
    if columns["id"] == columns["text"] or "scope" not in columns:
        raise DumpError("questions with scopes need ids of their own. Give the file the columns id, text and scope.")
    return extract_scopes(rows)


def _extract_metadata(rows: RawRows, names: tuple[str, ...]) -> list[bytes | None]:
    if not names:
        return [None] * len(rows.doc_ids)
    encoded: list[bytes | None] = []
    for row, record in enumerate(rows.records):
        try:
            encoded.append(metadata_columns.encode_metadata(metadata_columns.select_metadata(record, names), names))
        except DumpError as error:
            raise DumpError(f"{rows.locate_row(row)}: {error}") from None
    return encoded


def _read_strings(rows: RawRows, role: str) -> list[str]:
    try:
        values = rows.extra_columns[role].cast(pa.string()).fill_null("").to_pylist()
    except (pa.ArrowException, UnicodeError):
        raise DumpError(f"the column {rows.layout.columns[role]!r} is not UTF-8 text.") from None
    return [value.strip() for value in values]

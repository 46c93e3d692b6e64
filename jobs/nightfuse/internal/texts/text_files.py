"""Reads the user's files of questions and documents, which the config names as `texts.queries` and `texts.corpus`.

A file has one of three forms:

- A table with an id, a text and an optional title. It is read by `dumps.formats`, so it may be JSON Lines, JSON, CSV,
Parquet, Feather or ORC.
- A `.tsv` file with an id, a tab and a text on each line.
- Any other text file, with one question on each line. Such a question is its own id.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, ClassVar, Literal

import pyarrow as pa
from xxhash import xxh3_64

from nightfuse.errors import DumpError, NightfuseError, errors_about
from nightfuse.internal import files
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.discovery.listing import DumpFile, list_dump
from nightfuse.internal.dumps.formats import file_reader
from nightfuse.internal.dumps.formats.detect import detect_binary_format
from nightfuse.internal.dumps.formats.source import SourceFile
from nightfuse.internal.dumps.schema import conversion, name_rules
from nightfuse.internal.dumps.schema.conversion import WHITESPACE
from nightfuse.internal.dumps.schema.raw_rows import RawRows
from nightfuse.internal.dumps.schema.value_heuristics import cast_to_strings
from nightfuse.internal.store.records import digest

_HASH_CHUNK_BYTES = 8 << 20


class _TextReadOptions(ReadOptions):
    """Read options that make the dump readers look for the columns of texts, and not for those of hits."""

    content_kind: ClassVar[Literal["texts"]] = "texts"


def find_text_files(location: str) -> list[DumpFile]:
    """List the files of texts at a location, which is a file, a folder or a glob.

    Raises:
        NightfuseError: There are no files, or some are still being written.
    """
    listing = list_dump(location)
    if listing.unfinished_files or not listing.files:
        raise NightfuseError(
            f"There are no complete texts at {location}. Check `texts` in the config, or run `nightfuse retrieve`."
        )
    return listing.files


def read_texts_by_id(location: str) -> dict[str, str]:
    r"""Read all the texts at a location into memory.

    Raises:
        NightfuseError: The files are missing or invalid, or have two different texts for one id.

    Example:
        >>> from pathlib import Path
        >>> corpus = Path("corpus.jsonl").absolute()
        >>> _ = corpus.write_text('{"_id": "d1", "title": "Tides", "text": "The moon pulls the sea."}\n')
        >>> read_texts_by_id(str(corpus))
        {'d1': 'Tides The moon pulls the sea.'}
    """
    texts: dict[str, str] = {}
    for file in find_text_files(location):
        for text_id, text in read_text_file(file):
            add_unique_text(texts, text_id, text, location)
    return texts


def read_text_file(file: DumpFile, slice_index: int = 0, slice_count: int = 1) -> Iterator[tuple[str, str]]:
    """Stream the texts of one file, or of one slice of it if several tasks share the file.

    Args:
        file: The file to read.
        slice_index: The number of the slice to read, from 0.
        slice_count: How many slices the file is divided into.

    Yields:
        Each id and its text. A title is put in front of its text.

    Raises:
        DumpError: A record is malformed, or has an invalid id.
    """
    with errors_about(file.location), file_reader.open_source(file, slice_index, slice_count) as source:
        if _is_table(source):
            options = _TextReadOptions()
            for rows in file_reader.read_source_rows(source, file_reader.resolve_format(source, options), options):
                yield from _extract_texts(rows)
        elif source.extension == ".tsv":
            yield from _read_tsv(source)
        else:
            for _, line in _read_nonblank_lines(source):
                question = collapse_whitespace(line)
                yield question, question


def add_unique_text(texts_by_id: dict[str, Any], text_id: str, text: Any, location: str) -> None:
    """Add a text to a dict, allowing its id to be repeated only with the same text.

    Args:
        texts_by_id: The texts so far.
        text_id: The text's id.
        text: The text, as `str` or as `bytes`.
        location: Where the texts come from, for the error message.

    Raises:
        NightfuseError: The id already has a different text.
    """
    if texts_by_id.setdefault(text_id, text) != text:
        raise NightfuseError(f"{location} has two different texts for the id {text_id!r}. Remove one of them.")


def collapse_whitespace(question: str) -> str:
    """Return a question with single spaces between its words, and none around it."""
    return " ".join(question.split())


@lru_cache(maxsize=16)
def hash_text_files(text_files: tuple[DumpFile, ...]) -> str:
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


def _is_table(source: SourceFile) -> bool:
    if detect_binary_format(source) or source.extension in (".jsonl", ".json", ".csv"):
        return True
    return source.head.lstrip().startswith('{"')


def _read_nonblank_lines(source: SourceFile) -> Iterator[tuple[int, str]]:
    """Yield each stripped line that is not blank, with its number within the slice, counted from 1."""
    for chunk in source.read_slice_chunks():
        for number, raw_line in enumerate(chunk.data.decode().split("\n"), chunk.line_in_slice):
            line = raw_line.strip(WHITESPACE)
            if line:
                yield number, line


def _read_tsv(source: SourceFile) -> Iterator[tuple[str, str]]:
    """Yield the id and the text on each line. No CSV parser is used, because a quote is just part of the text."""
    for number, line in _read_nonblank_lines(source):
        text_id, _, text = line.partition("\t")
        is_first_line = number <= 1 and not source.slice_index
        is_header = is_first_line and name_rules.is_name_for_role(text_id, "doc_id", "texts")
        if not is_header:
            yield text_id.strip(WHITESPACE), text


def _extract_texts(rows: RawRows) -> Iterator[tuple[str, str]]:
    """Check a batch of a table's rows, and yield each id and its text. The readers call any text's id `doc_id`."""
    if rows.malformed_rows:
        raise DumpError(f'{rows.malformed_rows[0].place} is not a record such as {{"_id": "d1", "text": "..."}}.')
    if len(rows.doc_ids) == 0:
        return
    ids, rows_by_problem = conversion.parse_ids(rows.doc_ids, rows.layout.columns["doc_id"], float_ids="keep")
    for problem, has_problem in rows_by_problem.items():
        if has_problem.any():
            first_row = int(has_problem.argmax())
            raise DumpError(f"{rows.locate_row(first_row)}: {problem}.")

    missing_column = pa.nulls(len(ids))
    titles = cast_to_strings(rows.extra_columns.get("title", missing_column)).to_pylist()
    texts = cast_to_strings(rows.extra_columns.get("text", missing_column)).to_pylist()
    for text_id, title, text in zip(ids.to_pylist(), titles, texts, strict=True):
        yield text_id, f"{title} {text}".strip()

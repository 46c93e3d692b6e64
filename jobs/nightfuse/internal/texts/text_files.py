"""Query and document texts: a table with ids and texts in any form that a dump can have, or one text a line."""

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


class _Texts(ReadOptions):
    content_kind: ClassVar[Literal["texts"]] = "texts"


def find_text_files(location: str) -> list[DumpFile]:
    listing = list_dump(location)
    if listing.unfinished_files or not listing.files:
        raise NightfuseError(f"There are no complete texts at {location}. Check `texts`, or run `nightfuse retrieve`.")
    return listing.files


def read_texts_by_id(location: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for file in find_text_files(location):
        for text_id, text in read_text_file(file):
            add_unique_text(found, text_id, text, location)
    return found


def add_unique_text(found: dict[str, Any], text_id: str, text: Any, location: str) -> None:
    if found.setdefault(text_id, text) != text:
        raise NightfuseError(f"{location} has two different texts for the id {text_id!r}. Keep one.")


def collapse_whitespace(question: str) -> str:
    return " ".join(question.split())


def read_text_file(file: DumpFile, index: int = 0, of: int = 1) -> Iterator[tuple[str, str]]:
    """Each id and its text, with the title in front. A question that has a line to itself is its own id."""
    with errors_about(file.location), file_reader.open_source(file, index, of) as source:
        is_table = (
            detect_binary_format(source)
            or source.extension in (".jsonl", ".json", ".csv")
            or source.head.lstrip().startswith('{"')
        )
        if not is_table:
            yield from _from_lines(source)
            return
        for rows in file_reader.read_source_rows(source, file_reader.resolve_format(source, _Texts()), _Texts()):
            yield from _from_rows(rows)


def _from_lines(source: SourceFile) -> Iterator[tuple[str, str]]:
    """`id<tab>text` in a .tsv, where a quote is part of the text."""
    for chunk in source.read_slice_chunks():
        for number, line in enumerate(chunk.data.decode().split("\n"), chunk.line_in_share):
            text_id, _, text = (line := line.strip(WHITESPACE)).partition("\t")
            if line and source.extension != ".tsv":
                yield collapse_whitespace(line), collapse_whitespace(line)
            elif line and (
                number > 1 or source.slice_index or not name_rules.is_name_for_role(text_id, "doc_id", "texts")
            ):
                yield text_id.strip(WHITESPACE), text


def _from_rows(rows: RawRows) -> Iterator[tuple[str, str]]:
    for row in rows.malformed_rows:
        raise DumpError(f'{row.place} is not a record such as {{"_id": "d1", "text": "..."}}.')
    if not len(rows.doc_ids):
        return
    ids, faults = conversion.parse_ids(rows.doc_ids, rows.layout.columns["doc_id"], "keep")
    for problem, flags in faults.items():
        if flags.any():
            raise DumpError(f"{rows.locate_row(int(flags.argmax()))}: {problem}.")
    titles, texts = (
        cast_to_strings(rows.extra_columns.get(role, pa.nulls(len(ids)))).to_pylist() for role in ("title", "text")
    )
    for text_id, title, text in zip(ids.to_pylist(), titles, texts, strict=True):
        yield text_id, f"{title} {text}".strip()


@lru_cache(maxsize=16)
def hash_text_files(texts: tuple[DumpFile, ...]) -> str:
    """A digest of the files' bytes."""
    hashes = []
    for file in texts:
        with files.open_file(file.location) as opened:
            hashed = xxh3_64()
            while chunk := opened.read(8 << 20):
                hashed.update(chunk)
        hashes.append(hashed.hexdigest())
    return digest(sorted(hashes))

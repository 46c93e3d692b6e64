"""Query and document texts: a table with ids and texts in any form that a dump can have, or one text a line."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, ClassVar, Literal

import pyarrow as pa
from xxhash import xxh3_64

from nightfuse import files
from nightfuse.config.ranking import Reading
from nightfuse.dumps import names, opening, values
from nightfuse.dumps.formats.detect import binary_format
from nightfuse.dumps.formats.source import Source
from nightfuse.dumps.listing import DumpFile, list_dump
from nightfuse.dumps.rows import Rows
from nightfuse.dumps.suspicions import as_text
from nightfuse.dumps.values import SPACES
from nightfuse.errors import DumpError, NightfuseError, about
from nightfuse.store.records import digest


class _Texts(Reading):
    holds: ClassVar[Literal["texts"]] = "texts"


def files_of(location: str) -> list[DumpFile]:
    listing = list_dump(location)
    if listing.unfinished or not listing.files:
        raise NightfuseError(f"There are no complete texts at {location}. Check `texts`, or run `nightfuse retrieve`.")
    return listing.files


def read_all(location: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for file in files_of(location):
        for text_id, text in read(file):
            keep(found, text_id, text, location)
    return found


def keep(found: dict[str, Any], text_id: str, text: Any, location: str) -> None:
    if found.setdefault(text_id, text) != text:
        raise NightfuseError(f"{location} has two different texts for the id {text_id!r}. Keep one.")


def one_line(question: str) -> str:
    return " ".join(question.split())


def read(file: DumpFile, index: int = 0, of: int = 1) -> Iterator[tuple[str, str]]:
    """Each id and its text, with the title in front. A question that has a line to itself is its own id."""
    with about(file.location), opening.source_of(file, index, of) as source:
        is_table = (
            binary_format(source)
            or source.ending in (".jsonl", ".json", ".csv")
            or source.head.lstrip().startswith('{"')
        )
        if not is_table:
            yield from _from_lines(source)
            return
        for rows in opening.rows_of(source, opening.format_of(source, _Texts()), _Texts()):
            yield from _from_rows(rows)


def _from_lines(source: Source) -> Iterator[tuple[str, str]]:
    """`id<tab>text` in a .tsv, where a quote is part of the text."""
    for chunk in source.sliced_chunks():
        for number, line in enumerate(chunk.data.decode().split("\n"), chunk.line_in_share):
            text_id, _, text = (line := line.strip(SPACES)).partition("\t")
            if line and source.ending != ".tsv":
                yield one_line(line), one_line(line)
            elif line and (number > 1 or source.index or not names.is_role(text_id, "doc_id", "texts")):
                yield text_id.strip(SPACES), text


def _from_rows(rows: Rows) -> Iterator[tuple[str, str]]:
    for row in rows.broken:
        raise DumpError(f'{row.place} is not a record such as {{"_id": "d1", "text": "..."}}.')
    if not len(rows.doc_ids):
        return
    ids, faults = values.ids(rows.doc_ids, rows.layout.columns["doc_id"], "keep")
    for problem, flags in faults.items():
        if flags.any():
            raise DumpError(f"{rows.place(int(flags.argmax()))}: {problem}.")
    titles, texts = (as_text(rows.others.get(role, pa.nulls(len(ids)))).to_pylist() for role in ("title", "text"))
    for text_id, title, text in zip(ids.to_pylist(), titles, texts, strict=True):
        yield text_id, f"{title} {text}".strip()


@lru_cache(maxsize=16)
def content_of(texts: tuple[DumpFile, ...]) -> str:
    """A digest of the files' bytes."""
    hashes = []
    for file in texts:
        with files.open_file(file.location) as opened:
            hashed = xxh3_64()
            while chunk := opened.read(8 << 20):
                hashed.update(chunk)
        hashes.append(hashed.hexdigest())
    return digest(sorted(hashes))

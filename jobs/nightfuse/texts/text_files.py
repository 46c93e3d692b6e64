"""Query and document texts: BEIR JSON Lines, Parquet, `id<tab>text`, or one question a line."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow.parquet as pq

from nightfuse.dumps import opening
from nightfuse.dumps.formats.source import Source
from nightfuse.dumps.listing import DumpFile, list_dump
from nightfuse.dumps.values import SPACES
from nightfuse.errors import DumpError, NightfuseError, about

_IDS = ("_id", "id", "doc_id", "docid", "pid", "query_id", "qid")
_TEXTS = ("text", "contents", "query", "question")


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
        yield from _from_parquet(source) if source.ending == ".parquet" else _from_lines(source)


def _from_parquet(source: Source) -> Iterator[tuple[str, str]]:
    parquet = pq.ParquetFile(source.raw, buffer_size=1 << 20, pre_buffer=False)
    wanted = [name for name in parquet.schema_arrow.names if name.lower() in (*_IDS, *_TEXTS, "title")]
    for group in range(source.index, parquet.num_row_groups, source.of):
        for batch in parquet.iter_batches(1000, [group], wanted):
            yield from (_of_record(record, f"row group {group + 1}") for record in batch.to_pylist())


def _from_lines(source: Source) -> Iterator[tuple[str, str]]:
    is_json = source.ending in (".jsonl", ".json") or source.head.lstrip().startswith('{"')
    if source.ending == ".csv":
        raise DumpError("texts are JSON Lines, Parquet, id<tab>text in a .tsv, or one question a line; not CSV.")
    for chunk in source.sliced_chunks():
        for number, line in enumerate(chunk.data.decode().split("\n"), chunk.first_line):
            if not (line := line.strip(SPACES)):
                continue
            if is_json:
                try:
                    record = json.loads(line)
                except (ValueError, RecursionError):
                    record = None
                yield _of_record(record, f"line {number}")
            elif source.ending == ".tsv":
                text_id, _, text = line.partition("\t")
                if number > 1 or text_id.lower() not in _IDS:
                    yield text_id.strip(SPACES), text
            else:
                yield one_line(line), one_line(line)


def _of_record(record: Any, place: str) -> tuple[str, str]:
    fields = {name.strip().lower(): value for name, value in record.items()} if isinstance(record, Mapping) else {}
    text_id = next((fields[name] for name in _IDS if name in fields), None)
    text = next((fields[name] or "" for name in _TEXTS if name in fields), None)
    if type(text_id) not in (str, int) or not isinstance(text, str):
        raise DumpError(f'{place} is not a record such as {{"_id": "d1", "text": "..."}}.')
    # JSON can spell half of a surrogate pair, which no tokenizer or request takes.
    whole = f"{fields.get('title') or ''} {text}".strip().encode(errors="replace").decode()
    return str(text_id).strip(SPACES), whole

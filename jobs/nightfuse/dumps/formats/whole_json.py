"""One JSON document: `{query: {doc: score}}` as BEIR, ranx and MTEB write it, or an array of records."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from nightfuse.arrays import batches, owners
from nightfuse.config.ranking import Reading
from nightfuse.dumps import columns, limits
from nightfuse.dumps.formats import json_records
from nightfuse.dumps.formats.source import Source
from nightfuse.dumps.rows import Layout, Rows
from nightfuse.errors import DumpError

_LAYOUT = Layout("json", {"query_id": "query_id", "doc_id": "doc_id", "score": "score"})
_RECORDS_PER_BATCH = 10_000


class _Pairs(tuple):
    """An object's members in order. A dict would silently keep only the last of a repeated key."""


class _Scores:
    """An object that holds only plain values, packed as soon as it is parsed to keep memory low."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        self.doc_ids = pa.array([doc for doc, _ in pairs], pa.string())
        self.scores = pa.array([score if isinstance(score, str) else None for _, score in pairs], pa.string())

    def __repr__(self) -> str:
        return "{...}"


def _object(pairs: list[tuple[str, Any]]) -> _Pairs | _Scores:
    nested = any(isinstance(value, list | _Pairs | _Scores) for _, value in pairs)
    return _Pairs(pairs) if nested else _Scores(pairs)


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    if source.index or not source.head.strip():
        return
    is_array = source.head.lstrip().startswith("[")
    document = _parse(source, None if is_array else _object)
    if is_array:
        yield from _records(document, reading)
        return
    queries = _queries(document)
    for names in _first_names(queries):
        if columns.is_flat_hit(names, reading.columns):
            raise DumpError('it is a table keyed by column or by row number. Save it with `orient="records"`.')
    if any(isinstance(hits, list) for _, hits in queries):
        yield from _records([{"query_id": query, "hits": _plain(hits)} for query, hits in queries], reading)
        return
    for query, hits in queries:
        if not isinstance(hits, _Scores):
            raise DumpError(
                f"under {query!r} there is no object of doc ids and scores, as in {{query: {{doc: score}}}}."
            )
    lengths = np.array([len(hits.doc_ids) for _, hits in queries])
    for start, stop in batches(lengths, 1 << 17):
        yield _scored(queries[start:stop], lengths[start:stop])


def _first_names(queries: _Pairs) -> Iterator[list[str]]:
    """The first few keys, of the document and of its first object."""
    yield [name for name, _ in queries[:50]]
    if queries and isinstance(first := queries[0][1], _Scores):
        yield first.doc_ids[:50].to_pylist()


def _parse(source: Source, hook: Any) -> Any:
    text = source.whole(limits.WHOLE_JSON_BYTES)
    if text is None:
        raise DumpError(
            f"it is one JSON document of over {limits.WHOLE_JSON_BYTES >> 20:,} MiB, the limit. "
            "Save it as JSON Lines or Parquet, which are streamed."
        )
    try:
        return json.loads(text, object_pairs_hook=hook, **json_records.AS_WRITTEN)
    except json.JSONDecodeError as error:
        raise DumpError(
            f"line {error.lineno}, column {error.colno}: it is cut off or is not JSON ({error.msg})."
        ) from None
    except RecursionError:
        raise DumpError("it is nested too deeply to be a dump.") from None


def _queries(document: Any) -> _Pairs:
    """The queries, from under the subset and the split where MTEB has put them."""
    if isinstance(document, _Scores) and not len(document.doc_ids):
        return _Pairs()
    if not isinstance(document, _Pairs):
        raise DumpError("it does not have the form {query: {doc: score}}, nor is it an array of records.")
    members = _Pairs(pair for pair in document if pair[0] != "mteb_model_meta")
    if not members or not all(isinstance(value, _Pairs) for _, value in members):
        return members
    if len(members) > 1:
        names = ", ".join(repr(name) for name, _ in members[:5])
        raise DumpError(f"it holds several sets of results ({names}), whose query ids may collide. Save one a file.")
    return _queries(members[0][1])


def _scored(queries: tuple[tuple[str, _Scores], ...], lengths: np.ndarray) -> Rows:
    names = pa.array([query for query, _ in queries])
    query_ids = pa.DictionaryArray.from_arrays(owners(lengths), names)
    doc_ids = pa.concat_arrays([hits.doc_ids for _, hits in queries])
    scores = pa.concat_arrays([hits.scores for _, hits in queries])
    return Rows(
        _LAYOUT,
        query_ids,
        doc_ids,
        None,
        scores,
        lambda row: f"query {query_ids[row].as_py()!r}",
        (),
        names.filter(lengths == 0),
    )


def _plain(value: Any) -> Any:
    if isinstance(value, _Scores):
        return dict(zip(value.doc_ids.to_pylist(), value.scores.to_pylist(), strict=True))
    if isinstance(value, _Pairs):
        return dict(value)
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _records(records: list[Any], reading: Reading) -> Iterator[Rows]:
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise DumpError(f"item {number} of its array is not a JSON object.")
    for start in range(0, len(records), _RECORDS_PER_BATCH):
        batch = records[start : start + _RECORDS_PER_BATCH]
        yield json_records.rows_of(batch, "json", reading, lambda row, first=start + 1: f"record {first + row}")  # type: ignore[misc]

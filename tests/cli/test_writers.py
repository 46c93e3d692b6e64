"""Rows that several threads turn into a file."""

import io
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nightfuse.errors import NightfuseError
from nightfuse.internal.operations.writers import write_rows


def write(format, doc_ids):
    batches = [
        pa.record_batch({"query_id": [f"q{number}"], "doc_id": [doc_id], "rank": [1], "score": [0.5]})
        for number, doc_id in enumerate(doc_ids)
    ]
    stream = io.BytesIO()
    write_rows(stream, format, batches[0].schema, batches)
    return stream.getvalue()


@pytest.mark.parametrize("format", ["trec", "jsonl", "csv", "parquet"])
def test_many_batches_keep_their_order(format):
    doc_ids = [f"d{number}" for number in range(50)]
    content = write(format, doc_ids)
    if format == "parquet":
        assert pq.read_table(io.BytesIO(content))["doc_id"].to_pylist() == doc_ids
    else:
        assert re.findall(r"d\d+", content.decode()) == doc_ids


@pytest.mark.parametrize("position", [0, 49])
def test_an_unsafe_id_in_any_batch_is_refused(position):
    doc_ids = ["=1+1" if number == position else "d" for number in range(50)]
    with pytest.raises(NightfuseError, match="would run as a formula"):
        write("csv", doc_ids)


@pytest.mark.parametrize("character", ['"', "\\", "\x1f", "\x85", "\u2028", "\u2029"])
def test_json_lines_escape_quotes_and_line_breaks(character):
    assert b'"a\\' in write("jsonl", [f"a{character}b"])

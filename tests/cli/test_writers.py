"""Rows that several threads turn into a file."""

import csv
import io
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightfuse.errors import NightfuseError
from nightfuse.internal.fusion.kernel import SCORE_DETAIL_TYPE
from nightfuse.internal.operations import lines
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


TEXTS = st.text('ab=,"\\\n\0é\u2028', max_size=40)
SCORES = st.floats(allow_nan=False, allow_infinity=False)


def write_batch(format, batch):
    stream = io.BytesIO()
    write_rows(stream, format, batch.schema, [batch])
    return stream.getvalue().decode()


@pytest.mark.parametrize("loop", [lines._join_rows, lines._join_rows.__wrapped__], ids=["compiled", "checked"])
@given(st.lists(st.tuples(st.none() | TEXTS, st.integers(-1, 4))), TEXTS)
def test_columns_and_constants_are_joined_row_by_row(loop, rows, constant):
    texts = pa.array(["sliced off", *(text for text, _ in rows)], pa.string())[1:]
    numbers = pa.array([number for _, number in rows], pa.int32())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "_join_rows", loop)
        joined = lines.concatenate(constant, texts, "|", numbers)
    assert joined.to_pylist() == [f"{constant}{text or ''}|{number}" for text, number in rows]


DETAIL = st.fixed_dictionaries(
    {
        "model": TEXTS,
        "rank": st.none() | st.just(3),
        "score": st.none() | SCORES,
        "weight": SCORES,
        "contribution": SCORES,
    }
)


@given(st.lists(st.tuples(TEXTS, SCORES, st.none() | st.lists(DETAIL, max_size=2), st.none() | TEXTS), max_size=4))
def test_json_lines_read_back_as_the_same_rows(values):
    rows = [
        {
            "doc_id": doc_id,
            "score": score,
            "details": details,
            "text": text,
            "metadata": {"title": text} if text else None,
        }
        for doc_id, score, details, text in values
    ]
    types = [pa.string(), pa.float64(), pa.list_(SCORE_DETAIL_TYPE), pa.string(), pa.string()]
    schema = pa.schema(zip(["doc_id", "score", "details", "text", "metadata"], types, strict=True))
    stored = [row | {"metadata": row["metadata"] and json.dumps(row["metadata"])} for row in rows]
    content = write_batch("jsonl", pa.RecordBatch.from_pylist(stored, schema)[1:])
    read_back = [json.loads(line) for line in content.splitlines()]
    assert json.dumps(read_back, sort_keys=True) == json.dumps(rows[1:], sort_keys=True)


@given(st.lists(st.text('ab=-,;"\n', max_size=4)))
def test_csv_keeps_every_text_and_disarms_formulas(texts):
    batch = pa.record_batch({"rank": pa.array(range(len(texts))), "text": pa.array(texts, pa.string())})
    read_back = [row["text"] for row in csv.DictReader(io.StringIO(write_batch("csv", batch)))]
    assert read_back == [f"'{text}" if text.startswith(("=", "-")) else text for text in texts]


@given(st.lists(st.lists(st.sampled_from([1 + 1e-9, 1.0, 0.1, 1e-45, 0.0, -0.0, -2.0]), min_size=1), min_size=1))
def test_trec_scores_are_lowered_just_enough_to_fall_in_single_precision(rankings):
    rows = []
    expected = []
    for number, scores in enumerate(rankings):
        above = np.float32("inf")
        for rank, score in enumerate(sorted(scores, reverse=True), 1):
            rows.append({"query_id": f"q{number}", "doc_id": "d", "rank": rank, "score": score})
            expected.append(score if np.float32(score) < above else float(np.nextafter(above, np.float32("-inf"))))
            above = np.float32(expected[-1])
    content = write_batch("trec", pa.RecordBatch.from_pylist(rows))
    assert [float(line.split()[4]) for line in content.splitlines()] == expected

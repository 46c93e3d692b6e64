"""The fast parser for JSON Lines must give what Arrow's parser gives, or nothing."""

import json
import random

import pyarrow as pa
import pyarrow.json
import pytest

from nightfuse.internal.dumps.formats.json_files.uniform_lines import parse_uniform_lines
from nightfuse.internal.dumps.formats.source import Chunk

SCHEMA = pa.schema({"query_id": pa.string(), "rank": pa.int64(), "score": pa.float64()})
FIRST_LINE = '{"query_id": "q1", "rank": 1, "score": 0.5}\n'


def parse(text: str) -> pa.RecordBatch | None:
    return parse_uniform_lines(Chunk(text.encode(), 1, False, int), SCHEMA)


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": "), ("\t, ", " : ")])
def test_lines_that_differ_only_in_their_values_are_parsed(separators):
    rows = [
        {"query_id": "a, b: {c}", "rank": 0, "score": -1.5e-9},
        {"query_id": "", "rank": -(2**63), "score": 3},
        {"query_id": "größe", "rank": 2**63 - 1, "score": 1e300},
    ]
    lines = [json.dumps(row, separators=separators, ensure_ascii=False) + "\n" for row in rows]
    assert parse("".join(lines)).to_pylist() == rows


@pytest.mark.parametrize(
    "first_line",
    [
        FIRST_LINE.replace('"q1"', '"q\\u0031"'),
        FIRST_LINE.replace('"q1"', "null"),
        FIRST_LINE.replace('"q1"', '{"id": "q1"}'),
        FIRST_LINE.replace("{", '{"rank": 2, '),
        FIRST_LINE.replace("}", ', "rank": true}'),
    ],
)
def test_a_first_line_with_other_kinds_of_values_or_a_repeated_key_is_no_template(first_line):
    assert parse(first_line * 2) is None


def test_a_changed_line_is_read_as_arrow_reads_it_or_not_at_all():
    generator = random.Random(0)
    parsed_count = 0
    for _ in range(3000):
        line = list('{"query_id": "q27", "rank": 10, "score": -1.25e+2}')
        for _ in range(generator.randint(1, 2)):
            position = generator.randrange(len(line))
            line[position : position + generator.randint(0, 2)] = generator.choice(["", *'019-+.eE"\\,} \t\né'])
        text = FIRST_LINE + "".join(line) + "\n"
        try:
            batch = parse(text)
        except pa.ArrowInvalid:
            continue
        if batch is not None:
            parsed_count += 1
            options = pyarrow.json.ParseOptions(explicit_schema=SCHEMA, unexpected_field_behavior="error")
            expected = pyarrow.json.read_json(pa.BufferReader(text.encode()), parse_options=options)
            assert batch.to_pylist() == expected.to_pylist(), text
    assert parsed_count > 100

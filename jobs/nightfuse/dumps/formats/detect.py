"""A file's format, from its content: endings such as .txt, .json and none say too little."""

import json
import re

from nightfuse.config.ranking import Reading
from nightfuse.dumps import columns
from nightfuse.dumps.formats import delimited
from nightfuse.dumps.formats.source import Source
from nightfuse.errors import DumpError

_NUMBER = re.compile(r"[+-]?[\d.,]*\d\.?([eE][+-]?\d+)?")


def detect(source: Source, reading: Reading) -> str:
    if source.ending in (".parquet", ".pq"):
        return "parquet"
    magic = source.raw.read_at(4, 0)
    if magic == b"PAR1":
        return "parquet"
    if source.ending in (".xlsx", ".xls", ".ods"):
        raise DumpError("it is a spreadsheet. Save it as CSV.")
    if source.ending == ".npz" or magic == b"PK\x03\x04":
        return "npz"
    text = source.head.lstrip()
    if "\0" in text:
        raise UnicodeError
    if source.ending in (".jsonl", ".ndjson"):
        return "json" if text.startswith("[") else "jsonl"
    if re.match(r'\{\s*["}]|\[\s*[{\]]', text) or (text and source.ending == ".json"):
        return "jsonl" if _is_record(text, reading) else "json"
    lines = [line for line in text.split("\n", 20)[:20] if line.strip() and not line.startswith("# ")]
    if not lines:
        return "trec"
    if delimited.find_header(source.head, reading):
        return "csv"
    return _headerless(lines) or "csv"


def _is_record(text: str, reading: Reading) -> bool:
    """Whether the text starts with one record of JSON Lines, and not with a document that is keyed by query id."""
    first, _, rest = text.partition("\n")
    if not first.startswith("{"):
        return False
    if first.rstrip().endswith("}") and rest.lstrip().startswith("{"):
        return True
    try:
        fields = [name for name, value in json.loads(first).items() if not isinstance(value, dict | list)]
    except (ValueError, RecursionError):
        # The line is longer than what was looked at, or is no JSON by itself.
        fields = re.findall(r'"([^"\\]*)"\s*:', first[1:].partition("{")[0])
        return not rest and (len(fields) > 1 or bool(re.match(r'\{\s*"[^"]*"\s*:\s*[^{\s]', first)))
    return bool(columns.candidates("query_id", fields, reading.columns) or "id" in fields)


def _headerless(lines: list[str]) -> str | None:
    rows = [line.split() for line in lines]
    if all(len(row) == 4 and row[1] in ("Q0", "0") for row in rows) and (len(rows) > 2 or rows[0][1] == "Q0"):
        raise DumpError("it looks like relevance judgements (query, 0, document, grade), not like a run.")
    indexed = delimited.has_index(lines)
    for line, row in zip(lines, rows, strict=True):
        cells = delimited.split(line.rstrip(), delimited.delimiter_of(line))[indexed:]
        if len(row) >= 5 and row[1] in ("Q0", "q0"):
            return "trec"
        if len(cells) in (3, 4) and _NUMBER.fullmatch(cells[2]) and "\t" in line:
            return "msmarco" if len(cells) == 3 else "colbert"
        if len(row) >= 6 and _NUMBER.fullmatch(row[3]) and _NUMBER.fullmatch(row[4]):
            return "trec"
        if not any(_NUMBER.fullmatch(cell) for cell in cells + row):
            return None
    return None

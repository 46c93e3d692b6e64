"""A file's format, from its content: endings such as .txt, .json and none say too little."""

import json
import re

from nightfuse.errors import DumpError
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.formats.csv_header import find_header, lines_of
from nightfuse.internal.dumps.formats.source import SourceFile
from nightfuse.internal.dumps.schema import conversion, name_rules

_NUMBER = re.compile(conversion.NUMBER_PATTERN)
_ENDINGS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".feather": "feather",
    ".arrow": "feather",
    ".orc": "orc",
    ".npz": "npz",
    ".npy": "npy",
}
_MAGICS = {
    b"PAR1": "parquet",
    b"ARROW1": "feather",
    b"FEA1": "feather",
    b"\xff\xff\xff\xff": "feather",
    b"\x93NUMPY": "npy",
}
_NOT_READ = {
    rb"Obj\x01": "an Avro file",
    rb"\x80[\x02-\x05]": "a pickle, which could run code",
    rb"\x89HDF": "an HDF5 file",
    rb"SQLite format": "an SQLite database",
    rb".{8}DUCK": "a DuckDB database",
    rb"\xd0\xcf\x11\xe0": "a spreadsheet",
    rb"\xfd7zXZ|\x04\x22\x4d\x18|7z\xbc\xaf|\xff\x06\0\0sNaPpY": "compressed in another way than gzip, zstd or bz2",
    rb".{257}ustar": "a tar archive",
    rb".{4}\0{4}\{\"": "a safetensors file",
    rb"%PDF": "a PDF",
    rb"PAR1|ARROW1|\x93NUMPY|PK\x03\x04": "a binary file that has been compressed once more",
}


def detect_format(source: SourceFile, read_options: ReadOptions) -> str:
    if binary := detect_binary_format(source):
        return binary
    text = source.head.lstrip()
    if "\0" in text:
        raise UnicodeError
    if source.extension in (".jsonl", ".ndjson"):
        return "json" if text.startswith("[") else "jsonl"
    if re.match(r'\{\s*["}]|\[\s*[{\[\]]', text) or (text and source.extension == ".json"):
        return "jsonl" if _is_record(text, read_options) else "json"
    rows = [line.split() for _, line in lines_of(source.head)[:20]]
    if not rows:
        return "csv" if read_options.content_kind == "texts" and not text else "trec"
    if find_header(source, read_options):
        return "csv"
    if all(len(row) == 4 and row[1] in ("Q0", "0") for row in rows) and (len(rows) > 2 or rows[0][1] == "Q0"):
        if read_options.content_kind == "hits" and not read_options.columns:
            raise DumpError("it looks like relevance judgements (query, 0, document, grade), not like a run.")
        return "trec" if read_options.content_kind == "judgements" else "csv"
    if (
        read_options.content_kind == "judgements"
        and all(len(row) == 4 and _NUMBER.fullmatch(row[1]) for row in rows)
        and "\t" not in text
    ):
        return "trec"
    is_by_position = any(column.isdigit() for column in read_options.columns.values())
    return "trec" if not is_by_position and any(_is_trec(line) for _, line in lines_of(source.head)[:3]) else "csv"


def _is_trec(line: str) -> bool:
    row = line.split()
    if len(row) >= 5 and row[1] in ("Q0", "q0"):
        return True
    has_one_separator = "\t" not in line or " " not in line.strip()
    return len(row) >= 6 and all(map(_NUMBER.fullmatch, row[3:5])) and (has_one_separator or row[1] == "0")


def detect_binary_format(source: SourceFile) -> str | None:
    if source.extension in (".xlsx", ".xls", ".ods"):
        raise DumpError("it is a spreadsheet. Save it as CSV.")
    if found := next((format for magic, format in _MAGICS.items() if source.magic.startswith(magic)), None):
        return found
    if source.magic.startswith(b"PK\x03\x04"):
        return "npz"
    if source.magic.startswith(b"ORC") and source.raw.read_at(3, max(source.size - 4, 0)) == b"ORC":
        return "orc"
    for signature, kind in _NOT_READ.items():
        if re.match(signature, source.unpacked_magic, re.DOTALL):
            raise DumpError(f"it is {kind}. That is not read: save it as Parquet, CSV or JSON Lines.")
    return _ENDINGS.get(source.extension)


def _is_record(text: str, read_options: ReadOptions) -> bool:
    """Whether the text is JSON Lines. One line alone is left to the reader of whole documents."""
    first, _, rest = text.partition("\n")
    if rest.strip():
        return first.startswith("{") and first.rstrip().endswith("}") and rest.lstrip().startswith("{")
    try:
        json.loads(first)
    except (ValueError, RecursionError):
        # The line is longer than what was looked at. A record starts with the name of a field, a document with a query.
        key = re.match(r'\{\s*"([^"\\]*)"\s*:', first)
        return bool(
            key
            and (
                name_rules.is_name_for_role(key[1], "query_id")
                or key[1] in ("id", "_id", *read_options.columns.values())
            )
        )
    return False

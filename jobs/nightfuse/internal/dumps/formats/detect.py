"""Work out a file's format from its content.

`file_reader` calls this unless the `format` setting is given. A file's name says too little: TREC runs end in `.txt`,
`.tsv` or nothing at all, and many `.json` files are JSON Lines. So a binary format is recognised by the signature in
its first bytes, and a text format by its first lines.
"""

import json
import re

from nightfuse.errors import DumpError
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.formats.csv_files.header import find_header, has_columns_by_position
from nightfuse.internal.dumps.formats.source import SourceFile, build_zero_byte_error
from nightfuse.internal.dumps.schema import conversion, name_rules

_FORMAT_BY_MAGIC = {
    b"PAR1": "parquet",
    b"ARROW1": "feather",
    b"FEA1": "feather",
    b"\xff\xff\xff\xff": "feather",  # This is how an Arrow stream starts.
    b"\x93NUMPY": "npy",
    b"PK\x03\x04": "npz",  # This is the signature of any zip archive.
}
# A file with one of these endings but no signature still goes to that reader, which then reports it as damaged.
_FORMAT_BY_EXTENSION = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".feather": "feather",
    ".arrow": "feather",
    ".orc": "orc",
    ".npz": "npz",
    ".npy": "npy",
}
# Patterns for the first bytes of files that cannot be read, so that the refusal can say what the file is.
_UNSUPPORTED_SIGNATURES = {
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

_NUMBER = re.compile(conversion.NUMBER_PATTERN)
# This matches the start of an object, or of an array of objects or arrays, but not an id such as `{a}` or `[1]`.
_JSON_START = re.compile(r'\{\s*["}]|\[\s*[{\[\]]')
_FIRST_JSON_KEY = re.compile(r'\{\s*"([^"\\]*)"\s*:')
# A file holds TREC judgements if all of its first 20 lines fit, and a TREC run if any of its first 3 lines does.
_JUDGEMENT_SAMPLE_LINES = 20
_RUN_SAMPLE_LINES = 3


def detect_format(source: SourceFile, read_options: ReadOptions) -> str:
    """Return a file's format, as a key of `FORMATS`.

    Text that looks like nothing else counts as `csv`, whose reader explains what is wrong if it is not.

    Raises:
        DumpError: The file is of a kind that cannot be read, or holds judgements where hits are expected.
        UnicodeError: The file is neither a known binary format nor UTF-8 text. `open_source` words the message.
    """
    if binary_format := detect_binary_format(source):
        return binary_format
    if "\0" in source.head:
        raise build_zero_byte_error(source.head.partition("\0")[0].count("\n") + 1)
    text = source.head.lstrip()
    if source.extension in (".jsonl", ".ndjson"):
        return "json" if text.startswith("[") else "jsonl"
    if _JSON_START.match(text) or (text and source.extension == ".json"):
        return "jsonl" if _is_json_lines(text, read_options) else "json"
    if read_options.content_kind == "texts":
        return "csv"
    if not source.head_lines:
        return "trec"  # The file has no rows, which the TREC reader accepts.
    if find_header(source, read_options):
        return "csv"
    return _detect_headerless_format(source, read_options)


def detect_binary_format(source: SourceFile) -> str | None:
    """Return the format of a binary file, or None if the file seems to be text, whether compressed or not.

    Raises:
        DumpError: The file is of a kind that cannot be read, such as a spreadsheet or a pickle.
    """
    # This check comes first, because most spreadsheets are zip archives and would pass for `npz`.
    if source.extension in (".xlsx", ".xls", ".ods"):
        raise DumpError("the file is a spreadsheet. Save it as CSV.")
    for magic, format in _FORMAT_BY_MAGIC.items():
        if source.magic.startswith(magic):
            return format
    # A text file could start with the letters "ORC" too, but an ORC file repeats them before its last byte.
    if source.magic.startswith(b"ORC") and source.raw.read_at(3, max(source.size - 4, 0)) == b"ORC":
        return "orc"
    for signature, description in _UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, source.uncompressed_magic, re.DOTALL):
            raise DumpError(
                f"the file is {description}. Such files are not read, so save it as Parquet, CSV or JSON Lines."
            )
    return _FORMAT_BY_EXTENSION.get(source.extension)


def _detect_headerless_format(source: SourceFile, read_options: ReadOptions) -> str:
    """Choose between `trec` and `csv` for lines of text that have no header."""
    content_kind = read_options.content_kind
    rows = [line.split() for _, line in source.head_lines[:_JUDGEMENT_SAMPLE_LINES]]

    if _are_trec_judgements(rows):
        if content_kind == "hits" and not read_options.columns:
            raise DumpError(
                "the file looks like relevance judgements (query, 0, document, grade), not like a model's hits."
            )
        return "trec" if content_kind == "judgements" else "csv"

    # Some collections put another number than 0 in the second field of their judgements.
    has_number_second = all(len(row) == 4 and _NUMBER.fullmatch(row[1]) for row in rows)
    if content_kind == "judgements" and has_number_second and "\t" not in source.head.lstrip():
        return "trec"

    if has_columns_by_position(read_options):
        return "csv"
    is_trec_run = any(_is_trec_hit(line) for _, line in source.head_lines[:_RUN_SAMPLE_LINES])
    return "trec" if is_trec_run else "csv"


def _are_trec_judgements(rows: list[list[str]]) -> bool:
    """Return whether all rows have the form `query 0 doc grade` or `query Q0 doc grade`."""
    if not all(len(row) == 4 and row[1] in ("Q0", "0") for row in rows):
        return False
    # In only one or two rows, the 0 could just as well be a doc id.
    return len(rows) > 2 or rows[0][1] == "Q0"


def _is_trec_hit(line: str) -> bool:
    """Return whether a line has the form `query Q0 doc rank score tag`, perhaps with something else for `Q0`."""
    fields = line.split()
    if len(fields) >= 5 and fields[1] in ("Q0", "q0"):
        return True
    has_rank_and_score = len(fields) >= 6 and all(map(_NUMBER.fullmatch, fields[3:5]))
    # A line with both tabs and spaces is more likely to be TSV whose cells hold several words.
    mixes_separators = "\t" in line and " " in line.strip()
    return has_rank_and_score and (not mixes_separators or fields[1] == "0")


def _is_json_lines(head: str, read_options: ReadOptions) -> bool:
    """Tell JSON Lines from one JSON document. A file of a single short line counts as a document."""
    first_line, _, rest = head.partition("\n")
    if rest.strip():
        return first_line.startswith("{") and first_line.rstrip().endswith("}") and rest.lstrip().startswith("{")
    if _is_valid_json(first_line):
        return False
    # The first line goes on beyond the head, so its first key has to decide. In JSON Lines that key is the name of a
    # field, whereas in a document such as {"q1": {"d7": 0.83}} it is a query id.
    match = _FIRST_JSON_KEY.match(first_line)
    if not match:
        return False
    key = match[1]
    return name_rules.is_name_for_role(key, "query_id") or key in ("id", "_id", *read_options.columns.values())


def _is_valid_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True

"""The header of CSV and TSV, which may stand below a title."""

import csv
import re
from dataclasses import dataclass
from functools import lru_cache

from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.formats.csv_quoting import Quoting
from nightfuse.internal.dumps.formats.source import SourceFile
from nightfuse.internal.dumps.schema import column_roles, conversion

DELIMITERS = "\t,;| "
MOST_COLUMNS = 1000


@dataclass(frozen=True)
class Header:
    names: list[str]
    delimiter: str
    line: int
    """The last line before the hits."""
    roles: dict[str, str] | None = None
    """Set where the file has no header, and its columns are named 1, 2, 3."""


def split(line: str, delimiter: str) -> list[str]:
    mended = Quoting(delimiter).mended(line.encode() + b"\n", at_end=True).decode() if '"' in line else line
    try:
        return [
            cell.strip(conversion.WHITESPACE) for cell in next(csv.reader([mended], delimiter=delimiter), [""]) or [""]
        ]
    except csv.Error:
        return [line]


def delimiter_of(line: str) -> str:
    if "\t" in line:
        return "\t"
    if line.count(";") > 1:
        return ";"
    return max(",;|", key=line.count) if re.search("[,;|]", line) else " "


@lru_cache(maxsize=8)
def lines_of(head: str) -> list[tuple[int, str]]:
    """The first lines that hold anything, with their numbers. The last of a long head is incomplete."""
    lines = head.split("\n", 1000)
    numbered = enumerate(lines[:-1] if len(head) >= 1 << 16 and len(lines) > 1 else lines[:1000], 1)
    return [
        (number, line)
        for number, line in numbered
        if line.strip(DELIMITERS + '"' + conversion.WHITESPACE) and not line.startswith("# ")
    ]


def _has_number(cells: list[str]) -> bool:
    return any(re.fullmatch(r"[\d.]+", cell) for cell in cells)


def find_header(source: SourceFile, read_options: ReadOptions) -> Header | None:
    if any(column.isdigit() for column in read_options.columns.values()):
        return None
    for number, line in lines_of(source.head)[:10]:
        for delimiter in filter(line.count, DELIMITERS) if re.search(f"[{DELIMITERS}]", line) else ",":
            names = split(line, delimiter)[:MOST_COLUMNS]
            # Ids such as `q` and `doc` are column names too, so a line with numbers in it needs more to be a header.
            if column_roles.is_header_row([*names, *source.partitions], read_options, with_order=_has_number(names)):
                return Header(names, delimiter, number)
        if len(cells := split(line, delimiter_of(line))) > 2 and _has_number(cells):
            break  # a hit, which must not be passed over as a title
    return None

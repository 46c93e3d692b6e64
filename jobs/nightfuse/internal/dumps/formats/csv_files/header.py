"""Find the delimiter and the header of a CSV or TSV file.

`detect` uses this to recognise CSV, and `reader` to parse it. The header need not be the first line, since exports
often put a title above it. A line counts as the header if its cells name the required columns, such as `qid` and
`docid`.
"""

import csv
import re
from dataclasses import dataclass
from typing import Literal

from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.formats.csv_files.quoting import Quoting
from nightfuse.internal.dumps.formats.source import DELIMITERS, SourceFile
from nightfuse.internal.dumps.schema import column_roles, conversion

# A header is cut off after this many cells, so that one huge line cannot become a huge schema.
MAX_COLUMNS = 1000
# The header, or else the first row, must be among this many lines, not counting blank lines and comments.
MAX_LEADING_LINES = 10

Quotes = Literal["standard", "literal", "unknown"]


@dataclass(frozen=True)
class Header:
    """The columns of a CSV or TSV file, and where its rows start.

    Attributes:
        names: The columns' names. A file without a header line gets the names "1", "2", "3" and so on.
        delimiter: The character between the cells.
        lines_to_skip: How many lines come before the first row, including the header line and any title.
        roles: For a file without a header line, the name of the column for each role, such as
            `{"query_id": "1", "doc_id": "2"}`. It is None if the file names its columns.
        quotes: What a quote means. `standard` quotes enclose a cell. `literal` ones are part of the text, and the last
            cell then takes the rest of its line. If that is `unknown`, `records` decides for each record.
        advice_on_quotes: What to tell the user if a record does not show what its quotes mean.
    """

    names: list[str]
    delimiter: str
    lines_to_skip: int
    roles: dict[str, str] | None = None
    quotes: Quotes = "unknown"
    advice_on_quotes: str = "Leave the texts out of the file, or write it as Parquet or JSON Lines."


def find_header(source: SourceFile, read_options: ReadOptions) -> Header | None:
    """Return the file's header, or None if none of its first lines names the required columns."""
    if has_columns_by_position(read_options):
        return None
    for line_number, line in source.head_lines[:MAX_LEADING_LINES]:
        delimiters_in_line = [delimiter for delimiter in DELIMITERS if delimiter in line]
        for delimiter in delimiters_in_line or [","]:
            names = split_cells(line, delimiter)[:MAX_COLUMNS]
            # The hit `q,doc,1` has ids that are also column names. So a line with a number in it is a header only if
            # it names a rank or a score too.
            if column_roles.is_header_row([*names, *source.partitions], read_options, with_order=_has_number(names)):
                return Header(names, delimiter, line_number)

        cells = split_cells(line, guess_delimiter(line))
        if len(cells) > 2 and _has_number(cells):
            # This line is a hit. A header further down would make it a title, and it would be lost.
            return None
    return None


def has_columns_by_position(read_options: ReadOptions) -> bool:
    """Return whether the `columns` setting has a position, as in `{doc_id: 2}`, which means that there is no header."""
    return any(column.isdigit() for column in read_options.columns.values())


def guess_delimiter(line: str) -> str:
    """Return the most likely delimiter of a line.

    A tab always wins. Two semicolons win over any number of commas, which may then be decimal marks.

    Example:
        >>> guess_delimiter("q1;d7;0,83;0,5"), guess_delimiter("q1,a|b,1"), guess_delimiter("q1 d7 1")
        (';', ',', ' ')
    """
    if "\t" in line:
        return "\t"
    if line.count(";") > 1:
        return ";"
    most_frequent = max(",;|", key=line.count)
    return most_frequent if most_frequent in line else " "


def split_cells(line: str, delimiter: str) -> list[str]:
    """Split one line into its cells, without their quotes and the spaces around them.

    There is always at least one cell. A line that cannot be parsed is returned as a single cell.

    Example:
        >>> split_cells('q1, "a,b" ,"stray', ",")
        ['q1', 'a,b', '"stray']
    """
    standard_line = line
    if '"' in line:
        standard_line = Quoting(delimiter).standardize(line.encode() + b"\n", is_complete=True).decode()
    try:
        cells = next(csv.reader([standard_line], delimiter=delimiter), [])
    except csv.Error:
        return [line]
    return [cell.strip(conversion.WHITESPACE) for cell in cells] or [""]


def _has_number(cells: list[str]) -> bool:
    return any(re.fullmatch(r"[\d.]+", cell) for cell in cells)

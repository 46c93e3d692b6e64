"""Work out the delimiter, the columns and the quoting of a text file of questions or documents.

`reader` calls this in place of `header` and `headerless`, whose guesses suit hits: a space never separates the cells
here, and a row of words is no header. Whatever its name ends in, a file has one of three forms:

- A table whose header names an id and a text.
- An id, a tab and a text on each line, as in MS MARCO.
- A question on each line. That is read as a table with one column, which is both the id and the text.
"""

import re
from collections import Counter
from dataclasses import replace

import pyarrow as pa

from nightfuse.errors import DumpError
from nightfuse.internal.dumps.formats.csv_files.header import (
    MAX_COLUMNS,
    MAX_LEADING_LINES,
    Header,
    Quotes,
    has_columns_by_position,
    split_cells,
)
from nightfuse.internal.dumps.formats.source import SourceFile
from nightfuse.internal.dumps.schema import name_rules
from nightfuse.internal.dumps.schema.conversion import WHITESPACE
from nightfuse.internal.dumps.schema.nested_columns import LeafColumn
from nightfuse.internal.dumps.schema.text_columns import TextReadOptions, find_text_columns

_QUOTED_CELL = re.compile(r'(?<![^\t\n])"((?:[^"]++|"")*+)"(?![^\t\n])')
_OPEN_CELL = re.compile(r'(?<![^\t\n])"(?:[^"]++|"")*+\Z')
_STARTS_WITH_ID = re.compile(r"\S+ *\t")
_STARTS_WITH_ID_AND_COMMA = re.compile(r"[A-Za-z_-]*\d[\w-]*[,;]", re.ASCII)
_TEXT_BEFORE_ID = re.compile(r"[^\t]+ [^\t]+\t[\w-]*\d[\w-]*", re.ASCII)


def infer_text_header(source: SourceFile, read_options: TextReadOptions) -> Header:
    """Describe the columns of a file that has at least one line with data.

    Raises:
        DumpError: The file has no header, and its lines do not show what they hold.
    """
    header = _infer_columns(source, read_options)
    advice = f"If the file quotes its cells, set {read_options.describe_settings('format: csv')}."
    return replace(header, advice_on_quotes=f"{advice} If it never does, set `format: msmarco` there.")


def _infer_columns(source: SourceFile, read_options: TextReadOptions) -> Header:
    if read_options.text_format == "lines":
        return _describe_question_lines("standard" if source.extension == ".csv" else "literal")
    if not has_columns_by_position(read_options) and (header := _find_named_columns(source, read_options)):
        return header

    line_number, first_line = source.head_lines[0]
    delimiter = _choose_delimiter(source)
    cells = split_cells(first_line, delimiter)[:MAX_COLUMNS]
    if has_columns_by_position(read_options):
        roles = dict[str, str](read_options.columns.items())
        return _describe_numbered_columns(source, read_options, delimiter, line_number - 1, roles)
    is_csv = delimiter != "\t" and source.extension == ".csv" and len(cells) > 1
    if read_options.columns or (is_csv and not re.search(r"\d", first_line)):
        # The message about the missing column will list these names.
        return Header(cells, delimiter, line_number)
    if is_csv:
        raise _build_positions_error(source, read_options)
    if _has_tabs(source, read_options):
        return _describe_ids_and_texts(source, read_options)

    lines = [line for _, line in source.head_lines]
    seems_to_have_ids = len(lines) > 1 and all(map(_STARTS_WITH_ID_AND_COMMA.match, lines))
    if read_options.kind == "corpus" or seems_to_have_ids:
        raise _build_positions_error(source, read_options)
    # A spreadsheet's single column of questions may have a heading.
    has_heading = source.extension == ".csv" and name_rules.is_name_for_role(cells[0], "text", "texts")
    return _describe_question_lines(_infer_quotes_of_lines(source), line_number if has_heading else 0)


def _describe_ids_and_texts(source: SourceFile, read_options: TextReadOptions) -> Header:
    """Describe lines of an id, a tab and a text, which may have a header that names only the id."""
    line_number, first_line = source.head_lines[0]
    cells = split_cells(first_line, "\t")[:MAX_COLUMNS]
    is_header = name_rules.is_name_for_role(cells[0], "doc_id", "texts")
    lines_to_skip = line_number if is_header else line_number - 1
    header = _describe_numbered_columns(source, read_options, "\t", lines_to_skip, {"doc_id": "1", "text": "2"})
    has_further_columns = any(header.names[2:])
    if name_rules.is_name_for_role(cells[0], "text", "texts") or (is_header and has_further_columns):
        return Header(cells, "\t", line_number)
    are_swapped = all(_TEXT_BEFORE_ID.fullmatch(line) for _, line in source.head_lines)
    if has_further_columns or (are_swapped and not read_options.text_format):
        raise _build_positions_error(source, read_options)
    return header


def _find_named_columns(source: SourceFile, read_options: TextReadOptions) -> Header | None:
    """Return the header, which may be below a title, or None if no early line names both an id and a text."""
    for line_number, line in source.head_lines[:MAX_LEADING_LINES]:
        for delimiter in "\t" if "\t" in line else ",;|":
            names = split_cells(line, delimiter)[:MAX_COLUMNS]
            leaves = [LeafColumn((name,), pa.string(), (index,)) for index, name in enumerate(names)]
            if all(find_text_columns(role, leaves, read_options) for role in ("doc_id", "text")):
                # Only writers of TSV commonly leave their cells unquoted.
                quotes = _get_declared_quotes(read_options) or ("unknown" if delimiter == "\t" else "standard")
                return Header(names, delimiter, line_number, quotes=quotes)
    return None


def _choose_delimiter(source: SourceFile) -> str:
    _, first_line = source.head_lines[0]
    # Any later delimiter may be the punctuation of a text.
    first_delimiter = re.search("[,;|]", first_line)
    return first_delimiter[0] if first_delimiter and "\t" not in first_line else "\t"


def _has_tabs(source: SourceFile, read_options: TextReadOptions) -> bool:
    """Tell lines of an id, a tab and a text from plain questions, of which a few may have a tab among their words."""
    if read_options.text_format:
        return True
    # Quoted cells are emptied, because they may span lines.
    text = _QUOTED_CELL.sub('""', _read_whole_records(source))
    lines = [line.strip(WHITESPACE) for line in text.split("\n") if line.strip(WHITESPACE)]
    tabbed_lines = [line for line in lines if "\t" in line]
    must_have_ids = source.extension == ".tsv" or read_options.kind == "corpus"
    if len(tabbed_lines) == len(lines) or (tabbed_lines and must_have_ids):
        return True
    for line in tabbed_lines:
        if _STARTS_WITH_ID.match(line):
            raise DumpError(
                f"the line {line[:100]!r} looks like an id, a tab and a question, but other lines have no tab. Give "
                f"every line an id, or if each whole line is a question, set "
                f"{read_options.describe_settings('format: lines')}."
            )
    return False


def _describe_question_lines(quotes: Quotes, lines_to_skip: int = 0) -> Header:
    return Header(["1"], "\t", lines_to_skip, roles={"doc_id": "1", "text": "1"}, quotes=quotes)


def _describe_numbered_columns(
    source: SourceFile, read_options: TextReadOptions, delimiter: str, lines_to_skip: int, roles: dict[str, str]
) -> Header:
    quotes = _get_declared_quotes(read_options) or (_infer_quotes(source) if delimiter == "\t" else "standard")
    if read_options.text_format == "msmarco" and not read_options.columns:
        width = 2
    elif delimiter == "\t":
        text = _read_whole_records(source)
        lines = (text if quotes == "literal" else _QUOTED_CELL.sub('""', text)).split("\n")
        widths = Counter(line.count("\t") + 1 for line in lines if "\t" in line)
        width = max(widths, key=widths.__getitem__, default=2)
        is_text_last = roles.get("text") == str(width)
        if is_text_last and max(widths, default=0) > width and '"' not in text:
            quotes = "literal"  # A writer that quotes cells would have quoted the texts that hold tabs.
        if not read_options.columns and all(len(line.rstrip(WHITESPACE).split("\t")) <= 2 for line in lines):
            # A spreadsheet may add empty columns. They get no number, so that the file counts as having two.
            return Header(["1", "2", *[""] * (width - 2)], delimiter, lines_to_skip, roles, quotes)
    else:
        width = len(split_cells(source.head_lines[0][1], delimiter))
    names = [str(position) for position in range(1, min(width, MAX_COLUMNS) + 1)]
    return Header(names, delimiter, lines_to_skip, roles, quotes)


def _get_declared_quotes(read_options: TextReadOptions) -> Quotes | None:
    if read_options.text_format is None:
        return None
    return "literal" if read_options.text_format == "msmarco" else "standard"


def _infer_quotes(source: SourceFile) -> Quotes:
    """Return "literal" if the start of a file with tabs shows that its writer never quotes cells, or else "unknown"."""
    text = _read_whole_records(source).replace('\\"', "")
    quoted_cells = _QUOTED_CELL.findall(text)
    unquoted_text = _QUOTED_CELL.sub("", text)
    if '"' in unquoted_text:
        return "literal"
    # Some writers quote every text. Others quote where they must, and Excel also quotes any cell with a comma.
    quotes_every_text = len(quoted_cells) > 1 and not any(map(str.isalpha, unquoted_text))
    reason_to_quote = '["\t\n]' if "," in unquoted_text else '["\t\n,;]'
    if quotes_every_text or all(re.search(reason_to_quote, cell) for cell in quoted_cells):
        return "unknown"
    return "literal"


def _infer_quotes_of_lines(source: SourceFile) -> Quotes:
    """Return "standard" if a spreadsheet seems to have quoted some questions. A question never spans lines."""
    quoted_cells = _QUOTED_CELL.findall(source.head)
    if not quoted_cells or any("\n" in cell for cell in quoted_cells) or _infer_quotes(source) == "literal":
        return "literal"
    return "standard"


def _read_whole_records(source: SourceFile) -> str:
    """Return the start of the file, without a last line or quoted cell that goes on beyond it."""
    if source.is_head_complete or "\n" not in source.head:
        return source.head
    return _OPEN_CELL.sub('""', source.head.rpartition("\n")[0])


def _build_positions_error(source: SourceFile, read_options: TextReadOptions) -> DumpError:
    _, first_line = source.head_lines[0]
    # With more than two columns, a suggestion could name the wrong ones.
    has_further_columns = any(split_cells(first_line, _choose_delimiter(source))[2:])
    positions = "{id: N, text: N}" if has_further_columns else "{id: 1, text: 2}"
    advice = read_options.describe_settings(f"columns: {positions}")
    if read_options.kind == "queries":
        advice += ". If each whole line is a question, set `format: lines` there"
    return DumpError(
        f"the first line, {first_line[:100]!r}, is neither a header nor an id, a tab and a text. Add a header with "
        f"the names id and text, or declare the columns by their position from 1, as in {advice}."
    )

"""The Markdown elements that the generated pages share."""

import textwrap
from collections.abc import Iterable, Sequence

_LINE_LENGTH = 120


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table, or an empty string if there are no rows."""
    lines = [_format_row(row) for row in rows]
    if not lines:
        return ""
    return "\n".join([_format_row(header), "|---" * len(header) + "|", *lines])


def _format_row(cells: Sequence[str]) -> str:
    escaped_cells = [" ".join(cell.split()).replace("|", r"\|") for cell in cells]
    return f"| {' | '.join(escaped_cells)} |"


def format_code_block(language: str, code: str) -> str:
    """Return a fenced block of code."""
    return f"```{language}\n{code}\n```"


def wrap(paragraph: str) -> str:
    """Break a paragraph into lines of the manual's length, at spaces only."""
    return textwrap.fill(
        " ".join(paragraph.split()),
        _LINE_LENGTH,
        break_long_words=False,
        break_on_hyphens=False,
    )


def link_to_heading(text: str, heading: str) -> str:
    """Return a link to a heading on the same page, with the anchor that GitHub and the site give it."""
    kept_characters = [character for character in heading.lower() if character.isalnum() or character in " -_"]
    anchor = "".join(kept_characters).replace(" ", "-")
    return f"[{text}](#{anchor})"

"""Replace the erased texts that a record, a message or a report quotes.

Only quotations and the fields that hold a query's id are looked at. A plain search would also destroy a model's name or
a file's path, if a user had happened to ask for that word.
"""

import ast
import html
import json
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from nightfuse.internal.erasure.erasure_list import PLACEHOLDER, QueryFilter
from nightfuse.internal.takedowns.block_filter import BlockFilter

# The fields whose names start like this can hold a query's id.
_QUERY_FIELDS = ("query_id", "first_query", "last_query", "example")
# Messages quote with `repr`. A quote that follows a letter is an apostrophe.
_QUOTATION = re.compile(r"""(?<!\w)(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")""")
_CELL_BORDER = re.compile(r"""^|$|[,;\s"']""")
# Trying every run of cells takes quadratic time, and a message shows only the start of a row.
_MAX_BORDERS = 80
# A quotation of this length may have been cut short, so that its digest tells nothing.
_SHORTEST_CUT_QUOTATION = 80
_HTML_TEXT = re.compile(r"(<[^<>]*>)([^<>]+)")


def redact_bad_rows(content: bytes) -> bytes:
    """Return a file of bad rows with only their places and problems. A broken row cannot tell whose it is."""
    lines = []
    for row in map(json.loads, content.splitlines()):
        redacted = row | {"problem": _QUOTATION.sub(repr(PLACEHOLDER), row["problem"]), "text": PLACEHOLDER}
        lines.append(json.dumps(redacted, ensure_ascii=False) + "\n")
    return "".join(lines).encode()


@dataclass(frozen=True)
class Redactor:
    """Replaces quotations of erased queries, and of the rows of dumps that have an erased query or document.

    Example:
        >>> from nightfuse.internal.erasure.erasure_list import digest_question
        >>> redactor = Redactor(QueryFilter(frozenset({digest_question("is it open")})), BlockFilter())
        >>> redactor.redact_message("e5's list is short (see the query 'Is it open?').")
        "e5's list is short (see the query '[erased]')."
    """

    queries: QueryFilter
    documents: BlockFilter

    def redact_json(self, value: Any, key: str = "") -> Any:
        """Return a JSON value with every quotation replaced."""
        if isinstance(value, dict):
            return {inner_key: self.redact_json(inner, inner_key) for inner_key, inner in value.items()}
        if isinstance(value, list):
            return [self.redact_json(inner, key) for inner in value]
        if not isinstance(value, str):
            return value
        if key.startswith(_QUERY_FIELDS):
            return PLACEHOLDER if value in self.queries else value
        return self.redact_message(value)

    def redact_message(self, message: str) -> str:
        """Return a message with every quotation replaced."""
        return _QUOTATION.sub(self._redact_quotation, message)

    def redact_html(self, page: str) -> str:
        """Return a report with every quotation replaced, and every element that shows an erased query's id."""

        def redact_text(match: re.Match[str]) -> str:
            tag, text = match[1], html.unescape(match[2])
            is_erased_id = "id" in re.findall(r"\w+", tag.partition("class=")[2]) and text in self.queries
            redacted = PLACEHOLDER if is_erased_id else self.redact_message(text)
            return match[0] if redacted == text else tag + html.escape(redacted)

        return _HTML_TEXT.sub(redact_text, page)

    def _redact_quotation(self, match: re.Match[str]) -> str:
        text = match[0][1:-1]
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            text = ast.literal_eval(match[0])
        return repr(PLACEHOLDER) if self._is_erased(text) else match[0]

    def _is_erased(self, text: str) -> bool:
        """Return whether a quoted text is an erased query, or a row that has one or has an erased document."""
        if text in self.queries or (self.queries and len(text) >= _SHORTEST_CUT_QUOTATION):
            return True
        borders = list(_CELL_BORDER.finditer(text))[:_MAX_BORDERS]
        # A question or an id can itself hold a comma, so every run of cells is tried.
        cells = {text[first.end() : last.start()].strip() for first, last in combinations(borders, 2)}
        return any(cell in self.queries or cell in self.documents for cell in cells - {text, ""})

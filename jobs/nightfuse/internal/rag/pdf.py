"""Extracts the text of a PDF's pages with PDFium, the library behind Chrome's PDF viewer.

`chunking` cuts these texts into passages. PDFium spells out ligatures, and keeps the order in which a page was typeset,
so one column follows the other. This module adds the joining of words that are hyphenated at the end of a line.
"""

import logging
import re
from pathlib import Path

from nightfuse.errors import NightfuseError, needs_extra

log = logging.getLogger("nightfuse.retrieve")

# PDFium puts U+FFFE in place of a hyphen and the line break after it. It does not know Unicode's own hyphen, U+2010.
_LINE_END_HYPHEN = re.compile(r"\ufffe|(?<=\w)\u2010\r\n")
_BROKEN_WORD = re.compile(r"\b(\w+)\ufffe(?=(\w+))")
_WORD = re.compile(r"\w+")
_HYPHENATED_PAIR = re.compile(r"\b(?=(\w+)[-\u2010](\w+))")
# A word as short as "in" or "for" is more often the first syllable of a longer word than half of a compound.
_MAX_SYLLABLE_LENGTH = 3


def read_pdf_pages(file: Path) -> list[str]:
    """Return the text of each page, and warn about the pages that have none.

    Raises:
        NightfuseError: The file is damaged, needs a password, or has no text on any page.
    """
    pages = _extract_pages(file)
    empty_pages = [str(number) for number, text in enumerate(pages, 1) if not text.strip()]
    if len(empty_pages) == len(pages):
        raise NightfuseError(
            f"{file} has no text on any page. Run OCR on it if it is a scan, or move it out of the folder."
        )
    if empty_pages:
        log.warning(
            "%s has no text on %s %s. A scanned page cannot be found until you run OCR on the file.",
            file,
            "page" if len(empty_pages) == 1 else "pages",
            ", ".join(empty_pages),
        )
    return _join_broken_words(pages)


def _extract_pages(file: Path) -> list[str]:
    with needs_extra("rag"):
        import pypdfium2
    pages = []
    try:
        with pypdfium2.PdfDocument(file.read_bytes()) as document:
            for page in document:
                # The alternative, `get_text_bounded`, can glue the end of one column to the start of the next.
                pages.append(page.get_textpage().get_text_range())
                page.close()
    except (pypdfium2.PdfiumError, OSError) as error:
        raise NightfuseError(
            f"{file} is damaged or locked by a password. Replace it, or move it out of the folder. {error}"
        ) from None
    return pages


def _join_broken_words(pages: list[str]) -> list[str]:
    """Join "inter-" and "national", but keep the hyphen of "well-known".

    Nothing in a PDF tells the two apart, so the rest of the document serves as the dictionary.
    """
    pages = [_LINE_END_HYPHEN.sub("\ufffe", page) for page in pages]
    unbroken_text = re.sub(r"\b\w+(?:\ufffe\w+)+", " ", " ".join(pages)).casefold()
    words = set(_WORD.findall(unbroken_text))
    hyphenated_pairs = set(_HYPHENATED_PAIR.findall(unbroken_text))

    def keeps_hyphen(start: str, end: str) -> bool:
        first, second = start.casefold(), end.casefold()
        if first + second in words:
            return False
        is_name = end[0].isdigit() or end.istitle() or (start.isupper() and end.islower())
        are_two_words = {first, second} <= words and min(len(first), len(second)) > _MAX_SYLLABLE_LENGTH
        return is_name or are_two_words or (first, second) in hyphenated_pairs

    def mend(match: re.Match[str]) -> str:
        return f"{match[1]}-" if keeps_hyphen(match[1], match[2]) else match[1]

    return [_BROKEN_WORD.sub(mend, page).replace("\ufffe", "-") for page in pages]

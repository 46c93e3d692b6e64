"""Extracts the text of a PDF's pages with PDFium, the library behind Chrome's PDF viewer.

`chunking` cuts these texts into passages. PDFium spells out ligatures, and keeps the order in which a page was typeset,
so one column follows the other. This module adds the joining of words that are hyphenated at the end of a line.
"""

import logging
import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from nightfuse.errors import NightfuseError, needs_extra

if TYPE_CHECKING:
    from pypdfium2 import PdfPage

log = logging.getLogger("nightfuse.retrieve")

# PDFium puts U+FFFE in place of a hyphen and the line break after it. It does not know Unicode's own hyphen, U+2010.
_LINE_END_HYPHEN = re.compile(r"\ufffe|(?<=\w)\u2010\r\n")
_BROKEN_WORD = re.compile(r"\b(\w+)\ufffe(?=(\w+))")
_WORD = re.compile(r"\w+")
_HYPHENATED_PAIR = re.compile(r"\b(?=(\w+)[-\u2010](\w+))")
# A word as short as "in" or "for" is more often the first syllable of a longer word than half of a compound.
_MAX_SYLLABLE_LENGTH = 3
# Scanners stamp a page number, a date or their own name on a page. Such a stamp has at most this many characters.
_MAX_STAMP_LENGTH = 100


class _Page(NamedTuple):
    text: str
    is_mostly_picture: bool


def read_pdf_pages(file: Path) -> list[str]:
    """Return the text of each page, and warn about the pages that have none or seem to be scans.

    Raises:
        NightfuseError: The file is damaged, needs a password, or has no text on any page.
    """
    pages = _extract_pages(file)
    empty_pages = [number for number, page in enumerate(pages, 1) if not page.text.strip()]
    if len(empty_pages) == len(pages):
        raise NightfuseError(
            f"{file} has no text on any page. Run OCR on it if it is a scan, or move it out of the folder."
        )
    _warn_about_scans(file, "no text", empty_pages)
    stamped_pages = [number for number, page in enumerate(pages, 1) if page.is_mostly_picture]
    _warn_about_scans(file, "a picture with only a few words", stamped_pages)
    return _join_broken_words([page.text for page in pages])


def _warn_about_scans(file: Path, content: str, page_numbers: list[int]) -> None:
    if page_numbers:
        log.warning(
            "%s has %s on %s %s. A scanned page cannot be found until you run OCR on the file.",
            file,
            content,
            "page" if len(page_numbers) == 1 else "pages",
            ", ".join(map(str, page_numbers)),
        )


def _extract_pages(file: Path) -> list[_Page]:
    with needs_extra("rag"):
        import pypdfium2
    pages = []
    try:
        with pypdfium2.PdfDocument(file.read_bytes()) as document:
            for page in document:
                # The alternative, `get_text_bounded`, can glue the end of one column to the start of the next.
                text = page.get_textpage().get_text_range()
                has_only_stamp = 0 < len(text.strip()) <= _MAX_STAMP_LENGTH
                pages.append(_Page(text, has_only_stamp and _is_covered_by_pictures(page)))
                page.close()
    except (pypdfium2.PdfiumError, OSError) as error:
        raise NightfuseError(
            f"{file} is damaged or locked by a password. Replace it, or move it out of the folder. {error}"
        ) from None
    return pages


def _is_covered_by_pictures(page: "PdfPage") -> bool:
    from pypdfium2.raw import FPDF_PAGEOBJ_IMAGE

    bounds = [picture.get_bounds() for picture in page.get_objects([FPDF_PAGEOBJ_IMAGE])]
    covered_area = sum((right - left) * (top - bottom) for left, bottom, right, top in bounds)
    return covered_area > page.get_width() * page.get_height() / 2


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

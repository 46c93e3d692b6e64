"""A folder of PDF, text and Markdown files as chunks with stable ids."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from nightfuse import files
from nightfuse.errors import NightfuseError, needs_extra
from nightfuse.store.records import digest

log = logging.getLogger("nightfuse.retrieve")
_ENDINGS = (".pdf", ".txt", ".md", ".markdown")


def is_documents(path: Path) -> bool:
    """Whether a path holds documents to cut, and not a BEIR corpus."""
    return (path.is_dir() and not (path / "corpus.jsonl").exists()) or path.suffix.lower() in _ENDINGS


def chunks_of(path: Path, size: int, overlap: int, leave_out: str | None) -> dict[str, str]:
    """An id names the file, the page and a hash of the text, so it changes only when its own text does."""
    if not 0 <= overlap <= size // 2:
        raise NightfuseError("--overlap must be at most half of --chunk-size.")
    root, chunks = path if path.is_dir() else path.parent, dict[str, str]()
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        name = file.relative_to(root).as_posix()
        if re.search(r"(^|/)\.", name) or file.is_dir() or str(file) == leave_out:
            continue
        if file.suffix.lower() not in _ENDINGS:
            log.warning("%s is no PDF, text or Markdown file, and is passed over", name)
            continue
        label, before = re.sub(r"[\s%#]", lambda mark: quote(mark[0]), name), len(chunks)
        for page, text in _pages(file):
            chunks |= {f"{label}#{page}{digest(chunk)[:8]}": chunk for chunk in cut(text, size, overlap)}
        if len(chunks) == before:
            log.warning("%s has no text. If it is a scan, run OCR on it first.", name)
    if not chunks:
        raise NightfuseError(f"{path} holds no PDF, text or Markdown file with any text.")
    return chunks


def _pages(file: Path) -> list[tuple[str, str]]:
    if file.suffix.lower() != ".pdf":
        return [("", files.read_text(str(file)))]
    with needs_extra("rag"):
        from pypdf import PdfReader
    logging.getLogger("pypdf").setLevel(logging.ERROR)
    try:
        pages = [page.extract_text().encode(errors="replace").decode() for page in PdfReader(file).pages]
    except Exception as error:  # pypdf raises many kinds for a damaged file
        raise NightfuseError(f"{file} is damaged or locked by a password ({error}). Mend it or move it away.") from None
    return [(f"p{number}-", text) for number, text in enumerate(pages, 1)]


def cut(text: str, size: int, overlap: int) -> Iterator[str]:
    """At most `size` characters each, starting and ending between words where the text has spaces."""
    text, start = " ".join(text.split()), 0
    while len(text) - start > size:
        space = text.rfind(" ", start + (size + overlap) // 2 + 1, start + size + 1)
        stop = space if space > 0 else start + size
        yield text[start:stop].strip()
        space = text.find(" ", stop - overlap - 1, stop)
        start = max(space + 1 if space > 0 else stop - overlap, start + 1)
    if text[start:].strip():
        yield text[start:].strip()

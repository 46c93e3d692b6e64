"""A folder of PDF, text and Markdown files as chunks with stable ids."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from urllib.parse import quote

from nightfuse.errors import NightfuseError, needs_extra
from nightfuse.internal import files
from nightfuse.internal.store.records import digest

log = logging.getLogger("nightfuse.retrieve")
_MARKDOWN = (".md", ".markdown")
_ENDINGS = (".pdf", ".txt", *_MARKDOWN)
_FRONT_MATTER = re.compile(
    r"\A(---|\+\+\+)[ \t]*\n(?=(?:#.*\n)*[\w\"'.-]+ ?[:=])(?:.*\n)*?(?:\1|\.\.\.)[ \t]*(?:\n|\Z)"
)
Fits = Callable[[str], bool]
"""Whether every model takes a chunk whole."""


def is_documents(path: Path) -> bool:
    """Whether a path holds documents to cut, and not a BEIR corpus."""
    return (path.is_dir() and not (path / "corpus.jsonl").exists()) or path.suffix.lower() in _ENDINGS


def chunks_of(
    path: Path, size: int, overlap: int, leave_out: str | None, fits: Fits = lambda text: True
) -> dict[str, str]:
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
            sections = _sections(text) if file.suffix.lower() in _MARKDOWN else [("", " ".join(text.split()))]
            found = _cut_sections(sections, size, overlap, fits)
            chunks |= {f"{label}#{page}{digest(chunk)[:8]}": chunk for chunk in found}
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


def _sections(markdown: str) -> Iterator[tuple[str, str]]:
    """The lines under each heading, with that heading and those above it."""
    above, lines, fence = dict[int, str](), list[str](), ""
    for line in [*_FRONT_MATTER.sub("", markdown).split("\n"), None]:
        heading = None if fence or line is None else re.match(r" {0,3}(#{1,6})[ \t]+\S", line)
        if heading or line is None:
            level, body = len(heading[1]) if heading else 0, "\n".join(lines).strip("\n")
            headings = "".join(f"{text}\n" for text in above.values())
            if body.strip():
                yield headings, body
            elif above and level <= max(above):  # nothing under it will carry it along
                yield "", headings
            above, lines = (
                {depth: text for depth, text in above.items() if depth < level} | {level: str(line).strip()},
                [],
            )
            continue
        if mark := re.match(r" {0,3}(```+|~~~+)", line):
            fence = ("" if mark[1].startswith(fence) else fence) if fence else mark[1]
        lines.append(line.rstrip())


def _cut_sections(sections: Iterable[tuple[str, str]], size: int, overlap: int, fits: Fits) -> Iterator[str]:
    """A heading that has no room above a text becomes a text itself."""
    seen = set[str]()
    for headings, body in sections:
        found = list(cut(body, size, overlap, _nearest(headings, size // 4), fits))
        for heading in headings.split("\n"):
            if heading not in seen and not any(heading in chunk for chunk in found[:1]):
                yield from cut(heading, size, overlap, "", fits)
            seen.add(heading)
        yield from found


def _nearest(headings: str, room: int) -> str:
    while len(headings) > room and headings.count("\n") > 1:
        headings = headings.partition("\n")[2]
    return headings if len(headings) <= room else f"{headings[: room - 1]}\n"


def cut(text: str, size: int, overlap: int, heading: str = "", fits: Fits = lambda text: True) -> Iterator[str]:
    """At most `size` characters each, with the heading. They end at a line's end or a space where there is one."""
    start, heading = 0, heading if fits(heading * 2) else ""
    while text[start:].strip():
        room = size - len(heading)
        while not fits(heading + text[start : (stop := _end(text, start, room))]) and room > 1:
            room = min(room, len(text) - start) * 9 // 10
        yield (heading + text[start:stop].lstrip("\n").rstrip()).strip()
        if stop == len(text):
            return
        shared = stop - overlap * room // size
        gap = re.compile(r"\n").search(text, shared - 1, stop) or re.compile(r"\s").search(text, shared - 1, stop + 1)
        start = max(gap.end() if gap else shared, start + 1)


def _end(text: str, start: int, room: int) -> int:
    if len(text) - start <= room:
        return len(text)
    ends = (text.rfind(gap, start + room * 3 // 4, start + room + 1) for gap in ("\n\n", "\n", " "))
    return next((end for end in ends if end > start), start + room)

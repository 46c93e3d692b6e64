"""Cuts PDF, text and Markdown files into overlapping chunks, which become the passages of a corpus.

`rag.retrieve` searches these passages. A chunk's id names its file, its page if the file is a PDF, and a hash of its
text, as in `atlas.pdf#p2-1a2b3c4d`. The id therefore changes only when the chunk's own text does. Relevance judgements
and takedown blocks refer to these ids, so a change to how texts are cut would detach them from their chunks.

Markdown keeps its line breaks and is first split at its headings. Each chunk then starts with the headings above it, so
that it makes sense on its own. In the other formats, every run of whitespace becomes one space.
"""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from nightfuse.errors import NightfuseError
from nightfuse.internal import files
from nightfuse.internal.rag.pdf import read_pdf_pages
from nightfuse.internal.store.records import digest
from nightfuse.internal.takedowns.block_filter import RETRIEVED_CHUNK_ID
from nightfuse.internal.takedowns.spelling import normalize_id

log = logging.getLogger("nightfuse.retrieve")

FitsModels = Callable[[str], bool]
"""A function that says whether a chunk is within the token limit of every model."""

_MARKDOWN_SUFFIXES = (".md", ".markdown")
_DOCUMENT_SUFFIXES = (".pdf", ".txt", *_MARKDOWN_SUFFIXES)
_ID_HASH_LENGTH = 8

# Front matter lies between two lines of `---` or `+++`. The lookahead requires it to start with a `key:` or `key =`,
# after any comments, so that ordinary text between two horizontal rules is kept.
_FRONT_MATTER = re.compile(
    r"\A(---|\+\+\+)[ \t]*\n(?=(?:#.*\n)*[\w\"'.-]+ ?[:=])(?:.*\n)*?(?:\1|\.\.\.)[ \t]*(?:\n|\Z)"
)
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+\S")
_CODE_FENCE = re.compile(r" {0,3}(```+|~~~+)")
_LINE_BREAK = re.compile(r"\n")
_WHITESPACE = re.compile(r"\s")


class _Section(NamedTuple):
    """A part of a document that is cut on its own.

    Attributes:
        headings: The headings above the section, outermost first, each with a line break after it.
        body: The section's text.
    """

    headings: str
    body: str


def _always_fits(text: str) -> bool:
    return True


def holds_documents(path: Path) -> bool:
    """Return whether a path holds documents to cut, and not a ready-made corpus in the BEIR benchmark's format."""
    if path.suffix.lower() in _DOCUMENT_SUFFIXES:
        return True
    return path.is_dir() and not (path / "corpus.jsonl").exists()


def chunk_documents(
    path: Path, size: int, overlap: int, excluded_file: str | None, fits: FitsModels = _always_fits
) -> dict[str, str]:
    """Cut a document, or all the documents under a folder, into chunks.

    Args:
        path: A file or a folder. Hidden files are skipped, and so are files of other formats, with a warning.
        size: The most characters in a chunk.
        overlap: About how many characters neighbouring chunks share.
        excluded_file: The path of a file that is not a document, such as the file of questions.
        fits: A function that says whether a chunk is short enough for the models. A chunk shrinks until it is.

    Returns:
        The chunks' texts by id.

    Raises:
        NightfuseError: The overlap is too large, a file cannot be read, a PDF has no text, or no file has any.
    """
    if not 0 <= overlap <= size // 2:
        raise NightfuseError("--overlap must be at most half of --chunk-size.")
    chunks: dict[str, str] = {}
    for file, name in _find_documents(path, excluded_file):
        chunks_of_file = _chunk_file(file, name, size, overlap, fits)
        if not chunks_of_file:
            log.warning("%s has no text.", name)
        chunks |= chunks_of_file
    if not chunks:
        raise NightfuseError(f"{path} holds no PDF, text or Markdown file with any text.")
    return chunks


def drop_recut_blocked_pages(chunks: dict[str, str], blocked_ids: Iterable[str]) -> dict[str, str]:
    """Leave out each page that had a blocked chunk and is now cut into other chunks. Only a PDF has several pages.

    The smallest edit gives a chunk a new id, and so can another version of the library that reads a PDF. The blocked
    text would then come back. A blocked chunk that has only moved to another page is left out there too.
    """
    matches = {doc_id: RETRIEVED_CHUNK_ID.fullmatch(normalize_id(doc_id)) for doc_id in chunks}
    parts_by_id = {doc_id: match for doc_id, match in matches.items() if match}
    pages = {parts.group("file", "page") for parts in parts_by_id.values()}
    vanished_ids = set(map(normalize_id, blocked_ids)) - set(map(normalize_id, chunks))
    recut_pages = set()
    blocked_hashes = set()
    for blocked in filter(None, map(RETRIEVED_CHUNK_ID.fullmatch, sorted(vanished_ids))):
        blocked_hashes.add(blocked.group("file", "hash"))
        if blocked.group("file", "page") in pages:
            recut_pages.add(blocked.group("file", "page"))
            unit = "page" if blocked["page"] else "file"
            message = (
                "%s is blocked, and its %s is now cut into other chunks, so the whole %s is left out. Once the blocked "
                "text is gone from the file, unblock that id to get the rest back, or rename the file if the id was "
                "erased."
            )
            log.warning(message, blocked[0], unit, unit)
    dropped_ids = {
        doc_id
        for doc_id, parts in parts_by_id.items()
        if parts.group("file", "page") in recut_pages or parts.group("file", "hash") in blocked_hashes
    }
    return {doc_id: text for doc_id, text in chunks.items() if doc_id not in dropped_ids}


def cut_text(text: str, size: int, overlap: int, heading: str = "", fits: FitsModels = _always_fits) -> Iterator[str]:
    """Cut a text into overlapping chunks, between lines or words where possible.

    Args:
        text: The text to cut.
        size: The most characters in a chunk, including the heading.
        overlap: About how many characters neighbouring chunks share.
        heading: The text to put in front of each chunk. It is left out if it takes over half of a model's token limit.
        fits: A function that says whether a chunk is short enough for the models. A chunk shrinks until it is.

    Example:
        >>> list(cut_text("one two three four five six seven", size=20, overlap=5))
        ['one two three four', 'four five six seven']
    """
    # If the heading does not fit twice, it would take more than half of the token limit.
    if not fits(heading + heading):
        heading = ""
    start = 0
    while text[start:].strip():
        room = size - len(heading)
        end = _find_chunk_end(text, start, room)
        while not fits(heading + text[start:end]) and room > 1:
            # Tokens do not map to characters exactly, so the chunk shrinks by a tenth at a time.
            room = min(room, len(text) - start) * 9 // 10
            end = _find_chunk_end(text, start, room)
        yield (heading + text[start:end].lstrip("\n").rstrip()).strip()
        if end == len(text):
            return
        # A chunk with less room gets a smaller overlap in proportion.
        next_start = _find_next_start(text, end, overlap * room // size)
        start = max(next_start, start + 1)


def _find_chunk_end(text: str, start: int, room: int) -> int:
    """Return where a chunk ends: at the last paragraph break, line break or space in the last quarter of its room."""
    if len(text) - start <= room:
        return len(text)
    for separator in ("\n\n", "\n", " "):
        end = text.rfind(separator, start + room * 3 // 4, start + room + 1)
        if end > start:
            return end
    return start + room


def _find_next_start(text: str, end: int, overlap: int) -> int:
    """Return where the next chunk starts: at the first whole line in the overlap, or else at its first whole word."""
    earliest = end - overlap
    separator = _LINE_BREAK.search(text, earliest - 1, end) or _WHITESPACE.search(text, earliest - 1, end + 1)
    return separator.end() if separator else earliest


def _find_documents(path: Path, excluded_file: str | None) -> Iterator[tuple[Path, str]]:
    """Yield each document's file, and its name relative to the folder."""
    if path.is_dir():
        folder = path
        candidates = sorted(path.rglob("*"))
    else:
        folder = path.parent
        candidates = [path]
    for file in candidates:
        name = file.relative_to(folder).as_posix()
        is_hidden = any(part.startswith(".") for part in name.split("/"))
        if is_hidden or file.is_dir() or str(file) == excluded_file:
            continue
        if file.suffix.lower() in _DOCUMENT_SUFFIXES:
            yield file, name
        else:
            log.warning("%s is skipped, because it is not a PDF, text or Markdown file.", name)


def _chunk_file(file: Path, name: str, size: int, overlap: int, fits: FitsModels) -> dict[str, str]:
    """Return one document's chunks by id."""
    # The name is percent-encoded where needed, so that an id has no whitespace and only one `#`.
    # `takedowns.block_filter` knows this form of id, so that blocking a file blocks its chunks.
    encoded_name = re.sub(r"[\s%#]", lambda match: quote(match[0]), name)
    chunks = {}
    for page_label, text in _read_pages(file):
        sections: Iterable[_Section]
        if file.suffix.lower() in _MARKDOWN_SUFFIXES:
            sections = _split_markdown(text)
        else:
            sections = [_Section(headings="", body=" ".join(text.split()))]
        for chunk in _cut_sections(sections, size, overlap, fits):
            chunks[f"{encoded_name}#{page_label}{digest(chunk)[:_ID_HASH_LENGTH]}"] = chunk
    return chunks


def _read_pages(file: Path) -> list[tuple[str, str]]:
    """Return each page's label for ids, such as `p2-`, and its text. A text file is one page with an empty label."""
    if file.suffix.lower() != ".pdf":
        return [("", files.read_text(str(file)))]
    return [(f"p{number}-", text) for number, text in enumerate(read_pdf_pages(file), 1)]


def _split_markdown(markdown: str) -> Iterator[_Section]:
    """Split Markdown at its `#` headings, without its front matter. A `#` inside a code block is not a heading."""
    heading_by_level: dict[int, str] = {}
    lines: list[str] = []
    open_fence = ""
    for line in _FRONT_MATTER.sub("", markdown).split("\n"):
        heading = None if open_fence else _HEADING.match(line)
        if heading:
            level = len(heading[1])
            yield from _finish_section(heading_by_level, lines, next_level=level)
            heading_by_level = {outer: text for outer, text in heading_by_level.items() if outer < level}
            heading_by_level[level] = line.strip()
            lines = []
        else:
            open_fence = _track_code_fence(open_fence, line)
            lines.append(line.rstrip())
    yield from _finish_section(heading_by_level, lines, next_level=0)


def _finish_section(heading_by_level: dict[int, str], lines: list[str], next_level: int) -> Iterator[_Section]:
    """Yield the section that ends at a heading of `next_level`, if it has content. Level 0 is the end of the file."""
    headings = "".join(f"{heading}\n" for heading in heading_by_level.values())
    body = "\n".join(lines).strip("\n")
    if body.strip():
        yield _Section(headings, body)
    elif heading_by_level and next_level <= max(heading_by_level):
        # This heading has neither text nor a subsection to repeat it, so it becomes text itself or it would be lost.
        yield _Section(headings="", body=headings)


def _track_code_fence(open_fence: str, line: str) -> str:
    """Return the fence of the code block that is open after this line, or an empty string if none is."""
    fence = _CODE_FENCE.match(line)
    if not fence:
        return open_fence
    if not open_fence:
        return fence[1]
    # Only a fence of the same character, and at least as long, closes the block.
    return "" if fence[1].startswith(open_fence) else open_fence


def _cut_sections(sections: Iterable[_Section], size: int, overlap: int, fits: FitsModels) -> Iterator[str]:
    """Cut each section into chunks that start with its headings, which may take up a quarter of a chunk."""
    seen_headings: set[str] = set()
    for section in sections:
        chunks = list(cut_text(section.body, size, overlap, _shorten_headings(section.headings, size // 4), fits))
        for heading in section.headings.split("\n"):
            is_in_first_chunk = bool(chunks) and heading in chunks[0]
            if heading not in seen_headings and not is_in_first_chunk:
                # There was no room for this heading, so it gets chunks of its own and its words can still be found.
                yield from cut_text(heading, size, overlap, heading="", fits=fits)
            seen_headings.add(heading)
        yield from chunks


def _shorten_headings(headings: str, room: int) -> str:
    """Fit headings into `room` characters, by dropping the outermost ones and then truncating the last."""
    while len(headings) > room and headings.count("\n") > 1:
        headings = headings.partition("\n")[2]
    if len(headings) <= room:
        return headings
    return f"{headings[: room - 1]}\n"

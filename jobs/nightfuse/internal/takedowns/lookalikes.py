"""Find the document that a user probably meant, when a blocked id matches no hit.

A *lookalike* is a stored id that a person or a spreadsheet could have turned into the given one, such as `70` for
`70.0`, or `README` for `readme`. Unlike another spelling (see `spelling`), it may belong to a different document. It is
therefore never blocked. Instead, `block` fails and shows it.
"""

import html
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from nightfuse.internal.fusion.chunks import extract_document_id
from nightfuse.internal.takedowns.spelling import normalize_id

_LOOKALIKES_IN_MESSAGE = 3
# These Unicode categories hold accents, and characters that cannot be seen.
_IGNORED_CATEGORIES = {"Mn", "Cf", "Cc", "Zl", "Zp"}
# A word processor changes quotes and hyphens, Windows has backslashes in paths, and a URL may have `+` for a space.
_PLAIN_CHARACTERS = str.maketrans(
    dict.fromkeys('"`\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb', "'")
    | dict.fromkeys("\u2010\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys(" \t\r\n+")
    | {"\\": "/"}
)
_QUOTES_AND_BRACKETS = "'<>()[]{}*"
_LEADING_CLUTTER = re.compile(r"(?:b'|https?://|file://|www\.|urn:uuid:|['<(\[{*=#./])*")
_TRAILING_CLUTTER = _QUOTES_AND_BRACKETS + ".,;:/"
_WHOLE_NUMBER = re.compile(r"(\d+|\d{1,3}(?:,\d{3})+)(?:[.,]0+)?")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_URL = re.compile(r"://|www\.|\w\.[a-z]{2,}/", re.IGNORECASE)
_TRACKING_PARAMETER = re.compile(r"(?<=[?&])(?:utm_\w+|\w+clid|mc_[ce]id)=[^&#]*&?")
_FILE_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{1,7}$")


def find_lookalikes(
    given: Iterable[str], is_prefix: bool, stored_ids: Iterable[str], document: str | None
) -> dict[str, list[str]]:
    """Return the lookalikes of each given id or prefix that has any.

    Args:
        given: The ids or prefixes that match no hit.
        is_prefix: Whether they are prefixes.
        stored_ids: The distinct ids that are still being served.
        document: The setting `fusion.document`, which finds a document's id in a chunk's id.

    Example:
        >>> find_lookalikes(["70.0", "71"], False, ["7", "70", "700"], None)
        {'70.0': ['70']}
    """
    given_by_key = defaultdict[str, list[str]](list)
    for name in given:
        for key in [_simplify_prefix(name)] if is_prefix else _list_given_keys(name):
            given_by_key[key].append(name)
    given_by_key.pop("", None)
    key_lengths = set(map(len, given_by_key))

    lookalikes = defaultdict[str, set[str]](set)
    for stored_id in stored_ids:
        if is_prefix:
            simplified = _simplify_characters(stored_id)
            keys = [simplified[:length] for length in key_lengths]
        else:
            keys = _list_stored_keys(stored_id, document)
        for key in keys:
            for name in given_by_key.get(key, []):
                lookalikes[name].add(stored_id)
    return {name: sorted(ids) for name, ids in lookalikes.items()}


def describe_lookalikes(name: str, stored_ids: list[str]) -> str:
    """Return the message that a given id or prefix has missed, and which ids the table has instead."""
    shown = ", ".join(map(_show_id, stored_ids[:_LOOKALIKES_IN_MESSAGE]))
    if len(stored_ids) > _LOOKALIKES_IN_MESSAGE:
        shown += f" and {len(stored_ids) - _LOOKALIKES_IN_MESSAGE:,} more"
    return (
        f"No night has a hit for {name!r}, but the table still serves {shown}. If that is what you meant, give the id "
        f"as it is shown here. Otherwise there is nothing to do, because {name!r} stays blocked."
    )


def _show_id(doc_id: str) -> str:
    """Return an id as it is stored. If it has invisible characters, add a spelling that can be typed."""
    typable = "".join(character if character.isprintable() else quote(character) for character in doc_id)
    return f"`{doc_id}`" if typable == doc_id else f"`{doc_id}` (type it as `{typable}`)"


def _list_given_keys(doc_id: str) -> list[str]:
    """Return the keys of a given id. A file may have been given with more folders than its stored id has."""
    simplified = _simplify_id(doc_id)
    # The slash marks a shortened path, so that `a/index.md` and `b/index.md` do not meet as `index.md`.
    keys = [simplified, f"/{simplified}", *_drop_folders(simplified)]
    if _URL.search(doc_id):
        # The question mark likewise marks a shortened URL, so that `view?id=1` and `view?id=2` do not meet as `view`.
        keys += [f"?{simplified}", _simplify_url(simplified), _drop_parameters(simplified)]
    return keys


def _list_stored_keys(doc_id: str, document: str | None) -> list[str]:
    """Return the keys of a stored id, of the document whose chunk it may be, and of their shortened paths."""
    names = {doc_id, doc_id.rpartition("#")[0] or doc_id}
    if document:
        names.add(extract_document_id(doc_id, document))
    keys = []
    for simplified in map(_simplify_id, names):
        keys += [simplified, *(f"/{path}" for path in _drop_folders(simplified))]
    if _URL.search(doc_id):
        simplified = _simplify_id(doc_id)
        keys += [_simplify_url(simplified), f"?{_drop_parameters(simplified)}"]
    return keys


def _simplify_url(url: str) -> str:
    """Return a URL without its fragment, and without the parameters that only track a visitor."""
    return _TRACKING_PARAMETER.sub("", url.partition("#")[0]).rstrip("?&/")


def _drop_parameters(url: str) -> str:
    return _simplify_url(url.partition("?")[0])


def _drop_folders(path: str) -> Iterator[str]:
    """Yield a file's path without its first folder, then without its first two, and so on. Other ids yield nothing."""
    while "/" in path and _FILE_EXTENSION.search(path):
        path = path.partition("/")[2]
        yield path


def _simplify_id(doc_id: str) -> str:
    """Return an id without the differences that come from copying it, or from a spreadsheet."""
    simplified = _simplify_characters(doc_id).rstrip(_TRAILING_CLUTTER)
    number = _WHOLE_NUMBER.fullmatch(simplified)
    if number:
        return number[1].replace(",", "").lstrip("0") or "0"
    return _UUID.sub(lambda match: match[0].replace("-", ""), simplified) if "-" in simplified else simplified


def _simplify_prefix(prefix: str) -> str:
    """Return a simplified prefix. It keeps a final slash, because `forum/` does not mean `forums/`."""
    return _simplify_characters(prefix).rstrip(_QUOTES_AND_BRACKETS)


def _simplify_characters(text: str) -> str:
    """Return a text in lower case, without accents, spaces, invisible characters, and quotes or a scheme in front."""
    text = html.unescape(normalize_id(text))
    if not (text.isascii() and text.isprintable()):
        decomposed = unicodedata.normalize("NFKD", text)
        text = "".join(part for part in decomposed if unicodedata.category(part) not in _IGNORED_CATEGORIES)
    return _LEADING_CLUTTER.sub("", text.casefold().translate(_PLAIN_CHARACTERS), count=1)

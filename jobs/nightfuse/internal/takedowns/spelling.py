"""Recognise the different spellings of one id, so that a block works however its id was typed or copied.

Two ids are the same if they differ only in Unicode form (macOS stores "é" as two characters), in percent-encoding (a
browser shows a space as `%20`), or in the case of a UUID. Ids that differ in the case of other letters are different.
"""

import re
import unicodedata
from collections import defaultdict
from urllib.parse import unquote

_UUID_LENGTH_WITHOUT_DASHES = 32
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32,}", re.IGNORECASE)
_UNFINISHED_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f-]{0,27})?$", re.IGNORECASE)

MAY_BE_RESPELLED = r"%|[^\x00-\x7f]|[A-F][0-9A-Fa-f-]{15}|[0-9A-Fa-f-]{15}[A-F]"
"""A regular expression for Arrow that finds every id that `normalize_id` changes, and few others."""


def normalize_id(doc_id: str) -> str:
    """Return the one spelling that all spellings of an id share.

    Example:
        >>> normalize_id("HR/pay%20slips/550E8400-E29B-41D4-A716-446655440000")
        'HR/pay slips/550e8400-e29b-41d4-a716-446655440000'
    """
    # An id can be encoded more than once, as when a browser shows an id that was encoded already.
    while "%" in doc_id:
        decoded = unquote(doc_id, errors="backslashreplace")
        if decoded == doc_id:
            break
        doc_id = decoded
    if not doc_id.isascii():
        doc_id = unicodedata.normalize("NFC", doc_id)
    if len(doc_id) >= _UUID_LENGTH_WITHOUT_DASHES and doc_id != doc_id.lower():
        doc_id = _UUID.sub(lambda match: match[0].lower(), doc_id)
    return doc_id


def find_ids_with_several_spellings(doc_ids: set[str]) -> list[list[str]]:
    """Return each group of these ids that are spellings of one id.

    Example:
        >>> find_ids_with_several_spellings({"a b", "a%20b", "c%20d"})
        [['a b', 'a%20b']]
    """
    spellings_by_id = defaultdict[str, list[str]](list)
    for doc_id in sorted(doc_ids):
        spellings_by_id[normalize_id(doc_id)].append(doc_id)
    return [spellings for spellings in spellings_by_id.values() if len(spellings) > 1]


def list_prefix_spellings(prefix: str) -> set[str]:
    """Return a prefix as it was given, and as it appears at the start of normalized ids.

    Example:
        >>> sorted(list_prefix_spellings("users/550E8400-E2"))
        ['users/550E8400-E2', 'users/550e8400-e2']
    """
    normalized = normalize_id(prefix)
    spellings = {prefix, normalized}
    match = _UNFINISHED_UUID.search(normalized)
    if match:
        # Eight digits alone could start any id, so they count as a UUID only in ids where a dash follows.
        uuid_start = match[0] if "-" in match[0] else f"{match[0]}-"
        spellings.add(normalized[: match.start()] + uuid_start.lower())
    return spellings

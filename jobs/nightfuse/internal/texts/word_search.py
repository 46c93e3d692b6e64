"""Find the questions that have some words, for the search box of the pages.

A word matches only a whole word, so "art" does not find "start". Case, accents and punctuation are ignored, except
that C++ and C# keep their symbols. A word with a hyphen or an apostrophe counts both as its parts and as one word, so
"mail" and "email" find "e-mail". In a script that is written without spaces, such as Chinese, any part of the text can
match.
"""

import re
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.internal.texts.question_matching import fold_question

# Each word of a search costs a pass over the questions, so further words are ignored.
_MAX_WORDS = 20

# These are the contents of character classes in RE2, which is Arrow's dialect of regular expressions.
_WORD_CHARACTERS = r"\pL\pN\pM"
_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_BOUNDARY = f"(^|$|[^{_WORD_CHARACTERS}]|[{_UNSPACED_SCRIPTS}])"
# Korean has spaces, but joins its particles to the end of a word.
_MATCHES_ANYWHERE = rf"[{_UNSPACED_SCRIPTS}\p{{Hangul}}]"
_COMBINING_ACCENT = "[\u0300-\u036f]"
# These are the hyphens and the apostrophes.
_JOINERS = "-\u2010\u2011'\u2019"


def select_rows_with_words(rows: pa.RecordBatch, search: str) -> pa.RecordBatch:
    """Return the rows of a `QuestionIndex` that have each word of a search in their question, scope or id.

    Example:
        >>> rows = pa.record_batch({"folded": ["how do i start", "is it art"], "query_id": ["q1", "q2"]})
        >>> select_rows_with_words(rows, '"Art", it!')["query_id"].to_pylist()
        ['q2']
    """
    terms = _split_into_terms(search)
    if not terms:
        return rows[:0]
    # The column `folded` ends with the scope, whose case is as it was given.
    texts = _remove_accents(pc.utf8_lower(pc.binary_join_element_wise(rows["folded"], rows["query_id"], " ")))
    texts = pc.binary_join_element_wise(texts, _join_word_parts(texts), " ")
    for term in terms[:_MAX_WORDS]:
        has_term = _match_words(texts, term)
        joined = _join_word_parts(pa.array([term]))[0].as_py()
        if joined != term:
            has_term = pc.or_(has_term, _match_words(texts, joined))
        rows = rows.filter(has_term)
        texts = texts.filter(has_term)
    return rows


def _split_into_terms(search: str) -> list[str]:
    """Split a search into its words, keeping a word such as "e-mail" in one piece."""
    folded = _remove_accents(pc.utf8_lower(pa.array([fold_question(search)])))
    pieces = pc.split_pattern_regex(folded, f"[^{_JOINERS}{_WORD_CHARACTERS}+#]+")[0].as_py()
    terms = [piece.lstrip(f"+#{_JOINERS}") for piece in pieces]
    return [term for term in terms if term]


def _match_words(texts: pa.Array, term: str) -> pa.Array:
    """Return for each text whether it has every part of a term as a word."""
    has_parts = []
    for part in re.split(f"[{_JOINERS}]+", term.rstrip(_JOINERS))[:_MAX_WORDS]:
        if pc.match_substring_regex(part, _MATCHES_ANYWHERE).as_py():
            has_parts.append(pc.match_substring(texts, part))
        else:
            has_parts.append(pc.match_substring_regex(texts, rf"{_BOUNDARY}\Q{part}\E{_BOUNDARY}"))
    return reduce(pc.and_, has_parts)


def _join_word_parts(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, rf"[{_JOINERS}](\pL)", r"\1")


def _remove_accents(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_normalize(texts, "NFD"), _COMBINING_ACCENT, "")

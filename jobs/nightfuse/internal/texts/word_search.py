"""Find the questions that have some words, for the search box of the pages.

A word matches only a whole word, so "art" does not find "start". Case, accents and punctuation are ignored, except
that C++ and C# keep their symbols. In a script that is written without spaces, such as Chinese, any part of the text
can match.
"""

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


def select_rows_with_words(rows: pa.RecordBatch, search: str) -> pa.RecordBatch:
    """Return the rows of a `QuestionIndex` that have each word of a search in their question, scope or id.

    Example:
        >>> rows = pa.record_batch({"folded": ["how do i start", "is it art"], "query_id": ["q1", "q2"]})
        >>> select_rows_with_words(rows, '"Art", it!')["query_id"].to_pylist()
        ['q2']
    """
    words = _split_into_words(search)
    if not words:
        return rows[:0]
    # The column `folded` ends with the scope, whose case is as it was given.
    texts = _remove_accents(pc.utf8_lower(pc.binary_join_element_wise(rows["folded"], rows["query_id"], " ")))
    for word in words[:_MAX_WORDS]:
        if pc.match_substring_regex(word, _MATCHES_ANYWHERE).as_py():
            has_word = pc.match_substring(texts, word)
        else:
            has_word = pc.match_substring_regex(texts, rf"{_BOUNDARY}\Q{word}\E{_BOUNDARY}")
        rows = rows.filter(has_word)
        texts = texts.filter(has_word)
    return rows


def _split_into_words(search: str) -> list[str]:
    folded = _remove_accents(pc.utf8_lower(pa.array([fold_question(search)])))
    pieces = pc.split_pattern_regex(folded, f"[^{_WORD_CHARACTERS}+#]+")[0].as_py()
    words = [piece.lstrip("+#") for piece in pieces]
    return [word for word in words if word]


def _remove_accents(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_normalize(texts, "NFD"), _COMBINING_ACCENT, "")

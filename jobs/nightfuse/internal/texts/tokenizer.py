"""Splits a text into the words that BM25 and the `keyword` reranker match.

ICU, the Unicode Consortium's library, finds the boundaries of words. It has dictionaries for the languages that are
written without spaces, such as Chinese, Japanese and Thai. `word_forms` then gives the forms under which each word is
matched. Nothing depends on a text's language, so a short question is always split in the same way as a document.

A change to the words changes the `keyword` reranker's scores, so raise its version in `rerank.methods` too.
"""

import unicodedata
from collections.abc import Iterator
from itertools import chain

from nightfuse.errors import needs_extra
from nightfuse.internal.texts.word_forms import list_word_forms

with needs_extra("rag"):
    import regex
    from icu4py.breakers import WordBreaker

# Soft hyphens, joiners, direction marks and Arabic's stretching stroke lie inside words, and only affect their looks.
# The zero-width space does separate words.
_DECORATION = regex.compile(r"(?!\u200b)[\p{Default_Ignorable_Code_Point}\u0640™]")
# ICU would keep "l'avion", "max_rows" and an English name inside Thai whole, so it is given only these runs.
_RUN = regex.compile(
    r"""
    \p{Line_Break=Complex_Context}+  # Thai, Lao, Khmer or Burmese
    | [\p{L}\p{N}] [[\p{L}\p{M}\p{N}]--\p{Line_Break=Complex_Context}]*  # Other letters and digits
    """,
    regex.VERBOSE | regex.VERSION1,
)
# This matches a name such as C++, C# or A+, but not a sum.
_NAME_WITH_SYMBOLS = regex.compile(r"(?<![\p{Latin}0-9])([a-z]+(?:\+\+|#|\+(?![0-9])))(?![a-z+#])")
_HYPHENATED_PAIR = regex.compile(r"\b(?=(\p{L}+)[-\u2010](\p{L}+))")
_MAX_CACHED_PIECES = 200_000
_MAX_CACHED_PIECE_LENGTH = 40


class _WordsByPiece(dict[str, tuple[str | None, ...]]):
    """A cache of the words in each piece of text between two spaces. Most pieces of a corpus occur many times."""

    def __missing__(self, piece: str) -> tuple[str | None, ...]:
        words = _split_piece(piece)
        if len(self) >= _MAX_CACHED_PIECES:
            self.clear()
        if len(piece) <= _MAX_CACHED_PIECE_LENGTH:
            self[piece] = words
        return words


_words_by_piece = _WordsByPiece()


def tokenize(text: str) -> list[str | None]:
    """Return a text's words in order, with None in place of each stop word so that the others keep their positions.

    Example:
        >>> tokenize("Resetting the Passwords in C++")
        ['reset', None, 'password', None, 'c++']
    """
    return list(chain.from_iterable(map(_words_by_piece.__getitem__, text.split())))


def tokenize_compounds(text: str) -> list[str | None]:
    """Return the words that a text's hyphenated compounds would be without their hyphens.

    Example:
        >>> tokenize_compounds("Send an e-mail")
        ['email']
    """
    return tokenize(" ".join(first + second for first, second in _HYPHENATED_PAIR.findall(text)))


def _split_piece(piece: str) -> tuple[str | None, ...]:
    forms: list[str | None] = []
    # Splitting at a pattern with a group puts its matches at the odd positions.
    for position, part in enumerate(_NAME_WITH_SYMBOLS.split(_normalize(piece))):
        if position % 2:
            forms.append(part)
            # "Notepad" should also find Notepad++, but C is another language than C++.
            if len(part.rstrip("+#")) == 1:
                continue
        for word in _find_words(part):
            forms += list_word_forms(word)
    return tuple(forms)


def _find_words(text: str) -> Iterator[str]:
    for run in _RUN.findall(text):
        if run.isascii():
            # ICU finds no boundary among ASCII letters and digits, so the time to start it is saved.
            yield run
        else:
            yield from WordBreaker(run, "und")


def _normalize(text: str) -> str:
    """Remove the differences of case, character width and ligatures."""
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKC", _DECORATION.sub("", text)).casefold()
    # NFKC takes the vowel "am" of Thai and Lao apart, but ICU's dictionaries have it whole.
    text = text.replace("\u0e4d\u0e32", "\u0e33").replace("\u0ecd\u0eb2", "\u0eb3")
    # Case folding does not know that Turkish has an i with a dot and one without, so both become the ordinary i.
    text = text.replace("i\u0307", "i").replace("\u0131", "i")
    return text.replace("♯", "#").replace("\N{MODIFIER LETTER APOSTROPHE}", "'")

"""Gives the forms under which a word is matched, such as its stem or its spelling without accents.

`tokenizer` calls this for each word. The word's script decides what is done, because the language of a question of a
few words cannot be detected reliably. Every word in Latin letters is therefore stemmed as English.
"""

import unicodedata
from functools import lru_cache
from itertools import pairwise

from nightfuse.errors import needs_extra

with needs_extra("rag"):
    import regex
    from Stemmer import Stemmer

_STOP_LIST = """
    a about after all also am an and any are as at be because been before being between both but by can could did do
    does doing each for from had has have having he her here him his how i if in into is it its me more most my no nor
    not of on or other our s she should so some such t than that the their them then there these they this those
    through to too under until very was we were what when where which while who whom why will with would you your
    的 地 得 了 着 过 是 在 和 与 及 或 也 都 就 而 把 被 对 为 从 这 那 之 吗 呢 吧 啊 我 你 他 她 它 我们 你们
    他们 一个 这个 那个 什么 怎么 怎样 如何 哪 哪些 为什么 请问
"""
_STOP_WORDS = frozenset(_STOP_LIST.split())

# A script is known by the first word of its letters' names in Unicode.
_LANGUAGE_BY_SCRIPT = {
    "CYRILLIC": "russian",
    "DEVANAGARI": "hindi",
    "GREEK": "greek",
    "TAMIL": "tamil",
}
# In other scripts, such as Thai or Devanagari, the marks are vowels that no writer leaves out.
_OPTIONAL_MARKS = regex.compile(r"(?<=[\p{Latin}\p{Greek}\p{Arabic}\p{Hebrew}])\p{Mn}+|(?<=\p{Cyrillic})\u0301")
# People type these letters in place of each other, but Unicode does not describe them as a letter with an accent.
_PLAIN_LETTERS = str.maketrans(
    {"æ": "ae", "œ": "oe", "þ": "th"} | dict(zip("łøđðħٱىیک", "loddhاييك", strict=True))  # noqa: RUF001
)
# The article can follow a conjunction and a preposition. It repeats here because a word may itself begin like it.
_ARABIC_ARTICLE = regex.compile(r"^(?:[وف]?(?:[بك]?ال|لل))+(?=..)")
_CHINESE_CHARACTER = regex.compile(r"\p{Han}")


@lru_cache(maxsize=100_000)
def list_word_forms(word: str) -> tuple[str | None, ...]:
    """Return the forms of a case-folded word. A stop word has the one form None.

    Example:
        >>> list_word_forms("cafés"), list_word_forms("健身房"), list_word_forms("the")
        (('cafe', 'café'), ('健身房', '健', '身', '房'), (None,))
    """
    if word in _STOP_WORDS:
        return (None,)
    if word.isascii():
        return (_stem(word, "english"),)
    if word.isdecimal():
        return ("".join(str(unicodedata.decimal(digit)) for digit in word),)
    if len(word) > 1 and _CHINESE_CHARACTER.search(word):
        # Each character has a meaning, and the dictionary may cut a question in other places than a document.
        return (word, *_CHINESE_CHARACTER.findall(word))

    script = unicodedata.name(word[0], "").partition(" ")[0]
    if script == "HANGUL":
        # Korean attaches particles and endings to a word, so words are matched by their start and pairs of syllables.
        return (word[0], *(first + second for first, second in pairwise(word)))
    if script == "HIRAGANA" and len(word) == 1:
        # This is a Japanese particle, or a part of a verb's ending.
        return (None,)

    plain = _remove_accents(word)
    if script == "LATIN":
        # The second form prefers the text with the same accents, which tell words apart in Vietnamese, for example.
        return (_stem(plain, "english"), _stem(word, "english"))
    if script == "ARABIC":
        return (_stem_arabic(plain),)
    if script in _LANGUAGE_BY_SCRIPT:
        return (_stem(plain, _LANGUAGE_BY_SCRIPT[script]),)
    return (plain,)


def _remove_accents(word: str) -> str:
    unmarked = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFD", word))
    return unicodedata.normalize("NFC", unmarked).translate(_PLAIN_LETTERS)


def _stem_arabic(word: str) -> str:
    # The stemmer treats a word differently with and without the article, so every word is given exactly one.
    definite = "ال" + _ARABIC_ARTICLE.sub("", word)
    # The feminine ending is often typed without its dots.
    return _stem(regex.sub("\N{ARABIC LETTER HEH}$", "\N{ARABIC LETTER TEH MARBUTA}", definite), "arabic")


def _stem(word: str, language: str) -> str:
    # A stemmer must not be shared between threads, and is cheap to make without its cache.
    return Stemmer(language, 0).stemWord(word) or word

"""Splits a text into the words that BM25 and the `keyword` reranker match.

Case and character width are ignored. English words are stemmed, and Chinese, which has no spaces, is segmented with a
dictionary. Stop words are known for those two languages.
"""

import re
import threading
import unicodedata

from nightfuse.errors import needs_extra

with needs_extra("rag"):
    import Stemmer

_CHINESE = "\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U000323af"
# Combining accents and the vowel signs of Indic scripts belong to their word, but `\w` does not match them.
_COMBINING_MARKS = r"\u0300-\u036f\u0900-\u0963\u0981-\u0dff"
# The first group matches a run of Chinese characters, and the second matches a word in any other script.
_WORD = re.compile(rf"([{_CHINESE}]+)|((?:[^\W_{_CHINESE}]|[{_COMBINING_MARKS}])+)")

_STOP_LIST = """
    a about after all also am an and any are as at be because been before being between both but by can could did do
    does doing each for from had has have having he her here him his how i if in into is it its me more most my no nor
    not of on or other our s she should so some such t than that the their them then there these they this those
    through to too under until very was we were what when where which while who whom why will with would you your
    的 地 得 了 着 过 是 在 和 与 及 或 也 都 就 而 把 被 对 为 从 这 那 之 吗 呢 吧 啊 我 你 他 她 它 我们 你们
    他们 一个 这个 那个 什么 怎么 怎样 如何 哪 哪些 为什么 请问
"""
_STOP_WORDS = frozenset(_STOP_LIST.split())

# A stemmer must not be shared between threads, so each thread keeps its own here.
_thread_state = threading.local()


def tokenize(text: str) -> list[str | None]:
    """Return a text's words in order, with None in place of each stop word so that the others keep their positions.

    Example:
        >>> tokenize("Resetting the Passwords")
        ['reset', None, 'password']
    """
    words: list[str] = []
    for chinese_run, other_word in _WORD.findall(unicodedata.normalize("NFKC", text).casefold()):
        if chinese_run:
            words += _segment_chinese(chinese_run)
        else:
            words.append(other_word)
    stems = _get_stemmer().stemWords(words)
    return [None if word in _STOP_WORDS else stem for word, stem in zip(words, stems, strict=True)]


def _get_stemmer() -> Stemmer.Stemmer:
    if not hasattr(_thread_state, "stemmer"):
        _thread_state.stemmer = Stemmer.Stemmer("english")
    return _thread_state.stemmer


def _segment_chinese(text: str) -> list[str]:
    # Importing rjieba loads its dictionary, so the import waits until a text has Chinese in it.
    import rjieba

    return rjieba.cut(text)

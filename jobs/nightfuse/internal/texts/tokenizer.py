"""A text's words, for matching: folded, segmented where Chinese, and stemmed where English."""

import re
import threading
import unicodedata

from nightfuse.errors import needs_extra

with needs_extra("rag"):
    import Stemmer

_HAN = "\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U000323af"
# Combining marks belong to their word, which \w does not know.
_WORD = re.compile(rf"([{_HAN}]+)|((?:[^\W_{_HAN}]|[\u0300-\u036f\u0900-\u0963\u0981-\u0dff])+)")
_STOP_LIST = """
    a about after all also am an and any are as at be because been before being between both but by can could did do
    does doing each for from had has have having he her here him his how i if in into is it its me more most my no nor
    not of on or other our s she should so some such t than that the their them then there these they this those
    through to too under until very was we were what when where which while who whom why will with would you your
    的 地 得 了 着 过 是 在 和 与 及 或 也 都 就 而 把 被 对 为 从 这 那 之 吗 呢 吧 啊 我 你 他 她 它 我们 你们
    他们 一个 这个 那个 什么 怎么 怎样 如何 哪 哪些 为什么 请问
"""
_STOP_WORDS = frozenset(_STOP_LIST.split())
_per_thread = threading.local()  # a stemmer must not be shared between threads


def tokenize(text: str) -> list[str | None]:
    """Each word in order, with None in the place of a stop word."""
    found: list[str] = []
    for chinese, other in _WORD.findall(unicodedata.normalize("NFKC", text).casefold()):
        found += _segmented(chinese) if chinese else [other]
    if not hasattr(_per_thread, "stemmer"):
        _per_thread.stemmer = Stemmer.Stemmer("english")
    return [
        None if word in _STOP_WORDS else stem
        for word, stem in zip(found, _per_thread.stemmer.stemWords(found), strict=True)
    ]


def _segmented(chinese: str) -> list[str]:
    import rjieba  # it loads its dictionary on import

    return rjieba.cut(chinese)

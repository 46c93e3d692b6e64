"""The shortcuts of the search in memory give what the plain ways would."""

import random
from collections import defaultdict
from itertools import count

import numpy as np

from nightfuse.internal.rag.search import _find_top_positions, _list_word_ids
from nightfuse.internal.texts.tokenizer import tokenize


def test_the_top_hits_are_those_of_a_full_sort():
    rng = np.random.default_rng(0)
    for _ in range(300):
        scores = rng.integers(0, rng.choice([2, 9, 999]), rng.integers(1, 500)).astype(np.float32)
        score_of_miss = rng.choice([0, -np.inf])
        scores[rng.random(len(scores)) < rng.random()] = score_of_miss
        top_k = int(rng.choice([1, 3, 20, 600]))
        expected = [position for position in np.argsort(-scores, kind="stable") if scores[position] > score_of_miss]
        assert _find_top_positions(scores, top_k, score_of_miss).tolist() == expected[:top_k]


def test_passages_are_indexed_under_the_words_of_the_tokenizer():
    rng = random.Random(0)
    spaces = [chr(code) for code in range(0x3001) if chr(code).isspace()]
    parts = ["the", "Cafés", "C++", "e-mail", "健身房", "\u200b", "\ufeff", "."] * 4 + spaces
    texts = ["".join(rng.choices(parts, k=rng.randint(0, 9))) for _ in range(500)]
    id_by_word = defaultdict(count().__next__)

    word_ids = _list_word_ids(texts, id_by_word)

    words = list(id_by_word)
    expected = [[word for word in tokenize(text) if word] or [""] for text in texts]
    assert [[words[word_id] for word_id in ids] for ids in word_ids] == expected

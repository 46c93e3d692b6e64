"""Exact search over a corpus in memory, with BM25 or with an embedding model.

`nightfuse retrieve` and `encoders` use it. Each method gives one array of scores for each query, with a score for
every passage. A passage that is not a hit at all scores 0 with BM25, and minus infinity with an embedding model.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import count, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import NightfuseError, needs_extra
from nightfuse.internal.config.endpoints import Encoder
from nightfuse.internal.models.embeddings import open_embedder
from nightfuse.internal.rag.vector_cache import Progress, embed_passages
from nightfuse.internal.store.store import Store

_NOT_A_HIT = -np.inf
_MAX_QUERIES_PER_STEP = 32
# A step takes at most 32 queries, and fewer if that would be more than 2**24 scores (64 MiB of float32).
_MAX_SCORES_PER_STEP = 1 << 24
_TEXTS_PER_STEP = 50_000
_SAMPLE_STEP = 16

_ScoreQuestions = Callable[[list[str]], Iterator[np.ndarray]]


def search_corpus(
    store: Store, encoder: Encoder, corpus: Mapping[str, str], questions: list[str], top_k: int, progress: Progress
) -> Iterator[list[tuple[str, float]]]:
    """Find the best passages for each question.

    Args:
        store: The store that caches the passages' vectors.
        encoder: The embedding model, or `bm25`.
        corpus: The passages' texts by id.
        questions: The questions to search for.
        top_k: The most hits for each question.
        progress: A function that is told how many passages have been embedded.

    Yields:
        For each question in turn, the ids and scores of its hits, best first. Equal scores are ordered by id.

    Raises:
        NightfuseError: The model cannot be used, or gives no vector for any passage.
    """
    yield from CorpusIndex(store, encoder, corpus, progress).search(questions, top_k)


class CorpusIndex:
    """A corpus that is ready to be searched with one encoder. `search_corpus` describes the arguments."""

    def __init__(self, store: Store, encoder: Encoder, corpus: Mapping[str, str], progress: Progress) -> None:
        self._doc_ids = sorted(corpus, key=str.encode)
        texts = [corpus[doc_id] for doc_id in self._doc_ids]
        if encoder.model == "bm25":
            self._score_questions = _index_words(texts)
            self._score_of_miss = 0.0
        else:
            self._score_questions = _index_vectors(store, encoder, texts, progress)
            self._score_of_miss = _NOT_A_HIT

    def search(self, questions: list[str], top_k: int) -> Iterator[list[tuple[str, float]]]:
        """Yield the ids and scores of each question's hits, best first."""
        for scores in self._score_questions(questions):
            positions = _find_top_positions(scores, top_k, self._score_of_miss)
            top_ids = [self._doc_ids[position] for position in positions.tolist()]
            yield list(zip(top_ids, scores[positions].tolist(), strict=True))


def _find_top_positions(scores: np.ndarray, top_k: int, score_of_miss: float) -> np.ndarray:
    """Return the positions of the best hits, best first, without sorting all the scores."""
    # What misses the top of a sample also misses the top of all scores, so a sample cheaply rules out most passages.
    sample_cutoff = _find_cutoff(scores[::_SAMPLE_STEP], top_k)
    positions = np.flatnonzero(scores >= sample_cutoff if sample_cutoff > score_of_miss else scores > score_of_miss)
    # Every passage that ties with the cutoff is kept until after the stable sort, so that the lowest ids win.
    remaining_scores = scores[positions]
    positions = positions[remaining_scores >= _find_cutoff(remaining_scores, top_k)]
    return positions[np.argsort(-scores[positions], kind="stable")][:top_k]


def _find_cutoff(scores: np.ndarray, top_k: int) -> float:
    """Return the score that it takes to be among the best `top_k`."""
    # NumPy selects much faster from the front than from the back when most scores are equally low.
    return -np.partition(-scores, top_k - 1)[top_k - 1] if top_k < len(scores) else _NOT_A_HIT


def _list_word_ids(texts: list[str], id_by_word: defaultdict[str, int]) -> list[list[int]]:
    """Return the numbers of each text's words. Each distinct piece between two spaces is tokenized only once."""
    from nightfuse.internal.texts.tokenizer import tokenize

    pieces_by_text = pc.utf8_split_whitespace(pa.array(texts, pa.large_string()))
    pieces = pieces_by_text.values.dictionary_encode()
    ids_by_piece = [[id_by_word[word] for word in tokenize(piece) if word] for piece in pieces.dictionary.to_pylist()]
    word_ids = pa.array(ids_by_piece, pa.large_list(pa.int32())).take(pieces.indices)
    text_offsets = word_ids.offsets.take(pieces_by_text.offsets).to_pylist()
    # All occurrences of a word share one Python int, which saves most of the lists' memory.
    shared_ids = np.arange(len(id_by_word), dtype=object)[word_ids.values.to_numpy()]
    # A passage without words is indexed under an empty word, which no question has.
    return [shared_ids[start:stop].tolist() or [id_by_word[""]] for start, stop in pairwise(text_offsets)]


def _index_words(texts: list[str]) -> _ScoreQuestions:
    from nightfuse.internal.texts.tokenizer import tokenize, tokenize_compounds

    with needs_extra("rag"):
        from bm25s import BM25

    # Numbering the words here saves bm25s two passes over the corpus. A new word gets the next number.
    id_by_word: defaultdict[str, int] = defaultdict(count().__next__)
    word_ids = []
    for start in range(0, len(texts), _TEXTS_PER_STEP):
        word_ids += _list_word_ids(texts[start : start + _TEXTS_PER_STEP], id_by_word)
    index = BM25()
    index.index((word_ids, dict(id_by_word)), show_progress=False)

    def score_questions(questions: list[str]) -> Iterator[np.ndarray]:
        for question in questions:
            # A passage may spell a compound as one word, as when a PDF's line ended at its hyphen.
            words = tokenize(question) + tokenize_compounds(question)
            known_words = [word for word in words if word and word in id_by_word]
            yield index.get_scores(known_words) if known_words else np.zeros(len(texts))

    return score_questions


def _index_vectors(store: Store, encoder: Encoder, texts: list[str], progress: Progress) -> _ScoreQuestions:
    with open_embedder(encoder) as embedder:
        passage_columns, passage_matrix = _stack_vectors(embed_passages(store, encoder, embedder, texts, progress))
    if not passage_columns:
        raise NightfuseError(f"The model {encoder.model!r} refused every passage, or gave only zeros for it.")
    step = max(1, min(_MAX_QUERIES_PER_STEP, _MAX_SCORES_PER_STEP // len(texts)))

    def score_questions(questions: list[str]) -> Iterator[np.ndarray]:
        with open_embedder(encoder) as embedder:
            for start in range(0, len(questions), step):
                question_vectors = embedder.embed_texts(questions[start : start + step], are_queries=True)
                question_rows, question_matrix = _stack_vectors(question_vectors)
                scores = np.full((len(question_vectors), len(texts)), _NOT_A_HIT, np.float32)
                if question_rows:
                    cells = np.ix_(question_rows, passage_columns)
                    scores[cells] = embedder.compute_similarities(question_matrix, passage_matrix)
                yield from scores

    return score_questions


def _stack_vectors(vectors: list[np.ndarray | None]) -> tuple[list[int], np.ndarray]:
    """Return the positions of the vectors that are not None, and a matrix with those vectors as its rows."""
    positions = [position for position, vector in enumerate(vectors) if vector is not None]
    return positions, np.array([vectors[position] for position in positions])

"""The places that hold what a model has made of a text: the cached vectors and scores.

Their keys are digests of texts, so the entries can be found only while the texts are still there.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import product

import pyarrow as pa

from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.internal.erasure.sweep import Change, Sweep
from nightfuse.internal.format_1 import decoding
from nightfuse.internal.rerank.cache import hash_pair
from nightfuse.internal.store import model_caches
from nightfuse.internal.store.records import digest, now
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.texts import stored_texts, text_files
from nightfuse.internal.texts.questions import QuestionIndex

# The keys of more pairs than this take too long to compute, so all cached scores are deleted instead.
_MAX_PAIRS = 10_000_000


def erase_vectors(sweep: Sweep) -> Iterator[Change]:
    """Keep only the vectors of those texts that the corpus has for documents that are not erased.

    A vector does not say whose it is, and an erased document may have left the corpus already.
    """
    names = list(sweep.store.list_files(sweep.store.vector_cache()))
    if not (names and sweep.documents):
        return
    corpus = _read_present_corpus(sweep)
    allowed_keys = {digest(text) for doc_id, text in corpus if doc_id not in sweep.documents}
    for name in names:
        yield from _filter_cache(sweep, name, allowed_keys, keeps_listed=True)


def erase_scores(sweep: Sweep) -> Iterator[Change]:
    """Remove the scores that a reranker or a judge gave to a pair with an erased question or an erased text."""
    names = list(sweep.store.list_files(sweep.store.rerank_cache()))
    if not names:
        return
    questions, texts = _read_stored_texts(sweep)
    erased_questions = [question for question, is_erased in questions.items() if is_erased]
    erased_texts = [text for text, is_erased in texts.items() if is_erased]
    if len(erased_questions) * len(texts) + len(questions) * len(erased_texts) > _MAX_PAIRS:
        yield from sweep.delete(names)
        return
    erased_keys = set(map(hash_pair, product(erased_questions, texts)))
    erased_keys.update(map(hash_pair, product(questions, erased_texts)))
    if erased_keys:
        for name in names:
            yield from _filter_cache(sweep, name, erased_keys, keeps_listed=False)


def _read_present_corpus(sweep: Sweep) -> Iterator[tuple[str, str]]:
    """Yield the ids and texts in the corpus of the live night and of tonight, as far as those can be read."""
    config = sweep.config
    nights = {Snapshot(sweep.store).live_night, config.schedule.night_at(now())}
    sources = [config.texts.for_night(night).corpus for night in nights if night]
    for source in {source.path: source for source in sources if source}.values():
        with suppress(NightfuseError):
            yield from text_files.read_texts_by_id(source).items()


def _read_stored_texts(sweep: Sweep) -> tuple[dict[str, bool], dict[str, bool]]:
    """Return the releases' questions and texts, each with whether it is erased. Damage is reported by other places."""
    questions: dict[str, bool] = {}
    texts: dict[str, bool] = {}
    seen_files = set()
    for record in sweep.load_records():
        release = record.release
        if release.questions and release.questions.file not in seen_files:
            seen_files.add(release.questions.file)
            with suppress(DamagedError):
                for question in QuestionIndex.load(sweep.store, release.questions.file).by_id.values():
                    questions[question] = question in sweep.queries
        erased = sweep.find_erased_documents(release)
        for shard in release.corpus.shards if release.corpus else []:
            if shard.index in seen_files:
                continue
            seen_files.add(shard.index)
            with suppress(DamagedError):
                for doc_id, content in stored_texts.read_shard(sweep.store, shard).items():
                    text = content.decode()
                    texts[text] = texts.get(text, False) or doc_id in erased
    return questions, texts


def _filter_cache(sweep: Sweep, name: str, keys: set, keeps_listed: bool) -> Iterator[Change]:
    """Yield the change after which a cache file has only these keys, or none of them."""
    if not model_caches.is_cache_file(name):
        return
    table = model_caches.find(sweep.store, name)
    if table is None:
        yield from sweep.delete([name])
        return
    is_kept = pa.array([(key in keys) == keeps_listed for key in table["key"].to_pylist()], pa.bool_())
    if is_kept.false_count:
        yield Change([name], partial(_replace_cache, sweep.store, name, table.filter(is_kept)))


def _replace_cache(store: Store, name: str, table: pa.Table) -> None:
    stem = name.removesuffix(model_caches.CACHE_ENDING).removesuffix(decoding.CACHE_ENDING)
    if len(table):
        model_caches.write(store, stem, table)
    if not len(table) or name != stem + model_caches.CACHE_ENDING:
        store.delete(name)

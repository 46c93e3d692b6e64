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
from nightfuse.internal.erasure.texts import find_erased_texts
from nightfuse.internal.format_1 import decoding
from nightfuse.internal.rerank.cache import hash_pair
from nightfuse.internal.store import model_caches
from nightfuse.internal.store.manifest import Draft
from nightfuse.internal.store.records import digest, now
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.texts import stored_texts, text_files
from nightfuse.internal.texts.questions import QuestionIndex

# The keys of more pairs than this take too long to compute, so all cached scores are deleted instead.
_MAX_PAIRS = 5_000_000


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
    releases = [record.release for record in sweep.load_records()]
    questions = _read_stored_questions(sweep.store, releases)
    erased_questions = {question for question in questions if question in sweep.queries}
    erased_texts = {text for _, text in find_erased_texts(sweep, releases)}
    texts = set(_read_stored_texts(sweep.store, releases)) if erased_questions else set()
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
    for source in {config.texts.for_night(night).corpus for night in nights if night}:
        if source:
            with suppress(NightfuseError):
                yield from text_files.read_texts_by_id(source).items()


def _read_stored_questions(store: Store, releases: list[Draft]) -> set[str]:
    questions: set[str] = set()
    for file in {release.questions.file for release in releases if release.questions}:
        with suppress(DamagedError):  # The place that holds the file reports this.
            questions.update(QuestionIndex.load(store, file).by_id.values())
    return questions


def _read_stored_texts(store: Store, releases: list[Draft]) -> Iterator[str]:
    shards = [shard for release in releases if release.corpus for shard in release.corpus.shards]
    for pack in {pack for shard in shards for pack in shard.packs}:
        with suppress(DamagedError):
            yield from map(stored_texts.decode_text, stored_texts.read_pack(store, pack))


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

"""Turn the ids or questions that a user has given into entries for the erasure list."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import date

import numpy as np

from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.internal.erasure.erasure_list import ErasureList, QueryFilter, digest_id, digest_question
from nightfuse.internal.erasure.sweep import Sweep
from nightfuse.internal.erasure.texts import find_erased_texts
from nightfuse.internal.release.release_records import load_all_release_records
from nightfuse.internal.release.text_reader import ReleaseTexts
from nightfuse.internal.store.manifest import Draft
from nightfuse.internal.store.records import now
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns.block_list import BlockEntry
from nightfuse.internal.texts import stored_texts


def request_documents(doc_ids: list[str], is_prefix: bool, document: str | None) -> ErasureList:
    """Return the entries that erase whatever a block of these ids covers. `document` is `fusion.document`."""
    entries = [
        BlockEntry(doc_id=doc_id, is_prefix=is_prefix, reason=None, document=document, block_commit_id=0)
        for doc_id in doc_ids
    ]
    return ErasureList(erased_at=now(), documents=entries)


def request_queries(store: Store, names: list[str]) -> ErasureList:
    """Return the entries that erase some queries, each given by its question or by its id.

    Raises:
        NightfuseError: One of the ids has stood for different questions, which may be other people's.
    """
    releases = [record.release for record in load_all_release_records(Snapshot(store))]
    questions_by_id = defaultdict[str, set[str]](set)
    for questions, _ in _read_questions(store, releases):
        for query_id in questions.keys() & names:
            questions_by_id[query_id].add(digest_question(questions[query_id]))
    for query_id, digests in questions_by_id.items():
        if len(digests) > 1:
            raise NightfuseError(
                f"The id {query_id!r} has stood for {len(digests)} different questions, so nothing was erased. "
                "Give the question itself."
            )

    # An id that has a question stands for that question, so that a later night may use the id for another one.
    erased_questions = {digest_question(name) for name in names if name not in questions_by_id}
    erased = QueryFilter(frozenset(erased_questions.union(*questions_by_id.values())))
    ids_by_night = {night: set(questions_by_id) for night in store.nights()}
    for questions, nights in _read_questions(store, releases):
        query_ids = erased.find_query_ids(questions)
        for night in nights:
            ids_by_night[night] |= query_ids
    return ErasureList(
        erased_at=now(),
        questions=sorted(erased.questions),
        query_ids_by_night={night: sorted(map(digest_id, ids)) for night, ids in ids_by_night.items() if ids},
    )


def find_covered_documents(sweep: Sweep) -> tuple[set[str], set[str]]:
    """Return the ids whose stored texts a sweep erases, and the other ids that have one of the same texts."""
    releases = [record.release for record in sweep.load_records()]
    erased_texts = find_erased_texts(sweep, releases)
    doc_ids = {doc_id for doc_id, _ in erased_texts}
    contents = {text.encode() for _, text in erased_texts if text}
    sizes_and_checksums = {(len(content), stored_texts.compute_checksum(content)) for content in contents}
    checksums = [checksum for _, checksum in sizes_and_checksums]
    indexes = {shard.index for release in releases if release.corpus for shard in release.corpus.shards}
    ids_with_same_text = set()
    for file in indexes if contents else []:
        with suppress(DamagedError):  # The sweep reports the damage.
            index = stored_texts.describe_texts(stored_texts.read_index(sweep.store, file))
            for row in index.filter(np.isin(index["sum"].to_numpy(), checksums)).to_pylist():
                if (row["size"], row["sum"]) in sizes_and_checksums:
                    ids_with_same_text.add(row["id"])
    return doc_ids, ids_with_same_text - doc_ids


def _read_questions(store: Store, releases: list[Draft]) -> Iterator[tuple[dict[str, str], set[date]]]:
    """Yield each set of questions by id that can be read, with the nights that have it."""
    releases_by_source = defaultdict[object, list[Draft]](list)
    for release in releases:
        releases_by_source[release.questions.file if release.questions else release.texts.queries].append(release)
    for sharing in releases_by_source.values():
        try:
            questions = ReleaseTexts(store, sharing[0]).questions
        except NightfuseError:  # The sweep reports a damaged file, and a producer's file may be long gone.
            continue
        if questions:
            yield questions.by_id, {release.night for release in sharing}

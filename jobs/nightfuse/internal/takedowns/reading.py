"""Read a release's rankings and texts without the documents that are blocked now.

A release is one version of a night's rankings, and a *block* takes a document out of all rankings, as for a takedown
request. The stored files can still hold blocked documents. A block is committed before the rows are written again,
releases that are not current are not written again at all, and stored texts are shared between releases.
"""

from collections.abc import Iterable, Iterator
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.extensions import FilteredRelease
from nightfuse.internal.erasure.erasure_list import load_erasures
from nightfuse.internal.release.text_reader import ReleaseTexts
from nightfuse.internal.store.lookup import KnownQueries
from nightfuse.internal.store.manifest import Draft, Manifest
from nightfuse.internal.store.other_writers import NightInTable
from nightfuse.internal.store.table import Snapshot


class FilteredRankings:
    """A release's rankings without blocked documents, and with the ranks closed up. Create it with `open_rankings`.

    Attributes:
        table_version: The version of the table if another writer has changed the rows, and otherwise None.
    """

    def __init__(self, snapshot: Snapshot, release: Draft) -> None:
        self._unfiltered = NightInTable(snapshot, release.night).open_unfiltered_rankings(release)
        self._blocked = snapshot.block_list.filter_for(release)
        self._passage_column = release.fusion.passage_column
        self.table_version = self._unfiltered.table_version
        self._known_queries = KnownQueries(snapshot.store, release, self.table_version is not None)

    def get(self, query_ids: Iterable[str]) -> dict[str, pa.RecordBatch]:
        """Return the rows, without `query_id`, of each query that has stored hits. All of those may be blocked."""
        rankings = self._unfiltered.get(query_ids)
        return {query_id: self._blocked.remove_blocked(rows) for query_id, rows in rankings.items()}

    def read_passage_ids(self, query_ids: list[str]) -> dict[str, list[str]]:
        """Return the ids of each query's hits in their order, leaving out the queries that no dump had."""
        hits = {query_id: rows[self._passage_column].to_pylist() for query_id, rows in self.get(query_ids).items()}
        ids_without_hits = self._known_queries.find_known(set(query_ids) - hits.keys())
        return hits | {query_id: [] for query_id in ids_without_hits}

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Return all rows, in batches of whole rankings. No batch is empty."""
        return filter(len, map(self._blocked.remove_blocked, self._unfiltered.batches()))


# A table whose nights have all been withdrawn has nothing to copy.
NO_RELEASE = FilteredRelease(
    night=None, release_id=None, degraded=None, read_hits=list, read_texts=list, read_questions=list
)


def open_rankings(snapshot: Snapshot, release: Draft) -> FilteredRankings:
    """Open a release's rankings as the table has them, or as they were made if the table holds another release."""
    return FilteredRankings(snapshot, release)


def open_release(snapshot: Snapshot, release: Manifest, rankings: FilteredRankings) -> FilteredRelease:
    """Open a release for copying it to another system.

    Args:
        snapshot: The version of the table, whose block list applies.
        release: The release's manifest.
        rankings: The release's rankings, from `open_rankings`.
    """
    texts = ReleaseTexts(snapshot.store, release)

    def read_hits() -> Iterator[pa.RecordBatch]:
        return rankings.batches()

    def read_texts() -> Iterator[pa.RecordBatch]:
        if not release.texts.corpus:
            return
        blocked = snapshot.block_list.filter_for(release)
        for entry_by_id in texts.passages.iter_batches():
            ids = pa.array(entry_by_id.keys(), pa.string())
            rows = pa.record_batch({"id": ids, **texts.build_text_columns(entry_by_id.values())})
            yield rows.filter(~blocked.match_ids(ids))

    @cache
    def select_unambiguous() -> pa.RecordBatch:
        assert texts.questions
        return texts.questions.select_unambiguous(rankings.read_passage_ids)

    def remove_erased(rows: pa.RecordBatch) -> pa.RecordBatch:
        # A release that stores no questions reads them from the producer's file, which may have erased ones.
        erased = load_erasures(snapshot.store).filter_queries()
        return rows.filter(~erased.match(rows["question"])) if erased else rows

    def read_questions() -> Iterator[pa.RecordBatch]:
        if texts.questions:
            rows = remove_erased(select_unambiguous())
            # A sink that knows nothing of scopes would answer anybody with a scoped question's hits.
            if texts.questions.has_scopes:
                rows = rows.filter(rows["scope"].is_null())
            yield rows.select(["query_id", "question"]).rename_columns(["id", "question"])

    def read_scoped_questions() -> Iterator[pa.RecordBatch]:
        if texts.questions and texts.questions.has_scopes:
            rows = remove_erased(texts.questions.rows.filter(texts.questions.rows["scope"].is_valid()))
            is_unambiguous = pc.is_in(rows["query_id"], select_unambiguous()["query_id"])
            questions = pc.if_else(is_unambiguous, rows["question"], None)
            yield pa.record_batch({"id": rows["query_id"], "scope": rows["scope"], "question": questions})

    return FilteredRelease(
        release.night,
        release.release_id,
        release.degraded,
        read_hits,
        read_texts,
        read_questions,
        read_scoped_questions,
    )


def list_allowed_text_ids(snapshot: Snapshot, release: Draft, hits: Iterable[tuple[str, str | None]]) -> set[str]:
    """Return the ids of the texts that may be read for hits that have not been filtered, such as a model's own.

    Args:
        snapshot: The version of the table, whose block list applies.
        release: The release that the hits belong to.
        hits: Each hit's `doc_id`, and its `chunk_id` or None.
    """
    blocked = snapshot.block_list.filter_for(release)
    return {chunk_id or doc_id for doc_id, chunk_id in hits if blocked.allows_hit(doc_id, chunk_id)}

"""The source of a model whose dump holds only the queries that were searched again.

Those lists are *fresh*. The model's other lists are *carried* over from its *base*, which is the release of the night
before. All of them are written to tonight's own files, so tonight's release does not need its base afterwards.
"""

from collections import Counter
from collections.abc import Mapping, Set
from datetime import date
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa

from nightfuse.errors import DumpError, Remedy
from nightfuse.internal.config.texts import Texts
from nightfuse.internal.engine.jobs.carrying import CarriedBucket, CarryJob
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.format_1.upgrading import upgrade_lists
from nightfuse.internal.sources.full_dump import FullDump
from nightfuse.internal.sources.night_texts import (
    TextVersion,
    find_departed_ids,
    find_new_ids,
    read_corpus_keys,
    read_questions,
)
from nightfuse.internal.sources.unknown_queries import find_unknown_queries
from nightfuse.internal.store import bucket_files
from nightfuse.internal.store.list_keys import NO_KEYS, KnownDocuments, Origins, compute_keys, is_among
from nightfuse.internal.store.lists import Carried, CompactedLists, CompactionResult, DumpSummary
from nightfuse.internal.store.manifest import Manifest, StoredQuestions
from nightfuse.internal.store.records import Record, StoredFile, digest
from nightfuse.internal.store.store import Store
from nightfuse.internal.texts.questions import QuestionIndex

# The audit names one of these queries, if its sample has any.
_MAX_UNKNOWN_EXAMPLES = 10


class Base(Record):
    """What a model's lists are carried over from.

    Attributes:
        night: The night of the release.
        lists: The model's lists in that release.
        questions: The questions that the release has stored, if any.
        corpus_digest: The digest of the release's corpus, if it has one.
    """

    night: date
    lists: CompactedLists
    questions: StoredQuestions | None
    corpus_digest: str | None

    @classmethod
    def from_release(cls, store: Store, release: Manifest, model: str) -> "Base | None":
        """Return a release as the base of a model, or None if it has no lists of that model."""
        lists_record = release.find_lists(model)
        if lists_record is None:
            return None
        return cls(
            night=release.night,
            lists=upgrade_lists(store, lists_record),
            questions=release.questions,
            corpus_digest=release.corpus.content_digest if release.corpus else None,
        )


class PublishedDump(Record):
    """The dump that a night has published for a model. A copy of its files is recognised only once it has been read.

    Attributes:
        content_digest: The digest of the dump's own lists.
        stays_full: Whether it was published as a full dump, and must not be taken for an incremental one.
        questions: The questions that it was published with, if any.
    """

    content_digest: str | None
    stays_full: bool
    questions: StoredQuestions | None


class IncrementalDump(Record):
    """A `ListSource` that lays the dump over the lists of the night before.

    Attributes:
        night: The dump's night.
        base: The night before.
        questions: The night's questions, if it has any. The base then has questions too.
        corpus: The night's corpus, if it has one.
        questions_before_base: The questions of the night before the base, if the store still has them. They show
            which of the base's lists have outlived their questions.
        published: What the night's current release was made from, if it has lists of this model.
    """

    kind: Literal["incremental"] = "incremental"
    night: date
    base: Base
    questions: TextVersion | None
    corpus: TextVersion | None
    questions_before_base: StoredQuestions | None = None
    published: PublishedDump | None = None

    @property
    def carried_bytes(self) -> int:
        """The size in memory of the lists that do not come from the dump."""
        return self.base.lists.decoded_bytes

    def compute_lists_id(self, dump_id: str) -> str:
        """Return the id under which the lists are stored. It changes with the base and with the texts.

        It leaves out `questions_before_base`, which vacuum may remove.
        """
        versions = (self.base.questions, self.questions, self.corpus)
        text_digests = [version.content_digest if version else None for version in versions]
        base = [self.base.night, self.base.lists.id, self.base.lists.content_digest]
        return digest([dump_id, base, text_digests, bool(self.published and self.published.stays_full)])

    def build_lists(
        self, engine: Engine, store: Store, folder: str, dump: CompactionResult, texts: Texts
    ) -> CompactionResult:
        """Write the fresh and the carried lists together, and delete the files that held only the fresh ones."""
        if self.published and self.published.content_digest == dump.content_digest:
            if self.published.stays_full:
                full_dump = FullDump(corpus=self.corpus, known=self.base.lists.documents_file)
                return full_dump.build_lists(engine, store, folder, dump, texts)
            self._require_same_questions(store, dump, self.published.questions, texts)
        dump.summary.require_no_null_list()
        score_direction = self._choose_score_direction(dump.summary)
        departed_ids = find_departed_ids(store, self.questions_before_base, self.base.questions)
        new_ids = dict.fromkeys(departed_ids) | self._find_new_ids(store, texts)
        unknown_ids = self._find_unknown_queries(store, dump, texts, departed_ids, new_ids)
        documents, newly_gone = self._follow_corpus(engine, store, texts)
        job = CarryJob(store, folder, self.base.lists, dump, documents.gone if documents else NO_KEYS, newly_gone)
        buckets = job.run(engine, new_ids)
        store.require_visible_to_driver(bucket.file for bucket in buckets)

        origins = self._trace_origins(store, buckets)
        origins_file = origins.save(store, folder)
        documents_file = documents.save(store, folder) if documents else None
        bad_rows_file = dump.file(dump.bad_rows) if dump.bad_rows else None
        files = [*(bucket.file for bucket in buckets), origins_file, documents_file, bad_rows_file]
        for name in dump.buckets:
            store.delete(name)

        counts = sum((bucket.counts for bucket in buckets), Counter[str]())
        return CompactionResult(
            summary=self._summarize(dump.summary, counts, score_direction),
            decoded_bytes=counts["decoded_bytes"],
            buckets=[bucket.file.name for bucket in buckets],
            bad_rows=dump.bad_rows,
            checksums={file.name: str(file.checksum) for file in files if file},
            content_digest=job.compute_content_digest(buckets, score_direction),
            documents=documents_file.name if documents_file else None,
            carried=self._describe(dump, counts, origins, origins_file, unknown_ids),
        )

    def _choose_score_direction(self, dump: DumpSummary) -> str | None:
        """Return what the scores of all lists mean, or raise a DumpError if the fresh ones mean something else."""
        earlier = self.base.lists.summary
        if not earlier.rows_kept:
            return dump.scores
        # Lists of one hit cannot show which way their scores run.
        is_unknown = dump.rows_kept == dump.queries and dump.scores and earlier.scores
        if not dump.rows_kept or is_unknown or dump.scores == earlier.scores:
            return earlier.scores
        names = {"similarity": "similarities", "distance": "distances", None: "no scores"}
        advice: list[str | Remedy] = ["Fix the dump, or deliver a full one."]
        if dump.scores and earlier.scores:
            advice += [" If they are misread, set ", Remedy("scores", earlier.scores), "."]
        raise DumpError(
            f"The dump has {names[dump.scores]}, but the lists of {self.base.night}, which it would be mixed with, "
            f"have {names[earlier.scores]}. ",
            *advice,
        )

    def _require_same_questions(
        self, store: Store, dump: CompactionResult, published: StoredQuestions | None, texts: Texts
    ) -> None:
        """Refuse a dump that was published before if its ids have been given to other questions since."""
        if not (self.questions and published) or published.content_digest == self.questions.content_digest:
            return
        earlier = QuestionIndex.load(store, published.file)
        tonight = read_questions(store, self.questions, texts)
        reused_ids = find_new_ids(earlier, tonight).keys() & earlier.by_id.keys() & tonight.by_id.keys()
        if reused_ids.intersection(_read_query_ids(store, dump)):
            raise DumpError(
                "The dump is unchanged since it was published, but some of its query ids now stand for other "
                f"questions. Restore the questions of {self.night}, or produce the dump again."
            )

    def _find_unknown_queries(
        self,
        store: Store,
        dump: CompactionResult,
        texts: Texts,
        departed_ids: Set[str],
        new_ids: Mapping[str, str | None],
    ) -> list[str]:
        """Return the ids of the fresh lists that seem to be a mistake, in the order in which the audit samples them."""
        fresh = _read_query_ids(store, dump)
        questions = set(read_questions(store, self.questions, texts).by_id) if self.questions and fresh else set()
        if questions.issuperset(fresh):
            return []
        earlier = set(_read_query_ids(store, self.base.lists)) - departed_ids
        earlier_questions = QuestionIndex.load(store, self.base.questions.file).by_id if self.base.questions else {}
        unknown = find_unknown_queries(set(fresh), earlier, questions, earlier_questions.keys())
        # A list under a renumbered question's old id would leave the stale list under its new id.
        unknown |= {query_id for query_id in fresh if query_id not in questions and new_ids.get(query_id)}
        return [query_id for query_id in fresh if query_id in unknown]

    def _find_new_ids(self, store: Store, texts: Texts) -> dict[str, str | None]:
        earlier = self.base.questions
        if not (self.questions and earlier) or earlier.content_digest == self.questions.content_digest:
            return {}
        return find_new_ids(QuestionIndex.load(store, earlier.file), read_questions(store, self.questions, texts))

    def _follow_corpus(self, engine: Engine, store: Store, texts: Texts) -> tuple[KnownDocuments | None, np.ndarray]:
        """Return the known documents as of tonight, and the keys of those that have left since the base."""
        if not self.corpus:
            return None, NO_KEYS
        lists_record = self.base.lists
        is_same_corpus = self.corpus.content_digest == self.base.corpus_digest
        if lists_record.documents_file:
            earlier = KnownDocuments.load(store, lists_record.documents_file)
        elif is_same_corpus:
            earlier = KnownDocuments(NO_KEYS, NO_KEYS)
        else:
            # The model was not incremental yet, or there was no corpus. Its hits are all that is known of that night.
            parts = engine.map([partial(_read_document_keys, store, file) for file in lists_record.bucket_files])
            earlier = KnownDocuments(np.unique(np.concatenate(parts)), NO_KEYS)
        documents = earlier.after(read_corpus_keys(engine, store, self.corpus, texts))
        return documents, documents.gone[~is_among(documents.gone, earlier.gone)]

    def _trace_origins(self, store: Store, buckets: list[CarriedBucket]) -> Origins:
        """Return the night on which each list was searched. A carried list keeps the one that it had in the base."""
        fresh = np.concatenate([bucket.fresh for bucket in buckets])
        carried = np.concatenate([bucket.carried for bucket in buckets])
        carried_nights = np.full(len(carried), self.base.night.toordinal(), np.int32)
        if self.base.lists.carried:
            earlier = Origins.load(store, self.base.lists.file(self.base.lists.carried.origins))
            carried_from = np.concatenate([bucket.carried_from for bucket in buckets])
            carried_nights = earlier.searched_on[np.searchsorted(earlier.queries, carried_from)]
        queries = np.concatenate([fresh, carried])
        nights = np.concatenate([np.full(len(fresh), self.night.toordinal(), np.int32), carried_nights])
        order = np.argsort(queries)
        return Origins(queries[order], nights[order])

    def _summarize(self, dump: DumpSummary, counts: Counter[str], score_direction: str | None) -> DumpSummary:
        """Return the summary of all the lists. An empty dump shows no columns or order, so it takes the base's."""
        earlier = self.base.lists.summary
        has_carried_hits = counts["hits"] > counts["fresh_hits"]
        update = {
            "scores": score_direction,
            "first_without_score": dump.first_without_score
            or (earlier.first_without_score if has_carried_hits else None),
            "queries": counts["queries"],
            "rows_kept": counts["hits"],
            "rows_read": dump.rows_read,
            "dropped": dump.dropped,
            "file_with_null_list": None,
        }
        return (dump if dump.rows_kept else earlier).model_copy(update=update)

    def _describe(
        self, dump: CompactionResult, counts: Counter[str], origins: Origins, file: StoredFile, unknown_ids: list[str]
    ) -> Carried:
        ordinals, list_counts = np.unique(origins.searched_on, return_counts=True)
        return Carried(
            base_night=self.base.night,
            base_digest=str(self.base.lists.content_digest),
            dump_digest=str(dump.content_digest),
            questions_digest=self.questions.content_digest if self.questions else None,
            lists_by_night=dict(zip(map(date.fromordinal, ordinals.tolist()), list_counts.tolist(), strict=True)),
            fresh_hits=counts["fresh_hits"],
            removed_hits=counts["removed_hits"],
            dropped_lists=counts["dropped_lists"],
            origins=file.name,
            unknown_queries=len(unknown_ids),
            unknown_keys=compute_keys(pa.array(unknown_ids[:_MAX_UNKNOWN_EXAMPLES], pa.string())).tolist(),
        )


def _read_query_ids(store: Store, lists_record: CompactionResult) -> list[str]:
    batches = [ids for file in lists_record.bucket_files for ids in bucket_files.read_query_ids(store, file)]
    return pa.chunked_array(batches, pa.string()).to_pylist()


def _read_document_keys(store: Store, file: StoredFile) -> np.ndarray:
    return np.unique(compute_keys(bucket_files.read(store, file)["doc_ids"].flatten()))

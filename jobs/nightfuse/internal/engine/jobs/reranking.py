"""The reranking job, which reorders each query's best fused hits, its candidates, by scoring their texts.

The `rerank` stage runs it on a draft, which is a night's fused rankings before the audit. A draft has one Parquet file
for each bucket (a group of queries), and one task handles each bucket.

The job has two steps, so that the caller can check the cost before any request is sent to a remote reranker:

1. `RerankJob.fetch_texts_and_estimate` has the engine join the questions and the corpus to the candidates, so no
   process holds the whole corpus. It saves each bucket's texts in the store and counts the work to be done.
2. `RerankJob.rerank` scores each pair of a question and a document, and writes each bucket's reordered rankings.
"""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.endpoints import Rerank
from nightfuse.internal.config.texts import TextFiles
from nightfuse.internal.dumps.compaction import task_planning
from nightfuse.internal.dumps.compaction.partial_lists import FileSlice
from nightfuse.internal.engine import usage
from nightfuse.internal.engine.jobs.store_texts import read_text_batches
from nightfuse.internal.engine.protocol import TEXTS_SCHEMA, WANTED_SCHEMA, Batches, Engine
from nightfuse.internal.fusion import kernel
from nightfuse.internal.rerank import scoring
from nightfuse.internal.rerank.budget import QuotaTracker, RequestQuota
from nightfuse.internal.rerank.cache import ScoreCache
from nightfuse.internal.rerank.candidates import RerankCandidates
from nightfuse.internal.store import table_files
from nightfuse.internal.store.manifest import DataFile, Draft
from nightfuse.internal.store.store import Store
from nightfuse.internal.texts import text_files

# Each reading task takes about this much of the files of texts, and passes it on in batches.
_READING_TASK_BYTES = 32 << 20
_TEXTS_PER_BATCH = 5000

# Questions and documents go through the same join. A key is a one-letter prefix and an id, since their ids may clash.
_QUERY_PREFIX = "q"
_DOCUMENT_PREFIX = "d"
# A task that cannot read its file sends the error message as the text of this key, which every bucket asks for.
_ERROR_KEY = ""

# A bucket's texts are kept by key prefix and then by id.
_BucketTexts = dict[str, dict[str, str]]


@dataclass(frozen=True)
class RerankEstimate:
    """The work that reranking one bucket will take.

    Attributes:
        queries_without_text: The ids of the queries that cannot be reranked, because their question or the text of a
            candidate is missing.
        pairs: The number of distinct pairs of a question and a document.
        cached_pairs: How many of those pairs have a cached score.
        requests: How many requests the other pairs will take if none fails.
    """

    queries_without_text: list[str]
    pairs: int
    cached_pairs: int
    requests: int


@dataclass(frozen=True)
class RerankedBucket:
    """The result of reranking one bucket.

    Attributes:
        file: The file of reordered rankings, or None if too many queries failed.
        failures: The number of queries that could not be scored, by reason.
        requests: The number of requests that were sent.
        counts: The numbers of texts that were `cut` to fit or `flagged` by the endpoint, and of queries that are
            `flat`, which means that all their candidates got the same score.
        peak_python_mib: The peak memory of the process that ran the task.
    """

    file: DataFile | None
    failures: Counter[str]
    requests: int
    counts: Counter[str]
    peak_python_mib: int


@dataclass(frozen=True)
class RerankJob:
    """The job that reranks one draft release. Each file of the draft is one bucket.

    Attributes:
        store: The store that holds the draft.
        fused_draft: The draft that the fusion job wrote.
        settings: The config's `rerank` section.
        texts_folder: The folder in the store that holds each bucket's texts between the two steps. The caller deletes
            it afterwards.
    """

    store: Store
    fused_draft: Draft
    settings: Rerank
    texts_folder: str

    @property
    def cache(self) -> ScoreCache | None:
        """The cache of scores from earlier runs, or None if these settings use no cache."""
        return ScoreCache.from_settings(self.store, self.settings)

    def fetch_texts_and_estimate(self, engine: Engine) -> list[RerankEstimate]:
        """Save each bucket's texts in `texts_folder`, and return the work that each bucket will take.

        Raises:
            NightfuseError: The questions or the corpus cannot be read, or have different texts for one id.
        """
        text_tasks = []
        for prefix, source in self._source_by_prefix.items():
            files = text_files.find_text_files(source.path)
            # A slice is a whole file, or one task's share of a large file.
            for slices in task_planning.assign_files_to_tasks(files, _READING_TASK_BYTES):
                text_tasks.append(partial(_read_texts, source, prefix, slices))
        key_tasks = [partial(self._list_wanted_keys, bucket) for bucket in range(len(self.fused_draft.files))]
        return engine.join(key_tasks, text_tasks, self._save_texts_and_estimate)

    def rerank(self, engine: Engine, quotas: list[RequestQuota] | None, max_failures: int) -> list[RerankedBucket]:
        """Score the candidates and write the reordered rankings. `fetch_texts_and_estimate` must have run before.

        Args:
            engine: Runs the tasks.
            quotas: Each bucket's quota of requests, or None if the reranker sends no requests.
            max_failures: How many queries may fail in the whole night. A bucket that exceeds this alone gives up.

        Returns:
            The result of each bucket.
        """
        tasks = []
        for bucket in range(len(self.fused_draft.files)):
            quota = quotas[bucket] if quotas else None
            tasks.append(partial(self._rerank_bucket, bucket, quota, max_failures))
        return engine.map(tasks)

    @cached_property
    def _source_by_prefix(self) -> dict[str, TextFiles]:
        questions, corpus = self.fused_draft.texts.settings.configured
        return {_QUERY_PREFIX: questions, _DOCUMENT_PREFIX: corpus}

    def _read_candidate_ids(self, bucket: int) -> dict[str, list[str]]:
        """Return the ids of each query's `top_n` hits, in fused order."""
        doc_ids_by_query: dict[str, list[str]] = {}
        id_column = self.fused_draft.fusion.passage_column
        for rows in table_files.read(self.store, self.fused_draft.files[bucket], ["query_id", id_column, "rank"]):
            top = rows.filter(pc.less_equal(rows["rank"], self.settings.top_n))
            for query_id, doc_id in zip(top["query_id"].to_pylist(), top[id_column].to_pylist(), strict=True):
                doc_ids_by_query.setdefault(query_id, []).append(doc_id)
        return doc_ids_by_query

    def _list_wanted_keys(self, bucket: int) -> Iterator[pa.RecordBatch]:
        """Yield a bucket's side of the join: the keys of its questions and of its candidates."""
        doc_ids_by_query = self._read_candidate_ids(bucket)
        query_keys = [_QUERY_PREFIX + query_id for query_id in doc_ids_by_query]
        document_keys = {_DOCUMENT_PREFIX + doc_id for doc_ids in doc_ids_by_query.values() for doc_id in doc_ids}
        keys = [_ERROR_KEY, *query_keys, *document_keys]
        yield pa.record_batch([keys, [bucket] * len(keys)], schema=WANTED_SCHEMA)

    def _save_texts_and_estimate(self, bucket: int, joined: Batches) -> RerankEstimate:
        """Run the first step for one bucket, given its rows of the join."""
        texts = self._collect_texts(joined)
        self.store.write_self_checked(f"{self.texts_folder}/{bucket}", json.dumps(texts).encode())
        candidates = self._load_candidates(bucket, texts)
        cached_pairs = len(candidates.scores)
        unscored_pairs = len(candidates.find_unscored_pairs(list(candidates.pairs)))
        return RerankEstimate(
            queries_without_text=candidates.queries_without_text,
            pairs=cached_pairs + unscored_pairs,
            cached_pairs=cached_pairs,
            requests=candidates.count_requests(self.settings),
        )

    def _collect_texts(self, joined: Batches) -> _BucketTexts:
        """Sort the joined rows into questions and documents, or raise the error that a reading task sent."""
        texts: _BucketTexts = {_QUERY_PREFIX: {}, _DOCUMENT_PREFIX: {}}
        for batch in joined:
            for row in batch.select(TEXTS_SCHEMA.names).drop_null().to_pylist():
                if row["key"] == _ERROR_KEY:
                    raise NightfuseError(row["text"])
                prefix = row["key"][0]
                text_id = row["key"][1:]
                text_files.add_unique_text(texts[prefix], text_id, row["text"], self._source_by_prefix[prefix].path)
        return texts

    def _load_candidates(self, bucket: int, texts: _BucketTexts) -> RerankCandidates:
        """Return a bucket's candidates with their texts and their cached scores."""
        candidates = RerankCandidates.from_texts(
            self._read_candidate_ids(bucket), texts[_QUERY_PREFIX], texts[_DOCUMENT_PREFIX]
        )
        candidates.load_cached_scores(self.cache)
        return candidates

    def _load_texts(self, bucket: int) -> _BucketTexts:
        """Return the texts that the first step saved for a bucket."""
        return json.loads(self.store.read_self_checked(f"{self.texts_folder}/{bucket}"))

    def _rerank_bucket(self, bucket: int, quota: RequestQuota | None, max_failures: int) -> RerankedBucket:
        """Run the second step for one bucket.

        If this bucket fails, the whole stage fails. The task then cancels the reservation that all quotas belong to,
        which stops the other buckets from spending more requests.
        """
        candidates = self._load_candidates(bucket, self._load_texts(bucket))
        try:
            requests = self._score_candidates(candidates, quota, max_failures)
        except NightfuseError:
            if quota:
                quota.cancel_reservation()
            raise
        file = None
        if candidates.failures.total() <= max_failures:
            file = self._write_rankings(bucket, candidates)
        elif quota:
            quota.cancel_reservation()
        return RerankedBucket(file, candidates.failures, requests, candidates.counts, usage.read_peak_memory_mib())

    def _score_candidates(self, candidates: RerankCandidates, quota: RequestQuota | None, max_failures: int) -> int:
        """Score the pairs that are not cached, and return the number of requests that were charged to the quota."""
        if quota is None:
            with scoring.open_scorer(self.settings) as scorer:
                candidates.score_pairs(scorer, self.cache, max_failures)
            return 0
        with (
            closing(QuotaTracker(quota)) as tracker,
            scoring.open_scorer(self.settings, tracker.charge_request) as scorer,
        ):
            candidates.score_pairs(scorer, self.cache, max_failures)
        return tracker.requests_sent

    def _write_rankings(self, bucket: int, candidates: RerankCandidates) -> DataFile:
        """Write a bucket's fused rows to a new file, in their new order and with the reranker's columns."""
        draft = self.fused_draft
        fused_schema = kernel.build_ranking_schema(draft.fusion.settings)
        fused_rows = table_files.read(self.store, draft.files[bucket], fused_schema.names)
        rows = candidates.reorder_rows(fused_rows, self.settings, draft.fusion.settings)
        schema = table_files.add_rerank_columns(fused_schema, has_fused_scores=True)
        return table_files.write(self.store, draft.night, draft.release_id, bucket, len(draft.files), schema, rows)


def _read_texts(source: TextFiles, key_prefix: str, slices: list[FileSlice]) -> Iterator[pa.RecordBatch]:
    """Yield a part of the questions or of the corpus as rows for the join."""
    try:
        yield from read_text_batches(source, slices, _TEXTS_PER_BATCH, key_prefix)
    except NightfuseError as error:
        # The buckets raise the error. If it were raised here, Spark would retry a task that can never succeed.
        yield pa.record_batch([[_ERROR_KEY], [str(error)]], schema=TEXTS_SCHEMA)

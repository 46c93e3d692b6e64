"""The reranking job. The engine joins texts to the candidates, so no process holds the corpus."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.endpoints import Rerank
from nightfuse.internal.dumps.compaction import task_planning
from nightfuse.internal.dumps.compaction.partial_lists import FileSlice
from nightfuse.internal.engine import usage
from nightfuse.internal.engine.protocol import TEXTS, WANTED, Engine
from nightfuse.internal.fusion import kernel
from nightfuse.internal.rerank import scoring
from nightfuse.internal.rerank.budget import QuotaTracker, RequestQuota
from nightfuse.internal.rerank.cache import ScoreCache
from nightfuse.internal.rerank.candidates import RerankCandidates
from nightfuse.internal.store import table_files
from nightfuse.internal.store.manifest import DataFile, Draft
from nightfuse.internal.store.store import Store
from nightfuse.internal.texts import text_files

_TASK_BYTES = 32 << 20
# A key is one of these and an id. Every bucket wants the empty key, whose text is a fault that reading met.
_QUERY, _DOCUMENT, _FAULT = "q", "d", ""


@dataclass(frozen=True)
class RerankEstimate:
    queries_without_text: list[str]
    pairs: int
    cached_pairs: int
    requests: int


@dataclass(frozen=True)
class RerankedBucket:
    file: DataFile | None
    """None if too many queries failed."""
    failures: Counter[str]
    requests: int
    counts: Counter[str]
    """Of texts that were `cut` or `flagged`, and of queries that are `flat`."""
    peak_python_mib: int


@dataclass(frozen=True)
class RerankJob:
    store: Store
    fused_draft: Draft
    settings: Rerank
    texts_folder: str
    """Where each bucket's texts wait between the two steps."""

    @property
    def cache(self) -> ScoreCache | None:
        return ScoreCache.from_settings(self.store, self.settings)

    def fetch_texts_and_estimate(self, engine: Engine) -> list[RerankEstimate]:
        """Fetch each bucket's texts, and say what scoring them takes."""
        readers = [
            partial(_texts, kind, slices)
            for kind, location in self._locations.items()
            for slices in task_planning.assign_files_to_tasks(text_files.find_text_files(location), _TASK_BYTES)
        ]
        wanted = [partial(self._wanted, number) for number in range(len(self.fused_draft.files))]
        return engine.join(wanted, readers, self._estimate)

    def rerank(self, engine: Engine, grants: list[RequestQuota] | None, most_failures: int) -> list[RerankedBucket]:
        numbers = range(len(self.fused_draft.files))
        return engine.map([partial(self._rerank, n, grants[n] if grants else None, most_failures) for n in numbers])

    @property
    def _locations(self) -> dict[str, str]:
        return {_QUERY: str(self.fused_draft.texts.queries), _DOCUMENT: str(self.fused_draft.texts.corpus)}

    def _candidates(self, number: int) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        passage = self.fused_draft.fusion.passage_column
        for rows in table_files.read(self.store, self.fused_draft.files[number], ["query_id", passage, "rank"]):
            top = rows.filter(pc.less_equal(rows["rank"], self.settings.top_n))
            for query_id, doc_id in zip(top["query_id"].to_pylist(), top[passage].to_pylist(), strict=True):
                found.setdefault(query_id, []).append(doc_id)
        return found

    def _wanted(self, number: int) -> Iterator[pa.RecordBatch]:
        candidates = self._candidates(number)
        documents = {_DOCUMENT + doc for docs in candidates.values() for doc in docs}
        keys = [_FAULT, *(_QUERY + query for query in candidates), *documents]
        yield pa.record_batch([keys, [number] * len(keys)], schema=WANTED)

    def _bucket(self, number: int, texts: dict[str, dict[str, str]]) -> RerankCandidates:
        bucket = RerankCandidates.from_texts(self._candidates(number), texts[_QUERY], texts[_DOCUMENT])
        bucket.load_cached_scores(self.cache)
        return bucket

    def _estimate(self, number: int, joined: Iterable[pa.RecordBatch]) -> RerankEstimate:
        texts: dict[str, dict[str, str]] = {_QUERY: {}, _DOCUMENT: {}}
        for batch in joined:
            for row in batch.select(TEXTS.names).drop_null().to_pylist():
                kind, text_id = row["key"][:1], row["key"][1:]
                if kind == _FAULT:
                    raise NightfuseError(row["text"])
                text_files.add_unique_text(texts[kind], text_id, row["text"], self._locations[kind])
        self.store.write_self_checked(f"{self.texts_folder}/{number}", json.dumps(texts).encode())
        bucket = self._bucket(number, texts)
        pairs = len(bucket.find_unscored_pairs(list(bucket.pairs))) + len(bucket.scores)
        return RerankEstimate(
            bucket.queries_without_text, pairs, len(bucket.scores), bucket.count_requests(self.settings)
        )

    def _rerank(self, number: int, grant: RequestQuota | None, most_failures: int) -> RerankedBucket:
        bucket = self._bucket(number, json.loads(self.store.read_self_checked(f"{self.texts_folder}/{number}")))
        spending, file = QuotaTracker(grant) if grant else None, None
        try:
            with ExitStack() as stack:
                before = stack.enter_context(closing(spending)).charge_request if spending else lambda: None
                bucket.score_pairs(
                    stack.enter_context(scoring.open_scorer(self.settings, before)), self.cache, most_failures
                )
        except NightfuseError:
            if grant:
                grant.cancel_reservation()
            raise
        if bucket.failures.total() <= most_failures:
            file = self._write(number, bucket)
        elif grant:
            grant.cancel_reservation()
        return RerankedBucket(
            file, bucket.failures, spending.requests_sent if spending else 0, bucket.counts, usage.peak()
        )

    def _write(self, number: int, bucket: RerankCandidates) -> DataFile:
        fused, schema = self.fused_draft, kernel.build_ranking_schema(self.fused_draft.fusion.settings)
        before = table_files.read(self.store, fused.files[number], schema.names)
        rows, reranked = (
            bucket.reorder_rows(before, self.settings, fused.fusion.settings),
            table_files.add_rerank_columns(schema),
        )
        return table_files.write(self.store, fused.night, fused.release_id, number, len(fused.files), reranked, rows)


def _texts(kind: str, slices: list[FileSlice]) -> Iterator[pa.RecordBatch]:
    rows = (
        (kind + key, text)
        for one in slices
        for key, text in text_files.read_text_file(one.file, one.slice_index, one.slice_count)
    )
    try:
        while some := list(islice(rows, 5000)):
            yield pa.record_batch(list(map(list, zip(*some, strict=True))), schema=TEXTS)
    except NightfuseError as error:
        yield pa.record_batch([[_FAULT], [str(error)]], schema=TEXTS)  # raised here, Spark would retry a bad file

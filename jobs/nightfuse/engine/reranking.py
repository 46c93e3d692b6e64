"""The reranking job. Texts are joined to the candidates by Spark, so no process holds the corpus."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from nightfuse import rerank
from nightfuse.config.models import Rerank
from nightfuse.dumps import tasks
from nightfuse.dumps.partial_lists import FileSlice
from nightfuse.engine import usage
from nightfuse.errors import NightfuseError
from nightfuse.fusion import kernel
from nightfuse.lists.buckets import bucket_of
from nightfuse.rerank.bucket import Bucket
from nightfuse.rerank.budget import Grant, Spending
from nightfuse.rerank.cache import Cache
from nightfuse.store import table_files
from nightfuse.store.manifest import DataFile, Manifest
from nightfuse.texts import text_files

if TYPE_CHECKING:
    from pyspark import RDD, SparkContext

_TASK_BYTES = 32 << 20
# What reaches a bucket: ("query" or "document", id, text), or ("fault", "", message) so that Spark retries no bad file.
Text = tuple[str, str, str]


@dataclass(frozen=True)
class Estimate:
    without_text: int = 0
    example: str | None = None
    pairs: int = 0
    cached: int = 0
    requests: int = 0
    fault: str | None = None


@dataclass(frozen=True)
class Done:
    file: DataFile | None
    failures: Counter[str]
    requests: int
    peak_python: int
    fault: str | None


@dataclass(frozen=True)
class Job:
    store: str
    fused: Manifest
    settings: Rerank
    queries: str
    corpus: str

    def join(self, context: "SparkContext") -> "RDD[Text]":
        """A partition for each bucket, with the texts that it needs. Spark keeps the shuffle for the second pass."""
        buckets = len(self.fused.files)

        def read(location: str, as_rows: Any) -> "RDD[Any]":
            shares = tasks.share_out(text_files.files_of(location), _TASK_BYTES)
            return context.parallelize(shares, len(shares)).flatMap(as_rows)

        wanted = context.parallelize(range(buckets), buckets).flatMap(self._wanted)
        corpus = read(self.corpus, _corpus_rows)
        found = wanted.join(corpus, max(buckets, corpus.getNumPartitions())).map(_to_bucket)
        return found.union(read(self.queries, self._query_rows)).partitionBy(buckets, int).values()

    def estimate(self, joined: "RDD[Text]") -> list[Estimate]:
        return joined.mapPartitionsWithIndex(self._estimate).collect()

    def run(self, joined: "RDD[Text]", grants: list[Grant] | None, most_failures: int) -> list[Done]:
        def task(number: int, arrivals: Iterable[Text]) -> list[Done]:
            return [self._rerank(number, arrivals, grants[number] if grants else None, most_failures)]

        return joined.mapPartitionsWithIndex(task).collect()

    @property
    def cache(self) -> Cache | None:
        return Cache(self.store, self.settings) if self.settings.model else None

    def _candidates(self, number: int) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for rows in table_files.read(self.store, self.fused.files[number].path, ["query_id", "doc_id", "rank"]):
            top = rows.filter(pc.less_equal(rows["rank"], self.settings.top_n))
            for query_id, doc_id in zip(top["query_id"].to_pylist(), top["doc_id"].to_pylist(), strict=True):
                found.setdefault(query_id, []).append(doc_id)
        return found

    def _wanted(self, number: int) -> list[tuple[str, int]]:
        # The empty id fetches any fault that reading the corpus met.
        return [(doc, number) for doc in {""}.union(*self._candidates(number).values())]

    def _query_rows(self, parts: list[FileSlice]) -> Iterator[tuple[int, Text]]:
        rows = _corpus_rows(parts)
        while some := list(islice(rows, 10_000)):
            buckets = bucket_of(pa.array([query_id for query_id, _ in some]), len(self.fused.files)).tolist()
            for bucket, (query_id, text) in zip(buckets, some, strict=True):
                yield bucket, ("query" if query_id else "fault", query_id, text)

    def _bucket(self, number: int, arrivals: Iterable[Text]) -> Bucket:
        found: dict[str, dict[str, str]] = {"query": {}, "document": {}}
        for kind, text_id, text in list(arrivals):
            if kind == "fault":
                raise NightfuseError(text)
            text_files.keep(found[kind], text_id, text, self.queries if kind == "query" else self.corpus)
        bucket = Bucket.of(self._candidates(number), found["query"], found["document"])
        bucket.load(self.cache)
        return bucket

    def _estimate(self, number: int, arrivals: Iterable[Text]) -> list[Estimate]:
        try:
            bucket = self._bucket(number, arrivals)
        except NightfuseError as error:
            return [Estimate(fault=str(error))]
        unscored = bucket.unscored(list(bucket.pairs))
        example = next(iter(bucket.without_text), None)
        pairs, requests = len(unscored) + len(bucket.scores), bucket.requests(self.settings)
        return [Estimate(len(bucket.without_text), example, pairs, len(bucket.scores), requests)]

    def _rerank(self, number: int, arrivals: Iterable[Text], grant: Grant | None, most_failures: int) -> Done:
        usage.start_task()
        bucket, fused, fault = self._bucket(number, arrivals), self.fused, None
        spending = Spending(grant) if grant else None
        try:
            with ExitStack() as stack:
                before = stack.enter_context(closing(spending)).before_request if spending else lambda: None
                bucket.score(stack.enter_context(rerank.scorer(self.settings, before)), self.cache, most_failures)
        except NightfuseError as error:
            fault = str(error)
        file = None
        if not fault and bucket.failures.total() <= most_failures:
            schema = kernel.schema(fused.fusion)
            rows = bucket.rows(
                table_files.read(self.store, fused.files[number].path, schema.names), self.settings, fused.fusion
            )
            file = table_files.write(
                self.store,
                fused.night,
                fused.release_id,
                number,
                len(fused.files),
                table_files.with_rerank(schema),
                rows,
            )
        elif grant:
            grant.revoke_all()
        return Done(file, bucket.failures, spending.sent if spending else 0, usage.task_peak(), fault)


def _corpus_rows(parts: list[FileSlice]) -> Iterator[tuple[str, str]]:
    try:
        for part in parts:
            yield from (row for row in text_files.read(part.file, part.index, part.of) if row[0])
    except NightfuseError as error:
        yield "", str(error)


def _to_bucket(joined: tuple[str, tuple[int, str]]) -> tuple[int, Text]:
    doc_id, (bucket, text) = joined
    return bucket, ("document" if doc_id else "fault", doc_id, text)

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

from nightfuse.config.models import Rerank
from nightfuse.dumps import tasks
from nightfuse.dumps.partial_lists import FileSlice
from nightfuse.engine import usage
from nightfuse.engine.protocol import TEXTS, WANTED, Engine
from nightfuse.errors import NightfuseError
from nightfuse.fusion import kernel
from nightfuse.rerank import scoring
from nightfuse.rerank.bucket import Bucket
from nightfuse.rerank.budget import Grant, Spending
from nightfuse.rerank.cache import Cache
from nightfuse.store import table_files
from nightfuse.store.manifest import DataFile, Draft
from nightfuse.store.store import Store
from nightfuse.texts import text_files

_TASK_BYTES = 32 << 20
# A key is one of these and an id. Every bucket wants the empty key, whose text is a fault that reading met.
_QUERY, _DOCUMENT, _FAULT = "q", "d", ""


@dataclass(frozen=True)
class Estimate:
    without_text: list[str]
    pairs: int
    cached: int
    requests: int


@dataclass(frozen=True)
class RerankedBucket:
    file: DataFile | None
    """None if too many queries failed."""
    failures: Counter[str]
    requests: int
    counts: Counter[str]
    """Of texts that were `cut` or `flagged`, and of queries that are `flat`."""
    peak_python: int


@dataclass(frozen=True)
class Reranking:
    store: Store
    fused: Draft
    settings: Rerank
    folder: str
    """Where each bucket's texts wait between the two steps."""

    @property
    def cache(self) -> Cache | None:
        return Cache.of(self.store, self.settings)

    def estimate(self, engine: Engine) -> list[Estimate]:
        """Fetch each bucket's texts, and say what scoring them takes."""
        readers = [
            partial(_texts, kind, slices)
            for kind, location in self._locations.items()
            for slices in tasks.share_out(text_files.files_of(location), _TASK_BYTES)
        ]
        wanted = [partial(self._wanted, number) for number in range(len(self.fused.files))]
        return engine.join(wanted, readers, self._estimate)

    def rerank(self, engine: Engine, grants: list[Grant] | None, most_failures: int) -> list[RerankedBucket]:
        numbers = range(len(self.fused.files))
        return engine.map([partial(self._rerank, n, grants[n] if grants else None, most_failures) for n in numbers])

    @property
    def _locations(self) -> dict[str, str]:
        return {_QUERY: str(self.fused.texts.queries), _DOCUMENT: str(self.fused.texts.corpus)}

    def _candidates(self, number: int) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        passage = self.fused.fusion.passage_column
        for rows in table_files.read(self.store, self.fused.files[number], ["query_id", passage, "rank"]):
            top = rows.filter(pc.less_equal(rows["rank"], self.settings.top_n))
            for query_id, doc_id in zip(top["query_id"].to_pylist(), top[passage].to_pylist(), strict=True):
                found.setdefault(query_id, []).append(doc_id)
        return found

    def _wanted(self, number: int) -> Iterator[pa.RecordBatch]:
        candidates = self._candidates(number)
        documents = {_DOCUMENT + doc for docs in candidates.values() for doc in docs}
        keys = [_FAULT, *(_QUERY + query for query in candidates), *documents]
        yield pa.record_batch([keys, [number] * len(keys)], schema=WANTED)

    def _bucket(self, number: int, texts: dict[str, dict[str, str]]) -> Bucket:
        bucket = Bucket.of(self._candidates(number), texts[_QUERY], texts[_DOCUMENT])
        bucket.load(self.cache)
        return bucket

    def _estimate(self, number: int, joined: Iterable[pa.RecordBatch]) -> Estimate:
        texts: dict[str, dict[str, str]] = {_QUERY: {}, _DOCUMENT: {}}
        for batch in joined:
            for row in batch.select(TEXTS.names).drop_null().to_pylist():
                kind, text_id = row["key"][:1], row["key"][1:]
                if kind == _FAULT:
                    raise NightfuseError(row["text"])
                text_files.keep(texts[kind], text_id, row["text"], self._locations[kind])
        self.store.write_sealed(f"{self.folder}/{number}", json.dumps(texts).encode())
        bucket = self._bucket(number, texts)
        pairs = len(bucket.unscored(list(bucket.pairs))) + len(bucket.scores)
        return Estimate(bucket.without_text, pairs, len(bucket.scores), bucket.requests(self.settings))

    def _rerank(self, number: int, grant: Grant | None, most_failures: int) -> RerankedBucket:
        bucket = self._bucket(number, json.loads(self.store.read_sealed(f"{self.folder}/{number}")))
        spending, file = Spending(grant) if grant else None, None
        try:
            with ExitStack() as stack:
                before = stack.enter_context(closing(spending)).before_request if spending else lambda: None
                bucket.score(stack.enter_context(scoring.scorer(self.settings, before)), self.cache, most_failures)
        except NightfuseError:
            if grant:
                grant.revoke_all()
            raise
        if bucket.failures.total() <= most_failures:
            file = self._write(number, bucket)
        elif grant:
            grant.revoke_all()
        return RerankedBucket(file, bucket.failures, spending.sent if spending else 0, bucket.counts, usage.peak())

    def _write(self, number: int, bucket: Bucket) -> DataFile:
        fused, schema = self.fused, kernel.schema(self.fused.fusion.settings)
        before = table_files.read(self.store, fused.files[number], schema.names)
        rows, reranked = bucket.rows(before, self.settings, fused.fusion.settings), table_files.with_rerank(schema)
        return table_files.write(self.store, fused.night, fused.release_id, number, len(fused.files), reranked, rows)


def _texts(kind: str, slices: list[FileSlice]) -> Iterator[pa.RecordBatch]:
    rows = ((kind + key, text) for one in slices for key, text in text_files.read(one.file, one.index, one.of))
    try:
        while some := list(islice(rows, 5000)):
            yield pa.record_batch(list(map(list, zip(*some, strict=True))), schema=TEXTS)
    except NightfuseError as error:
        yield pa.record_batch([[_FAULT], [str(error)]], schema=TEXTS)  # raised here, Spark would retry a bad file

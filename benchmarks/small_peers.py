"""The programs that the suites in `small_jobs` compare nightfuse with.

    python -m benchmarks.small_peers export OUTPUT_FILE PARQUET_FILE...
    python -m benchmarks.small_peers retrieve OUTPUT_FILE CORPUS_FILE QUERIES_FILE

Libraries are imported inside the functions, so that a peer's time includes its own imports and no others.
"""

import json
import sys
from pathlib import Path

from benchmarks.peers import RRF_K, TOP_K


def fuse_in_plain_python(lists: dict[str, list[tuple[str, float]]], top_k: int) -> list[tuple[str, float]]:
    """Fuse one query with RRF. Unlike nightfuse, this checks nothing, and lets rounding errors decide ties."""
    scores: dict[str, float] = {}
    for hits in lists.values():
        for rank, (doc_id, _) in enumerate(hits, 1):
            scores[doc_id] = scores.get(doc_id, 0) + 1 / (RRF_K + rank)
    return sorted(scores.items(), key=lambda item: (-item[1], item[0]))[:top_k]


def export_with_polars(output_file: str, *parquet_files: str) -> None:
    """Stream a release's files into one file, in the format that its ending names."""
    import polars as pl

    rows = pl.scan_parquet(list(parquet_files), hive_partitioning=False).select("query_id", "doc_id", "rank", "score")
    if output_file.endswith(".trec"):
        fields = rows.select("query_id", pl.lit("Q0"), "doc_id", "rank", "score", run=pl.lit("run"))
        fields.sink_csv(output_file, separator=" ", include_header=False)
    elif output_file.endswith(".csv"):
        rows.sink_csv(output_file)
    elif output_file.endswith(".jsonl"):
        rows.sink_ndjson(output_file)
    else:
        rows.sink_parquet(output_file)


def retrieve_with_bm25s(output_file: str, corpus_file: str, queries_file: str) -> None:
    """Index a corpus with English stop words and stemming, and write each question's top hits as Parquet."""
    import bm25s
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    import Stemmer

    def read_and_tokenize(path: str) -> tuple[pa.Array, object]:
        records = [json.loads(line) for line in Path(path).read_text().splitlines()]
        texts = [record["text"] for record in records]
        tokens = bm25s.tokenize(texts, stopwords="en", stemmer=Stemmer.Stemmer("english"), show_progress=False)
        return pa.array([record["_id"] for record in records]), tokens

    doc_ids, corpus_tokens = read_and_tokenize(corpus_file)
    query_ids, query_tokens = read_and_tokenize(queries_file)
    index = bm25s.BM25()
    index.index(corpus_tokens, show_progress=False)
    positions, scores = index.retrieve(query_tokens, k=TOP_K, show_progress=False)
    hits = {
        "query_id": query_ids.take(np.arange(len(query_ids)).repeat(TOP_K)),
        "doc_id": doc_ids.take(positions.ravel()),
        "score": scores.ravel(),
    }
    pq.write_table(pa.table(hits), output_file)


if __name__ == "__main__":
    if sys.argv[1] == "export":
        export_with_polars(*sys.argv[2:])
    else:
        retrieve_with_bm25s(*sys.argv[2:])

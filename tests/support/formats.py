"""Write a model's lists as the bytes of each supported format.

A `run` is `{query: {doc: rank}}`, with ranks that count from 1 without gaps. `BINARY`, `TEXT` and `ALL` map a file name
to the function that writes a run in that format.
"""

import csv
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
from pyarrow import feather as arrow_file


def hits(run):
    """Return a run as `(query, doc, rank, score)` tuples, in which the score is 1 / rank."""
    return [(query, doc, rank, 1 / rank) for query, ranks in run.items() for doc, rank in ranks.items()]


def parquet(columns, **options):
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(columns) if isinstance(columns, list) else pa.table(columns), buffer, **options)
    return buffer.getvalue()


def feather(records):
    buffer = io.BytesIO()
    arrow_file.write_feather(pa.Table.from_pylist(records), buffer)
    return buffer.getvalue()


def orc(records):
    buffer = pa.BufferOutputStream()
    pyarrow.orc.write_table(pa.Table.from_pylist(records), buffer)
    return buffer.getvalue().to_pybytes()


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def delimited(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue().encode()


def flat(run):
    """Return a run as one record for each hit."""
    return [dict(zip(("query_id", "doc_id", "rank", "score"), hit, strict=True)) for hit in hits(run)]


def _nested(run):
    return [{"qid": q, "hits": [{"id": d, "score": 1 / r} for d, r in ranks.items()]} for q, ranks in run.items()]


def _ids(run):
    return [{"query_id": query, "doc_ids": list(ranks)} for query, ranks in run.items()]


def _parallel(run):
    return [{"q_id": q, "ids": list(ranks), "distances": [r / 2 for r in ranks.values()]} for q, ranks in run.items()]


def _scores(run):
    return {query: {doc: 1 / rank for doc, rank in ranks.items()} for query, ranks in run.items()}


def _faiss(run):
    width = max(map(len, run.values()))
    ids = np.array([[*ranks, *["-1"] * (width - len(ranks))] for ranks in run.values()])
    return npz(query_ids=np.array(list(run)), I=ids, D=np.where(ids == "-1", np.inf, np.arange(width)))


BINARY = {
    "flat.parquet": lambda run: parquet(flat(run), row_group_size=7, write_page_checksum=True),
    "nested.parquet": lambda run: parquet(_nested(run)),
    "ids.parquet": lambda run: parquet(_ids(run)),
    "parallel.parquet": lambda run: parquet(_parallel(run)),
    "faiss.npz": _faiss,
    "flat.feather": lambda run: feather(flat(run)),
    "nested.orc": lambda run: orc(_nested(run)),
}
TEXT = {
    "flat.jsonl": lambda run: jsonl(flat(run)),
    "nested.jsonl": lambda run: jsonl(_nested(run)),
    "ids.ndjson": lambda run: jsonl(_ids(run)),
    "parallel.jsonl": lambda run: jsonl(_parallel(run)),
    "from-spark.json": lambda run: jsonl(flat(run)),
    "response.jsonl": lambda run: jsonl(
        {"qid": row["qid"], "hits": {"total": {"value": 9}, "hits": row["hits"]}} for row in _nested(run)
    ),
    "records.json": lambda run: json.dumps(flat(run), indent=1).encode(),
    "beir.json": lambda run: json.dumps(_scores(run)).encode(),
    "ranx.json": lambda run: json.dumps(_scores(run), indent=2).encode(),
    "ids.json": lambda run: json.dumps({query: list(ranks) for query, ranks in run.items()}).encode(),
    "mteb.json": lambda run: json.dumps({"mteb_model_meta": {"a": "b"}, "default": {"test": _scores(run)}}).encode(),
    "ranks.csv": lambda run: delimited([("Rank", "PID", "QID"), *((r - 1, d, q) for q, d, r, _ in hits(run))]),
    "scores.tsv": lambda run: delimited(
        [("query-id", "corpus-id", "similarity"), *((q, d, s) for q, d, _, s in hits(run))], "\t"
    ),
    "msmarco.tsv": lambda run: delimited([hit[:3] for hit in hits(run)], "\t"),
    "colbert.tsv": lambda run: delimited(hits(run), "\t"),
    "run": lambda run: "".join(f"{q} Q0 {d} {r} {s} tag\n" for q, d, r, s in hits(run)).encode(),
}


def compressed(write, codec):
    return lambda run: pa.compress(write(run), codec, asbytes=True)


ALL = {
    **BINARY,
    **TEXT,
    **{f"{name}.gz": compressed(write, "gzip") for name, write in TEXT.items()},
    **{f"{name}.zst": compressed(write, "zstd") for name, write in TEXT.items()},
}

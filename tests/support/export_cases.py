"""More cases like those in `cases`: exports of vector databases and data tools, and dumps with misleading names."""

import gzip
import json
import pickle
from datetime import datetime

import numpy as np
import pyarrow as pa

from tests.support.cases import BOTH, RANKS, SCORES, XY, XYZ, Case, one, table
from tests.support.formats import jsonl, npy, npz, parquet


def hits(name, values, key="id"):
    """Return hits for the documents x, y and z, whose field `name` has these values."""
    return [{key: doc, name: value} for doc, value in zip("xyz", values, strict=False)]


def line(**fields):
    """Return one JSON line for the query `q`, with these fields."""
    return jsonl([{"qid": "q", **fields}])


def arrow_file(**columns):
    """Return the bytes of an Arrow IPC file with these columns."""
    output, rows = pa.BufferOutputStream(), pa.table(columns)
    with pa.ipc.new_file(output, rows.schema) as writer:
        writer.write_table(rows)
    return output.getvalue().to_pybytes()


FALLING = line(hits=hits("distance", [0.9, 0.5, 0.1]))
UNSORTED = line(hits=[{"id": doc, "score": score} for doc, score in zip("yxzw", [0.5, 0.9, 0.1, 0.3], strict=True)])
TWO_METHODS = "qid,method,doc_id,score\nq,dense,x,.9\nq,dense,y,.8\nq,sparse,z,17\nq,sparse,x,12\n"
SERIAL = "id,query_id,product,score\n" + "".join(f"{n},q{n // 4},p{n * 7 % 5},{1 / (n + 1)}\n" for n in range(8))
POINTS = line(
    points=[{"id": 77, "score": 0.9, "payload": {"sku": "x"}}, {"id": 12, "score": 0.8, "payload": {"sku": "y"}}]
)
SCORE_MAP = pa.array([[("y", 0.5), ("x", 0.9)]], pa.map_(pa.string(), pa.float64()))

ACCEPTED = {
    "declared-against-its-name": one("a.jsonl", FALLING, XYZ, settings={"scores": "similarity"}),
    "declared-position": one("a.jsonl", UNSORTED, {"q": {"y": 1, "x": 2, "z": 3, "w": 4}}, settings={"order": "rank"}),
    "ranks-after-a-reranker": one("a.csv", BOTH + "q,x,1,.5\nq,y,2,.9\nq,z,3,.1\n", XYZ),
    "declared-first-rank": one("a.csv", RANKS + "q,x,1\n", {"q": {"x": 2}}, settings={"first_rank": 0}),
    "headerless-scores": one("a.tsv", "q\ty\t0.5\nq\tx\t0.9\nq\tz\t0.1\n", XYZ),
    "headerless-score-then-rank": one("a.csv", "q,x,0.9,1\nq,y,0.5,2\n", XY),
    "columns-by-position": one(
        "a.tsv", "x\tq\t9\ny\tq\t8\n", XY, settings={"columns": {"query_id": 2, "doc_id": 1, "score": 3}}
    ),
    "where": one("a.csv", TWO_METHODS, XY, settings={"where": {"method": "dense"}}, dropped={"where": 2}),
    "where-on-partitions": Case(
        {"model=a/1.csv": SCORES + "q,x,2\nq,y,1\n", "model=b/1.csv": SCORES + "q,z,3\n"}, XY, {"where": {"model": "a"}}
    ),
    "a-documents-own-column": one("a.csv", "qid,id,lang,score\nq,x,en,3\nq,y,de,2\nq,z,en,1\n", XYZ),
    "query-partitions-of-csv": one("query_id=q/part-0.csv", "doc_id,rank\nx,1\ny,2\n", XY),
    "whole-floats": one(
        "a.csv", RANKS + "q,7.0,1\nq,80.0,2\n", {"q": {"7": 1, "80": 2}}, settings={"float_ids": "whole"}
    ),
    "versions-as-ids": one("a.csv", RANKS + "q,1.0,1\nq,1.1,2\n", {"q": {"1.0": 1, "1.1": 2}}),
    "unsigned-padding": one("a.csv", RANKS + "q,5,1\nq,4294967295,2\n", {"q": {"5": 1}}, dropped={"filler": 1}),
    "search-response": one("a.jsonl", line(hits={"total": 2, "hits": hits("_score", [2.5, 1.5], "_id")}), XY),
    "a-documents-own-rank": one(
        "a.jsonl", line(hits=[{"_id": "x", "_source": {"rank": 9}}, {"_id": "y", "_source": {"rank": 1}}]), XY
    ),
    "a-documents-own-question": one(
        "a.jsonl", jsonl([{"query": "q", "hits": [{"id": doc, "payload": {"question_id": doc}} for doc in "xy"]}]), XY
    ),
    "a-query-a-line": one(
        "a.jsonl", '{"q1": {"y": 0.5, "x": 0.9}}\n{"q2": {"x": 1}}\n', {"q1": XY["q"], "q2": {"x": 1}}
    ),
    "where-on-timestamps": one(
        "a.parquet",
        table(doc_id=["x"], rank=[1], night=[datetime(2026, 1, 2)]),
        {"q": {"x": 1}},
        settings={"where": {"night": "2026-01-02"}},
    ),
    "arrays-with-plain-query-ids": Case(
        {"run_I.npy": npy(np.array([[5]])), "query_ids.npy": npy(np.array(["q"]))}, {"q": {"5": 1}}
    ),
    "dotted-path": one("a.jsonl", POINTS, XY, settings={"columns": {"doc_id": "points.payload.sku"}}),
    "structs-in-parquet": one(
        "a.parquet", parquet([{"query": {"id": "q"}, "doc": {"id": doc}, "rank": n} for n, doc in enumerate("xy")]), XY
    ),
    "map-in-parquet": one("a.parquet", parquet({"qid": ["q"], "scores": SCORE_MAP}), XY),
    "string-views": one("a.arrow", arrow_file(qid=["q", "q"], id=pa.array("xy", pa.string_view()), rank=[1, 2]), XY),
    "map-in-a-line": one("a.jsonl", line(results={"y": 0.5, "x": 0.9}), XY),
    "wrapping-key": one("a.json", json.dumps({"k": 2, "results": [{"qid": "q", "ids": ["x", "y"]}]}), XY),
    "answers-beside-the-hits": one("a.jsonl", line(gold_ids=["z"], retrieved_ids=["x", "y"]), XY),
    "table-by-column": one("a.json", '{"qid": {"0": 1}, "docid": {"0": 2}, "score": {"0": 0.5}}', {"1": {"2": 1}}),
    "table-by-row": one("a.json", '{"0": {"qid": 1, "docid": 2, "score": 0.5}}', {"1": {"2": 1}}),
    "pair-of-arrays": Case(
        {"run_I.npy": npy(np.array([[5, 6]])), "run_D.npy": npy(np.array([[0.9, 0.1]]))}, {"0": {"5": 1, "6": 2}}
    ),
}

REFUSED = {
    "distance-that-falls": one("a.jsonl", FALLING, ["order: score", "scores: similarity"]),
    "flat-distance-that-falls": one("a.csv", "qid,id,distance\nq,x,.9\nq,y,.5\nq,z,.1\n", ["scores: similarity"]),
    "position-in-no-order": one("a.jsonl", UNSORTED, ["order: score", "order: rank"]),
    "ranks-against-the-declared": one(
        "a.csv",
        BOTH + "q,x,1,1\nq,y,2,2\nq,z,3,3\n",
        ["order: score", "order: rank"],
        settings={"scores": "similarity"},
    ),
    "position-in-a-document": one("a.csv", "qid,id,position,score\nq,x,40,.9\nq,y,7,.8\nq,z,12,.7\n", ["position"]),
    "serial-number": one("a.csv", SERIAL, ["'id' counts the rows", "columns"]),
    "two-lists-of-hits": one("a.jsonl", line(hits=["x", "y"], reranked=["y", "x"]), ["'hits' and 'reranked'"]),
    "headerless-whole-scores": one("a.tsv", "q\tx\t90\nq\ty\t50\nq\tz\t10\n", ["score: 3", "rank: 3"]),
    "headerless-rank-first": one(
        "a.tsv", "".join(f"q{n // 3}\t{n % 3 + 1}\t{n * 7 % 5}\n" for n in range(9)), ["counts each query's hits"]
    ),
    "two-methods": one("a.csv", TWO_METHODS, ["where: {method: dense}", "where: {method: sparse}"]),
    "two-partitions": Case(
        {"model=a/1.csv": SCORES + "q,x,2\n", "model=b/1.csv": SCORES + "q,z,3\n"}, ["where: {model: a}"]
    ),
    "two-unnamed-rankings": one("a.csv", "qid,arm,id,rank\nq,A,x,1\nq,A,y,2\nq,B,z,1\nq,B,w,2\n", ["where: {arm: A}"]),
    "two-tags": one("a.trec", "q Q0 x 0 9 e5\nq Q0 y 0 8 e5\nq Q0 x 0 7 bm25\nq Q0 z 0 6 bm25\n", ["where: {tag: e5}"]),
    "where-without-its-column": one("a.csv", RANKS + "q,x,1\n", ["'model'"], settings={"where": {"model": "a"}}),
    "ids-from-pandas": one("a.csv", RANKS + "q,7.0,1\nq,80.0,2\n", ["float_ids: whole"]),
    "ids-from-a-spreadsheet": one("a.csv", RANKS + "q,7,1\nq,1.23457E+17,2\n", ["1.23457E+17", "lost digits"]),
    "inexact-floats": one(
        "a.parquet", table(doc_id=[2.0**60], rank=[1]), ["not exact"], settings={"float_ids": "whole"}
    ),
    "score-at-the-limit": one("a.csv", SCORES + "q,x,2\nq,y,1\nq,0,-3.4028235e38\n", ["line 4", "padding"]),
    "database-null": one("a.tsv", "q\tx\t1\nq\ty\t2\nq\t\\N\t3\n", ["line 3", "null"]),
    "hit-in-a-tag": one("a.trec", "q Q0 x 1 9 tq Q0 y 2 8 t\n", ["two hits"]),
    "ranks-before-and-after": one("a.csv", "qid,id,rank,new_rank\nq,x,2,1\nq,y,1,2\n", ["'rank' and 'new_rank'"]),
    "places-and-their-map": one("a.npz", npz(I=[[0]], docid_map=["x"]), ["'docid_map'", "ids[I]"]),
    "lists-in-a-cell": one("a.csv", SCORES + "q,\"['x', 'y']\",1\n", ["lists as text"]),
    "where-without-rows": one("a.csv", TWO_METHODS, ["selects none"], settings={"where": {"method": "Dense"}}),
    "hudi": Case({".hoodie/hoodie.properties": "", "1.csv": RANKS + "q,x,1\n"}, ["Hudi"]),
    "iceberg": Case({"metadata/v1.metadata.json": "{}", "data/1.csv": RANKS + "q,x,1\n"}, ["Iceberg"]),
    "avro": one("a.avro", b"Obj\x01\x04\x14avro.codec", ["Avro", "not read"]),
    "pickle": one("a.pkl.gz", gzip.compress(pickle.dumps(XY)), ["pickle", "not read"]),
    "deep-json": one("a.json", "[" * 100_000 + "]" * 100_000, ["a.json", "nested"]),
    "deep-line": one("a.jsonl", line(ids=["x"]) + b'{"a":' * 100_000 + b"1" + b"}" * 100_000 + b"\n", ["line 2"]),
}

"""Small dumps, one for each way in which a dump could be misread.

`ACCEPTED` holds the dumps that must be read, and `REFUSED` holds those that must raise an error.
"""

import gzip
import uuid
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tests.support.formats import jsonl, npz, parquet

RANKS, SCORES, BOTH = "query_id,doc_id,rank\n", "query_id,doc_id,score\n", "query_id,doc_id,rank,score\n"
XYZ = {"q": {"x": 1, "y": 2, "z": 3}}
XY = {"q": {"x": 1, "y": 2}}
LONG_RUN = "".join(f"q{n // 50} Q0 d{n} {n % 50 + 1} {1 / (n + 1)} t\n" for n in range(5000)).encode()


@dataclass
class Case:
    """A dump and the expected outcome of reading it.

    Attributes:
        files: The content of each file, by its path in the dump.
        expect: The lists as `{query: {doc: rank}}`, or the phrases that the error message must contain.
        settings: The read options.
        dropped: The expected number of dropped rows, by the reason for dropping them.
    """

    files: dict
    expect: dict | list
    settings: dict = field(default_factory=dict)
    dropped: dict = field(default_factory=dict)


def one(name, content, expect, **more):
    """Return a case whose dump is a single file."""
    return Case({name: content}, expect, **more)


def table(**columns):
    """Return the bytes of a Parquet file that has these columns for the one query `q`."""
    return parquet({"query_id": ["q"] * len(columns["doc_id"]), **columns})


ACCEPTED = {
    "ranks-from-zero": one("a.trec", "q Q0 x 0 9 t\nq Q0 y 1 8 t\n", XY),
    "zero-in-one-shard-only": Case(
        {"1.csv": RANKS + "p,x,0\n", "2.csv": RANKS + "q,y,1\n"}, {"p": {"x": 1}, "q": {"y": 2}}
    ),
    "gaps-and-ties": one("a.csv", BOTH + "q,y,1,.5\nq,x,1,.5\nq,z,7,.1\n", {"q": {"x": 1, "y": 1, "z": 7}}),
    "very-high-rank": one("a.csv", RANKS + "q,x,1\nq,y,2000000000\n", {"q": {"x": 1, "y": 2_000_000_000}}),
    "very-high-ranks-out-of-order": one(
        "a.csv",
        RANKS + "p,y,2000000000\np,x,1\nq,y,1000000000\nq,x,2\n",
        {"p": {"x": 1, "y": 2_000_000_000}, "q": {"x": 2, "y": 1_000_000_000}},
    ),
    "rank-column-unused": one("a.trec", "q Q0 y 0 8 t\nq Q0 x 0 9 t\nq Q0 z 0 7 t\n", XYZ),
    "unused-ranks-and-a-missing-score": one(
        "a.csv", BOTH + "q,y,0,1\nq,w,0,\nq,x,0,2\n", XY, settings={"max_bad_rows": 1}, dropped={"bad_row": 1}
    ),
    "ranks-beat-scores": one("a.csv", BOTH + "q,x,1,0.1\nq,y,2,0.2\nq,z,3,0.3\n", XYZ),
    "unneeded-score-is-nan": one("a.csv", BOTH + "q,x,1,NaN\nq,y,2,\nq,z,3,inf\n", XYZ),
    "distance-column": one("a.csv", "qid,docid,distance\nq,z,7\nq,x,-1\nq,y,0\n", XYZ),
    "declared-distances": one("a.csv", SCORES + "q,x,1\nq,y,2\nq,z,3\n", XYZ, settings={"scores": "distance"}),
    "declared-similarities": one("a.csv", SCORES + "q,z,1\nq,y,2\nq,x,3\n", XYZ, settings={"scores": "similarity"}),
    "two-rising-hits": one("a.csv", SCORES + "q,y,1\nq,x,2\n", XY),
    "equal-scores-by-id": one("a.csv", SCORES + "q,z,0\nq,y,-0.0\nq,x,0\n", XYZ),
    "scores-a-bit-apart": one("a.csv", SCORES + "q,a,1\nq,b,1.0000000000000002\n", {"q": {"b": 1, "a": 2}}),
    "sharded-index": Case({"1.csv": SCORES + "q,x,9\nq,z,1\n", "2.jsonl": '{"qid":"q","id":"y","score":5}'}, XYZ),
    "order-score": Case(
        {"1.trec": "q Q0 x 1 9 t\nq Q0 z 2 1 t\n", "2.trec": "q Q0 y 1 5 t\n"}, XYZ, settings={"order": "score"}
    ),
    "repeated-by-rank": one(
        "a.csv", RANKS + "q,x,2\nq,x,1\nq,y,3\n", {"q": {"x": 1, "y": 3}}, dropped={"duplicate": 1}
    ),
    "repeated-by-score": one("a.csv", SCORES + "q,x,9\nq,x,8\nq,y,7\n", XY, dropped={"duplicate": 1}),
    "copied-shard": Case(dict.fromkeys(["1.csv", "2.csv"], RANKS + "q,x,1\nq,y,2\n"), XY, dropped={"duplicate": 2}),
    "faiss-padding": one(
        "a.npz", npz(I=[[5, 6, -1]], D=[[1, 2, np.inf]]), {"0": {"5": 1, "6": 2}}, dropped={"filler": 1}
    ),
    "faiss-by-column": one(
        "a.npz", npz(I=np.asfortranarray([[1, 2], [3, 4]])), {"0": {"1": 1, "2": 2}, "1": {"3": 1, "4": 2}}
    ),
    "filler-without-score": one("a.csv", SCORES + "q,x,2\nq,y,1\nq,-1,-inf\n", XY, dropped={"filler": 1}),
    "filler-cleared": one("a.csv", RANKS + "q,-1,1\n", {"q": {"-1": 1}}, settings={"filler": None}),
    "other-filler": one(
        "a.csv", RANKS + "q,-1,1\nq,PAD,2\n", {"q": {"-1": 1}}, settings={"filler": "PAD"}, dropped={"filler": 1}
    ),
    "ids-stay-text": one(
        "a.csv",
        RANKS + "q,042,1\nq,NA,2\nq,null,3\nq,4e2,4\nq,文档,5\n",
        {"q": {"042": 1, "NA": 2, "null": 3, "4e2": 4, "文档": 5}},
    ),
    "ids-like-dates": one(
        "a.jsonl", jsonl([{"qid": "2020-01-01", "id": "2020-01-02", "rank": 1}]), {"2020-01-01": {"2020-01-02": 1}}
    ),
    "ids-past-64-bits": one(
        "a.jsonl",
        jsonl({"qid": 7, "id": doc, "rank": rank} for rank, doc in enumerate([2**53 + 1, 2**70 + 1, "x"], 1)),
        {"7": {str(2**53 + 1): 1, str(2**70 + 1): 2, "x": 3}},
    ),
    "uuid-ids": one(
        "a.parquet",
        table(doc_id=pa.array([uuid.UUID(int=1).bytes], pa.uuid()), rank=[1]),
        {"q": {str(uuid.UUID(int=1)): 1}},
    ),
    "folder-as-spark-leaves-it": Case(
        {
            "x=1/part-0.parquet": table(doc_id=pa.array([1], pa.int32()), rank=[1.0]),
            "x=2/part-0.snappy.parquet": table(
                doc_id=pa.array([" 2 "], pa.large_string()), rank=pa.array([2], pa.int8())
            ),
            "x=2/part-1.parquet": table(doc_id=[], rank=[]),
            "x=2/.part-0.parquet.crc": b"\0crc",
            "part-2.csv": RANKS,
            "part-3": "",
            "part-4.trec.gz": gzip.compress(b""),
            "part-5.jsonl": '{"qid": "p", "hits": []}\n',
            "part-5.jsonl.md5": "abc",
            "_committed_1": "{}",
        },
        {"q": {"1": 1, "2": 2}},
    ),
    "spreadsheet": one(
        "a.CSV", "\ufeffHits\r\n\r\n;Query_ID; Doc_ID ;Score\r\n0;q; y ;0,5\r\n;;;\r\n1;q;x;0,75\r\n", XY
    ),
    "old-mac-line-ends": one("a.csv", (RANKS + "q,x,1\nq,y,2").replace("\n", "\r"), XY),
    "quotes": one(
        "a.csv", 'qid,id,text,rank\nq, "a,""b""","two\nlines",1\nq,5" disk,,2\n', {"q": {'a,"b"': 1, '5" disk': 2}}
    ),
    "query-text-beside-id": one(
        "a.csv", "query,query_id,document,doc_id,rank\nwhy?,q,because,x,1\nwhy?,q,so,y,2\n", XY
    ),
    "named-columns": one(
        "a.csv", "qid,docid,docno,r\nq,1,x,1\nq,2,y,2\n", XY, settings={"columns": {"doc_id": "docno", "rank": "r"}}
    ),
    "trec-as-saved": one(
        "a.txt",
        '\ufeff# a run\r\nq Q0 a,b 1 3 t \r\n\r\n q\t0  "c 2 2 t extra\r\n#q Q0 #d 1 1 t',
        {"q": {"a,b": 1, '"c': 2}, "#q": {"#d": 1}},
    ),
    "tab-after-each-row": one("a.tsv", "q\tx\t1\t\nq\ty\t2\t\n", XY),
    "three-numbered-columns": one("a.tsv", "0\t1\t2\nq\tx\t1\nq\ty\t2\n", XY),
    "index-without-header": one(
        "a.tsv", "0\t7\t11\t1\n1\t7\t12\t2\n2\t8\t13\t1\n", {"7": {"11": 1, "12": 2}, "8": {"13": 1}}
    ),
    "queries-counting-up": one(
        "a.tsv", "0\t7\t1\t.5\n1\t7\t1\t.5\n2\t8\t1\t.5\n", {"0": {"7": 1}, "1": {"7": 1}, "2": {"8": 1}}
    ),
    "stray-quotes-in-text": one("a.tsv", 'qid\tid\trank\ttext\nq\tx\t1\t"Hi\nq\ty\t2\t5"\nq\tz\t3\t"Bye\n', XYZ),
    "stray-quotes-in-csv": one("a.csv", 'qid,id,rank,text\nq,x,1,"Hi\nq,y,2,so\nq,z,3,5" disk\n', XYZ),
    "quotes-in-ids": one("a.tsv", 'q\t"Al"_Y\t1\nq\t"Heroes\t2\n', {"q": {'"Al"_Y': 1, '"Heroes': 2}}),
    "lists-beside-the-hits": one(
        "a.jsonl",
        jsonl([{"id": "q", "query": "why?", "results": ["x", "y"], "documents": ["a", "b"], "label": [0, 1]}]),
        XY,
    ),
    "lists-inside-a-hit": one(
        "a.jsonl", jsonl([{"qid": "q", "id": "x", "score": 1, "authors": [{"id": "a"}], "docs": []}]), {"q": {"x": 1}}
    ),
    "pairs": one("a.jsonl", jsonl([{"qid": "q", "hits": [["x", 0.9], ["y", 0.5]]}]), XY),
    "shard-of-nulls": Case(
        {"1.jsonl": '{"qid": "p", "hits": null}', "2.jsonl": '{"qid": "q", "hits": ["x", "y"]}'}, XY
    ),
    "partitioned-by-query": one("qid=a%2Fb/part-0.parquet", parquet({"id": ["x"], "rank": [1]}), {"a/b": {"x": 1}}),
    "unsigned-padding-and-vectors": one(
        "a.npz",
        npz(I=np.array([[5, 2**64 - 1]], np.uint64), queries=np.ones((1, 4))),
        {"0": {"5": 1}},
        dropped={"filler": 1},
    ),
    "numbered-header": one("a.tsv", "0\t1\t2\t3\nq\tx\t1\t.9\nq\ty\t2\t.8\n", XY),
    "position-is-rank": one(
        "a.jsonl", jsonl([{"id": "q", "hits": [{"id": "x", "score": 1}, {"id": "y", "score": 2}]}]), XY
    ),
    "repeated-json-key": one("a.json", '{"q": {"x": 9, "y": 5, "x": 1}, "q": {"z": 0}}', XYZ, dropped={"duplicate": 1}),
    "bad-rows-set-aside": one(
        "a.csv",
        RANKS + "q,,0\nq,x,1\nq,y\nq,z,two\n",
        {"q": {"x": 2}},
        settings={"max_bad_rows": 3},
        dropped={"bad_row": 3},
    ),
}

REFUSED = {
    "shards-each-from-one": Case(
        {"1.csv": RANKS + "q,w,1\nq,x,2\n", "2.csv": RANKS + "q,y,1\nq,z,2\n"}, ["1.csv", "2.csv", "two dumps"]
    ),
    "scored-shards-each-from-one": Case(
        {"1.csv": BOTH + "q,w,1,9\nq,x,2,7\n", "2.csv": BOTH + "q,y,1,8\n"}, ["1.csv", "2.csv", "order: score"]
    ),
    "two-dumps-in-one": one(
        "a.trec", "q Q0 x 1 9 t\nq Q0 y 2 8 t\nq Q0 y 1 7 t\n", ["a.trec", "two dumps", "Keep one"]
    ),
    "two-lists-for-a-query": one(
        "a.jsonl", jsonl([{"qid": "q", "ids": ["x", "y"]}, {"qid": "q", "ids": ["y", "x"]}]), ["two dumps"]
    ),
    "header-among-hits": one("a.csv", RANKS + "q,x,1\n" + RANKS + "q,y,1\n", ["line 3", "two dumps"]),
    "rising-scores": one(
        "a.csv", SCORES + "q,x,1\nq,y,2\nq,z,3\n", ["a.csv", "scores: distance", "scores: similarity"]
    ),
    "rising-and-interleaved": one("a.csv", SCORES + "q,x,1\np,x,0\nq,y,2\np,y,1\nq,z,3\n", ["scores: distance"]),
    "rising-with-unused-ranks": one("a.trec", "q Q0 x 0 1 t\nq Q0 y 0 2 t\nq Q0 z 0 3 t\n", ["scores: distance"]),
    "distances-in-one-shard": Case(
        {"1.csv": SCORES + "q,x,1\n", "2.csv": "qid,id,distance\nq,y,1\n"}, ["1.csv", "2.csv"]
    ),
    "ranks-in-one-shard": Case(
        {"1.csv": BOTH + "q,x,1,2\n", "2.csv": SCORES + "q,y,1\n"}, ["1.csv", "2.csv", "order: score"]
    ),
    "nan-score": one("a.csv", SCORES + "q,x,1\n\nq,y,NaN\n", ["a.csv, line 4", "max_bad_rows"]),
    "nan-score-with-unused-ranks": one("a.csv", BOTH + "q,x,0,2\nq,y,0,1\nq,z,0,nan\n", ["line 4"]),
    "nan-in-json": one("a.json", '{"q": {"x": NaN}}', ["a.json", "query 'q'"]),
    "line-after-quoted-break": one("a.csv", 'qid,id,text,rank\nq,x,"a\nb",1\nq,,c,2\n', ["line 4", "empty"]),
    "null-id": one("a.parquet", table(doc_id=["x", None], rank=[1, 2]), ["a.parquet, row 2", "empty"]),
    "null-query": one(
        "a.parquet", parquet({"qid": ["q", None], "id": ["x", "y"], "rank": [1, 2]}), ["row 2", "qid is empty"]
    ),
    "fractional-rank": one("a.csv", RANKS + "q,x,1.5\n", ["line 2", "whole number"]),
    "negative-rank": one("a.csv", RANKS + "q,x,-1\n", ["line 2", "whole number"]),
    "too-many-bad-rows": one("a.csv", RANKS + "q,,1\nq,,2\n", ["line 2", "than the 1"], settings={"max_bad_rows": 1}),
    "float-ids": one("a.parquet", table(doc_id=[1.0], rank=[1]), ["a.parquet", "doc_id", "floating-point"]),
    "float-ids-in-json": one("a.jsonl", '{"qid":1,"id":1,"rank":1}\n{"qid":1,"id":2.0,"rank":2}\n', ["floating-point"]),
    "two-id-columns": one(
        "a.csv", "qid,docid,docno,rank\nq,1,x,1\n", ["'docid' and 'docno'", "with `columns: {doc_id: docno}`"]
    ),
    "unknown-columns": one("a.csv", "topic_no,thing,place\nq,x,1\n", ["topic_no", "columns"]),
    "no-order": one("a.csv", "qid,docid\nq,x\n", ["no order"]),
    "uneven-lists": one(
        "a.jsonl", jsonl([{"qid": "q", "ids": ["x", "y"], "scores": [1]}]), ["line 1", "differ in length"]
    ),
    "line-without-hits": one(
        "a.jsonl", jsonl([{"qid": "q", "ids": ["x"]}, {"qid": "p", "error": "timeout"}]), ["line 2"]
    ),
    "id-with-a-space": one("a.trec", "q Q0 x 1 9 t\nq Q0 doc 7 2 8 t\n", ["line 2", "7 fields"]),
    "qrels": one("a.txt", "1 0 184 2\n1 0 29 1\n1 0 31 0\n", ["judgements"]),
    "arrays-without-query-ids": Case({"1.npz": npz(I=[[1, 2]]), "2.npz": npz(I=[[3, 4]])}, ["query_ids"]),
    "positions-and-their-ids": one("a.npz", npz(I=[[0]], doc_ids=["x"]), ["doc_id", "columns"]),
    "pickled-array": one("a.npz", npz(I=[[1]], query_ids=np.array(["q"], object)), ["pickled"]),
    "two-mteb-splits": one(
        "a.json", '{"default": {"dev": {"q": {"x": 1}}, "test": {"q": {"x": 1}}}}', ["'dev', 'test'"]
    ),
    "cut-gzip": one("a.trec.gz", gzip.compress(LONG_RUN)[:-2000], ["a.trec.gz", "cut off"]),
    "cut-zstd": one("a.trec.zst", pa.compress(LONG_RUN, "zstd", asbytes=True)[:-9], ["a.trec.zst", "cut off"]),
    "cut-parquet": one("a.parquet", table(doc_id=["x"], rank=[1])[:-20], ["a.parquet", "cut off"]),
    "zero-byte-parquet": one("a.parquet", b"", ["a.parquet", "cut off"]),
    "cut-trec": one("a.trec", "q Q0 x 1 9 t\nq Q0 y 2 8", ["line 2", "cut off"], settings={"max_bad_rows": 9}),
    "cut-jsonl": one(
        "a.jsonl", '{"qid":1,"id":1,"rank":1}\n{"qid":1,"id"', ["line 2", "cut off"], settings={"max_bad_rows": 9}
    ),
    "cut-json": one("a.json", '{"q": {"x": 1}, "p": {"y', ["a.json", "cut off"]),
    "open-quote": one("a.csv", 'qid,id,rank,text\nq,x,1,"a\nq,y,2,b\n', ["line 2", "quote"]),
    "utf-16": one("a.csv", (RANKS + "q,x,1\n").encode("utf-16"), ["a.csv", "UTF-8"]),
    "still-being-written": Case({"1.csv": RANKS + "q,x,1\n", "_temporary/0/2.csv": RANKS}, ["still being written"]),
    "broken-delta-log": Case({"1.parquet": table(doc_id=["x"], rank=[1]), "_delta_log/0.json": "{}"}, ["Delta table"]),
    "long-id": one("a.csv", RANKS + f"q,{'x' * 5000},1\n", ["limit of 4,096"]),
}

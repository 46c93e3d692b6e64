import csv
import io
import json
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pyarrow.parquet as pq
import pytest

from nightfuse.cli.dump_arguments import parse_paths
from tests.support import formats, oracle
from tests.support.project import write_files

RUNS = {name: oracle.random_run(name) for name in "ab"}


@pytest.fixture(autouse=True)
def dumps(tmp_path):
    write_files(tmp_path, {"a.trec": formats.ALL["run"](RUNS["a"]), "b.v2.csv": formats.ALL["ranks.csv"](RUNS["b"])})


def ranking(said):
    assert said.code == 0, said.err
    return oracle.ranking_of(map(json.loads, said.out.splitlines()))


def test_takes_weights_k_top_k_and_depths(nightfuse):
    flags = ["--weight", "x=0.3", "--k", 1, "--top-k", 5, "--depth", 9, "--depth", "b=4", "--format", "jsonl"]
    said = nightfuse("fuse", "x=a.trec", "b.v2.csv", *flags)
    assert ranking(said) == oracle.rrf(RUNS, {"a": 0.3}, 1, 5, {"a": 9, "b": 4})
    assert "b: 240 rows read = 240 kept + 0 dropped" in said.err


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        ("dumps/e5/2026-01-31 dumps/bm25/2026-01-31/", "e5 bm25"),
        ("a/20260131.csv.gz b/night=2026-01-31/*.csv s3://bucket/c/2026/01/31 d/year=2026/month=01/day=31", "a b c d"),
        ("e5/2026-01-30 e5/2026-01-31", "e5/2026-01-30 e5/2026-01-31"),
        ("2026-01-31.trec runs/12345678.trec 2026-01-31/e5.csv", "2026-01-31 12345678 e5"),
    ],
)
def test_a_model_is_not_named_after_its_night(paths, names):
    assert list(parse_paths(paths.split())) == names.split()


def test_files_of_one_name_are_two_models(nightfuse, tmp_path):
    write_files(tmp_path, {f"{name}/run.trec": formats.ALL["run"](run) for name, run in RUNS.items()})
    said = nightfuse("fuse", "a/run.trec", "b/run.trec", "--weight", "b/run.trec=2", "--format", "jsonl")
    assert ranking(said) == oracle.rrf(RUNS, {"b": 2})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--weight", "c=1"], "unknown model 'c'"),
        (["--weight", "a=much"], "a: weight"),
        (["--weight", "a"], "NAME=VALUE"),
        (["--top-k", "0"], "top_k"),
        (["--set", "a.ordr=score"], "Did you mean 'order'"),
        (["nowhere.csv"], "no dump at"),
        (["./a.trec"], "twice"),
        (["-o", "a.trec"], "would overwrite"),
        (["-o", "out.xlsx"], "--format"),
    ],
)
def test_wrong_arguments_are_refused(arguments, words, nightfuse):
    said = nightfuse("fuse", "a.trec", "b.v2.csv", *arguments)
    assert (said.code, said.out) == (1, "")
    assert words in said.err


def test_a_refusal_offers_arguments_that_work(nightfuse, tmp_path):
    write_files(tmp_path, {"c.csv": "qid,docid,docno,score\nq,1,x,1\nq,2,y,2\nq,3,z,3\n"})
    assert "--set c.columns.doc_id=docid" in nightfuse("fuse", "c.csv").err
    chosen = ["fuse", "c.csv", "--format", "jsonl", "--set", "c.columns.doc_id=docno"]
    assert "--scores c=distance" in nightfuse(*chosen).err
    assert [doc for doc, _ in ranking(nightfuse(*chosen, "--scores", "c=distance"))["q"]] == ["x", "y", "z"]


def test_bad_rows_are_kept_where_a_person_can_read_them(nightfuse, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    write_files(tmp_path, {"c.csv": "qid,id,rank\nq,x,1\nq,y,two\n"})
    said = nightfuse("fuse", "c.csv", "--set", "max_bad_rows=1")
    (kept,) = tmp_path.glob("nightfuse-bad-rows-*")
    assert str(kept) in said.err
    assert json.loads(kept.read_text()).items() >= {"place": "line 3", "text": "q, y, two"}.items()


def test_trec_scores_fall_strictly_even_in_single_precision(nightfuse):
    rows = [line.split() for line in nightfuse("fuse", "a.trec", "b.v2.csv").out.splitlines()]
    for query, hits in oracle.rrf(RUNS).items():
        own = [row for row in rows if row[0] == query]
        assert [(row[2], float(row[4])) for row in own] == [
            (doc, pytest.approx(score, rel=1e-6)) for doc, score in hits
        ]
        assert all(np.float32(a[4]) > np.float32(b[4]) for a, b in pairwise(own))


def test_ids_come_back_unchanged_or_are_refused(nightfuse, tmp_path):
    docs = ["042", 'a "b", c', "-5", "文\\档", "a\tb"]
    write_files(tmp_path, {"c.jsonl": formats.jsonl([{"qid": "q", "ids": docs}]), "out.trec": "as it was"})
    assert [doc for doc, _ in ranking(nightfuse("fuse", "c.jsonl", "--format", "jsonl"))["q"]] == docs
    assert [
        row["doc_id"] for row in csv.DictReader(io.StringIO(nightfuse("fuse", "c.jsonl", "--format", "csv").out))
    ] == docs
    assert nightfuse("fuse", "c.jsonl", "-o", "out.parquet").code == 0
    assert pq.read_table(tmp_path / "out.parquet")["doc_id"].to_pylist() == docs
    assert "has a space" in nightfuse("fuse", "c.jsonl", "-o", "out.trec").err
    assert (tmp_path / "out.trec").read_text() == "as it was"
    for formula in ("=1+1", "+1", "-a", "@x"):
        write_files(tmp_path, {"c.jsonl": formats.jsonl([{"qid": "q", "ids": ["x", formula]}])})
        said = nightfuse("fuse", "c.jsonl", "--format", "csv")
        assert (said.code, said.out) == (1, "")
        assert "formula" in said.err and "jsonl or parquet" in said.err


def test_check_says_how_each_dump_was_understood(nightfuse, tmp_path):
    write_files(tmp_path, {"c.csv": "qid,id,distance\nq0,\x1b[2J,1\n", "d.csv": "qid,id,rank\nq,,1\n"})
    said = nightfuse("check", "a.trec", "b.v2.csv", "c.csv", "d.csv", "--json")
    b, c, d = (json.loads(said.out)["models"][name] for name in "bcd")
    shared = sum(len(RUNS["a"][query].keys() & docs.keys()) for query, docs in RUNS["b"].items())
    assert (b["first_rank"], b["columns"]["doc_id"], b["coverage"], b["shared_hits"]) == (0, "PID", 1, shared / 240)
    assert (c["scores"], c["coverage"], c["shared_hits"]) == ("distance", 1 / 20, 0)
    assert said.code == 1 and "line 2" in d["problem"]
    plain = nightfuse("check", "b.v2.csv", "c.csv").out
    assert "counted from 0" in plain and "\x1b" not in plain


def test_the_eight_trec_dl_runs(nightfuse, data):
    paths = sorted((data / "trec-dl-2019/runs").iterdir())
    fused = ranking(nightfuse("fuse", *paths, "--format", "jsonl"))
    assert fused == oracle.rrf({path.name: oracle.read_trec(path) for path in paths})
    assert round(oracle.ndcg_at_10(fused, data / "trec-dl-2019/qrels.txt"), 4) == 0.7370


def test_needs_neither_java_nor_spark(tmp_path):
    code = "import sys; sys.modules['pyspark'] = sys.modules['airflow'] = None; import nightfuse.__main__"
    done = subprocess.run([sys.executable, "-c", code, "fuse", "a.trec"], cwd=tmp_path, env={}, capture_output=True)
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 240)

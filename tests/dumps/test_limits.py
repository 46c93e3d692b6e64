"""Input at the real limits, with the memory that the command needs for it."""

import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


def long_line(path):
    path.write_bytes(b'{"qid": "q", "ids": [' + b"1," * 30_000_000 + b"1]}\n")


def interleaved(path):
    with pq.ParquetWriter(path, pa.schema(dict.fromkeys(["qid", "docid", "rank"], pa.int64()))) as writer:
        for start in range(0, 20_000_000, 1_000_000):
            rows = np.arange(start, start + 1_000_000)
            writer.write_table(pa.table({"qid": rows % 2, "docid": rows, "rank": rows // 2}))


def long_ids(path):
    with pq.ParquetWriter(path, pa.schema({"qid": pa.int64(), "docid": pa.string(), "rank": pa.int64()})) as writer:
        for start in range(0, 200_000, 20_000):
            rows = np.arange(start, start + 20_000)
            writer.write_table(
                pa.table({"qid": rows // 100, "docid": [f"{n:x>4000}" for n in rows], "rank": rows % 100})
            )


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("a.jsonl", long_line, "limit"),
        ("a.json", long_line, "limit"),
        pytest.param("a.parquet", interleaved, "limit", marks=pytest.mark.slow),
        ("a.parquet", long_ids, "200,000"),
    ],
)
def test_the_largest_inputs_stay_under_a_gigabyte(name, write, words, tmp_path):
    write(tmp_path / name)
    measure = "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); print(resource.getrusage(-1).ru_maxrss)"
    command = [sys.executable, "-c", measure, sys.executable, "-m", "nightfuse", "check", tmp_path / name]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert words in done.stdout + done.stderr and "Traceback" not in done.stderr
    assert int(done.stdout.split()[-1]) < 1 << (30 if sys.platform == "darwin" else 20)


def test_deep_yaml_and_a_long_cell_get_a_message(nightfuse, tmp_path):
    (tmp_path / "nightfuse.yaml").write_text("models: " + "[" * 5000 + "]" * 5000)
    (tmp_path / "a.trec").write_text("q Q0 x 1 1 t\n")
    (tmp_path / "qrels.csv").write_text(f"qid,docid,rel\nq,{'x' * 500_000},1\n")
    assert "nested" in nightfuse("releases").err
    assert "limit of 4,096" in nightfuse("evaluate", "a.trec", "--qrels", "qrels.csv").err

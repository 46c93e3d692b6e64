import inspect
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nightfuse
from nightfuse import NightfuseError
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.engine.spark import launch
from tests.dumps.test_stale_ranks import STALE, rows_of
from tests.support import formats, oracle
from tests.support.project import write_files


@pytest.fixture(scope="module")
def spark():
    from pyspark.sql import SparkSession

    with pytest.MonkeyPatch.context() as patch:
        for name, value in launch.build_environment("local").items():
            patch.setenv(name, value)
        with SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate() as session:
            yield session


def ranking(frame):
    return oracle.ranking_of(row.asDict() for row in frame.collect())


def test_every_fusion_setting_is_a_keyword_with_the_default_of_the_config():
    parameters = inspect.signature(nightfuse.spark.fuse).parameters
    assert {name: parameters[name].default for name in Fusion.model_fields} == Fusion().model_dump()


def test_frames_follow_the_rules_for_dumps(spark):
    runs = {name: oracle.random_run(name) for name in "abc"}
    from_zero = [(query, doc, rank - 1) for query, doc, rank, _ in formats.hits(runs["a"])]
    distances = [(query, doc, float(rank)) for query, doc, rank, _ in formats.hits(runs["b"])]
    frames = {
        "a": spark.createDataFrame([*from_zero, ("q0", "-1", 20)], "qid string, docid string, rank int").repartition(5),
        "b": spark.createDataFrame(distances * 2, "query_id string, doc_id string, score double"),
        "c": spark.createDataFrame(
            [(query, list(docs)) for query, docs in runs["c"].items()], "qid string, ids array<string>"
        ),
    }
    fused = nightfuse.spark.fuse(
        frames, weights={"a": 2}, depth={"c": 5}, top_k=7, reading={"b": {"scores": "distance"}}, buckets=4
    )
    assert ranking(fused) == oracle.rrf(runs, {"a": 2}, top_k=7, depth={"c": 5})


def test_nested_and_mixed_frames(spark):
    rows = [("q", "dense", [("x", 0.9), ("y", 0.8)]), ("q", "sparse", [("z", 17.0)])]
    frame = spark.createDataFrame(rows, "qid string, method string, hits array<struct<id: string, score: double>>")
    with pytest.raises(Exception, match=r"'where': \{'method': 'dense'"):
        nightfuse.spark.fuse({"a": frame}, buckets=1).collect()
    fused = nightfuse.spark.fuse({"a": frame}, reading={"a": {"where": {"method": "dense"}}}, buckets=1)
    assert ranking(fused) == oracle.rrf({"a": {"q": {"x": 1, "y": 2}}})


def test_a_spark_frame_with_stale_ranks_is_refused_until_the_order_is_declared(spark):
    frame = spark.createDataFrame(rows_of(STALE["every list"])).repartition(3)
    with pytest.raises(Exception, match=r"'order': 'score'.*'order': 'rank'"):
        nightfuse.spark.fuse({"a": frame}, buckets=2).collect()
    fused = nightfuse.spark.fuse({"a": frame}, reading={"a": {"order": "rank"}}, buckets=2, top_k=1)
    assert {row.doc_id for row in fused.collect()} == {"d1"}


def test_details_and_integer_ids(spark):
    frame = spark.createDataFrame([(1, 42, 0.5)], "query_id long, doc_id long, score float")
    (row,) = nightfuse.spark.fuse({"a": frame}, score_details=True).collect()
    assert (row.query_id, row.doc_id, tuple(row.details[0])) == ("1", "42", ("a", 1, 0.5, 1, 1 / 61))


def test_wrong_types_are_refused_at_once_and_bad_rows_on_the_first_action(spark):
    with pytest.raises(NightfuseError, match=r"a: .*floating-point"):
        nightfuse.spark.fuse({"a": spark.createDataFrame([("q", 1.0, 1)], "qid string, id double, rank int")})
    frame = spark.createDataFrame([("q", "x", float("nan"))], "qid string, id string, score double")
    with pytest.raises(Exception, match="score is missing, infinite or not a number"):
        nightfuse.spark.fuse({"a": frame}, buckets=1).collect()


@pytest.mark.parametrize("buckets", [1, 8])
def test_frames_and_files_agree_in_every_rule(buckets, spark, nightfuse_on_files):
    def hits(rows):
        return pa.table(dict(zip(("qid", "id", "rank", "score"), zip(*rows, strict=True), strict=True)))

    queries = [f"q{number}" for number in range(12)]
    tables = {
        "constant": hits([(q, d, 0, s) for q in queries for d, s in (("x", 2.0), ("y", 1.0))] + [("q0", "z", 0, None)]),
        "lone": hits([("q0", "y", 1, 1.0)]),
        # Most lists show that these are distances. One, alone in its bucket or not, runs the other way.
        "rising": hits([(q, d, r, float(-r if q == "q1" else r)) for q in queries for r, d in enumerate("zyx", 1)]),
    }
    read_options = {"constant": {"max_bad_rows": 1}}
    frames = {name: spark.createDataFrame(table.to_pylist()).repartition(3) for name, table in tables.items()}
    for method in ("rrf", "sum"):
        fused = nightfuse.spark.fuse(frames, method=method, score_details=True, reading=read_options, buckets=buckets)
        rows = [row.asDict(recursive=True) for row in fused.orderBy("query_id", "rank").collect()]
        assert rows == nightfuse_on_files(tables, "--method", method, "--set", "constant.max_bad_rows=1")
        assert {tuple(part["model"] for part in row["details"]) for row in rows} == {tuple(tables)}


@pytest.fixture
def nightfuse_on_files(request, tmp_path):
    def fuse(tables, *arguments):
        for name, table in tables.items():
            pq.write_table(table, tmp_path / f"{name}.parquet")
        paths = [f"{name}.parquet" for name in tables]
        said = request.getfixturevalue("nightfuse")("fuse", *paths, "--score-details", "-o", "out.parquet", *arguments)
        assert said.code == 0, said.err
        return pq.read_table(tmp_path / "out.parquet").to_pylist()

    return fuse


def test_paths_of_every_kind_mix_with_a_frame_and_give_the_bits_of_the_command(spark, nightfuse, tmp_path):
    from nightfuse.spark import fuse

    names = ["flat.parquet", "parallel.jsonl.gz", "faiss.npz"]
    write_files(tmp_path, {name: formats.ALL[name](oracle.random_run(name)) for name in names})
    rows = formats.flat(oracle.random_run("shards"))
    write_files(tmp_path, {f"shards/{shard}.jsonl": formats.jsonl(rows[shard::3]) for shard in range(3)})
    paths = {"a": "flat.parquet", "b": tmp_path / "parallel.jsonl.gz", "c": "*.npz", "d": "shards"}
    arguments = [f"{name}={path}" for name, path in paths.items()]
    assert nightfuse("fuse", *arguments, "--method", "sum", "--score-details", "-o", "out.parquet").code == 0
    expected = pq.read_table(tmp_path / "out.parquet").to_pylist()

    hits = paths | {"a": spark.read.parquet(str(tmp_path / "flat.parquet")), "unused": "nowhere"}
    fused = fuse(hits, weights={"unused": 0}, method="sum", score_details=True, buckets=2).collect()
    fused.sort(key=lambda row: (row.query_id, row.rank))
    assert [row.asDict(recursive=True) for row in fused] == expected


def test_every_dump_that_cannot_be_listed_is_named_at_once(spark, tmp_path):
    write_files(tmp_path, {"b/0.csv.tmp": "", "c.csv": "qid,id,rank\nq,x,1\n"})
    with pytest.raises(NightfuseError, match=r"a: There is no dump at .*\nb: .* is still being written"):
        nightfuse.spark.fuse({"a": tmp_path / "a", "b": tmp_path / "b", "c": tmp_path / "c.csv"})
    with pytest.raises(NightfuseError, match=r"a: the hits must be one path or a Spark DataFrame, not .*list"):
        nightfuse.spark.fuse({"a": [tmp_path / "c.csv"]})
    with pytest.raises(NightfuseError, match="a: the path is empty"):
        nightfuse.spark.fuse({"a": ""})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"0.csv": "qid,id,rank\nq,x,1\n", "1.csv": "qid,id,rank\nq,y,1\n"}, r"0\.csv and .*1\.csv: for query 'q'"),
        ({"0.csv": "qid,id,rank\nq,-1,1\n"}, "The dump holds no hits"),
    ],
)
def test_a_dump_is_refused_in_the_words_of_the_command(files, message, spark, nightfuse, tmp_path):
    from nightfuse.spark import fuse

    write_files(tmp_path / "a", files)
    assert re.search(f"a: .*{message}", nightfuse("fuse", "a").err)
    with pytest.raises(Exception, match=f"a: .*{message}"):
        fuse({"a": "a"}).collect()


def test_a_dump_that_has_changed_since_the_call_fails_the_action(spark, tmp_path):
    write_files(tmp_path, {"0.csv": "qid,id,rank\nq,x,1\n"})
    fused = nightfuse.spark.fuse({"a": tmp_path})
    write_files(tmp_path, {"1.csv": "qid,id,rank\nq,y,2\n"})
    with pytest.raises(Exception, match="changed while it was read"):
        fused.collect()


def test_buckets_follow_the_size_where_spark_knows_it(spark):
    from nightfuse.internal.engine.spark import dataframes

    def hits(rows):
        return spark.range(rows).selectExpr("id as qid", "id as doc_id", "1 as rank")

    unknown = spark.createDataFrame([(1, 1, 1)], "qid long, id long, rank int")
    counts = [nightfuse.spark.fuse({"a": frame}).rdd.getNumPartitions() for frame in (hits(10), unknown)]
    assert counts == [1, 16]
    assert dataframes.choose_bucket_count(spark, [hits(10**9)], []) == 512


def test_a_cached_frame_stays_cached(spark):
    frame = spark.range(3).selectExpr("id as qid", "id as doc_id", "1 as rank").cache()
    nightfuse.spark.fuse({"a": frame})
    assert frame.storageLevel.useMemory

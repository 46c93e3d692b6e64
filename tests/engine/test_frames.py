import pytest

import nightfuse
from nightfuse import NightfuseError
from nightfuse.engine import sizing
from tests.support import formats, oracle


@pytest.fixture
def spark(session):
    from pyspark.sql import SparkSession

    return SparkSession(session.context(sizing.plan(0, 0, sizing.offer_of("local[2]", {}))))


def ranking(frame):
    return oracle.ranking_of(row.asDict() for row in frame.collect())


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

"""The same fusion by other means, from files to a written result: `python -m benchmarks.peers NAME OUT FOLDER...`"""

import os
import sys
import time
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any

K, TOP_K = 60, 100


def _spark(out: str, folders: list[str], job: Callable[[list[Any]], Any]) -> None:
    from nightfuse.internal.engine.spark import launch

    began = time.monotonic()
    os.environ.update(launch.build_environment("local[*]"))
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[*]").config("spark.ui.enabled", "false")
    spark = builder.config("spark.driver.memory", "8g").getOrCreate()
    print(f"started in {time.monotonic() - began:.1f} s", file=sys.stderr)
    job([spark.read.parquet(folder) for folder in folders]).write.mode("overwrite").parquet(out)
    spark.stop()


def _by_window(frames: list[Any], repartition: bool) -> Any:
    from pyspark.sql import Window
    from pyspark.sql import functions as f

    hits = reduce(lambda a, b: a.unionByName(b), (frame.select("query_id", "doc_id", "rank") for frame in frames))
    if repartition:
        hits = hits.repartition("query_id")
    summed = hits.groupBy("query_id", "doc_id").agg(f.sum(1 / (f.col("rank") + K)).alias("score"))
    order = Window.partitionBy("query_id").orderBy(f.desc("score"), "doc_id")
    return summed.withColumn("rank", f.row_number().over(order)).where(f.col("rank") <= TOP_K)


def _by_nightfuse(frames: list[Any]) -> Any:
    from nightfuse.spark import fuse

    return fuse({f"m{number}": frame for number, frame in enumerate(frames)}, k=K, top_k=TOP_K)


def with_duckdb(out: str, folders: list[str]) -> None:
    import duckdb

    Path(out).mkdir()
    duckdb.execute(f"SET memory_limit = '12GB'; SET temp_directory = '{out}.spill'")
    duckdb.execute(f"""
        COPY (
            SELECT *, row_number() OVER (PARTITION BY query_id ORDER BY score DESC, doc_id) AS rank
            FROM (
                SELECT query_id, doc_id, sum(1 / ({K} + rank)::DOUBLE) AS score
                FROM read_parquet({[f"{folder}/*.parquet" for folder in folders]}) GROUP BY ALL
            ) QUALIFY rank <= {TOP_K}
        ) TO '{out}/fused.parquet'
    """)


def with_polars(out: str, folders: list[str]) -> None:
    import polars as pl

    Path(out).mkdir()
    hits = pl.scan_parquet([f"{folder}/*.parquet" for folder in folders])
    summed = hits.group_by("query_id", "doc_id").agg(score=(1 / (pl.col("rank") + K)).sum())
    ordered = summed.sort(["query_id", "score", "doc_id"], descending=[False, True, False])
    ranked = ordered.with_columns(rank=pl.int_range(1, pl.len() + 1).over("query_id"))
    ranked.filter(pl.col("rank") <= TOP_K).sink_parquet(f"{out}/fused.parquet")


def with_ranx(out: str, folders: list[str]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq
    from ranx import Run, fuse

    def run_of(path: str) -> Any:
        if Path(path).is_file():
            return Run.from_file(path, kind="trec")
        frame = pq.read_table(path).to_pandas().astype({"query_id": object, "doc_id": object, "score": float})
        return Run.from_df(frame, q_id_col="query_id")

    runs = [run_of(path) for path in folders]
    fused = fuse(runs, norm=None, method="rrf", params={"k": K}).to_dict()
    rows = [
        (query, doc, rank, score)
        for query, hits in fused.items()
        for rank, (doc, score) in enumerate(list(hits.items())[:TOP_K], 1)
    ]
    Path(out).mkdir()
    names = ["query_id", "doc_id", "rank", "score"]
    pq.write_table(pa.table(list(map(list, zip(*rows, strict=True))), names), f"{out}/fused.parquet")


PEERS: dict[str, Callable[[str, list[str]], None]] = {
    "textbook PySpark": partial(_spark, job=partial(_by_window, repartition=False)),
    "tuned PySpark": partial(_spark, job=partial(_by_window, repartition=True)),
    "nightfuse.spark.fuse": partial(_spark, job=_by_nightfuse),
    "DuckDB": with_duckdb,
    "Polars": with_polars,
    "ranx": with_ranx,
}

if __name__ == "__main__":
    PEERS[sys.argv[1]](sys.argv[2], sys.argv[3:])

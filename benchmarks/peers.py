"""The peers, which are the programs that nightfuse is compared with.

Each peer reads one dump for each model, fuses the lists with Reciprocal Rank Fusion (RRF), and writes the top hits of
each query to a new folder. The result is Parquet, with the columns `query_id`, `doc_id`, `rank` and `score`. A peer
runs as a process of its own:

    python -m benchmarks.peers NAME OUTPUT_FOLDER DUMP...

Libraries are imported inside the functions, so that a peer's time includes its own imports and no others.
"""

import os
import sys
import time
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any

# These values are nightfuse's defaults, so that all programs compute the same rankings.
RRF_K = 60
TOP_K = 100


def fuse_with_spark(
    output_folder: str, dumps: list[str], job: Callable[[list[Any]], Any], pass_paths: bool = False
) -> None:
    """Start a local Spark session, and write the DataFrame that `job` makes from each dump's DataFrame or path."""
    from nightfuse.internal.engine.spark import launch

    started_at = time.monotonic()
    os.environ.update(launch.build_environment("local[*]"))
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[*]").config("spark.ui.enabled", "false")
    spark = builder.config("spark.driver.memory", "8g").getOrCreate()
    # `benchmarks.measure` reads Spark's start time from this line.
    print(f"started in {time.monotonic() - started_at:.1f} s", file=sys.stderr)

    inputs = dumps if pass_paths else [spark.read.parquet(dump) for dump in dumps]
    job(inputs).write.mode("overwrite").parquet(output_folder)
    spark.stop()


def _fuse_frames_with_window(frames: list[Any], repartition: bool) -> Any:
    """Fuse DataFrames in the textbook way, with a union, a `groupBy` and a window.

    With `repartition`, one shuffle by query serves both the `groupBy` and the window.
    """
    from pyspark.sql import Window
    from pyspark.sql import functions as f

    hits_of_models = [frame.select("query_id", "doc_id", "rank") for frame in frames]
    hits = reduce(lambda left, right: left.unionByName(right), hits_of_models)
    if repartition:
        hits = hits.repartition("query_id")
    scored = hits.groupBy("query_id", "doc_id").agg(f.sum(1 / (f.col("rank") + RRF_K)).alias("score"))
    best_first = Window.partitionBy("query_id").orderBy(f.desc("score"), "doc_id")
    return scored.withColumn("rank", f.row_number().over(best_first)).where(f.col("rank") <= TOP_K)


def _fuse_with_nightfuse(inputs: list[Any]) -> Any:
    from nightfuse.spark import fuse

    return fuse({f"m{number}": hits for number, hits in enumerate(inputs)}, k=RRF_K, top_k=TOP_K)


def _list_json_files(dumps: list[str]) -> list[str]:
    """Return the dumps' gzipped JSON Lines files. The peers are given their schema, and skip the unused scores."""
    return [str(file) for dump in dumps for file in sorted(Path(dump).glob("*.jsonl.gz"))]


def fuse_with_duckdb(output_folder: str, dumps: list[str]) -> None:
    """Fuse the dumps in one DuckDB query, which spills to disk if it needs more than 12 GB."""
    import duckdb

    Path(output_folder).mkdir()
    if json_files := _list_json_files(dumps):
        columns = {"query_id": "VARCHAR", "doc_id": "VARCHAR", "rank": "INTEGER"}
        hits = f"read_ndjson({json_files}, columns = {columns})"
    else:
        patterns = [f"{dump}/*.parquet" for dump in dumps]
        hits = f"read_parquet({patterns})"
    duckdb.execute(f"SET memory_limit = '12GB'; SET temp_directory = '{output_folder}.spill'")
    duckdb.execute(f"""
        COPY (
            SELECT *, row_number() OVER (PARTITION BY query_id ORDER BY score DESC, doc_id) AS rank
            FROM (
                SELECT query_id, doc_id, sum(1 / ({RRF_K} + rank)::DOUBLE) AS score
                FROM {hits} GROUP BY ALL
            ) QUALIFY rank <= {TOP_K}
        ) TO '{output_folder}/fused.parquet'
    """)


def fuse_with_polars(output_folder: str, dumps: list[str]) -> None:
    """Fuse the dumps in one lazy Polars query. Folders of Parquet files may be on S3."""
    import polars as pl

    if "://" not in output_folder:
        Path(output_folder).mkdir()
    if json_files := _list_json_files(dumps):
        hits = pl.scan_ndjson(json_files, schema={"query_id": pl.String, "doc_id": pl.String, "rank": pl.Int32})
    else:
        hits = pl.scan_parquet([f"{dump}/*.parquet" for dump in dumps])
    scored = hits.group_by("query_id", "doc_id").agg(score=(1 / (pl.col("rank") + RRF_K)).sum())
    best_first = scored.sort(["query_id", "score", "doc_id"], descending=[False, True, False])
    ranked = best_first.with_columns(rank=pl.int_range(1, pl.len() + 1).over("query_id"))
    ranked.filter(pl.col("rank") <= TOP_K).sink_parquet(f"{output_folder}/fused.parquet")


def fuse_with_ranx(output_folder: str, dumps: list[str]) -> None:
    """Fuse dumps with ranx. Each dump is either a TREC file or a folder of Parquet files."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    from ranx import Run, fuse

    def read_run(dump: str) -> Any:
        if Path(dump).is_file():
            return Run.from_file(dump, kind="trec")
        frame = pq.read_table(dump).to_pandas().astype({"query_id": object, "doc_id": object, "score": float})
        return Run.from_df(frame, q_id_col="query_id")

    runs = [read_run(dump) for dump in dumps]
    scores_by_query = fuse(runs, norm=None, method="rrf", params={"k": RRF_K}).to_dict()
    rows = [
        (query_id, doc_id, rank, score)
        for query_id, scores in scores_by_query.items()
        for rank, (doc_id, score) in enumerate(list(scores.items())[:TOP_K], 1)
    ]
    Path(output_folder).mkdir()
    table = pa.table([list(column) for column in zip(*rows, strict=True)], ["query_id", "doc_id", "rank", "score"])
    pq.write_table(table, f"{output_folder}/fused.parquet")


PEERS: dict[str, Callable[[str, list[str]], None]] = {
    "textbook PySpark": partial(fuse_with_spark, job=partial(_fuse_frames_with_window, repartition=False)),
    "tuned PySpark": partial(fuse_with_spark, job=partial(_fuse_frames_with_window, repartition=True)),
    "nightfuse.spark.fuse, given paths": partial(fuse_with_spark, job=_fuse_with_nightfuse, pass_paths=True),
    "nightfuse.spark.fuse, given DataFrames": partial(fuse_with_spark, job=_fuse_with_nightfuse),
    "DuckDB": fuse_with_duckdb,
    "Polars": fuse_with_polars,
    "ranx": fuse_with_ranx,
}

if __name__ == "__main__":
    peer_name, output_argument, *dump_arguments = sys.argv[1:]
    PEERS[peer_name](output_argument, dump_arguments)

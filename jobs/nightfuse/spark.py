"""`nightfuse.spark.fuse`, which fuses files or Spark DataFrames inside a Spark job of your own.

It needs the extra [spark]. Every executor must have the same version of nightfuse as the driver.
"""

from collections.abc import Mapping
from os import PathLike
from typing import Any, Literal, Never

from nightfuse.errors import NightfuseError, errors_about, needs_extra
from nightfuse.internal.config.keywords import FusionMethodName
from nightfuse.internal.config.loading import absolute_location
from nightfuse.internal.config.ranking import Fusion, Normalization, ReadOptions, build_weightings, require_known_models
from nightfuse.internal.engine.spark import dataframes, paths
from nightfuse.internal.serving.frames import remedy_as_reading_argument

with needs_extra("spark"):
    from pyspark.errors import PySparkRuntimeError
    from pyspark.sql import DataFrame, SparkSession

__all__ = ["fuse"]


def fuse(
    frames: Mapping[str, DataFrame | str | PathLike[str]],
    *,
    weights: Mapping[str, float] | None = None,
    depth: int | Mapping[str, int] | None = None,
    reading: Mapping[str, Mapping[str, Any]] | None = None,
    buckets: int | None = None,
    method: FusionMethodName = "rrf",
    k: float = 60.0,
    phi: float = 0.9,
    normalize: Normalization | None = None,
    negatives: Literal["shift", "keep"] = "shift",
    top_k: int = 100,
    score_details: bool = False,
    document: str | None = None,
    max_chunks: int | None = None,
    merge_chunks: bool = False,
    **unknown_settings: Never,
) -> DataFrame:
    """Fuse several models' hits, given as paths or as DataFrames, into one ranking for each query.

    A path is read and checked as `nightfuse fuse` reads it, and a DataFrame like a dump of one file. Both are fused
    exactly as a nightly run would fuse them, and one call may mix them. The function works with a classic Spark session
    and with Spark Connect. Fusion by rank shuffles the hits once, and fusion by score shuffles them twice.

    Pass a path wherever the hits are in files. It is much faster, because nightfuse then reads the files itself on the
    executors, and Spark does not have to convert each row. Your own process lists the files and reads a sample, so it
    and the executors must all reach them at the same path, also with Spark Connect. Each takes its credentials for an
    object store from its own environment, and not from Spark's Hadoop settings.

    Args:
        frames: Each model's hits, by model name. A path names a file, a folder, a glob or a Delta table, on a disk or
            in an object store, in any format that a dump may have. A DataFrame usually has the columns `query_id` and
            `doc_id`, and `rank`, `score` or both. The other column names and layouts of dumps are recognised too. The
            job runs in the session of the DataFrames, or in the active session if there are only paths.
        weights: The weight of each model. The default is 1, and a model with a weight of 0 is not read.
        depth: How many of a list's best hits are used, as one number for all models or as a number for each. By
            default all hits are used.
        reading: The read options of each model, as a dump has them in the config, such as
            `{"faiss": {"scores": "distance"}}`. Shuffled rows show no trend, so declare distances here unless their
            column's name or the ranks beside them show what they are.
        buckets: The number of groups that the queries are divided into, a power of two. One task holds one group in
            memory. The default follows the input's size. If Spark does not know a DataFrame's size, as after a join,
            allow one bucket for every 3 million rows.
        method: The fusion method. `rrf`, `isr`, `rbc` and `borda` use ranks, and `sum`, `sum_rrf`, `avg`, `max` and
            `mnz` use scores.
        k: The constant of `rrf`, where a hit adds `weight / (k + rank)` to its document's score.
        phi: The persistence of `rbc`, between 0 and 1. A higher value gives more influence to lower ranks.
        normalize: How a method that uses scores scales each list first. The default is `minmax`.
        negatives: Whether a method that uses scores shifts a list with negative values up until its lowest is 0, or
            keeps the values.
        top_k: How many hits each ranking keeps.
        score_details: Whether to add the column `details`, which shows what each model contributed to a hit.
        document: A regular expression for hits that are chunks. Its match in a chunk's id is the id of the chunk's
            document, as with `^[^#]+` for `report#7`.
        max_chunks: The largest number of chunks of one document in a ranking. It needs `document`.
        merge_chunks: Whether to rank documents instead of chunks, with one hit for each. It needs `document`.
        **unknown_settings: Any other keyword is refused, with an error that suggests the closest setting.

    Returns:
        A DataFrame with one row for each fused hit, and the columns `query_id`, `doc_id`, `rank` and `score`. Ids are
        strings, and ranks count from 1. The DataFrame is lazy, so invalid rows fail its first action, with Spark's own
        exception around nightfuse's message. So does a dump whose files have changed since this call.

    Raises:
        NightfuseError: An argument is invalid, a dump is missing or unfinished, the sample of a dump is invalid, or a
            DataFrame's columns are missing or have unsuitable types.

    Example:
        Fuse a dump on S3 with a table whose scores are distances:

            hits = {"bm25": "s3://search/bm25/2026-12-30", "faiss": spark.table("faiss_hits")}
            fused = nightfuse.spark.fuse(hits, top_k=10, reading={"faiss": {"scores": "distance"}})
            fused.write.parquet("fused")
    """
    weightings = build_weightings(frames, weights, depth)
    fusion_settings = {
        "method": method,
        "k": k,
        "phi": phi,
        "normalize": normalize,
        "negatives": negatives,
        "top_k": top_k,
        "score_details": score_details,
        "document": document,
        "max_chunks": max_chunks,
        "merge_chunks": merge_chunks,
        **unknown_settings,
    }
    fusion = Fusion.parse(fusion_settings, "fuse")

    reading = reading or {}
    require_known_models(reading, frames, "reading")
    read_options = {}
    for model in frames:
        if weightings[model].weight:
            read_options[model] = ReadOptions.parse(dict(reading.get(model, {})), model).with_score_requirement(fusion)

    is_power_of_two = isinstance(buckets, int) and buckets > 0 and buckets.bit_count() == 1
    if buckets is not None and not is_power_of_two:
        raise NightfuseError(f"buckets must be a power of two, not {buckets!r}.")

    path_by_model, frame_by_model = _separate_paths_from_frames({model: frames[model] for model in read_options})
    spark = _find_session(list(frame_by_model.values()))
    dumps = paths.list_dumps(path_by_model, read_options, remedy_as_reading_argument)
    buckets = buckets or dataframes.choose_bucket_count(spark, frame_by_model.values(), dumps.values())
    return dataframes.fuse(
        spark, dumps, frame_by_model, read_options, weightings, fusion, buckets, remedy_as_reading_argument
    )


def _separate_paths_from_frames(hits_by_model: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, DataFrame]]:
    """Return the absolute paths and the DataFrames, each by model name."""
    path_by_model = {}
    frame_by_model = {}
    for model, hits in hits_by_model.items():
        if isinstance(hits, str | PathLike):
            if hits == "":  # It would stand for the working directory.
                raise NightfuseError(f"{model}: the path is empty. Give the path of the model's dump.")
            with errors_about(model):
                path_by_model[model] = absolute_location(hits)
        elif hasattr(hits, "sparkSession"):  # On Spark 3.5, Connect's DataFrame is not a subclass of `DataFrame`.
            frame_by_model[model] = hits
        else:
            raise NightfuseError(
                f"{model}: the hits must be one path or a Spark DataFrame, not {type(hits)}. "
                "For several files, give their folder or a glob."
            )
    return path_by_model, frame_by_model


def _find_session(frames: list[DataFrame]) -> SparkSession:
    """Return the session of the DataFrames, or the active one if there are none."""
    if frames:
        return frames[0].sparkSession
    try:
        return SparkSession.active()
    except PySparkRuntimeError:
        raise NightfuseError(
            "There is no Spark session. Start one first, as with `SparkSession.builder.getOrCreate()`."
        ) from None

"""`nightfuse.spark.fuse`, which fuses Spark DataFrames inside a Spark job of your own.

It needs the extra [spark]. Every executor must have the same version of nightfuse as the driver.
"""

from collections.abc import Mapping
from typing import Any, Literal, Never

from nightfuse.errors import NightfuseError, needs_extra
from nightfuse.internal.config.keywords import FusionMethodName
from nightfuse.internal.config.ranking import Fusion, Normalization, ReadOptions, build_weightings, require_known_models
from nightfuse.internal.engine.spark import dataframes
from nightfuse.internal.serving.frames import remedy_as_reading_argument

with needs_extra("spark"):
    from pyspark.sql import DataFrame

__all__ = ["fuse"]


def fuse(
    frames: Mapping[str, DataFrame],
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
    """Fuse several models' DataFrames of hits into one ranking for each query.

    Each DataFrame is read and checked like a dump of one file, and is fused exactly as a nightly run would fuse it. The
    function works with a classic Spark session and with Spark Connect. Fusion by rank shuffles the hits once, and
    fusion by score shuffles them twice.

    Args:
        frames: Each model's hits, by model name. A DataFrame usually has the columns `query_id` and `doc_id`, and
            `rank`, `score` or both. The other column names and layouts that dumps may have are recognised too.
        weights: The weight of each model. The default is 1, and a model with a weight of 0 is not read.
        depth: How many of a list's best hits are used, as one number for all models or as a number for each. By
            default all hits are used.
        reading: The read options of each model, as a dump has them in the config, such as
            `{"faiss": {"scores": "distance"}}`. Shuffled rows show no trend, so declare distances here unless their
            column's name or the ranks beside them show what they are.
        buckets: The number of groups that the queries are divided into, a power of two. One task holds one group in
            memory. The default follows the input's size if Spark knows it. Otherwise, as after a join, allow one
            bucket for every 3 million rows.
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
        exception around nightfuse's message.

    Raises:
        NightfuseError: An argument is invalid, or a DataFrame's columns are missing or have unsuitable types.

    Example:
        Fuse two models' hits, where the scores of `faiss` are distances::

            frames = {"bm25": spark.read.parquet("bm25"), "faiss": spark.read.parquet("faiss")}
            fused = nightfuse.spark.fuse(frames, top_k=10, reading={"faiss": {"scores": "distance"}})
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

    if buckets is None:
        buckets = dataframes.choose_bucket_count([frames[model] for model in read_options])
    is_power_of_two = isinstance(buckets, int) and buckets > 0 and buckets.bit_count() == 1
    if not is_power_of_two:
        raise NightfuseError(f"buckets must be a power of two, not {buckets!r}.")

    job = dataframes.DataFrameFusion(read_options, weightings, fusion, buckets, remedy_as_reading_argument)
    return job.fuse(frames)

"""The jobs that run on an engine. They use only `protocol.Engine`, so the same code runs on threads and on Spark.

In the order of a nightly run, they are:

- `compaction`, which reads the models' files of hits and rewrites them in buckets, which are groups of queries.
  `compaction_shuffle` defines what its tasks send to each other.
- `carrying`, which adds the lists of the night before to those of an incremental dump.
- `fusion`, which fuses each bucket into one Parquet file of the Delta table of rankings.
- `store_texts`, which stores the texts of the fused hits with the release.
- `reranking`, which reorders each query's best hits by their texts.

A job only writes new files and describes them in its result. The stage that calls it decides whether they are used.
"""

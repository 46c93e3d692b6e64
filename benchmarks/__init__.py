"""The benchmarks behind the figures in docs/reference/performance.md. Run them with `make bench`.

The benchmarks are grouped into suites. A suite is a function that takes a working folder and the shape of a night,
and yields the rows of one table. `__main__` lists the suites and prints their tables as Markdown. Figures are
comparable only within a table, because the machine's load varies between suites.

The suites are in `comparisons` (nightfuse against other programs), `small_files` (the same on S3 and on tiny files),
`nightly_run` (where a run's time goes), `commands`, `memory`, `serving` and `pages`. They share these modules:

- `night` generates the dumps of a synthetic night.
- `project` puts a config and a store around those dumps, and runs nightfuse on them.
- `peers` holds the same fusion written for PySpark, DuckDB, Polars and ranx. These programs are called peers.
- `small_peers` holds the peers of the suites in `small_jobs`, which time a live query, `export` and `retrieve`.
- `measure` times a command and samples its memory.
- `slow_s3` is an S3 that delays and counts requests. The tests use it too.
- `timed_audit` runs nightfuse with a stopwatch on its audit.
- `postgres` starts a temporary PostgreSQL server. The tests use this module and `night` too.
"""

from collections.abc import Iterator

# A suite yields its table's heading first and then the other rows. Each row is a list of formatted cells.
Table = Iterator[list[str]]

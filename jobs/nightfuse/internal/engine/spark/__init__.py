"""Everything that is specific to Spark.

Spark schedules, retries and shuffles, but never sees a single hit of a nightly run. The tasks are Python functions that
read and write their own files with Arrow, and a row of the shuffle is a whole packet (`protocol.Packet`), such as a
serialized batch of many hits.

- `engine` implements `protocol.Engine` on a Spark session. It uses `tasks` and `packets` to turn tasks and packets
  into rows, and `workers` to run Python functions on the executors. `results` brings their outcomes back.
- `local_mode` implements the same interface for a master such as `local[*]`, where it starts much faster.
- `launch` checks the installation and prepares Spark's environment and settings, with the defaults in `tuning`.
  `installed_pyspark` shortens the start of the Python processes that Spark starts.
- `driver` starts Spark in a child process, whose code is `driver_process`, and forwards the engine's calls to it. An
  Airflow task that uses `spark-submit` does not need these two, because it runs an engine directly.
- `dataframes` is the implementation of `nightfuse.spark.fuse`, which runs in the user's own Spark session. `paths`
  lists and checks the dumps that it is given by path.
"""

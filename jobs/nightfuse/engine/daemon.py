"""Spark forks its Python workers from this module, so what is done here once is not done in every worker or task."""

import gc
import os
import sys

if __name__ == "__main__":
    # Spark puts its archives first on the path. PySpark is compiled afresh from them on every start, and their
    # directories are read again for every task. Where pip has installed that same PySpark, they are not needed.
    if os.path.dirname(os.environ.get("SPARK_HOME", "")) in filter(None, sys.path):
        for archive in [entry for entry in sys.path if entry.endswith((".zip", ".jar"))]:
            if archive.startswith(os.environ["SPARK_HOME"]):
                sys.path.remove(archive)
                sys.path_importer_cache.pop(archive, None)

    from nightfuse.arrays import do_without_pandas

    do_without_pandas()
    import pyspark.worker  # noqa: F401
    from pyspark.daemon import manager

    import nightfuse.engine.compaction
    import nightfuse.engine.fusion  # noqa: F401

    gc.freeze()  # PySpark collects garbage after every task
    manager()

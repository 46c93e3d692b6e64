"""Running nightfuse's functions in the Python workers of Spark's executors.

`spark.engine` and `spark.dataframes` start all their tasks through `map_in_arrow`, and `spark.local_mode` through
`add_version_check`.
"""

import gc
import os
import pickle
import sys
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any
from zipimport import zipimporter

from nightfuse.internal import connections
from nightfuse.internal.arrays import keep_freed_memory, prevent_pandas_import
from nightfuse.internal.engine import usage
from nightfuse.internal.engine.protocol import VERSION_MISMATCH_PREFIX, Batches
from nightfuse.internal.engine.spark.tuning import DEDICATED_WORKER_VARIABLE
from nightfuse.version import __version__

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def map_in_arrow(frame: "DataFrame", function: Callable[[Batches], Batches], schema: Any) -> "DataFrame":
    """Apply `DataFrame.mapInArrow`, with a check that each executor has the driver's version of nightfuse.

    Args:
        frame: The input.
        function: Turns the batches of one partition into the output's batches. It must work with plain `pickle`.
        schema: The output's schema, as a DDL string or a Spark `StructType`.
    """
    return frame.mapInArrow(add_version_check(function), schema)


def add_version_check(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Wrap a function for Spark, so that it fails on an executor that does not have the driver's version of nightfuse.

    Without the check, another version could fail obscurely or, worse, compute something else.
    """
    # Spark sends the code of a nested function along with it, so the check also runs where nightfuse is not installed.
    # For that it must not refer to anything in nightfuse. It gets plain strings, and `function` only as bytes.
    pickled_function = pickle.dumps(function)
    driver_version = __version__
    error_prefix = VERSION_MISMATCH_PREFIX

    def check_version_and_run(argument: Any) -> Any:
        from importlib import import_module, util

        executor_version = None
        if util.find_spec("nightfuse") is not None:
            # Release 0.1.0 had no `__version__`.
            executor_version = getattr(import_module("nightfuse"), "__version__", "0.1.0")
        if executor_version != driver_version:
            installed = f"nightfuse {executor_version}" if executor_version else "no nightfuse"
            raise RuntimeError(
                f"{error_prefix}the driver has nightfuse {driver_version}, "
                f"but an executor's {sys.executable} has {installed}"
            )
        return pickle.loads(pickled_function)(argument)

    return check_version_and_run


def call_with_connections(handover: connections.Handover | None, function: Callable[[Any], Any], argument: Any) -> Any:
    """Call a function in a Python worker, which first forgets the connections of any job that it ran before."""
    connections.accept(handover)
    return function(argument)


def prepare_worker_for_task() -> None:
    """Remove avoidable overhead from this Python worker, and start measuring its memory. Tasks call this first."""
    # Before each task, PySpark makes every cached zip importer read its archive's directory again, which takes over
    # 0.1 s. Python creates the importers anew if it needs them.
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            del sys.path_importer_cache[path]
    if os.environ.get(DEDICATED_WORKER_VARIABLE):
        _tune_dedicated_worker()
    usage.reset_peak_memory()


@cache
def _tune_dedicated_worker() -> None:
    """Change process-wide settings, once. They could disturb other code, so a worker of a user's job is left alone."""
    prevent_pandas_import()
    keep_freed_memory()
    # PySpark collects garbage after every task. Freezing spares it from scanning all the imported modules each time.
    gc.freeze()

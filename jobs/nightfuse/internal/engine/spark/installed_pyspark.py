"""Making the Python processes that Spark starts use the installed PySpark, and not its copy in `pyspark.zip`.

Spark puts that archive first on their path. Python cannot cache the bytecode of an archive, so each process would spend
half a second on compiling PySpark again.

When it is run as a program, this module starts Spark's daemon, which is the process that forks the Python workers.
"""

import runpy
import sys
from importlib.machinery import PathFinder
from pathlib import Path


def prefer_installed_pyspark() -> None:
    """Take `pyspark.zip` off the path if it belongs to the installed package. Call this before importing PySpark.

    The archive of any other Spark, such as one that SPARK_HOME names, stays. It may be of another version.
    """
    installed = PathFinder.find_spec("pyspark", [entry for entry in sys.path if not entry.endswith("pyspark.zip")])
    if installed and installed.origin:
        own_archive = Path(installed.origin).parent / "python/lib/pyspark.zip"
        sys.path[:] = [entry for entry in sys.path if Path(entry) != own_archive]


if __name__ == "__main__":
    prefer_installed_pyspark()
    runpy.run_module("pyspark.daemon", run_name="__main__")

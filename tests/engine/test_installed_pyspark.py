"""Spark's Python processes import the installed PySpark, unless Spark itself is another installation."""

import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from nightfuse.internal.engine.resources import detect_spark_resources
from nightfuse.internal.engine.sizing import Workload, plan_sizing
from nightfuse.internal.engine.spark.installed_pyspark import prefer_installed_pyspark


def test_only_the_archive_of_the_installed_package_is_dropped(monkeypatch):
    own_archive = str(Path(find_spec("pyspark").origin).parent / "python/lib/pyspark.zip")
    other_entries = ["/opt/spark/python/lib/pyspark.zip", *sys.path]
    monkeypatch.setattr(sys, "path", [own_archive, *other_entries])
    prefer_installed_pyspark()
    assert sys.path == other_entries


def test_the_workers_of_local_spark_import_the_installed_package(engines):
    available = detect_spark_resources(engines.spark.master, {})
    engine = engines.get(plan_sizing(Workload(0), available), "test")
    task = partial(eval, "__import__('pyspark').__file__")
    assert engine.map([task]) == [find_spec("pyspark").origin]

"""The suite that checks whether the memory that a run plans for its executors matches what they use.

A run plans the memory of an executor's Python worker and of its JVM heap from the size of the night. The plan holds if
it covers the measured peaks without being wasteful. All figures are in MiB.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import nightfuse
from benchmarks import Table
from benchmarks.night import Shape
from benchmarks.project import BenchProject
from nightfuse.internal.engine.resources import MIN_HEAP_MIB

# This master starts two executors as separate processes, each with one core and 2,048 MiB.
_SPARK_MASTER = "local-cluster[2,1,2048]"
# A plan is wasteful if it is more than this many times the measured peak.
_MAX_PLAN_TO_PEAK = 2
_LONG_ID_PREFIX = "https://example.org/articles/2026/"


def check_memory_plans(root: Path, shape: Shape) -> Table:
    """Compare the executors' planned and measured memory, for three shapes of night at three sizes."""
    deep_lists = replace(shape, models=1, hits=1000, queries=shape.queries * 2 // 5, id_prefix=_LONG_ID_PREFIX)
    variants = {
        "4 models, top 100": shape,
        "1 model, top 1,000, long ids": deep_lists,
        "Rows in random order": replace(shape, shuffled=True),
    }

    python_headings = ["Python, planned", "Python, peak", "With compiling"]
    yield ["Shape", "Rows", "Buckets", *python_headings, "Heap, planned", "Heap, peak", "Plan holds"]
    for label, variant in variants.items():
        for divisor in (100, 10, 1):
            scaled = replace(variant, queries=variant.queries // divisor, files=variant.files // divisor)
            yield [label, *_check_plan(BenchProject(root / "shape", scaled))]


def _check_plan(project: BenchProject) -> list[str]:
    """Run the night with and without compiling, and return the cells that compare its plan with its peaks."""
    compiling_peak = _measure_python_peak_with_compiling(project)
    heap_peak = _measure_heap_peak(project)

    # The manifest is that of the second run, which did not have to compile.
    jobs = list(project.read_manifest().usage.values())
    python_peak = max(job.peak_python for job in jobs)
    planned_python = jobs[0].planned_python
    planned_heap = jobs[0].planned_heap or 0

    python_holds = max(python_peak, compiling_peak) <= planned_python <= _MAX_PLAN_TO_PEAK * python_peak
    # Spark has a minimum heap, so a plan of that size is never wasteful.
    heap_holds = heap_peak <= planned_heap <= max(_MAX_PLAN_TO_PEAK * heap_peak, MIN_HEAP_MIB)
    figures = [
        project.shape.rows,
        jobs[0].buckets,
        planned_python,
        python_peak,
        compiling_peak,
        planned_heap,
        heap_peak,
    ]
    return [*(f"{figure:,}" for figure in figures), "yes" if python_holds and heap_holds else "NO"]


def _measure_python_peak_with_compiling(project: BenchProject) -> int:
    """Run the night on executors that must compile nightfuse's loops first, and return their Python workers' peak."""
    with TemporaryDirectory() as folder:
        # Compiled loops are cached as object files in the package or in the user's cache folder. The executors get a
        # copy of the package without those files, and a cache folder that has none.
        package = Path(nightfuse.__file__).parent
        shutil.copytree(package, Path(folder, "nightfuse"), ignore=shutil.ignore_patterns("*.o"))
        conf = {"spark.executorEnv.PYTHONPATH": folder, "spark.executorEnv.XDG_CACHE_HOME": folder}
        project.reset(spark={"master": _SPARK_MASTER, "conf": conf})
        project.measure_run()
        return max(job.peak_python for job in project.read_manifest().usage.values())


def _measure_heap_peak(project: BenchProject) -> int:
    """Run the night with Spark's event log on, and return the highest heap use that it records for an executor."""
    with TemporaryDirectory() as log_folder:
        conf = {
            "spark.eventLog.enabled": "true",
            "spark.eventLog.compress": "false",
            "spark.eventLog.dir": log_folder,
            "spark.executor.metrics.pollingInterval": "100ms",
        }
        project.reset(spark={"master": _SPARK_MASTER, "conf": conf})
        project.measure_run()
        log_files = Path(log_folder).rglob("events_*")
        events = [json.loads(line) for path in log_files for line in path.read_text().splitlines()]

    task_metrics = [event["Task Executor Metrics"] for event in events if "Task Executor Metrics" in event]
    return max(metrics["JVMHeapMemory"] for metrics in task_metrics) >> 20

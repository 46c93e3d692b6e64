"""Do once for a machine what each process would otherwise wait for: compile the loops, and load Spark's classes."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.ranking import Fusion, ReadOptions, Weighting
from nightfuse.internal.config.schema import Spark
from nightfuse.internal.dumps.discovery.listing import list_dump
from nightfuse.internal.engine import resources, sizing
from nightfuse.internal.engine.jobs import compaction, fusion
from nightfuse.internal.engine.local import LocalEngine
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.engine.spark import launch
from nightfuse.internal.engine.spark.driver import Driver
from nightfuse.internal.fusion.kernel import FusionCounts
from nightfuse.internal.store.lists import CompactionResult
from nightfuse.internal.store.store import Store

_SECONDS_TO_ARCHIVE = 300


def _rehearse(engine: Engine) -> None:
    with TemporaryDirectory(prefix="nightfuse-") as folder:
        Path(folder, "run.trec").write_text("q Q0 a 1 2 run\nq Q0 b 2 1 run\n")
        store, dump = (
            Store(folder, is_scratch=True),
            compaction.DumpToCompact(list_dump(folder).files, ReadOptions(), "lists"),
        )
        lists = compaction.compact_dumps(engine, store, {"run": dump}, 2).dumps["run"]
        assert isinstance(lists, CompactionResult)
        for bucket in fusion.plan_buckets(store, {"run": lists}, {"run": Weighting()}, Fusion()):
            list(bucket.fuse_rows(FusionCounts()))


def compile_loops() -> None:
    _rehearse(LocalEngine(1, "warm"))


def archive_jvm_classes() -> Path:
    """Java writes the classes that a job has used as it leaves."""
    archive = launch.class_archive()
    archive.parent.mkdir(parents=True, exist_ok=True)
    draft, log_file = archive.with_suffix(f".{os.getpid()}"), archive.with_suffix(".log")
    log_file.unlink(missing_ok=True)
    settings = Spark(conf={launch.JAVA_OPTIONS: f'{launch.JAVA_OPTIONS_HERE} "-XX:ArchiveClassesAtExit={draft}"'})
    driver = Driver(
        settings,
        sizing.plan_sizing(sizing.Workload(0), resources.detect_spark_resources(settings.master, settings.conf)),
        log_file,
    )
    try:
        _rehearse(driver.engine("warm"))
    finally:
        driver.stop(_SECONDS_TO_ARCHIVE)
    if not draft.exists():
        raise NightfuseError(f"Java wrote no class archive, so Spark starts as it did. See {log_file}.")
    return draft.replace(archive)

"""The work behind `nightfuse warm`, which fills two caches so that later processes on this machine start faster.

One cache holds the machine code of the loops that Numba compiles. The other is an archive of the Java classes that
Spark loads. Both are filled by running the compaction and fusion jobs of `engine.jobs` on a tiny dump.
"""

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
from nightfuse.internal.engine.spark import launch, tuning
from nightfuse.internal.engine.spark.driver import Driver
from nightfuse.internal.fusion.kernel import FusionCounts
from nightfuse.internal.store.lists import CompactionResult
from nightfuse.internal.store.store import Store

# Java writes the archive while it exits, so it needs far longer to exit than usual.
_ARCHIVE_TIMEOUT_SECONDS = 300


def compile_loops() -> None:
    """Compile and cache the loops that compaction and fusion use with the default settings."""
    _compact_and_fuse_tiny_dump(LocalEngine(threads=1, job="warm"))


def archive_jvm_classes() -> Path:
    """Run a job on local Spark, and have Java archive the classes that it loaded.

    Returns:
        The path of the archive, which local Spark uses from then on.

    Raises:
        NightfuseError: Spark does not start, or Java wrote no archive.
    """
    archive = launch.locate_class_archive()
    archive.parent.mkdir(parents=True, exist_ok=True)
    # Java writes under a temporary name, so that a Spark which starts meanwhile does not load half an archive.
    temporary_archive = archive.with_suffix(f".{os.getpid()}")
    log_file = archive.with_suffix(".log")
    log_file.unlink(missing_ok=True)

    java_options = f'{tuning.LOCAL_JAVA_OPTIONS} "-XX:ArchiveClassesAtExit={temporary_archive}"'
    settings = Spark(conf={tuning.JAVA_OPTIONS_KEY: java_options})
    available = resources.detect_spark_resources(settings.master, settings.conf)
    driver = Driver(settings, sizing.plan_sizing(sizing.Workload(decoded_bytes=0), available), log_file)
    try:
        _compact_and_fuse_tiny_dump(driver.create_engine("warm"))
    finally:
        driver.stop(timeout_seconds=_ARCHIVE_TIMEOUT_SECONDS)
    if not temporary_archive.exists():
        raise NightfuseError(f"Java wrote no class archive, so Spark will start no faster than before. See {log_file}.")
    return temporary_archive.replace(archive)


def _compact_and_fuse_tiny_dump(engine: Engine) -> None:
    with TemporaryDirectory(prefix="nightfuse-") as folder:
        Path(folder, "run.trec").write_text("q Q0 a 1 2 run\nq Q0 b 2 1 run\n")
        Path(folder, "run.jsonl").write_text('{"query_id": "r", "doc_id": "a", "rank": 1, "score": 0.5}\n')
        store = Store(folder, is_scratch=True)
        dump = compaction.DumpToCompact(list_dump(folder).files, ReadOptions(), folder="lists")
        lists_record = compaction.compact_dumps(engine, store, {"run": dump}, buckets=2).dumps["run"]
        assert isinstance(lists_record, CompactionResult)
        for bucket in fusion.plan_buckets(store, {"run": lists_record}, {"run": Weighting()}, Fusion()):
            # Fusion is lazy, so its loops only run when the rows are read.
            list(bucket.fuse_rows(FusionCounts()))

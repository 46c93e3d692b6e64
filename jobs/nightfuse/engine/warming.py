"""Do once for a machine what each process would otherwise wait for: compile the loops, and load Spark's classes."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from nightfuse.config.project import Spark
from nightfuse.config.ranking import Fusion, Reading, Vote
from nightfuse.dumps.listing import list_dump
from nightfuse.engine import compaction, fusion, launch, offer, sizing
from nightfuse.engine.driver import Driver
from nightfuse.engine.local import LocalEngine
from nightfuse.engine.protocol import Engine
from nightfuse.errors import NightfuseError
from nightfuse.fusion.kernel import FusionCounts
from nightfuse.store.lists import Compacted
from nightfuse.store.store import Store

_SECONDS_TO_ARCHIVE = 300


def _rehearse(engine: Engine) -> None:
    with TemporaryDirectory(prefix="nightfuse-") as folder:
        Path(folder, "run.trec").write_text("q Q0 a 1 2 run\nq Q0 b 2 1 run\n")
        store, dump = Store(folder, is_scratch=True), compaction.Dump(list_dump(folder).files, Reading(), "lists")
        lists = compaction.compact(engine, store, {"run": dump}, 2).dumps["run"]
        assert isinstance(lists, Compacted)
        for bucket in fusion.buckets_of(store, {"run": lists}, {"run": Vote()}, Fusion()):
            list(bucket.rows(FusionCounts()))


def compile_loops() -> None:
    _rehearse(LocalEngine(1, "warm"))


def archive_classes() -> Path:
    """Java writes the classes that a job has used as it leaves."""
    archive = launch.class_archive()
    archive.parent.mkdir(parents=True, exist_ok=True)
    draft, log_file = archive.with_suffix(f".{os.getpid()}"), archive.with_suffix(".log")
    log_file.unlink(missing_ok=True)
    settings = Spark(conf={launch.JAVA_OPTIONS: f'{launch.JAVA_OPTIONS_HERE} "-XX:ArchiveClassesAtExit={draft}"'})
    driver = Driver(settings, sizing.plan(sizing.Need(0), offer.of_spark(settings.master, settings.conf)), log_file)
    try:
        _rehearse(driver.engine("warm"))
    finally:
        driver.stop(_SECONDS_TO_ARCHIVE)
    if not draft.exists():
        raise NightfuseError(f"Java wrote no class archive, so Spark starts as it did. See {log_file}.")
    return draft.replace(archive)

"""A run's frozen settings, and the records that its stages leave for each other.

A run is one attempt to fuse and publish a night. Its stages may be Airflow tasks on different machines, so they
communicate through the run's folder in the store. The first stage saves a `Run` there. Each later stage loads it, and
so is not affected if the config is edited in the meantime. A stage's results go into the same folder as *run records*,
whose files are named after their class.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import PrivateAttr

from nightfuse.errors import NightfuseError
from nightfuse.internal import files
from nightfuse.internal.config.audit import Audit
from nightfuse.internal.config.endpoints import Rerank
from nightfuse.internal.config.extensions import Extension, locate_extensions
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.config.schema import Config, EngineName, EvaluationSettings, Model, Retention
from nightfuse.internal.config.texts import Texts
from nightfuse.internal.store.folder import R, RecordFile
from nightfuse.internal.store.records import Record, stored_as
from nightfuse.internal.store.store import Store

if TYPE_CHECKING:
    from nightfuse.internal.store.table import Snapshot

T = TypeVar("T")


@dataclass
class _Memory:
    """What a run that stays in one process remembers, so that it need not ask the store again.

    Attributes:
        records: The records that the run has saved, by file name. Nobody else creates files in a run's folder.
        snapshot: The version of the table that it has opened last.
        preparation: Work on the store that has to end before the table is first opened.
    """

    records: dict[str, Any] = field(default_factory=dict)
    snapshot: "Snapshot | None" = None
    preparation: Future[None] | None = None


@dataclass(frozen=True)
class _RememberedFile(RecordFile[R]):
    """The file of a run record that no other process creates. It is written as usual, but seldom read.

    An erasure or a vacuum may change a record while its run is under way. So a record that exists is read again, unless
    its attribute `may_be_rewritten` is false.
    """

    saved: dict[str, Any] = field(default_factory=dict)

    def save(self, record: R) -> None:
        self.saved[self.name] = None  # A write that reports a failure may still have landed.
        super().save(record)
        if not getattr(record, "may_be_rewritten", True):
            self.saved[self.name] = record

    def find(self) -> R | None:
        if self.name not in self.saved:
            return None
        return self.saved[self.name] or super().find()

    def delete(self) -> None:
        if self.name in self.saved:
            super().delete()
            del self.saved[self.name]


class Finished(Record):
    """An empty run record, which tells `nightfuse vacuum` (not Delta's VACUUM) that the run has no work in progress."""


class Run(Record):
    """The settings of one run: the config as it applies to the night, with the run's overrides.

    Other records accept fields that they do not know. This one keeps its settings in the config's own classes, such as
    `Fusion`, which reject them. If a task runs another version of nightfuse, it must fail on a setting that it does not
    know, and not ignore it.

    Attributes:
        id: The run's start time and a random suffix. It names the run's folder.
        table: The table's `name` in the config, if it has one.
        store: The store that the run works in.
        night: The night whose dumps are fused.
        engine: What runs the tasks of the stages: Spark, or this machine's threads.
        deadline: When the run stops waiting for dumps, which are the models' files of hits.
        quiet_seconds: How long a dump without a completion marker must have been unchanged to count as complete.
        models: The settings of each model that is in use on this night, by name.
        fusion: How the lists are fused.
        audit: The limits of the audit's checks.
        retention: What vacuum keeps.
        texts: Where this night's questions and corpus are.
        evaluation: The judgements and measures to evaluate the release with, if there are any.
        rerank: How the rankings are reranked, or None if they are not.
        budget_name: A name for the cap on a reranker's requests. Runs with the same name share one cap.
        overrides: What the run was told to do differently from the config, for the manifest. The other fields already
            include these changes.
        dry_run: Whether the run stops short of publishing.
        skip_audit: Whether the release is published even if a check fails.
        skip_audit_reason: The reason that was given for that, if any.
        republish: Whether the release is published even if it was rolled back, or another writer changed its rows.
        previous_night: The last night before this one that was due by the schedule. It is None unless a model is
            incremental.
        previous_night_deadline: When an incremental model stops waiting for a run of that night.
        config_folder: The folder in which the process that began the run found the config, if others may resume it.
    """

    id: str
    table: str | None
    store: Store
    night: date
    engine: EngineName
    deadline: datetime
    quiet_seconds: float
    models: dict[str, Model]
    fusion: Fusion
    audit: Audit
    retention: Retention
    texts: Texts
    evaluation: EvaluationSettings | None
    rerank: Rerank | None
    budget_name: Annotated[str, stored_as("budget")]
    overrides: dict[str, Any]
    dry_run: bool
    skip_audit: bool
    skip_audit_reason: str | None = None
    republish: bool
    previous_night: date | None = None
    previous_night_deadline: datetime | None = None
    config_folder: str | None = None
    _memory: _Memory | None = PrivateAttr(default=None)

    @classmethod
    def load(cls, location: str) -> "Run":
        """Load the run that has this `location`, or raise a NightfuseError if its file cannot be used."""
        folder, _, name = location.rpartition("/")
        try:
            return RecordFile(Store(folder), name, cls).load()
        except NightfuseError:
            raise NightfuseError(
                f"{location} is missing, damaged or from another version of nightfuse. Start a new run."
            ) from None

    def with_extensions_from(self, folders: Mapping[str, str | None]) -> "Run":
        """Return a copy that may import those of its checks and rerankers that the config also names.

        A run that was loaded from the store can import nothing until then, because whoever can write to the store must
        not be able to choose the code that a worker runs. The options have to match too.

        Args:
            folders: The `extension_folders` of the config, as it was loaded on this machine.
        """

        def find_folder(extension: Extension) -> str | None:
            return folders.get(extension.fingerprint)

        audit = locate_extensions(self.audit, find_folder)
        rerank = locate_extensions(self.rerank, find_folder)
        return self.model_copy(update={"audit": audit, "rerank": rerank})

    def with_files_beside(self, config: Config, folder: str) -> "Run":
        """Return a copy that reads this machine's copy of any texts and judgements that are kept beside the config.

        A git bundle of DAGs has another folder on each machine, so the paths in the record may not exist here.

        Args:
            config: The config, as it was loaded on this machine.
            folder: The folder that it was loaded from.
        """
        configured = {files.path for files in config.texts.for_night(self.night).configured}
        if config.evaluation:
            configured.add(config.evaluation.qrels)

        def find_own_copy(path: str) -> str:
            moved = os.path.normpath(os.path.join(folder, os.path.relpath(path, self.config_folder)))
            return moved if moved in configured else path

        texts = self.texts.with_paths(find_own_copy)
        evaluation = self.evaluation
        if evaluation:
            evaluation = evaluation.model_copy(update={"qrels": find_own_copy(evaluation.qrels)})
        return self.model_copy(update={"texts": texts, "evaluation": evaluation})

    def kept_in_this_process(self) -> "Run":
        """Return a copy of a new run that remembers its records. No other process may run any of its stages."""
        run = self.model_copy()
        run._memory = _Memory()
        return run

    @property
    def is_kept_in_this_process(self) -> bool:
        """Whether the stages follow each other at once in this process, and not as a scheduler's tasks."""
        return self._memory is not None

    def prepare_table(self, prepare: Callable[[], None]) -> None:
        """Call a function that readies the store.

        A run in one process calls it in the background, and then opens the table there too. The run only waits for
        both, and learns of the function's error, when it first calls `open_snapshot`.
        """
        memory = self._memory
        if memory is None:
            prepare()
            return

        def prepare_and_open() -> None:
            from nightfuse.internal.store.table import Snapshot

            prepare()
            with suppress(NightfuseError, OSError):  # `open_snapshot` tries again.
                snapshot = Snapshot(self.store)
                snapshot.last_commit_id(self.night)  # This reads the log's transactions, which every run needs.
                memory.snapshot = snapshot

        pool = ThreadPoolExecutor(1)
        memory.preparation = pool.submit(prepare_and_open)
        pool.shutdown(wait=False)

    def open_snapshot(self) -> "Snapshot":
        """Return the table's newest version. A run in one process opens it again only after a commit."""
        from nightfuse.internal.store.table import Snapshot  # Importing delta-rs is slow.

        if self._memory is None:
            return Snapshot(self.store)
        if self._memory.preparation:
            self._memory.preparation.result()
        earlier = self._memory.snapshot
        self._memory.snapshot = earlier.refreshed() if earlier else Snapshot(self.store)
        return self._memory.snapshot

    def map_models(self, function: Callable[[str], T], names: Iterable[str]) -> dict[str, T]:
        """Return a function's result for each of these models. Their requests to an object store overlap."""
        names = list(names)
        locations = [self.store.root, *(model.path for model in self.models.values())]
        return dict(zip(names, files.map_overlapping(function, names, *locations), strict=True))

    @property
    def location(self) -> str:
        """The path or URL of this record's file, which is all that the DAG's tasks pass to each other."""
        return self.store.locate(self.record_file(Run).name)

    @property
    def folder(self) -> str:
        """The folder of the run's records, relative to the store."""
        return self.store.run_folder(self.night, self.id)

    def job_name(self, stage: str) -> str:
        """Return the name under which Spark shows a stage's job, such as "products fuse 2026-12-30"."""
        name = f"{stage} {self.night}"
        return f"{self.table} {name}" if self.table else name

    def record_file(self, kind: type[R], model_or_stage: str = "") -> RecordFile[R]:
        """Return the file for one of this run's records. `run_record_name` describes the arguments."""
        file = run_record_file(self.store, self.night, self.id, kind, model_or_stage)
        return _RememberedFile(self.store, file.name, kind, saved=self._memory.records) if self._memory else file

    def finish(self) -> None:
        """Record that the run has no work in progress, so that vacuum need not wait for it."""
        if self._memory and self._memory.preparation:
            wait([self._memory.preparation])
        self.record_file(Finished).save(Finished())


def run_record_file(store: Store, night: date, run_id: str, kind: type[R], model_or_stage: str = "") -> RecordFile[R]:
    """Return the file for a record of the run with this id. `run_record_name` describes `kind` and `model_or_stage`."""
    return RecordFile(store, f"{store.run_folder(night, run_id)}/{run_record_name(kind, model_or_stage)}", kind)


def rewrite_record(file: RecordFile[R], record: R) -> None:
    """Change a record in place. If it belongs to a finished run, the run does not look as if it were resumed.

    Vacuum takes a run for finished only while its `Finished` record is its newest.
    """
    folder = file.name.rpartition("/")[0]
    finished_file = RecordFile(file.store, f"{folder}/{run_record_name(Finished)}", Finished)
    listing = file.store.list_files(folder)
    finished = listing.get(finished_file.name)
    file.overwrite(record)
    if finished and finished.mtime_ns == max(info.mtime_ns for info in listing.values()):
        finished_file.save(Finished())


def run_record_name(kind: type[Record], model_or_stage: str = "") -> str:
    """Return the name that a record's file has in a run's folder.

    Args:
        kind: The record's class.
        model_or_stage: The model or stage that the record is about, if a run has several records of this class.

    Example:
        >>> run_record_name(Finished)
        'finished.json'
        >>> run_record_name(Finished, "e5")
        'finished-e5.json'
    """
    # A class can set `run_record_stem` to choose its file's name, as `JobUsage` does for usage.json.
    stem = kind.run_record_stem or kind.__name__.lower()
    return f"{stem}-{model_or_stage}.json" if model_or_stage else f"{stem}.json"

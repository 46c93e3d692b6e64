"""A run's frozen settings, and the notes that its stages leave for each other."""

from datetime import date, datetime
from typing import Any

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.endpoints import Rerank
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.config.schema import Audit, EngineName, EvaluationSettings, Model, Retention, TextPaths
from nightfuse.internal.store.folder import R, RecordFile
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.store import Store


class Finished(Record):
    """Tells vacuum that no work of a run is in progress."""


class Run(Record):
    """Unlike other records it holds the config's strict types: a task must not pass over a setting that it lacks."""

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
    texts: TextPaths
    evaluation: EvaluationSettings | None
    rerank: Rerank | None
    budget: str
    """Runs that have the same budget share one cap on remote requests."""
    overrides: dict[str, Any]
    dry_run: bool
    skip_audit: bool
    republish: bool

    @classmethod
    def load(cls, location: str) -> "Run":
        folder, _, name = location.rpartition("/")
        try:
            return RecordFile(Store(folder), name, cls).load()
        except NightfuseError:
            raise NightfuseError(f"{location} is gone, damaged or from another version. Start a new run.") from None

    @property
    def location(self) -> str:
        """All that passes between the DAG's tasks."""
        return self.store.locate(self.record_file(Run).name)

    @property
    def folder(self) -> str:
        return self.store.run_folder(self.night, self.id)

    def job_name(self, stage: str) -> str:
        """As Spark shows it."""
        return " ".join(filter(None, [self.table, stage, str(self.night)]))

    def record_file(self, kind: type[R], about: str = "") -> RecordFile[R]:
        return run_record_file(self.store, self.night, self.id, kind, about)

    def finish(self) -> None:
        self.record_file(Finished).save(Finished())


def run_record_file(store: Store, night: date, run_id: str, kind: type[R], about: str = "") -> RecordFile[R]:
    return RecordFile(store, f"{store.run_folder(night, run_id)}/{run_record_name(kind, about)}", kind)


def run_record_name(kind: type[Record], about: str = "") -> str:
    """A run has one note of each type, or one about each model or stage."""
    return (kind.run_record_stem or kind.__name__.lower()) + (f"-{about}" if about else "") + ".json"

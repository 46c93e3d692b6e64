"""A run's frozen settings, and the notes that its stages leave for each other."""

from datetime import date, datetime
from typing import Any

from nightfuse.config.models import Rerank
from nightfuse.config.project import Audit, EngineName, Judgements, Model, Retention, Texts
from nightfuse.config.ranking import Fusion
from nightfuse.errors import NightfuseError
from nightfuse.store.records import Record
from nightfuse.store.store import R, RecordFile, Store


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
    texts: Texts
    evaluation: Judgements | None
    rerank: Rerank | None
    budget: str
    """Runs that have the same budget share one cap on remote requests."""
    overrides: dict[str, Any]
    dry_run: bool
    skip_audit: bool
    republish: bool

    @classmethod
    def at(cls, location: str) -> "Run":
        folder, _, name = location.rpartition("/")
        try:
            return RecordFile(Store(folder), name, cls).load()
        except NightfuseError:
            raise NightfuseError(f"{location} is gone, damaged or from another version. Start a new run.") from None

    @property
    def location(self) -> str:
        """All that passes between the DAG's tasks."""
        return self.store.locate(self.note(Run).name)

    @property
    def folder(self) -> str:
        return self.store.run_folder(self.night, self.id)

    def job(self, stage: str) -> str:
        """As Spark shows it."""
        return " ".join(filter(None, [self.table, stage, str(self.night)]))

    def note(self, kind: type[R], about: str = "") -> RecordFile[R]:
        return note_of(self.store, self.night, self.id, kind, about)

    def finish(self) -> None:
        self.note(Finished).save(Finished())


def note_of(store: Store, night: date, run_id: str, kind: type[R], about: str = "") -> RecordFile[R]:
    return RecordFile(store, f"{store.run_folder(night, run_id)}/{note_name(kind, about)}", kind)


def note_name(kind: type[Record], about: str = "") -> str:
    """A run has one note of each type, or one about each model or stage."""
    return kind.__name__.lower() + (f"-{about}" if about else "") + ".json"

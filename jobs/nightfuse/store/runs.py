"""A run's frozen settings, and the notes that its stages leave for each other."""

from datetime import date, datetime
from typing import Any, TypeVar

from nightfuse import files
from nightfuse.config.models import Rerank
from nightfuse.config.project import Audit, Judgements, Model, Retention, Texts
from nightfuse.config.ranking import Fusion
from nightfuse.store.records import Record

R = TypeVar("R", bound=Record)
FINISHED = "finished"


class Run(Record):
    id: str
    store: str
    night: date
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

    @property
    def location(self) -> str:
        """All that passes between the DAG's tasks."""
        return self._note("run")

    def _note(self, name: str) -> str:
        return f"{self.store}/runs/{self.night}/{self.id}/{name}.json"

    def put(self, name: str, note: Record) -> None:
        note.save(self._note(name))

    def get(self, name: str, kind: type[R]) -> R:
        return kind.load(self._note(name))

    def peek(self, name: str, kind: type[R]) -> R | None:
        return kind.find(self._note(name))

    def drop(self, name: str) -> None:
        files.delete(self._note(name))

    def finish(self) -> None:
        """Tell vacuum that no work of this run is in progress."""
        self.put(FINISHED, Record())

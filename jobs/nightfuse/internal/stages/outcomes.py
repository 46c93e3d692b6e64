"""What a stage or a whole run came to."""

from dataclasses import dataclass, field
from datetime import date
from enum import StrEnum

from nightfuse.errors import NightfuseError
from nightfuse.internal.store.records import Record


class RunState(StrEnum):
    PUBLISHED = "published"
    DRY_RUN = "dry run"
    UP_TO_DATE = "up to date"
    ROLLED_BACK = "rolled back"
    ALTERED = "changed by another writer"
    SUPERSEDED = "superseded"
    FAILED = "failed"
    LACKS_DUMPS = "lacks dumps"
    WOULD_CHANGE = "would change"
    NOTHING_TO_DO = "nothing to do"


class Skip(Record):
    state: RunState = RunState.NOTHING_TO_DO
    release_id: str | None = None
    cause: str | None = None

    @property
    def needs_republishing(self) -> bool:
        return self.state in (RunState.ROLLED_BACK, RunState.ALTERED)

    def __str__(self) -> str:
        if self.release_id is None:
            return "There is nothing to do."
        held = ", and stays so unless it is republished" * self.needs_republishing
        cause = f" in {self.cause}" if self.cause else ""
        return f"Release {self.release_id} is {'a ' * (self.state is RunState.DRY_RUN)}{self.state}{cause}{held}."


@dataclass(frozen=True)
class RunResult:
    night: date
    state: RunState
    release_id: str | None
    detail: str = ""
    error: NightfuseError | None = field(default=None, repr=False, compare=False)
    """Why the night failed, in a backfill. JSON leaves it out, since `detail` has its message."""

    @property
    def published(self) -> bool:
        """Whether this run committed a release. It is False for a dry run, and for a night that was up to date."""
        return self.state is RunState.PUBLISHED

    def __str__(self) -> str:
        return f"{self.night}: {self.state}, release {self.release_id}" + (f" ({self.detail})" if self.detail else "")

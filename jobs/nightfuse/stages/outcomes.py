"""What a stage or a whole run came to."""

from dataclasses import dataclass
from datetime import date
from enum import StrEnum

from nightfuse.store.records import Record


class State(StrEnum):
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
    state: State = State.NOTHING_TO_DO
    release_id: str | None = None
    cause: str | None = None

    @property
    def needs_republishing(self) -> bool:
        return self.state in (State.ROLLED_BACK, State.ALTERED)

    def __str__(self) -> str:
        if self.release_id is None:
            return "There is nothing to do."
        held = ", and stays so unless it is republished" * self.needs_republishing
        cause = f" in {self.cause}" if self.cause else ""
        return f"Release {self.release_id} is {'a ' * (self.state is State.DRY_RUN)}{self.state}{cause}{held}."


@dataclass(frozen=True)
class Outcome:
    night: date
    state: State
    release_id: str | None
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.night}: {self.state}, release {self.release_id}" + (f" ({self.detail})" if self.detail else "")

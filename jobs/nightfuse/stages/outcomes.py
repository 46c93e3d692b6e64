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
    SUPERSEDED = "superseded"
    FAILED = "failed"
    LACKS_DUMPS = "lacks dumps"
    WOULD_CHANGE = "would change"
    NOTHING_TO_DO = "nothing to do"


class Skip(Record):
    state: State = State.NOTHING_TO_DO
    release_id: str | None = None

    def __str__(self) -> str:
        if self.release_id is None:
            return "There is nothing to do."
        held = ", and stays so unless it is republished" * (self.state is State.ROLLED_BACK)
        return f"Release {self.release_id} is {'a ' * (self.state is State.DRY_RUN)}{self.state}{held}."


@dataclass(frozen=True)
class Outcome:
    night: date
    state: State
    release_id: str | None
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.night}: {self.state}, release {self.release_id}" + (f" ({self.detail})" if self.detail else "")

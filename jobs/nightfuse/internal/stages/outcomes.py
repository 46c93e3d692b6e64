"""The results of a whole run and of a skipped stage. These types are public, through `nightfuse.results`.

A run turns the models' dumps (their files of hits for one night) into a release, one version of that night's rankings.
"""

from dataclasses import dataclass, field
from datetime import date
from enum import StrEnum
from typing import ClassVar

from nightfuse.errors import NightfuseError
from nightfuse.internal.store.records import Record


class RunState(StrEnum):
    """How a run ended, or why a stage was skipped. Each state is equal to its string, such as "up to date".

    Attributes:
        PUBLISHED: The run committed a release, which is now the night's current one.
        DRY_RUN: The release was fused and audited, but the run was asked not to publish it.
        UP_TO_DATE: The night's current release already has these dumps, settings and texts.
        ROLLED_BACK: A rollback excludes this release or its dumps. Only a run with `republish` publishes it.
        CHANGED_BY_OTHER_WRITER: This release is the current one, but another Delta writer has changed its rows in
            the table. Only a run with `republish` overwrites those changes.
        SUPERSEDED: The run had already committed its release, but a later release has replaced it since.
        FAILED: The night raised an error or was held. Only a backfill returns this, since a single run raises.
        MISSING_DUMPS: A run would fail, because a required model has no usable dump, or no model has one. Only the plan
            of a backfill returns this.
        WOULD_CHANGE: A run would have a dump to compact or a release to fuse. Only the plan of a backfill returns this.
        NOTHING_TO_DO: One stage had no work, such as `rerank` without a reranker. Only a `Skip` has this state.
    """

    PUBLISHED = "published"
    DRY_RUN = "dry run"
    UP_TO_DATE = "up to date"
    ROLLED_BACK = "rolled back"
    CHANGED_BY_OTHER_WRITER = "changed by another writer"
    SUPERSEDED = "superseded"
    FAILED = "failed"
    MISSING_DUMPS = "lacks dumps"
    WOULD_CHANGE = "would change"
    NOTHING_TO_DO = "nothing to do"


class Skip(Record):
    """The reason why a stage did no work. A skip is not a failure.

    Attributes:
        state: Why the stage was skipped.
        release_id: The release that the state describes, or None if the state is `NOTHING_TO_DO`.
        cause: If another writer has changed the release, a phrase that names that writer's commit. Otherwise None.

    Example:
        >>> print(Skip(state=RunState.ROLLED_BACK, release_id="3f2a"))
        Release 3f2a is rolled back, and stays so unless it is republished.
    """

    state: RunState = RunState.NOTHING_TO_DO
    release_id: str | None = None
    cause: str | None = None

    may_be_rewritten: ClassVar[bool] = False  # A skip holds no text and names no file.

    @property
    def needs_republishing(self) -> bool:
        """Whether the release is being kept out of the table until a run asks for `republish`."""
        return self.state in (RunState.ROLLED_BACK, RunState.CHANGED_BY_OTHER_WRITER)

    def __str__(self) -> str:
        if self.release_id is None:
            return "There is nothing to do."
        description = "a dry run" if self.state is RunState.DRY_RUN else str(self.state)
        if self.cause:
            description += f" (see {self.cause})"
        if self.needs_republishing:
            description += ", and stays so unless it is republished"
        return f"Release {self.release_id} is {description}."


@dataclass(frozen=True)
class RunResult:
    """What a run did with one night, or what it would do.

    Attributes:
        night: The night that the run was for.
        state: How the run ended.
        release_id: The release that the run made, or found that it need not make. It is None if the night failed, and
            in the plan of a backfill if a dump is missing or has yet to be compacted.
        detail: More about the result, such as the number of rows or an error's message. It is for people to read, and
            may be empty.
        error: The error of a night that failed in a backfill. JSON leaves it out, since `detail` has its message.

    Example:
        >>> result = RunResult(date(2026, 12, 30), RunState.UP_TO_DATE, "3f2a")
        >>> print(result)
        2026-12-30: up to date, release 3f2a
        >>> result.published
        False
    """

    night: date
    state: RunState
    release_id: str | None
    detail: str = ""
    error: NightfuseError | None = field(default=None, repr=False, compare=False)

    @property
    def published(self) -> bool:
        """Whether this run committed a release. It is False for a dry run, and for a night that was up to date."""
        return self.state is RunState.PUBLISHED

    def __str__(self) -> str:
        summary = f"{self.night}: {self.state}"
        if self.release_id:
            summary += f", release {self.release_id}"
        return f"{summary} ({self.detail})" if self.detail else summary

"""Values that are kept in the store as JSON, and the one that reading a dump hands to the store."""

import hashlib
import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from nightfuse import files
from nightfuse.config.ranking import Direction, Fusion
from nightfuse.errors import NightfuseError

FORMAT_VERSION = 1


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def save(self, location: str) -> None:
        document = {"format_version": FORMAT_VERSION, **self.model_dump(mode="json")}
        files.write(location, json.dumps(document, ensure_ascii=False, indent=1).encode())

    @classmethod
    def load(cls, location: str) -> Self:
        try:
            document = json.loads(files.read(location))
            if document["format_version"] > FORMAT_VERSION:
                raise NightfuseError(f"{location} was written by a newer nightfuse. Upgrade to read it.")
            return cls.model_validate(document)
        except (ValidationError, ValueError, KeyError, TypeError):
            raise NightfuseError(f"{location} is damaged. Restore it from a backup of the store.") from None

    @classmethod
    def find(cls, location: str) -> Self | None:
        try:
            return cls.load(location)
        except FileNotFoundError:
            return None


def digest(value: Any) -> str:
    """A short id that follows from plain values."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def now() -> datetime:
    return datetime.now(UTC)


class DumpSummary(Record):
    formats: list[str]
    columns: dict[str, str]
    order: Literal["rank", "position", "score"]
    first_rank: int | None
    scores: Direction | None
    first_without_score: str | None
    queries: int
    rows_read: int
    rows_kept: int
    dropped: dict[str, int]

    def unfit_for(self, fusion: Fusion) -> str | None:
        """Why this dump cannot be fused in that way."""
        if fusion.method == "rrf" or not self.rows_kept or (self.scores and not self.first_without_score):
            return None
        if not self.scores:
            return f"It has no scores, which `method: {fusion.method}` needs. Use RRF, which needs only ranks."
        return (
            f"{self.first_without_score}: the score, which `method: {fusion.method}` needs, is missing, infinite or "
            "not a number. Mend it, or set such rows aside with `max_bad_rows`."
        )

    @property
    def accounting(self) -> str:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.items() if count)
        dropped = f"{sum(self.dropped.values()):,} dropped" + (f" ({reasons})" if reasons else "")
        return f"{self.rows_read:,} rows read = {self.rows_kept:,} kept + {dropped}; {self.queries:,} queries"


def with_distances(summaries: Mapping[str, DumpSummary]) -> list[str]:
    return [name for name, summary in summaries.items() if summary.scores == "distance"]

"""A release's manifest: what went in, with which settings, what came out and how it was checked.

It has named fields only. Spark's `conf` has no place in it, because that often holds credentials.
"""

import re
from datetime import date, datetime
from typing import Any

from nightfuse import files
from nightfuse.config.project import Texts
from nightfuse.config.ranking import Fusion, Vote
from nightfuse.store.lists import Lists
from nightfuse.store.records import Record


class DataFile(Record):
    path: str
    """Relative to the table."""
    bytes: int
    rows: int
    first_query: str | None
    last_query: str | None


class Member(Record):
    """A model's part in a release."""

    vote: Vote
    lists: Lists | None
    absent: str | None = None
    """Why the model was left out."""
    shared_hits: int = 0


class Check(Record):
    name: str
    passed: bool
    finding: str


class Usage(Record):
    """What one Spark job took. Memory is in MiB."""

    seconds: float
    buckets: int
    skew: float
    """The rows of the fullest bucket over those of the mean."""
    planned_heap: int
    peak_heap: int | None
    planned_python: int
    peak_python: int
    spilled: int


class Reranked(Record):
    method: str
    model: str | None
    top_n: int
    keep: int | None
    queries: int
    without_text: int
    failed: int
    """The queries that were reranked, and those that kept the fused order for either reason."""
    pairs: int
    cached: int
    requests: int


class Manifest(Record):
    name: str
    """The release id and a token, since one release can be computed more than once."""
    release_id: str
    lineage: str
    night: date
    created_at: datetime
    kernel_version: int
    fusion: Fusion
    models: dict[str, Member]
    overrides: dict[str, Any]
    dry_run: bool
    queries: int
    rows: int
    files: list[DataFile]
    usage: dict[str, Usage]
    texts: Texts = Texts()
    rerank: Reranked | None = None
    quality: dict[str, dict[str, float]] | None = None
    """With judgements: each system's measures."""
    checks: list[Check] = []
    held: bool = False

    @property
    def voters(self) -> dict[str, Lists]:
        return {name: member.lists for name, member in self.models.items() if member.lists and member.vote.weight}

    @property
    def votes(self) -> dict[str, Vote]:
        return {name: member.vote for name, member in self.models.items()}

    @property
    def missing(self) -> list[str]:
        """The models that should have voted but were left out."""
        return [name for name, member in self.models.items() if member.vote.weight and not member.lists]

    @property
    def degraded(self) -> bool:
        return bool(self.missing)

    @property
    def notes(self) -> list[str]:
        """What sets this release apart from an ordinary one."""
        failed = ", ".join(dict.fromkeys(check.name for check in self.checks if not check.passed))
        overrides = {f"weight {name}": weight for name, weight in self.overrides.get("weights", {}).items()}
        overrides |= {name: value for name, value in self.overrides.items() if name not in ("weights", "dry_run")}
        return [
            *([f"degraded, without {', '.join(self.missing)}"] if self.degraded else []),
            *([f"reranked by {self.rerank.method}"] if self.rerank else []),
            *([f"failed {failed}"] if failed else []),
            *(name if value is True else f"{name}={value}" for name, value in overrides.items()),
        ]


def location(store: str, night: date, name: str) -> str:
    return f"{store}/releases/{night}/{name}.json"


def report_location(store: str, night: date, name: str) -> str:
    return f"{store}/releases/{night}/{name}.html"


def load(store: str, night: date, name: str) -> Manifest:
    return Manifest.load(location(store, night, name))


def of_night(store: str, night: date) -> list[Manifest]:
    """Every manifest of a night, published or not, oldest first."""
    home = f"{store}/releases/{night}"
    names = [name for name in files.listing(home) if name.endswith(".json")]
    return sorted(filter(None, (Manifest.find(f"{home}/{name}") for name in names)), key=lambda m: m.created_at)


def nights_under(store: str, *folders: str) -> list[date]:
    names = {name for folder in folders for name in files.listing(f"{store}/{folder}", recursive=False)}
    return sorted(date.fromisoformat(name) for name in names if re.fullmatch(r"\d{4}-\d\d-\d\d", name))

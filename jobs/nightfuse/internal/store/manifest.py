"""A release's manifest: what went in, with which settings, what came out and how it was checked.

It has named fields only. Spark's `conf` has no place in it, because that often holds credentials.
"""

from datetime import date, datetime
from typing import Annotated, Any, Self
from uuid import uuid4

from nightfuse.internal.config.ranking import Fusion, Weighting
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.records import Record, StoredFile, StoredSettings, stored_as


class StoredFusion(StoredSettings):
    method: str
    normalize: str | None
    negatives: str
    k: float
    phi: float = 0.9
    top_k: int
    score_details: bool
    document: str | None = None
    max_chunks: int | None = None
    merge_chunks: bool = False

    @property
    def settings(self) -> Fusion:
        return self.to_settings(Fusion)

    @property
    def passage_column(self) -> str:
        """The column that names a hit's text."""
        return "chunk_id" if self.merge_chunks else "doc_id"


class StoredWeighting(StoredSettings):
    weight: float
    depth: int | None
    normalize: str | None


class StoredTextPaths(StoredSettings):
    queries: str | None
    corpus: str | None


class StoredQuestions(Record):
    content: str
    """A digest of the files that they came from."""
    file: StoredFile


class TextShard(Record):
    index: StoredFile
    packs: list[StoredFile]


class StoredCorpus(Record):
    content: str
    shards: list[TextShard]
    texts: int
    lacking: int
    example_lacking: str | None
    """The hits' distinct ids that have a text, and those that have none."""

    @property
    def files(self) -> list[StoredFile]:
        return list(dict.fromkeys(file for shard in self.shards for file in (shard.index, *shard.packs)))


class DataFile(Record):
    path: str
    """Relative to the table."""
    bytes: int
    rows: int
    first_query: str | None
    last_query: str | None
    checksum: str | None = None


class ModelProfile(Record):
    """What a sample of the night's queries shows of a model's lists."""

    coverage: float
    """The share of the night's queries for which it has hits."""
    queries: int
    """Those in the sample."""
    depth: float
    flat: float
    """The share of lists whose hits are all tied."""
    shared_hits: int
    """An estimate for the whole night."""
    agreement: dict[str, float]
    """For each other model, the share of their top tens that the two have in common."""
    stray: float
    """The share of its queries whose top ten has nothing in common with any other model's."""
    lead: float | None
    lead_error: float | None
    """The other models' support for the first quarter of its lists over the last, and the standard error of that."""


class ReleaseModel(Record):
    """A model's part in a release."""

    weighting: Annotated[StoredWeighting, stored_as("vote")]
    lists: CompactedLists | None
    absent: str | None = None
    """Why the model was left out."""
    shared_hits: int = 0
    profile: ModelProfile | None = None


class CheckResult(Record):
    name: str
    passed: bool
    finding: str
    model: str | None = None


class JobUsage(Record):
    """What one job took. Memory is in MiB."""

    run_record_stem = "usage"

    seconds: float
    buckets: int
    skew: float
    """The rows of the fullest bucket over those of the mean."""
    planned_heap: int | None
    planned_python: int
    peak_python: int


class RerankSummary(Record):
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
    cut: int = 0
    flagged: int = 0
    """Among the pairs that were sent: texts that were too long, and those that the endpoint refused to look at."""
    flat: int = 0
    """The queries whose candidates all got one score."""

    @property
    def is_flat(self) -> bool:
        return self.flat > 0.9 * self.queries


class Draft(Record):
    """A release that has been computed, but not audited."""

    name: str
    """The release id and a token, since one release can be computed more than once."""
    release_id: str
    night: date
    created_at: datetime
    kernel_version: int
    fusion: StoredFusion
    models: dict[str, ReleaseModel]
    overrides: dict[str, Any]
    dry_run: bool
    queries: int
    rows: int
    files: list[DataFile]
    usage: dict[str, JobUsage]
    texts: StoredTextPaths
    rerank: RerankSummary | None = None
    checks: list[CheckResult] = []
    answers_all: bool = False
    """As it was made, it has hits for every query that a voting model was asked."""
    ranking_id: str | None = None
    """What its id would be without texts."""
    questions: StoredQuestions | None = None
    corpus: StoredCorpus | None = None
    fused_at: int = 0
    """The marker of the blocks that it was fused without."""
    unfiltered: list[DataFile] | None = None
    filtered_at: int = 0
    """Where later blocks have taken rows out of `files`: the files as they were made, and those blocks' marker."""
    has_emptied: bool = False
    """They have taken all the hits of some query."""
    origin: str | None = None
    """The name that it had before a block or a repair gave it other files."""

    @property
    def report_name(self) -> str:
        return self.origin or self.name

    @property
    def text_files(self) -> list[StoredFile]:
        return [*([self.questions.file] if self.questions else []), *(self.corpus.files if self.corpus else [])]

    @property
    def without_block_filtering(self) -> Self:
        return (
            self.with_files(self.unfiltered, unfiltered=None, filtered_at=0, has_emptied=False)
            if self.unfiltered
            else self
        )

    def with_files(self, files: list[DataFile], **fields: object) -> Self:
        return self.model_copy(update={"files": files, "rows": sum(file.rows for file in files), **fields})

    def with_new_name(self) -> Self:
        return self.model_copy(update={"name": f"{self.release_id}-{uuid4().hex[:8]}", "origin": self.report_name})

    @property
    def fused_lists(self) -> dict[str, CompactedLists]:
        return {name: member.lists for name, member in self.models.items() if member.lists and member.weighting.weight}

    @property
    def dump_digests(self) -> dict[str, str] | None:
        """Each voter's content, where all are known."""
        known = {name: lists.content for name, lists in self.fused_lists.items() if lists.content}
        return known if len(known) == len(self.fused_lists) else None

    @property
    def weightings(self) -> dict[str, Weighting]:
        return {name: member.weighting.to_settings(Weighting) for name, member in self.models.items()}

    @property
    def missing_models(self) -> list[str]:
        """The models that should have voted but were left out."""
        return [name for name, member in self.models.items() if member.weighting.weight and not member.lists]

    @property
    def degraded(self) -> bool:
        return bool(self.missing_models)


class Manifest(Draft):
    quality: dict[str, dict[str, float]] | None = None
    """With judgements: each system's measures."""
    model_labelled: bool = False
    evaluation: dict[str, Any] | None = None
    no_evaluation: str | None = None
    """Its verdicts, or why there are none."""
    churn: float | None = None
    """The share of the top 10 that was new, against the release before it."""
    held: bool = False

    @property
    def why_held(self) -> list[str]:
        findings = [check.finding for check in self.checks if not check.passed]
        return (findings if self.rows else ["No model has a hit for any query."]) if self.held else []

    @property
    def notes(self) -> list[str]:
        """What sets this release apart from an ordinary one."""
        failed = ", ".join(dict.fromkeys(check.name for check in self.checks if not check.passed))
        overrides = {f"weight {name}": weight for name, weight in self.overrides.get("weights", {}).items()}
        overrides |= {name: value for name, value in self.overrides.items() if name not in ("weights", "dry_run")}
        return [
            *([f"degraded, without {', '.join(self.missing_models)}"] if self.degraded else []),
            *([f"reranked by {self.rerank.method}"] if self.rerank else []),
            *(["the reranker gives all hits one score"] if self.rerank and self.rerank.is_flat else []),
            *(f"{check.model} repeats its last night" for check in self.checks if check.name == "repeat"),
            *([f"{self.corpus.lacking:,} documents lack a text"] if self.corpus and self.corpus.lacking else []),
            *([f"failed {failed}"] if failed else []),
            *(name if value is True else f"{name}={value}" for name, value in overrides.items()),
        ]

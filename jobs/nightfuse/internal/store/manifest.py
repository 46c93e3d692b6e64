"""The record of a release: what went in, with which settings, what came out and how it was checked.

A release is one version of a night's rankings. The fusion stage produces a `Draft`, and the audit (the checks before
publishing) completes it to a `Manifest`. The other classes here are their parts. Their field names are the keys of the
stored JSON, which `nightfuse releases --json` prints.

A manifest takes only settings that are listed here by name. Spark's `conf` is left out, as it often holds credentials.
"""

from datetime import date, datetime
from typing import Annotated, Any, ClassVar, Self
from uuid import uuid4

from nightfuse.internal.config.ranking import Fusion, Weighting
from nightfuse.internal.config.texts import Texts
from nightfuse.internal.store.lists import CompactedLists, DumpSummary
from nightfuse.internal.store.records import Record, StoredFile, StoredSettings, stored_as

# A working reranker may tie all candidates of a few queries, but not of more than this share.
_MAX_TIED_QUERY_SHARE = 0.9
NO_REASON = "no reason was given"


class StoredFusion(StoredSettings):
    """The fusion settings that a release was made with. `config.ranking.Fusion` has the details.

    Attributes:
        method: The fusion method, such as "rrf".
        normalize: How scores were put on a common scale, or None for the default.
        negatives: Whether lists with negative scores were raised to start at 0 ("shift") or not ("keep").
        k: The constant of RRF, in which a hit scores weight / (k + rank).
        phi: The constant of the method `rbc`, in which each rank is worth phi times the rank above it.
        top_k: The most hits that were kept for one query.
        score_details: Whether the rows hold each model's rank, score and contribution.
        document: The regular expression that finds a document's id in a chunk's id, if hits are chunks.
        max_chunks: The most chunks of one document that a ranking may have, or None for no limit.
        merge_chunks: Whether whole documents were fused, each at the place of its best chunk.
    """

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
        """The same values as validated settings, with which lists can be fused."""
        return self.to_settings(Fusion)

    @property
    def passage_column(self) -> str:
        """The column that holds the id under which a hit's text is found in the corpus."""
        return "chunk_id" if self.merge_chunks else "doc_id"


class StoredWeighting(StoredSettings):
    """How much one model counted in a release.

    Attributes:
        weight: The factor on the model's contributions. A model with the weight 0 was read, but not fused.
        depth: The last rank that was fused, or None if all hits were.
        normalize: How this model's scores were normalized, or None if the fusion's setting applied.
    """

    weight: float
    depth: int | None
    normalize: str | None


class StoredTextPaths(Record):
    """Where the config said that a release's texts are.

    Attributes:
        queries: The path or URL of the questions (the queries' texts), or None if the config named none.
        corpus: The path or URL of the documents' texts, or None if the config named none.
        read_settings: Any `columns`, `format` and `metadata` that the config declared, under `queries` or `corpus`.
    """

    queries: str | None
    corpus: str | None
    read_settings: dict[str, dict[str, Any]] = {}

    @classmethod
    def from_settings(cls, texts: Texts) -> Self:
        """Return a copy of the config's section `texts` that can be stored."""
        return cls(
            queries=texts.queries.path if texts.queries else None,
            corpus=texts.corpus.path if texts.corpus else None,
            read_settings={files.kind: files.read_settings for files in texts.configured if files.read_settings},
        )

    @property
    def settings(self) -> Texts:
        """The config's section `texts`, as it was for this release."""
        paths = {"queries": self.queries, "corpus": self.corpus}
        # The paths are put in afterwards. Their night is filled in, so a brace in them is no placeholder to validate.
        sections = {kind: {"path": kind, **self.read_settings.get(kind, {})} for kind, path in paths.items() if path}
        return Texts.parse(sections, "The release's texts").with_paths(lambda kind: str(paths[kind]))


class StoredQuestions(Record):
    """The store's copy of a release's questions.

    Attributes:
        content_digest: A digest of the files that the questions came from.
        file: The file in the store that holds them.
    """

    content_digest: Annotated[str, stored_as("content")]
    file: StoredFile


class TextShard(Record):
    """The files with the texts of one group of documents. `texts.stored_texts` describes their format.

    Attributes:
        index: The file that says, for each id, where in the packs its text is.
        packs: The files that hold the texts. Other releases may use them too.
    """

    index: StoredFile
    packs: list[StoredFile]


class StoredCorpus(Record):
    """The store's copy of the texts of a release's hits.

    Attributes:
        content_digest: A digest of the corpus files that the texts came from.
        shards: The texts, divided by a hash of their id.
        texts: The number of distinct ids among the hits that have a text.
        lacking: The number of those ids for which the corpus had no text.
        example_lacking: One id without a text, or None if all have one.
    """

    content_digest: Annotated[str, stored_as("content")]
    shards: list[TextShard]
    texts: int
    lacking: int
    example_lacking: str | None

    @property
    def files(self) -> list[StoredFile]:
        """The index and the packs of every shard, each file once."""
        files = [file for shard in self.shards for file in (shard.index, *shard.packs)]
        return list(dict.fromkeys(files))


class DataFile(Record):
    """A Parquet file that holds one bucket (a hash partition of the queries) of a release's rankings.

    Attributes:
        path: Its path relative to the table's folder, as in the Delta log.
        bytes: Its size.
        rows: The number of hits in it.
        first_query: Its lowest query id, or None if it has no rows.
        last_query: Its highest query id, or None if it has no rows.
        checksum: Its checksum, or None for a file from version 0.1.0.
    """

    path: str
    bytes: int
    rows: int
    first_query: str | None
    last_query: str | None
    checksum: str | None = None


class ModelProfile(Record):
    """Figures about one model's lists, mostly from a sample of queries. `audit.profiles` explains and measures them.

    Attributes:
        coverage: The share of the night's queries that the model has.
        queries: The number of its lists in the sample.
        depth: The mean number of hits in a list. This is a measurement, and not the setting `depth`.
        tied_share: The share of its lists in which all hits are tied.
        concentration: The share of its queries that repeat one of five documents as their first hit, or None in an
            older record.
        shared_hits: An estimate of how many of the night's hits another model also has for the same query.
        agreement: For each other model, the share of top-10 hits that it has in common with this model.
        stray: The share of its queries whose top ten has nothing in common with any other model's.
        lead: How many times more the other models support the first quarter of its lists than the last quarter.
            Shuffled lists have about 1. It is None if there is too little data.
        lead_error: The standard error of `lead`.
    """

    coverage: float
    queries: int
    depth: float
    tied_share: Annotated[float, stored_as("flat")]
    concentration: float | None = None
    shared_hits: int
    agreement: dict[str, float]
    stray: float
    lead: float | None
    lead_error: float | None


class RepeatedText(Record):
    """How often the most common text occurs in the audit's sample of the questions, or of the documents.

    Attributes:
        repeats: The number of ids that have this text, apart from the first.
        total: The number of ids in the sample.
        example: One of the ids that have it.
    """

    repeats: int
    total: int
    example: str


class QuestionMatch(Record):
    """How well a release's queries match the night's questions, measured on the audit's sample.

    Attributes:
        questions: The number of the night's questions.
        sampled_questions: The number of those that are in the sample.
        sampled_queries: The number of queries in the sample that have hits.
        without_question: How many of those queries have no question.
        example_without_question: The id of one query that has hits but no question.
        example_without_hits: The id of one query that has a question but no hits.
    """

    questions: int
    sampled_questions: int
    sampled_queries: int
    without_question: int
    example_without_question: str | None
    example_without_hits: str | None

    @property
    def answered_share(self) -> float:
        """The share of the questions that have hits."""
        return (self.sampled_queries - self.without_question) / max(self.sampled_questions, 1)


class ReleaseModel(Record):
    """One model's part in a release.

    Attributes:
        weighting: How much the model counted.
        lists: The record of the files that store its hits (see `store.lists`), or None if it was left out.
        absent: Why it was left out, or None if it was not.
        shared_hits: The number of its fused hits that another model also had for the same query.
        longest_list: The number of hits in its longest list, or 0 if it was not fused or the record is older.
        profile: The figures by which the audit judged its lists, or None if none were measured.
    """

    weighting: Annotated[StoredWeighting, stored_as("vote")]
    lists: CompactedLists | None
    absent: str | None = None
    shared_hits: int = 0
    longest_list: int = 0
    profile: ModelProfile | None = None


class CheckResult(Record):
    """The outcome of one check of the audit.

    Attributes:
        name: The check's name, such as "coverage".
        passed: Whether the release passed it.
        finding: What the check found, in sentences for the user.
        model: The model that was checked, or None for a check of the whole night.
    """

    name: str
    passed: bool
    finding: str
    model: str | None = None


class Decay(Record):
    """A model whose figures have been falling night after night.

    Attributes:
        model: The model's name.
        since: The night on which the fall seems to have begun. Only the last 56 nights are searched.
        finding: Which figures have fallen and by how much, in sentences for the user.
    """

    model: str
    since: date
    finding: str

    @property
    def title(self) -> str:
        """The warning as a short sentence without its full stop."""
        return f"The model {self.model} seems to have been decaying since {self.since}"


class JobUsage(Record):
    """The time and memory that one job took, next to what was planned.

    Attributes:
        seconds: How long the job ran.
        buckets: The number of buckets that it worked on.
        skew: The number of rows in the fullest bucket, divided by the mean.
        planned_heap: The JVM heap that was planned, in MiB, or None if nightfuse did not start a JVM.
        planned_python: The memory that was planned for a Python process, in MiB.
        peak_python: The most memory that any Python process used, in MiB.
    """

    run_record_stem = "usage"
    may_be_rewritten: ClassVar[bool] = False  # It holds no text and names no file.

    seconds: float
    buckets: int
    skew: float
    planned_heap: int | None
    planned_python: int
    peak_python: int


class RerankSummary(Record):
    """How a release was reranked. A *pair* is a question and the text of one of its hits.

    Attributes:
        method: The reranker, such as "cross-encoder".
        model: The reranker's model if it has one, or the import path of a custom reranker.
        top_n: How many hits of each query were reranked.
        keep: How many hits of each query were kept afterwards, or None for all.
        queries: The number of queries that were reranked.
        without_text: The number of queries that kept the fused order because a text was missing.
        failed: The number of queries that kept the fused order because the reranker failed on them.
        pairs: The number of pairs that needed a score.
        cached: How many of those pairs had a score in the cache.
        requests: The number of requests that were sent to an endpoint.
        cut: How many of the texts that were sent had to be shortened.
        flagged: How many of the texts that were sent were refused by the endpoint's content moderation.
        tied_queries: The number of queries whose candidates all got the same score.
        weight: How much the reranker's score counted against the fused score.
        has_fused_scores: Whether the rows have the final score in `score` and the fused one in `fused_score`. Versions
            up to 0.2.0 left the fused score in `score`.
        keyless_endpoint: The reranker's endpoint if it needs no key, so that a reader without a config can call it.
    """

    method: str
    model: str | None
    top_n: int
    keep: int | None
    queries: int
    without_text: int
    failed: int
    pairs: int
    cached: int
    requests: int
    cut: int = 0
    flagged: int = 0
    tied_queries: Annotated[int, stored_as("flat")] = 0
    weight: float = 1.0
    has_fused_scores: bool = False
    keyless_endpoint: str | None = None

    @property
    def ties_nearly_all_queries(self) -> bool:
        """Whether the reranker tied the candidates of nearly every query, and so changed next to nothing."""
        return self.tied_queries > _MAX_TIED_QUERY_SHARE * self.queries


class Draft(Record):
    """A release whose files have been written, but which has not been audited yet.

    Attributes:
        name: The release id and a random suffix. It names the manifest's file, and tells apart several computations of
            one release.
        release_id: A digest of all that decides the release, such as the night, the lists, the settings and the texts.
        night: The night that the rankings belong to.
        created_at: When the lists were fused.
        kernel_version: The version of the fusion code, `fusion.kernel`, which is a part of the release id.
        fusion: The fusion settings.
        models: Each model's part, by name. This includes models that were left out or have the weight 0.
        overrides: What the run was told to do differently from the config, such as `{"weights": {"e5": 2}}`.
        dry_run: Whether the run was told not to publish.
        queries: The number of queries that the fusion gave at least one hit.
        rows: The number of rows in `files`.
        files: The files that hold the rankings, indexed by bucket number.
        usage: What each job took, under "compact", "fuse" and "rerank". A job that did not run is left out.
        texts: Where the questions and the corpus were read from.
        rerank: How the release was reranked, or None if it was not.
        checks: The outcome of each check. A draft has only those that the `fuse` stage runs.
        every_query_has_hits: Whether the fusion gave at least one hit to every query of every fused model.
        ranking_id: The id that the release would have without its stored texts, or None in an older record.
        questions: The stored questions, if there are any.
        question_match: How well the queries match those questions, or None if that was not measured.
        corpus: The stored texts of the hits, if there are any.
        repeated_question: How many queries share one question, or None if that was not measured.
        repeated_document: How many ranked documents share one text, or None if that was not measured.
        kept_top: For each model that could be compared with the previous night, the share of its top hits that it kept.
        fusion_block_commit_id: The commit id of the block list that the fusion applied, or 0 if there was none.
        fusion_unblock_commit_id: The commit id of the newest block list whose lifted blocks the fused rows reflect. It
            is 0 in a release from version 0.2.0 or earlier.
        unfiltered: If later blocks have taken rows out of `files`, the files as they were before. Otherwise None.
        filter_block_commit_id: The commit id of the block list that took those rows out, or 0.
        has_emptied: Whether those later blocks have taken all hits of some query.
        origin: The `name` that the release first had, if a block or a repair has since given it other files.
    """

    name: str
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
    every_query_has_hits: Annotated[bool, stored_as("answers_all")] = False
    ranking_id: str | None = None
    questions: StoredQuestions | None = None
    question_match: QuestionMatch | None = None
    corpus: StoredCorpus | None = None
    repeated_question: RepeatedText | None = None
    repeated_document: RepeatedText | None = None
    kept_top: dict[str, float] = {}
    fusion_block_commit_id: Annotated[int, stored_as("fused_at")] = 0
    fusion_unblock_commit_id: Annotated[int, stored_as("unblocked_at")] = 0
    unfiltered: list[DataFile] | None = None
    filter_block_commit_id: Annotated[int, stored_as("filtered_at")] = 0
    has_emptied: bool = False
    origin: str | None = None

    @property
    def input_lists(self) -> dict[str, CompactedLists]:
        """The record of each fused model's lists. A model is fused if it has a usable dump and a weight above 0."""
        return {
            name: release_model.lists
            for name, release_model in self.models.items()
            if release_model.lists and release_model.weighting.weight
        }

    def find_lists(self, model: str) -> CompactedLists | None:
        """Return the record of a model's lists, even if its weight is 0, or None if the release has no such lists."""
        return self.models[model].lists if model in self.models else None

    def summarize_dump(self, model: str) -> DumpSummary | None:
        """Return the counts of a model's dump alone, without any carried lists, or None if the model was left out."""
        lists_record = self.find_lists(model)
        if lists_record is None:
            return None
        carried = lists_record.carried
        if carried is None:
            return lists_record.summary
        fresh_counts = {"rows_kept": carried.fresh_hits, "queries": carried.lists_by_night.get(self.night, 0)}
        return lists_record.summary.model_copy(update=fresh_counts)

    def compute_coverage(self, model: str) -> float:
        """Return the share of the release's queries for which a model has hits. It is 0 if the model was left out."""
        lists_record = self.find_lists(model)
        covered = lists_record.summary.queries if lists_record else 0
        return covered / max(self.queries, covered, 1)

    @property
    def list_ages(self) -> dict[str, dict[int, int]]:
        """For each model whose dump was incremental, the number of its lists of each age in days, youngest first.

        A list's age counts from the night whose dump held it, so `{"e5": {0: 10, 3: 990}}` means that 10 lists are from
        this night's dump, and that 990 have been carried over for three days.
        """
        ages = {}
        for name, release_model in self.models.items():
            if release_model.lists and release_model.lists.carried:
                counts = sorted(release_model.lists.carried.lists_by_night.items(), reverse=True)
                ages[name] = {(self.night - night).days: count for night, count in counts}
        return ages

    @property
    def dump_digests(self) -> dict[str, str] | None:
        """The content digest of each fused model's lists, or None if any has no digest, as in version 0.1.0."""
        digests = {
            name: lists_record.content_digest
            for name, lists_record in self.input_lists.items()
            if lists_record.content_digest
        }
        return digests if len(digests) == len(self.input_lists) else None

    @property
    def weightings(self) -> dict[str, Weighting]:
        """Each model's weighting as validated settings, with which lists can be fused."""
        return {name: release_model.weighting.to_settings(Weighting) for name, release_model in self.models.items()}

    @property
    def missing_models(self) -> list[str]:
        """The names of the models that have a weight above 0, but were left out."""
        return [
            name
            for name, release_model in self.models.items()
            if release_model.weighting.weight and not release_model.lists
        ]

    @property
    def degraded(self) -> bool:
        """Whether a model that should have been fused was left out."""
        return bool(self.missing_models)

    @property
    def report_name(self) -> str:
        """The name that the release's HTML report is filed under, which a block or a repair does not change."""
        return self.origin or self.name

    @property
    def text_files(self) -> list[StoredFile]:
        """The files that hold the stored questions and texts."""
        files = []
        if self.questions:
            files.append(self.questions.file)
        if self.corpus:
            files.extend(self.corpus.files)
        return files

    @property
    def without_block_filtering(self) -> Self:
        """The release with the files that it had before later blocks took rows out of them."""
        if not self.unfiltered:
            return self
        return self.with_files(self.unfiltered, unfiltered=None, filter_block_commit_id=0, has_emptied=False)

    def is_fused_with(self, block_commit_id: int) -> bool:
        """Return whether the fusion has applied this version of the block list, so that the rows need no filtering.

        This is false for a release from version 0.2.0, in which a block covered only one spelling of an id.
        """
        return self.fusion_block_commit_id == self.fusion_unblock_commit_id == block_commit_id

    def with_files(self, files: list[DataFile], **fields: object) -> Self:
        """Return a copy that has these files, the matching number of rows, and new values for any other `fields`."""
        return self.model_copy(update={"files": files, "rows": sum(file.rows for file in files), **fields})

    def with_new_name(self) -> Self:
        """Return a copy under a new `name`, so that saving it does not overwrite the manifest that it came from."""
        return self.model_copy(update={"name": f"{self.release_id}-{uuid4().hex[:8]}", "origin": self.report_name})


class Manifest(Draft):
    """The full record of an audited release: its inputs, settings, files, checks and measures.

    It has all that the fusion stage recorded, such as `release_id`, `night`, `models` and `rows`. The audit adds the
    results of the evaluation.

    Attributes:
        quality: The measures, such as nDCG@10, of each model and of the fused and reranked rankings, first by system
            and then by measure. It is None if the release was not evaluated.
        model_labelled: Whether a model wrote the judgements behind `quality`.
        evaluation: The whole evaluation as plain values, including its significance tests, or None if there is none.
        no_evaluation: Why the release was not evaluated, or None if it was.
        churn: The mean share of a query's top 10 that is new since the previous published night, or None if there was
            nothing to compare with.
        held: Whether the audit kept the release from being published.
        forced_reason: The reason that was given with `skip_audit`, if the release's lists were forced past a check.
        decays: The models whose figures had been falling night after night, up to this release.
    """

    quality: dict[str, dict[str, float]] | None = None
    model_labelled: bool = False
    evaluation: dict[str, Any] | None = None
    no_evaluation: str | None = None
    churn: float | None = None
    held: bool = False
    forced_reason: str | None = None
    decays: list[Decay] = []

    @property
    def failed_checks(self) -> list[CheckResult]:
        """The results of the checks that the release did not pass."""
        return [check for check in self.checks if not check.passed]

    @property
    def is_forced(self) -> bool:
        """Whether the release, or an earlier one from the same lists, was let past a failed check with `skip_audit`."""
        return not self.held and bool(self.forced_reason or self.failed_checks)

    @property
    def why_forced(self) -> str | None:
        """The reason for which the release was forced, or None if it was not."""
        return (self.forced_reason or NO_REASON) if self.is_forced else None

    @property
    def why_held(self) -> list[str]:
        """The findings for which the release was held. The list is empty if it was not held."""
        if not self.held:
            return []
        if not self.rows:
            return ["No model has a hit for any query."]
        return [check.finding for check in self.failed_checks]

    @property
    def notes(self) -> list[str]:
        """Short phrases on what sets this release apart from an ordinary one, such as "degraded, without e5"."""
        notes = []
        if self.degraded:
            notes.append(f"degraded, without {', '.join(self.missing_models)}")
        if self.rerank:
            notes.append(f"reranked by {self.rerank.method}")
            if self.rerank.ties_nearly_all_queries:
                notes.append("the reranker gives all hits one score")
        notes.extend(f"{check.model} repeats its last night" for check in self.checks if check.name == "repeat")
        if self.corpus and self.corpus.lacking == 1:
            notes.append("1 document has no text")
        elif self.corpus and self.corpus.lacking:
            notes.append(f"{self.corpus.lacking:,} documents have no text")
        failed_names = dict.fromkeys(check.name for check in self.failed_checks)
        if failed_names:
            notes.append(f"failed {', '.join(failed_names)}")
        if self.is_forced:
            notes.append(f"forced: {self.why_forced}")
        return notes + self._describe_overrides()

    def _describe_overrides(self) -> list[str]:
        """Return a phrase for each override, such as "weight e5=2.0", unless the state or another note shows it."""
        phrases = [f"weight {model}={weight}" for model, weight in self.overrides.get("weights", {}).items()]
        for name, value in self.overrides.items():
            if name not in ("weights", "dry_run", "skip_audit"):
                phrases.append(name if value is True else f"{name}={value}")
        return phrases

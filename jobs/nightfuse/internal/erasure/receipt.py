"""The receipt of an erasure, which says what was removed and what nightfuse cannot reach."""

from dataclasses import dataclass, field
from datetime import date, datetime

OUT_OF_REACH = [
    "The producers' files, which are the dumps, the corpus, the questions and the judgements.",
    "Backups and snapshots of the store and the sinks, a database's log, and old versions in a bucket that keeps them.",
    "Exports, logs, alerts, your services' caches, and whatever was sent to a model's endpoint.",
    "The memory and the local copy of a reader that does not follow the store, until you call its refresh().",
    "The local copy of a stopped server elsewhere, until it is started again.",
]
POSTGRES_OUT_OF_REACH = [
    "The freed disk space of PostgreSQL's dropped tables.",
    "Samples that nightfuse 0.2.0 has left in PostgreSQL's statistics, until you run VACUUM FULL pg_statistic.",
]
DOCUMENT_OUT_OF_REACH = ["The document's id, which stays in the block list, the erasure list and the stored hits."]
QUERY_OUT_OF_REACH = [
    "A SHA-256 digest of the question, which stays in the erasure list to keep it out of later nights.",
    "The request itself, in your shell's history or in the conf of the Airflow run.",
]


@dataclass
class ErasureReceipt:
    """What an erasure has removed, or after a preview, what it would remove. Only a preview holds questions.

    Attributes:
        erased: Whether the erasure is complete. It is False for a preview, if there are `failures`, and if
            nothing was `found`.
        at: When the receipt was written.
        store: The store's path or URL.
        found: Whether the store has any of the documents or queries, or had one until an earlier erasure.
        doc_ids: The ids whose stored texts the request covers, including those of chunks.
        question_digests: The SHA-256 digests under which the erasure list has the questions.
        query_count: The number of stored queries that the request covers.
        nights: The nights that have those queries.
        queries: In a preview, the id and the question of each of them. A query may have no question.
        files: For each place, such as "stored texts", the files that are rewritten or deleted. Their paths are
            relative to the store, except for that of a local copy.
        sinks: The sinks that are brought up to date.
        out_of_reach: A sentence for each kind of copy that nightfuse cannot erase.
        warnings: What the user should check, such as a request that matches nothing.
        failures: A message for each place that may still hold the text.
    """

    erased: bool
    at: datetime
    store: str
    found: bool = True
    doc_ids: list[str] = field(default_factory=list)
    question_digests: list[str] = field(default_factory=list)
    query_count: int = 0
    nights: list[date] = field(default_factory=list)
    queries: list[tuple[str, str | None]] = field(default_factory=list)
    files: dict[str, list[str]] = field(default_factory=dict)
    sinks: list[str] = field(default_factory=list)
    out_of_reach: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

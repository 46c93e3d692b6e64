"""Erase documents or queries from the store, the sinks and the server's local copy, and write the receipt.

This is the work of `Project.erase`. The package `erasure` finds and changes the store's files.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path

from nightfuse.errors import DamagedError, IncompleteError, NightfuseError
from nightfuse.internal.config.loading import WORK_FOLDER
from nightfuse.internal.config.schema import Config
from nightfuse.internal.erasure import places
from nightfuse.internal.erasure.erasure_list import (
    Erasure,
    ErasureList,
    QueryFilter,
    digest_query,
    erasure_list_file,
    load_erasures,
)
from nightfuse.internal.erasure.runs import LOCK_WAIT_SECONDS
from nightfuse.internal.erasure.sweep import Sweep
from nightfuse.internal.operations import blocks
from nightfuse.internal.operations.sync import sync
from nightfuse.internal.release.release_records import load_all_release_records
from nightfuse.internal.serving.local_copy import LocalCopy
from nightfuse.internal.store import table_name
from nightfuse.internal.store.records import StoredFile, now
from nightfuse.internal.store.rewrite_lock import holding_rewrite_lock
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns import enforcement
from nightfuse.internal.texts import stored_texts
from nightfuse.internal.texts.questions import QuestionIndex

_OUT_OF_REACH = [
    "The producers' files, which are the dumps, the corpus, the questions and the judgements.",
    "Backups and snapshots of the store and the sinks, and old versions in a bucket that keeps them.",
    "Exports, logs, alerts, your services' caches, and whatever was sent to a model's endpoint.",
    "The local copy of a stopped server or an idle reader, until it next reads the store.",
]
_DOCUMENT_OUT_OF_REACH = "The document's id, which stays in the block list, the erasure list and older rankings and lists."
_QUERY_OUT_OF_REACH = [
    "A SHA-256 digest of the query, which stays in the erasure list to keep it out of later nights.",
    "The request itself, in your shell's history or in the conf of the Airflow run.",
]


@dataclass
class ErasureReceipt:
    """What an erasure has removed, or after a preview, what it would remove. It never holds an erased question.

    Attributes:
        erased: Whether the erasure is complete. It is False for a preview, and if there are `failures`.
        at: When the receipt was written.
        store: The store's path or URL.
        doc_ids: The ids whose stored texts the request covers, including those of chunks.
        query_digests: The SHA-256 digests under which the erasure list has the queries.
        files: For each place, such as "stored texts", the files that are rewritten or deleted. Their paths are
            relative to the store, except for that of a local copy.
        sinks: The sinks that are loaded again.
        out_of_reach: A sentence for each kind of copy that nightfuse cannot erase.
        warnings: What the user should check, such as a request that matches nothing.
        failures: A message for each place that may still hold the text.
    """

    erased: bool
    at: datetime
    store: str
    doc_ids: list[str] = field(default_factory=list)
    query_digests: list[str] = field(default_factory=list)
    files: dict[str, list[str]] = field(default_factory=dict)
    sinks: list[str] = field(default_factory=list)
    out_of_reach: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def erase(
    config: Config,
    project_folder: Path,
    names: Iterable[str],
    *,
    is_query: bool,
    is_prefix: bool,
    reason: str | None,
    is_confirmed: bool,
    send_alert: bool,
) -> ErasureReceipt:
    """Erase documents or queries, or only preview that. `Project.erase` describes the arguments and the errors."""
    if is_query and is_prefix:
        raise NightfuseError("A query cannot be erased by a prefix. Give its whole question or its id.")
    names = enforcement.clean_ids(blocks.list_ids(names))
    store = table_name.open_store(config)
    table_name.require_store_exists(store)
    if reason is not None:
        reason = str(reason).encode(errors="replace").decode()

    receipt = ErasureReceipt(erased=False, at=now(), store=store.root, sinks=list(config.sinks.configured))
    if is_query:
        erasure = _describe_queries(store, names, reason)
        receipt.query_digests = erasure.queries
        receipt.out_of_reach = [*_OUT_OF_REACH, *_QUERY_OUT_OF_REACH]
    else:
        ids = {"prefixes" if is_prefix else "doc_ids": names}
        erasure = Erasure(at=now(), reason=reason, document=config.fusion.document, **ids)
        receipt.out_of_reach = [*_OUT_OF_REACH, _DOCUMENT_OUT_OF_REACH]
        with suppress(DamagedError):  # The sweep reports the damage.
            _list_covered_documents(Sweep(store, config, ErasureList(entries=[erasure])), receipt)

    local_copy = LocalCopy.find(str(project_folder / WORK_FOLDER / "serve"), store)
    if is_confirmed:
        if not is_query:
            _block(config, names, is_prefix, reason, receipt)
        result = _record_and_sweep(store, config, erasure)
    else:
        result = places.preview(Sweep(store, config, _add_erasure(load_erasures(store), erasure)))
    receipt.files = {place: sorted(files) for place, files in result.files.items() if files}
    receipt.failures += result.failures
    if not (receipt.files or receipt.failures):
        receipt.warnings.append(
            "the store holds no text for this request. Unless it was erased before, check the spelling."
        )
    if local_copy and local_copy.is_outdated(changed_files={name for files in result.files.values() for name in files}):
        receipt.files["local copy"] = [local_copy.folder]
        if is_confirmed:
            local_copy.clear()
    if is_confirmed:
        _finish(config, receipt, send_alert)
    return receipt


def _block(config: Config, names: list[str], is_prefix: bool, reason: str | None, receipt: ErasureReceipt) -> None:
    """Block the documents, so that nobody is served them any more. A failure must not keep their texts in the store."""
    try:
        blocks.block(config, names, is_prefix, reason, send_alert=False)
    except IncompleteError as error:
        # The sinks are tried again at the end.
        receipt.failures += error.result.failures


def _record_and_sweep(store: Store, config: Config, erasure: Erasure) -> places.SweepResult:
    with holding_rewrite_lock(store, LOCK_WAIT_SECONDS):
        erasures = _add_erasure(load_erasures(store), erasure)
        erasure_list_file(store).overwrite(erasures)
        return places.sweep_until_clean(Sweep(store, config, erasures))


def _add_erasure(erasures: ErasureList, erasure: Erasure) -> ErasureList:
    return erasures.model_copy(update={"entries": [*erasures.entries, erasure]})


def _finish(config: Config, receipt: ErasureReceipt, send_alert: bool) -> None:
    """Load the sinks again, and raise an IncompleteError that carries the receipt if anything has failed."""
    try:
        sync(config, send_alert=send_alert)
    except IncompleteError as error:
        receipt.failures.append(str(error))
    receipt.at = now()
    receipt.erased = not receipt.failures
    if receipt.failures:
        incomplete = IncompleteError(
            "The erasure is recorded, but these places may still hold the text. Fix them and erase again.\n  "
            + "\n  ".join(receipt.failures)
        )
        incomplete.result = receipt
        raise incomplete


def _list_covered_documents(sweep: Sweep, receipt: ErasureReceipt) -> None:
    """Add the ids whose texts go to the receipt, and a warning if another id has the same text."""
    doc_ids: set[str] = set()
    twin_ids: set[str] = set()
    releases = [record.release for record in sweep.load_records()]
    indexes = {
        (shard.index, sweep.find_erased_documents(release))
        for release in releases
        if release.corpus
        for shard in release.corpus.shards
    }
    # A text is recognised by its size and its checksum.
    erased_texts: set[tuple[int, int]] = set()
    for file, erased in indexes:
        with suppress(DamagedError):
            index = stored_texts.read_index(sweep.store, file)
            for row in index.filter(erased.match_ids(index["id"])).to_pylist():
                doc_ids.add(row["id"])
                erased_texts.add((row["size"], row["sum"]))
    for file, _ in indexes if erased_texts else []:
        with suppress(DamagedError):
            twin_ids |= stored_texts.find_ids_with_texts(sweep.store, file, erased_texts)
    twin_ids -= doc_ids
    receipt.doc_ids = sorted(doc_ids)
    if twin_ids:
        receipt.warnings.append(
            f"the same text stays in the store under the id {min(twin_ids)!r}, and {len(twin_ids) - 1:,} more. "
            "Erase those ids too."
        )


def _describe_queries(store: Store, names: list[str], reason: str | None) -> Erasure:
    """Return the erasure of some queries, each given by its id or by its question, as the store's questions pair them.

    Raises:
        NightfuseError: One of the ids has stood for different questions, which may be other people's.
    """
    nights_by_file = defaultdict[StoredFile, set[date]](set)
    for record in load_all_release_records(Snapshot(store)):
        if record.release.questions:
            nights_by_file[record.release.questions.file].add(record.release.night)

    def read_questions(file: StoredFile) -> dict[str, str]:
        with suppress(DamagedError):  # The sweep reports the damage.
            return QuestionIndex.load(store, file).by_id
        return {}

    questions_by_name = defaultdict[str, set[str]](set)
    for file in nights_by_file:
        questions = read_questions(file)
        for name in questions.keys() & names:
            questions_by_name[name].add(digest_query(questions[name]))
    for name, digests in questions_by_name.items():
        if len(digests) > 1:
            raise NightfuseError(
                f"The id {name!r} has stood for {len(digests)} different questions, so nothing was erased. "
                "Give the question itself."
            )
    erased = QueryFilter(frozenset().union(*questions_by_name.values())).with_names(names)

    ids_by_night = defaultdict[date, set[str]](set)
    for file, nights in nights_by_file.items():
        digests = set(map(digest_query, erased.find_query_ids(read_questions(file)))) - erased.digests
        for night in nights if digests else []:
            ids_by_night[night] |= digests
    query_ids_by_night = {night: sorted(digests) for night, digests in ids_by_night.items()}
    return Erasure(at=now(), reason=reason, queries=sorted(erased.digests), query_ids_by_night=query_ids_by_night)

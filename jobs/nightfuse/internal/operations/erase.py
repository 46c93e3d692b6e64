"""Erase documents or queries from the store, the sinks and the server's local copy, and write the receipt.

This is the work of `Project.erase`. The package `erasure` finds and changes the store's files.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from nightfuse.errors import DamagedError, IncompleteError, NightfuseError, SinkError
from nightfuse.internal.config.schema import Config
from nightfuse.internal.erasure import places, query_requests, requests
from nightfuse.internal.erasure.erasure_list import ErasureList, digest_id, erasure_list_file, load_erasures
from nightfuse.internal.erasure.receipt import (
    DOCUMENT_OUT_OF_REACH,
    OUT_OF_REACH,
    POSTGRES_OUT_OF_REACH,
    QUERY_OUT_OF_REACH,
    ErasureReceipt,
)
from nightfuse.internal.erasure.runs import LOCK_WAIT_SECONDS
from nightfuse.internal.erasure.sweep import Sweep
from nightfuse.internal.operations import blocks, serve
from nightfuse.internal.operations.sync import sync
from nightfuse.internal.serving.local_copy import LocalCopy
from nightfuse.internal.store import table_name
from nightfuse.internal.store.records import now
from nightfuse.internal.store.rewrite_lock import holding_rewrite_lock
from nightfuse.internal.store.store import Store
from nightfuse.internal.takedowns import enforcement
from nightfuse.internal.takedowns.result import describe_single_chunks, find_single_chunks

_POSITIONS_IN_WARNING = 20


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

    receipt = ErasureReceipt(erased=False, at=now(), store=store.root, sinks=list(config.sinks.configured))
    earlier = load_erasures(store)
    if is_query:
        request, missed = _request_queries(Sweep(store, config, earlier), names, is_confirmed, receipt)
        receipt.out_of_reach = [*OUT_OF_REACH, *QUERY_OUT_OF_REACH]
    else:
        request = requests.request_documents(names, is_prefix, config.fusion.document)
        receipt.out_of_reach = [*OUT_OF_REACH, *DOCUMENT_OUT_OF_REACH]
        receipt.warnings += describe_single_chunks(find_single_chunks(names))
        removed_ids = _block(config, names, is_prefix, reason, receipt) if is_confirmed else set()
        missed = []
        with suppress(DamagedError):  # The sweep reports the damage.
            _list_covered_documents(Sweep(store, config, request), receipt)
            missed = requests.find_missed_documents(request, earlier, {*receipt.doc_ids, *removed_ids})
        request = request.model_copy(update={"never_found": sorted(map(digest_id, missed))})
    receipt.found = len(missed) < len(names)
    if missed:
        receipt.warnings.append(_describe_missed(names, missed))
    if config.sinks.postgres:
        receipt.out_of_reach += POSTGRES_OUT_OF_REACH

    if is_confirmed:
        result = _record_and_sweep(store, config, request)
    else:
        result = places.preview(Sweep(store, config, earlier.with_request(request)))
    receipt.files = {place: sorted(files) for place, files in result.files.items() if files}
    receipt.failures += result.failures

    local_copy = LocalCopy(str(serve.locate_default_cache(project_folder)), store, night_or_id=None, corpus=None)
    if local_copy.is_outdated(files_to_go=set() if is_confirmed else set().union(*result.files.values())):
        receipt.files["local copy"] = [local_copy.folder]
        if is_confirmed:
            local_copy.delete()
    if is_confirmed:
        _sync_and_conclude(config, receipt, send_alert)
    return receipt


def _request_queries(
    sweep: Sweep, names: list[str], is_confirmed: bool, receipt: ErasureReceipt
) -> tuple[ErasureList, list[str]]:
    """Return the entries for the erasure list and the names that match nothing, and note the queries on the receipt."""
    request = query_requests.request_queries(sweep, names)
    receipt.question_digests = sorted(set(request.entries.questions) - set(request.entries.never_found))
    receipt.query_count = len({query_id for query_id, _ in request.queries})
    receipt.nights = sorted(request.nights)
    if not is_confirmed:
        receipt.queries = sorted(request.queries, key=lambda query: (query[0], query[1] or ""))
    return request.entries, request.missed


def _describe_missed(names: list[str], missed: list[str]) -> str:
    """Return the warning that some names match nothing. It gives their positions, because a name may be a question."""
    if len(missed) == len(names):
        return "the store holds no such text, so check the spelling."
    missed_names = set(missed)
    positions = [str(position) for position, name in enumerate(names, 1) if name in missed_names]
    return (
        f"the store holds no text for {len(missed):,} of the {len(names):,} names that you gave, so check the spelling "
        f"of number {', '.join(positions[:_POSITIONS_IN_WARNING])}."
    )


def _block(config: Config, names: list[str], is_prefix: bool, reason: str | None, receipt: ErasureReceipt) -> set[str]:
    """Block the documents, and return the ids that have left the rows. A failure must not keep texts in the store."""
    try:
        return blocks.block(config, names, is_prefix, reason, send_alert=False).removed
    except IncompleteError as error:
        receipt.failures += error.result.failures  # A sink that has failed is tried again at the end.
        return set(error.result.removed)


def _list_covered_documents(sweep: Sweep, receipt: ErasureReceipt) -> None:
    doc_ids, ids_with_same_text = requests.find_covered_documents(sweep)
    receipt.doc_ids = sorted(doc_ids)
    for doc_id in sorted(ids_with_same_text):
        receipt.warnings.append(f"{doc_id!r} has the same text, which stays in the store until you erase that id too.")


def _record_and_sweep(store: Store, config: Config, request: ErasureList) -> places.SweepResult:
    with holding_rewrite_lock(store, LOCK_WAIT_SECONDS):
        erasures = load_erasures(store).with_request(request)
        erasure_list_file(store).overwrite(erasures)
        return places.sweep_until_clean(Sweep(store, config, erasures))


def _sync_and_conclude(config: Config, receipt: ErasureReceipt, send_alert: bool) -> None:
    """Load the sinks again, and raise an IncompleteError that carries the receipt if anything has failed."""
    try:
        sync(config, send_alert=send_alert)
    except SinkError as error:
        receipt.failures.append(str(error))
    receipt.at = now()
    receipt.erased = receipt.found and not receipt.failures
    if receipt.failures:
        incomplete = IncompleteError(
            "The erasure is recorded, but the text may still be there. Fix these problems and erase again.\n  "
            + "\n  ".join(receipt.failures)
        )
        incomplete.result = receipt
        raise incomplete

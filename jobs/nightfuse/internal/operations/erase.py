"""Erase documents or queries from the store, the sinks and the server's local copy, and write the receipt.

This is the work of `Project.erase`. The package `erasure` finds and changes the store's files.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from nightfuse.errors import DamagedError, IncompleteError, NightfuseError, SinkError
from nightfuse.internal.config.schema import Config
from nightfuse.internal.erasure import places, requests
from nightfuse.internal.erasure.erasure_list import ErasureList, erasure_list_file, load_erasures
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

_PLACES_OF_A_QUERY = {"rankings", "compacted lists", "stored questions", "missed questions"}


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
    if is_query:
        request = requests.request_queries(store, names)
        receipt.question_digests = request.questions
        receipt.out_of_reach = [*OUT_OF_REACH, *QUERY_OUT_OF_REACH]
    else:
        request = requests.request_documents(names, is_prefix, config.fusion.document)
        receipt.out_of_reach = [*OUT_OF_REACH, *DOCUMENT_OUT_OF_REACH]
        receipt.warnings += describe_single_chunks(find_single_chunks(names))
        if is_confirmed:
            _block(config, names, is_prefix, reason, receipt)
        with suppress(DamagedError):  # The sweep reports the damage.
            _list_covered_documents(Sweep(store, config, request), receipt)
    if config.sinks.postgres:
        receipt.out_of_reach += POSTGRES_OUT_OF_REACH

    if is_confirmed:
        result = _record_and_sweep(store, config, request)
    else:
        result = places.preview(Sweep(store, config, load_erasures(store).with_request(request)))
    receipt.files = {place: sorted(files) for place, files in result.files.items() if files}
    receipt.failures += result.failures
    has_match = bool(_PLACES_OF_A_QUERY & receipt.files.keys() if is_query else receipt.doc_ids)
    if not (has_match or receipt.failures):
        receipt.warnings.append("the store holds no such text. Unless it was erased before, check the spelling.")

    local_copy = LocalCopy(str(serve.locate_default_cache(project_folder)), store, night_or_id=None, corpus=None)
    if local_copy.is_outdated(files_to_go=set() if is_confirmed else set().union(*result.files.values())):
        receipt.files["local copy"] = [local_copy.folder]
        if is_confirmed:
            local_copy.delete()
    if is_confirmed:
        _sync_and_conclude(config, receipt, send_alert)
    return receipt


def _block(config: Config, names: list[str], is_prefix: bool, reason: str | None, receipt: ErasureReceipt) -> None:
    """Block the documents, so that nobody is served them any more. A failure must not keep their texts in the store."""
    try:
        blocks.block(config, names, is_prefix, reason, send_alert=False)
    except IncompleteError as error:
        receipt.failures += error.result.failures  # A sink that has failed is tried again at the end.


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
    receipt.erased = not receipt.failures
    if receipt.failures:
        incomplete = IncompleteError(
            "The erasure is recorded, but the text may still be there. Fix these problems and erase again.\n  "
            + "\n  ".join(receipt.failures)
        )
        incomplete.result = receipt
        raise incomplete

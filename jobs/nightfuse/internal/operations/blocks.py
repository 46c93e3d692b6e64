"""Block and unblock documents in the table and in the sinks, and list the blocks.

This is the work of `Project.block`, `unblock` and `blocks`. A block keeps a document out of every ranking, as for a
takedown request. A sink is another system, such as PostgreSQL, with a copy of the rankings.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from nightfuse.errors import NightfuseError, SinkError
from nightfuse.internal.config.schema import Config
from nightfuse.internal.erasure.erasure_list import load_erasures
from nightfuse.internal.operations.sync import sync
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.store.table_name import open_store
from nightfuse.internal.takedowns import enforcement
from nightfuse.internal.takedowns.result import BlockResult
from nightfuse.internal.takedowns.spelling import normalize_id


@dataclass(frozen=True)
class BlockInfo:
    """A block that is in force.

    Attributes:
        doc_id: The blocked id or prefix.
        prefix: Whether it is a prefix that covers all ids that start with it.
        reason: The note that was given with the block.
        at: When it was blocked.
    """

    doc_id: str
    prefix: bool
    reason: str | None
    at: datetime


def block(config: Config, doc_ids: Iterable[str], is_prefix: bool, reason: str | None, send_alert: bool) -> BlockResult:
    """Block documents. `Project.block` describes the arguments and the errors."""
    if reason is not None:
        reason = str(reason)  # A ticket number is as good a reason as a sentence.
    store = open_store(config)
    change = partial(enforcement.block, store, list_ids(doc_ids), is_prefix, reason, config.fusion.document)
    return _change_and_sync(config, change, send_alert)


def unblock(config: Config, doc_ids: Iterable[str], is_prefix: bool, send_alert: bool) -> BlockResult:
    """Lift blocks. `Project.unblock` describes the arguments and the errors."""
    store = open_store(config)
    ids = enforcement.clean_ids(list_ids(doc_ids))
    erased = {normalize_id(entry.doc_id) for entry in load_erasures(store).documents if entry.is_prefix == is_prefix}
    for doc_id in ids:
        if normalize_id(doc_id) in erased:
            raise NightfuseError(f"{doc_id!r} was erased, which cannot be undone. Publish the document under a new id.")
    return _change_and_sync(config, partial(enforcement.unblock, store, ids, is_prefix), send_alert)


def list_blocks(snapshot: Snapshot) -> list[BlockInfo]:
    """Return the blocks that are in force, oldest first."""
    entries = snapshot.block_list.active
    return [BlockInfo(entry.doc_id, entry.is_prefix, entry.reason, entry.blocked_at) for entry in entries]


def list_ids(doc_ids: Iterable[str]) -> list[str]:
    """Return the ids as a list, or raise a NightfuseError unless they are a collection of strings."""
    # A string is iterable too, and would block each of its characters.
    if isinstance(doc_ids, str | bytes) or not isinstance(doc_ids, Iterable):
        raise NightfuseError(f"Give the ids as a list, such as [{str(doc_ids)!r}].")
    ids = list(doc_ids)
    for doc_id in ids:
        if not isinstance(doc_id, str):
            raise NightfuseError(f"The id {doc_id!r} is not a string. Give each id as text, as the table has it.")
    return ids


def _change_and_sync(config: Config, change: Callable[..., BlockResult], send_alert: bool) -> BlockResult:
    """Block or unblock, and sync the sinks as soon as the live night is done. They hold no other night."""
    sync_errors: list[Exception] = []

    def sync_sinks() -> None:
        try:
            sync(config, send_alert=send_alert)
        except (NightfuseError, OSError) as error:  # A sink must not keep a document in the older nights.
            sync_errors.append(error)

    result = change(after_live=sync_sinks)
    if result.failures:
        result.failures[:0] = map(str, sync_errors)  # The error that follows must not hide a stale sink.
    result.require_complete()
    for error in sync_errors:
        if isinstance(error, SinkError):
            error.result = result
        raise error
    return result

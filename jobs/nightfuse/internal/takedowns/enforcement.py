"""Block and unblock documents.

This implements `nightfuse block` and `nightfuse unblock`, which serve takedown requests. Both commit the block list
first, and from then on nightfuse's own readers follow it. The module `nights` then rewrites the rows in the Delta
table. If that is interrupted, repeating the operation completes it.
"""

import re
from collections.abc import Callable, Iterable

from nightfuse.errors import NightfuseError
from nightfuse.internal import files
from nightfuse.internal.dumps import limits
from nightfuse.internal.dumps.schema import name_rules
from nightfuse.internal.dumps.schema.conversion import WHITESPACE
from nightfuse.internal.store import commits, table_name
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns import checks, lookalikes
from nightfuse.internal.takedowns.block_filter import BlockFilter
from nightfuse.internal.takedowns.block_list import BlockEntry, BlockList
from nightfuse.internal.takedowns.nights import enforce
from nightfuse.internal.takedowns.result import BlockResult, find_single_chunks
from nightfuse.internal.takedowns.spelling import normalize_id

MAX_IDS = 100_000
# A line that starts like JSON or a quoted field, or holds a tab, is a row of a table. A NUL suggests UTF-16.
_NOT_A_PLAIN_ID = re.compile(r'^["{\[]|[\t\x00]')
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def block(
    store: Store,
    ids: list[str],
    is_prefix: bool,
    reason: str | None,
    document: str | None,
    after_live: Callable[[], None] | None = None,
) -> BlockResult:
    """Block documents, and take them out of every night. Blocking an id again only completes what was left undone.

    Args:
        store: The store to change.
        ids: The ids to block.
        is_prefix: Whether each one is a prefix that covers all ids that start with it.
        reason: A note to keep with the blocks.
        document: The config's `fusion.document`.
        after_live: Is called between the newest night and the older ones.

    Returns:
        What was done. A night that failed, or an id that seems to have missed its document, is listed there and raises
        nothing.

    Raises:
        NightfuseError: An id is not valid, or the store does not exist.
    """
    ids = clean_ids(ids)
    table_name.require_store_exists(store)
    if reason:
        # An argument on the command line can hold bytes that are not UTF-8, which could not be stored.
        reason = reason.encode(errors="replace").decode()
    new_ids: set[str] = set()

    def add_entries(block_list: BlockList, commit_id: int) -> list[BlockEntry] | None:
        # An id is blocked a second time if `fusion.document` has changed, so that both patterns find its chunks.
        already_blocked = {
            normalize_id(entry.doc_id)
            for entry in block_list.active
            if entry.is_prefix == is_prefix and document in (None, entry.document)
        }
        new_entries = [
            BlockEntry(doc_id=doc_id, is_prefix=is_prefix, reason=reason, document=document, block_commit_id=commit_id)
            for doc_id in ids
            if normalize_id(doc_id) not in already_blocked
        ]
        new_ids.update(entry.doc_id for entry in new_entries)
        return block_list.entries + new_entries if new_entries else None

    commits.change_block_list(store, add_entries)
    result = enforce(store, after_live=after_live)
    result.single_chunks = find_single_chunks(ids)
    if result.failures:  # A night that failed may be the one that has the hits.
        return result

    unmatched = _build_filter(ids, is_prefix, document).list_unmatched(result.removed)
    result.unmatched = [doc_id for doc_id in ids if doc_id in unmatched and doc_id in new_ids]
    # Ids that were blocked before are checked too, or else a mere retry would report success.
    if unmatched:
        try:
            result.failures += _describe_near_misses(Snapshot(store), unmatched, is_prefix, document)
        except (NightfuseError, OSError) as error:
            result.failures.append(f"The nights could not be searched for ids that resemble the given ones: {error}")
    return result


def unblock(store: Store, ids: list[str], is_prefix: bool, after_live: Callable[[], None] | None = None) -> BlockResult:
    """Lift blocks, and put the documents back into every night where that needs no new run.

    Args:
        store: The store to change.
        ids: The ids or prefixes, in any spelling.
        is_prefix: Whether they were blocked as prefixes.
        after_live: Is called between the newest night and the older ones.

    Returns:
        What was done. A night that failed is listed there, and raises nothing.

    Raises:
        NightfuseError: One of the ids was never blocked in this way.
    """
    ids_to_lift = set(map(normalize_id, clean_ids(ids)))
    _require_known_blocks(Snapshot(store).block_list, ids_to_lift, is_prefix)

    def lift_entries(block_list: BlockList, commit_id: int) -> list[BlockEntry] | None:
        entries = []
        for entry in block_list.entries:
            is_named = entry.is_prefix == is_prefix and normalize_id(entry.doc_id) in ids_to_lift
            is_lifted = is_named and not entry.unblock_commit_id
            entries.append(entry.model_copy(update={"unblock_commit_id": commit_id}) if is_lifted else entry)
        return None if entries == block_list.entries else entries

    commits.change_block_list(store, lift_entries)
    return enforce(store, after_live=after_live)


def read_id_file(location: str) -> list[str]:
    """Read a file that has one id on each line. A CSV or TSV file may start with a header such as `doc_id`.

    Raises:
        NightfuseError: A line looks like a row of a table, so taking it for an id would block the wrong one.
    """
    is_table = location.lower().endswith((".csv", ".tsv"))
    ids = []
    for number, line in enumerate(files.read_text(location).split("\n"), 1):
        doc_id = line.strip(WHITESPACE)
        has_columns = is_table and ("," in doc_id or ";" in doc_id)
        if has_columns or _NOT_A_PLAIN_ID.search(doc_id):
            raise NightfuseError(
                f"{location}, line {number}: {line[:80]!r} is not one plain id. Put one id on each line, with no "
                "quotes or other columns. An id that really looks like this can be given as an argument."
            )
        if doc_id:
            ids.append(doc_id)
    has_header = is_table and ids and name_rules.is_name_for_role(ids[0], "doc_id", "texts")
    return ids[1:] if has_header else ids


def _build_filter(names: Iterable[str], is_prefix: bool, document: str | None) -> BlockFilter:
    patterns = frozenset([document] if document else [])
    if is_prefix:
        return BlockFilter(prefixes=frozenset(names), patterns=patterns)
    return BlockFilter(ids=frozenset(names), patterns=patterns)


def _describe_near_misses(snapshot: Snapshot, names: set[str], is_prefix: bool, document: str | None) -> list[str]:
    """Return a message for each of these blocks that has never matched a hit, while a similar id is being served."""
    found = lookalikes.find_lookalikes(names, is_prefix, checks.read_served_ids(snapshot), document)
    if not found:
        return []
    # A block that is repeated removes nothing, although its id is exactly right.
    suspects = _build_filter(found, is_prefix, document)
    missed = suspects.list_unmatched(checks.find_removed_ids(snapshot, suspects))
    return [lookalikes.describe_lookalikes(name, found[name]) for name in sorted(missed)]


def clean_ids(ids: list[str]) -> list[str]:
    """Strip whitespace as the readers of hits do, drop duplicates, and refuse what cannot be an id."""
    cleaned = list(dict.fromkeys(doc_id.strip(WHITESPACE) for doc_id in ids))
    if not 0 < len(cleaned) <= MAX_IDS:
        raise NightfuseError(f"Name from 1 to {MAX_IDS:,} ids.")
    for doc_id in cleaned:
        if not 0 < len(doc_id) <= limits.MAX_ID_BYTES or _LONE_SURROGATE.search(doc_id):
            raise NightfuseError(f"{doc_id[:80]!r} is not a valid id: it is empty, too long or not valid Unicode.")
    return cleaned


def _require_known_blocks(block_list: BlockList, ids: set[str], is_prefix: bool) -> None:
    """Refuse an id that was never blocked. A lifted block passes, so that an interrupted `unblock` can be repeated."""
    unknown_ids = ids - {normalize_id(entry.doc_id) for entry in block_list.entries if entry.is_prefix == is_prefix}
    if not unknown_ids:
        return
    doc_id = min(unknown_ids)
    advice = "See `nightfuse block --list`."
    if any(normalize_id(entry.doc_id) == doc_id for entry in block_list.entries):
        advice = "It is blocked as an id." if is_prefix else "It is blocked as a prefix."
    kind = "the prefix" if is_prefix else "the id"
    raise NightfuseError(f"There is no block of {kind} {doc_id!r}. {advice}")

"""Block and unblock documents, and bring every night of the table into line with the block list.

This implements `nightfuse block` and `nightfuse unblock`, which serve takedown requests. Both commit the block list
first, and from then on nightfuse's own readers follow it. They then rewrite the nights' rows in the Delta table, one
commit for each. If that is interrupted, repeating the operation completes it.
"""

import re
from dataclasses import dataclass, field
from datetime import date

from nightfuse.errors import IncompleteError, NightfuseError, TransientError
from nightfuse.internal import files
from nightfuse.internal.dumps import limits
from nightfuse.internal.dumps.schema import name_rules
from nightfuse.internal.dumps.schema.conversion import WHITESPACE
from nightfuse.internal.store import commits, table_name
from nightfuse.internal.store.history import History
from nightfuse.internal.store.other_writers import NightInTable
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns import checks
from nightfuse.internal.takedowns.block_filter import BlockFilter
from nightfuse.internal.takedowns.block_list import BlockEntry, BlockList
from nightfuse.internal.takedowns.publishing import BlockAwarePublisher
from nightfuse.internal.takedowns.spelling import normalize_id

MAX_IDS = 100_000
# A night that another writer has changed is rewritten at most this often, since that writer may still be at work.
_REWRITE_ATTEMPTS = 5
_IDS_IN_WARNING = 5
# A line that starts like JSON or a quoted field, or holds a tab, is a row of a table. A NUL suggests UTF-16.
_NOT_A_PLAIN_ID = re.compile(r'^["{\[]|[\t\x00]')
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass
class BlockResult:
    """What blocking or unblocking has done to the table.

    Attributes:
        removed: The ids that were taken out of the rows.
        nights: The nights that were written again.
        to_run: The nights that only a new run can give an unblocked document back.
        failures: A message for each night that could not be written again.
        unmatched: The newly blocked ids that no night had a hit for.
    """

    removed: set[str] = field(default_factory=set)
    nights: list[date] = field(default_factory=list)
    to_run: list[date] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)

    @property
    def warnings(self) -> list[str]:
        """The messages about `unmatched` and `to_run` that the user should see."""
        warnings = []
        # A night that failed may be the one that has the hits.
        if self.unmatched and not self.failures:
            ids = ", ".join(map(repr, self.unmatched[:_IDS_IN_WARNING]))
            if len(self.unmatched) > _IDS_IN_WARNING:
                ids += f" and {len(self.unmatched) - _IDS_IN_WARNING:,} more"
            warnings.append(
                f"no night has a hit for {ids}. If you expected one, check the spelling, because the document that "
                "you meant is still being served. To block all the chunks of a document, block their common prefix, "
                "or set `fusion.document`."
            )
        if self.to_run:
            warnings.append(
                f"the unblocked documents may still be missing from {', '.join(map(str, self.to_run))}, because a "
                "reranker or another writer has changed those rankings. Run each of these nights again with "
                "`nightfuse run --night NIGHT --republish`."
            )
        return warnings

    def require_complete(self) -> None:
        """Raise an IncompleteError, which carries this result, if any night could not be written again."""
        if self.failures:
            error = IncompleteError(
                "The blocks are recorded, and nightfuse's readers follow them, but these nights of the Delta table "
                "do not yet. Fix them and try again.\n  " + "\n  ".join(self.failures)
            )
            error.result = self
            raise error


def block(store: Store, ids: list[str], is_prefix: bool, reason: str | None, document: str | None) -> BlockResult:
    """Block documents, and take them out of every night. Blocking an id again only completes what was left undone.

    Args:
        store: The store to change.
        ids: The ids to block.
        is_prefix: Whether each one is a prefix that covers all ids that start with it.
        reason: A note to keep with the blocks.
        document: The config's `fusion.document`.

    Returns:
        What was done. A night that failed is listed there, and raises nothing.

    Raises:
        NightfuseError: An id is not valid, or the store does not exist.
    """
    ids = _clean_ids(ids)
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
    result = enforce(store)

    patterns = frozenset([document] if document else [])
    names = frozenset(new_ids)
    new_blocks = BlockFilter(prefixes=names, patterns=patterns) if is_prefix else BlockFilter(names, patterns=patterns)
    unmatched = new_blocks.list_unmatched(result.removed)
    result.unmatched = [doc_id for doc_id in ids if doc_id in unmatched]
    return result


def unblock(store: Store, ids: list[str], is_prefix: bool) -> BlockResult:
    """Lift blocks, and put the documents back into every night where that needs no new run.

    Args:
        store: The store to change.
        ids: The ids or prefixes, in any spelling.
        is_prefix: Whether they were blocked as prefixes.

    Returns:
        What was done. A night that failed is listed there, and raises nothing.

    Raises:
        NightfuseError: One of the ids was never blocked in this way.
    """
    ids_to_lift = set(map(normalize_id, _clean_ids(ids)))
    _require_known_blocks(Snapshot(store).block_list, ids_to_lift, is_prefix)

    def lift_entries(block_list: BlockList, commit_id: int) -> list[BlockEntry] | None:
        entries = []
        for entry in block_list.entries:
            is_named = entry.is_prefix == is_prefix and normalize_id(entry.doc_id) in ids_to_lift
            is_lifted = is_named and not entry.unblock_commit_id
            entries.append(entry.model_copy(update={"unblock_commit_id": commit_id}) if is_lifted else entry)
        return None if entries == block_list.entries else entries

    commits.change_block_list(store, lift_entries)
    return enforce(store)


def enforce(store: Store, only_night: date | None = None) -> BlockResult:
    """Make the table's rows agree with the block list, starting with the newest night.

    Args:
        store: The store to change.
        only_night: The one night to write again. The default is every night in the table.

    Returns:
        What was done. A night that fails is listed there, and does not stop the others.
    """
    result = BlockResult()
    nights = [only_night] if only_night else list(reversed(Snapshot(store).files_by_night))
    for night in nights:
        try:
            _enforce_night(store, night, result)
        except (NightfuseError, OSError) as error:
            result.failures.append(f"{night}: {error}")
    return result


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


def _clean_ids(ids: list[str]) -> list[str]:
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


def _enforce_night(store: Store, night: date, result: BlockResult) -> None:
    """Make one night agree with the block list, and add what was done to `result`."""

    def keep_history(snapshot: Snapshot) -> History | None:
        # Committing the release's files would undo another writer's changes, so such a night is handled below.
        return None if NightInTable(snapshot, night).is_changed() else snapshot.effective_history(night)

    with BlockAwarePublisher(store, night) as publisher:
        was_rewritten = publisher.change(keep_history)
    result.removed |= publisher.removed

    for attempts_left in reversed(range(_REWRITE_ATTEMPTS)):
        snapshot = Snapshot(store)
        release = snapshot.current_release(night)
        in_table = NightInTable(snapshot, night)
        if not in_table.has_changed_rows():
            break
        blocked = snapshot.block_list.filter_for(release)
        blocked_ids = checks.find_blocked_in_table(in_table, blocked)
        if not blocked_ids:
            break
        try:
            in_table.rewrite_rows(blocked.remove_blocked)
        except TransientError:
            if not attempts_left:
                raise
        result.removed |= blocked_ids
        was_rewritten = True

    if was_rewritten:
        result.nights.append(night)
    block_list = snapshot.block_list
    # Commit ids are times, so `commit_id - 1` stands for the moment just before the list's last commit.
    was_last_change_an_unblock = block_list.has_unblocked_since(block_list.commit_id - 1)
    if release and was_last_change_an_unblock:
        has_unblocked_since_fusion = block_list.has_unblocked_since(release.fusion_block_commit_id)
        may_still_be_missing = has_unblocked_since_fusion or not in_table.holds(release)
        if may_still_be_missing:
            result.to_run.append(night)

"""Block documents and bring them back, in every night of the table."""

import re
from dataclasses import dataclass, field
from datetime import date

from nightfuse.errors import IncompleteError, NightfuseError, TransientError
from nightfuse.internal import files
from nightfuse.internal.dumps import limits
from nightfuse.internal.dumps.schema import name_rules
from nightfuse.internal.dumps.schema.conversion import WHITESPACE
from nightfuse.internal.fusion.chunks import extract_document_id
from nightfuse.internal.release import catalog
from nightfuse.internal.store import delta, other_writers, table, table_name
from nightfuse.internal.store.history import History
from nightfuse.internal.store.store import Store
from nightfuse.internal.takedowns.block_list import BlockEntry, BlockList
from nightfuse.internal.takedowns.publishing import BlockAwarePublisher

MAX_IDS = 100_000
_ATTEMPTS = 5


@dataclass
class BlockResult:
    removed: set[str] = field(default_factory=set)
    nights: list[date] = field(default_factory=list)
    """The ids that were taken out, and the nights that were written again."""
    to_run: list[date] = field(default_factory=list)
    """Nights that only a run can give an unblocked document back."""
    failures: list[str] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)
    """New blocks that no night had a hit for."""

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.unmatched and not self.failures:
            some = ", ".join(map(repr, self.unmatched[:5])) + f" and {len(self.unmatched) - 5:,} more" * (
                len(self.unmatched) > 5
            )
            found.append(
                f"no night has a hit for {some}. It stays out from now on. If it should have had one, check the id; "
                "a document's chunks are found by `fusion.document`, or as a prefix."
            )
        if self.to_run:
            found.append(
                f"what was unblocked may still be missing from {', '.join(map(str, self.to_run))}, which a reranker "
                "or another writer has changed. Run each with `nightfuse run --night NIGHT --republish`."
            )
        return found

    def require_complete(self) -> None:
        if self.failures:
            error = IncompleteError(
                "The blocks are recorded, and nightfuse's readers follow them, but these nights of the Delta table "
                "do not yet. Mend them and try again.\n  " + "\n  ".join(self.failures)
            )
            error.result = self
            raise error


def read_id_file(location: str) -> list[str]:
    """One id a line. Anything that looks like a table is refused, since it would block other ids than were meant."""
    is_table, lines = location.lower().endswith((".csv", ".tsv")), files.read_text(location).split("\n")
    for number, line in enumerate(lines, 1):
        if re.search(r'^["{\[]|[\t\x00]' + "|[,;]" * is_table, line.strip(WHITESPACE)):
            raise NightfuseError(
                f"{location}, line {number}: {line[:80]!r} is not one plain id. Save one id a line, with no quotes or "
                "other columns. An id that does look so can be given as an argument."
            )
    ids = [line.strip(WHITESPACE) for line in lines if line.strip(WHITESPACE)]
    return ids[1:] if is_table and ids and name_rules.is_name_for_role(ids[0], "doc_id", "texts") else ids


def _checked(ids: list[str]) -> list[str]:
    cleaned = list(dict.fromkeys(doc_id.strip(WHITESPACE) for doc_id in ids))
    if not 0 < len(cleaned) <= MAX_IDS:
        raise NightfuseError(f"Name from 1 to {MAX_IDS:,} ids.")
    for doc_id in cleaned:
        if not 0 < len(doc_id) <= limits.MAX_ID_BYTES or re.search("[\ud800-\udfff]", doc_id):
            raise NightfuseError(f"{doc_id[:80]!r} is no id: it is empty, too long or not valid Unicode.")
    return cleaned


def block(store: Store, ids: list[str], is_prefix: bool, reason: str | None, document: str | None) -> BlockResult:
    """`document` is the config's `fusion.document`. Blocking an id again only completes what was left undone."""
    wanted, added = _checked(ids), set[str]()
    table_name.require_store_exists(store)
    reason = reason and reason.encode(errors="replace").decode()

    def decide(blocks: BlockList, marker: int) -> list[BlockEntry] | None:
        known = {one.doc_id for one in blocks.active if one.is_prefix == is_prefix and document in (None, one.document)}
        fresh = [
            BlockEntry(doc_id=doc_id, is_prefix=is_prefix, reason=reason, document=document, since=marker)
            for doc_id in wanted
            if doc_id not in known
        ]
        added.update(one.doc_id for one in fresh)
        return blocks.entries + fresh if fresh else None

    table.change_block_list(store, decide)
    done = enforce(store)
    hit = done.removed | {extract_document_id(doc_id, document) for doc_id in done.removed if document}
    if is_prefix:
        hit = {doc_id[:length] for doc_id in hit for length in set(map(len, added))}
    done.unmatched = [doc_id for doc_id in wanted if doc_id in added and doc_id not in hit]
    return done


def unblock(store: Store, ids: list[str], is_prefix: bool) -> BlockResult:
    wanted, known = set(_checked(ids)), table.Snapshot(store).block_list.entries
    if unknown := wanted - {one.doc_id for one in known if one.is_prefix == is_prefix}:
        kind = "the prefix" if is_prefix else "the id"
        is_other_kind = any(one.doc_id == min(unknown) for one in known)
        advice = (
            f"It is blocked as {'an id' if is_prefix else 'a prefix'}."
            if is_other_kind
            else "See `nightfuse block --list`."
        )
        raise NightfuseError(f"There is no block of {kind} {min(unknown)!r}. {advice}")

    def decide(blocks: BlockList, marker: int) -> list[BlockEntry] | None:
        entries = [
            one.model_copy(update={"until": marker})
            if one.doc_id in wanted and one.is_prefix == is_prefix and not one.until
            else one
            for one in blocks.entries
        ]
        return None if entries == blocks.entries else entries

    table.change_block_list(store, decide)
    return enforce(store)


def enforce(store: Store, only: date | None = None) -> BlockResult:
    """The live night first. One that fails does not stop the others."""
    done = BlockResult()
    for night in [only] if only else reversed(table.Snapshot(store).files):
        try:
            _enforce(store, night, done)
        except (NightfuseError, OSError) as error:
            done.failures.append(f"{night}: {error}")
    return done


def find_nights_with_restored_blocks(snapshot: table.Snapshot, nights: list[date] | None = None) -> list[date]:
    """The nights into which another writer has put a blocked document."""
    if not (snapshot.delta and snapshot.block_list.active):
        return []
    with delta.translating_errors(
        snapshot.store.table
    ):  # only a RESTORE can bring back a release as it was before a block
        was_restored = any(commit.get("operation") == "RESTORE" for commit in snapshot.delta.history())
    found = []
    for night in snapshot.files if nights is None else [night for night in nights if night in snapshot.files]:
        release = catalog.find_intact_current(snapshot, night)
        blocked = snapshot.block_list.build_filter(release.fusion.document if release else None)
        is_in_doubt = was_restored or not (release and snapshot.has_rows_of(release))
        if is_in_doubt and other_writers.find_blocked_ids(snapshot, night, blocked):
            found.append(night)
    return found


def _enforce(store: Store, night: date, done: BlockResult) -> None:
    def if_ours(snapshot: table.Snapshot) -> History | None:
        return None if other_writers.was_changed_by_other_writer(snapshot, night) else snapshot.history(night)

    with BlockAwarePublisher(store, night) as conformer:
        has_changed = conformer.change(if_ours)
    done.removed |= conformer.removed
    for attempts_left in reversed(range(_ATTEMPTS)):
        snapshot = table.Snapshot(store)
        release = snapshot.current_release(night)
        if night not in snapshot.files or not other_writers.was_changed_by_other_writer(snapshot, night):
            break
        blocked = snapshot.block_list.build_filter(release.fusion.document if release else None)
        if not (found := other_writers.find_blocked_ids(snapshot, night, blocked)):
            break
        try:
            other_writers.remove_blocked(snapshot, night, blocked)
        except TransientError:
            if not attempts_left:
                raise
        done.removed, has_changed = done.removed | found, True
    done.nights += [night] * has_changed
    if release and snapshot.block_list.has_unblocked_since(snapshot.block_list.marker - 1):
        is_left = snapshot.block_list.has_unblocked_since(release.fused_at) or not snapshot.has_rows_of(release)
        done.to_run += [night] * is_left

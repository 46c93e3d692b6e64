"""Block documents and bring them back, in every night of the table."""

import re
from dataclasses import dataclass, field
from datetime import date

from nightfuse import files
from nightfuse.dumps import limits, names
from nightfuse.dumps.values import SPACES
from nightfuse.errors import NightfuseError, TransientError
from nightfuse.fusion.chunks import document_of
from nightfuse.release import catalog
from nightfuse.release.conform import Conformer
from nightfuse.store import delta, naming, outside, table
from nightfuse.store.blocks import Block, Blocks
from nightfuse.store.history import History
from nightfuse.store.store import Store

MOST_IDS = 100_000
_ATTEMPTS = 5


@dataclass
class Enforced:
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
            raise TransientError(
                "The blocks are recorded, and nightfuse's readers follow them, but these nights of the Delta table "
                "do not yet. Mend them and try again.\n  " + "\n  ".join(self.failures)
            )


def ids_in(location: str) -> list[str]:
    """One id a line. Anything that looks like a table is refused, since it would block other ids than were meant."""
    is_table, lines = location.lower().endswith((".csv", ".tsv")), files.read_text(location).split("\n")
    for number, line in enumerate(lines, 1):
        if re.search(r'^["{\[]|[\t\x00]' + "|[,;]" * is_table, line.strip(SPACES)):
            raise NightfuseError(
                f"{location}, line {number}: {line[:80]!r} is not one plain id. Save one id a line, with no quotes or "
                "other columns. An id that does look so can be given as an argument."
            )
    ids = [line.strip(SPACES) for line in lines if line.strip(SPACES)]
    return ids[1:] if is_table and ids and names.is_role(ids[0], "doc_id", "texts") else ids


def _checked(ids: list[str]) -> list[str]:
    cleaned = list(dict.fromkeys(doc_id.strip(SPACES) for doc_id in ids))
    if not 0 < len(cleaned) <= MOST_IDS:
        raise NightfuseError(f"Name from 1 to {MOST_IDS:,} ids.")
    for doc_id in cleaned:
        if not 0 < len(doc_id) <= limits.ID_BYTES or re.search("[\ud800-\udfff]", doc_id):
            raise NightfuseError(f"{doc_id[:80]!r} is no id: it is empty, too long or not valid Unicode.")
    return cleaned


def block(store: Store, ids: list[str], is_prefix: bool, reason: str | None, document: str | None) -> Enforced:
    """`document` is the config's `fusion.document`. Blocking an id again only completes what was left undone."""
    wanted, added = _checked(ids), set[str]()
    naming.require_existing(store)
    reason = reason and reason.encode(errors="replace").decode()

    def decide(blocks: Blocks, marker: int) -> list[Block] | None:
        known = {one.doc_id for one in blocks.active if one.is_prefix == is_prefix and document in (None, one.document)}
        fresh = [
            Block(doc_id=doc_id, is_prefix=is_prefix, reason=reason, document=document, since=marker)
            for doc_id in wanted
            if doc_id not in known
        ]
        added.update(one.doc_id for one in fresh)
        return blocks.entries + fresh if fresh else None

    table.change_blocks(store, decide)
    done = enforce(store)
    hit = done.removed | {document_of(doc_id, document) for doc_id in done.removed if document}
    if is_prefix:
        hit = {doc_id[:length] for doc_id in hit for length in set(map(len, added))}
    done.unmatched = [doc_id for doc_id in wanted if doc_id in added and doc_id not in hit]
    return done


def unblock(store: Store, ids: list[str], is_prefix: bool) -> Enforced:
    wanted, known = set(_checked(ids)), table.Snapshot(store).blocks.entries
    if unknown := wanted - {one.doc_id for one in known if one.is_prefix == is_prefix}:
        kind = "the prefix" if is_prefix else "the id"
        is_other_kind = any(one.doc_id == min(unknown) for one in known)
        advice = (
            f"It is blocked as {'an id' if is_prefix else 'a prefix'}."
            if is_other_kind
            else "See `nightfuse block --list`."
        )
        raise NightfuseError(f"There is no block of {kind} {min(unknown)!r}. {advice}")

    def decide(blocks: Blocks, marker: int) -> list[Block] | None:
        entries = [
            one.model_copy(update={"until": marker})
            if one.doc_id in wanted and one.is_prefix == is_prefix and not one.until
            else one
            for one in blocks.entries
        ]
        return None if entries == blocks.entries else entries

    table.change_blocks(store, decide)
    return enforce(store)


def enforce(store: Store, only: date | None = None) -> Enforced:
    """The live night first. One that fails does not stop the others."""
    done = Enforced()
    for night in [only] if only else reversed(table.Snapshot(store).files):
        try:
            _enforce(store, night, done)
        except (NightfuseError, OSError) as error:
            done.failures.append(f"{night}: {error}")
    return done


def restored(snapshot: table.Snapshot, nights: list[date] | None = None) -> list[date]:
    """The nights into which another writer has put a blocked document."""
    if not (snapshot.delta and snapshot.blocks.active):
        return []
    with delta.reading(snapshot.store.table):  # only a RESTORE can bring back a release as it was before a block
        was_restored = any(commit.get("operation") == "RESTORE" for commit in snapshot.delta.history())
    found = []
    for night in snapshot.files if nights is None else [night for night in nights if night in snapshot.files]:
        release = catalog.sound_current(snapshot, night)
        blocked = snapshot.blocks.blocked(release.fusion.document if release else None)
        is_in_doubt = was_restored or not (release and snapshot.shows(release))
        if is_in_doubt and outside.blocked_in(snapshot, night, blocked):
            found.append(night)
    return found


def _enforce(store: Store, night: date, done: Enforced) -> None:
    def if_ours(snapshot: table.Snapshot) -> History | None:
        return None if outside.is_altered(snapshot, night) else snapshot.history(night)

    with Conformer(store, night) as conformer:
        has_changed = conformer.change(if_ours)
    done.removed |= conformer.removed
    for attempts_left in reversed(range(_ATTEMPTS)):
        snapshot = table.Snapshot(store)
        release = snapshot.current(night)
        if night not in snapshot.files or not outside.is_altered(snapshot, night):
            break
        blocked = snapshot.blocks.blocked(release.fusion.document if release else None)
        if not (found := outside.blocked_in(snapshot, night, blocked)):
            break
        try:
            outside.remove_blocked(snapshot, night, blocked)
        except TransientError:
            if not attempts_left:
                raise
        done.removed, has_changed = done.removed | found, True
    done.nights += [night] * has_changed
    if release and snapshot.blocks.lifted_since(snapshot.blocks.marker - 1):
        is_left = snapshot.blocks.lifted_since(release.fused_at) or not snapshot.shows(release)
        done.to_run += [night] * is_left

"""Mend what `verify` finds. What is replaced is kept, and another writer's commit is never undone."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import date

from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.internal.format_1 import upgrading
from nightfuse.internal.integrity import rebuild, verify
from nightfuse.internal.integrity.verify import Finding, FindingKind
from nightfuse.internal.release import exclusions, vacuum
from nightfuse.internal.store import commits, delta, other_writers, table, table_files
from nightfuse.internal.store.folder import R, RecordFile
from nightfuse.internal.store.history import History, ReleaseState
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.other_writers import NightInTable
from nightfuse.internal.store.records import now
from nightfuse.internal.store.store import Store
from nightfuse.internal.takedowns import enforcement, publishing

log = logging.getLogger("nightfuse.repair")
_PAST = "It cannot be rebuilt here. Its release is not current, and goes with `nightfuse vacuum` after `keep_days`."


def repair(
    store: Store, night: date | None, write_report: Callable[[Store, Manifest], object]
) -> tuple[list[Finding], list[Finding]]:
    """What was mended, and what is left, each with the reason."""
    mender, tried, reasons = _Mender(store, write_report), list[Finding](), dict[Finding, str]()
    # One mend can show or cure another fault, so the store is looked at again until nothing new turns up.
    left = verify.verify(store, night)
    while fresh := [finding for finding in left if finding not in tried]:
        first = min(list(FindingKind).index(finding.kind) for finding in fresh)
        for finding in (finding for finding in fresh if list(FindingKind).index(finding.kind) == first):
            tried.append(finding)
            try:
                mender.mend(finding)
            except NightfuseError as error:
                reasons[finding] = _PAST if mender.is_past(finding) else error.args[0]
        left = verify.verify(store, night)
    if tried:
        vacuum.ledger_file(store).delete()
    remaining = [replace(finding, problem=f"{finding.problem} {reasons.get(finding, '')}".strip()) for finding in left]
    return [finding for finding in tried if finding not in left], remaining + mender.left_out


def _set_aside(store: Store, name: str, keep: bool = False) -> None:
    """Copy a damaged file to where nothing reads or removes it, as evidence. The original goes, unless `keep`."""
    if store.exists(name):
        store.write(f"damaged/{now():%Y%m%dT%H%M%S%f}/{name}", store.read(name))
        if not keep:
            store.delete(name)


class _Mender:
    def __init__(self, store: Store, write_report: Callable[[Store, Manifest], object]) -> None:
        self.store, self.write_report, self.left_out = store, write_report, list[Finding]()

    def mend(self, finding: Finding) -> None:
        store, night, subject = self.store, finding.night, finding.subject
        if finding.kind is FindingKind.LOG:
            self._log()
        elif finding.kind is FindingKind.SPARE:
            _set_aside(store, subject)
        elif finding.kind is FindingKind.RECORD:
            if not self._from_copy(verify.records_with_backup(table.Snapshot(store))[subject]):
                is_name = subject == store.table_name_file()
                raise NightfuseError("`nightfuse adopt` writes it again." if is_name else "Restore it from a backup.")
        elif night is None:
            upgrading.upgrade_cache(store, subject)
        elif finding.kind is FindingKind.COMMIT:
            self._commit(night, int(subject))
        elif finding.kind is FindingKind.HISTORY:
            self._history(night, int(subject))
        elif finding.kind is FindingKind.MANIFEST:
            self._manifest(night, subject)
        elif finding.kind in (FindingKind.RELEASE, FindingKind.UNSUMMED):
            self._release(night, subject, is_damaged=finding.kind is FindingKind.RELEASE)
        elif finding.kind is FindingKind.LISTS:
            self._lists(night, RecordFile(store, subject, CompactedLists))
        elif finding.kind is FindingKind.REPORT:
            release = store.manifest_file(night, subject).load()
            _set_aside(store, store.report_file(night, release.report_name), keep=True)
            self.write_report(store, release)
        elif finding.kind is FindingKind.BLOCKED:
            for failure in enforcement.enforce(store, night).failures:
                raise NightfuseError(failure)

    def is_past(self, finding: Finding) -> bool:
        if finding.night is None or finding.kind not in (FindingKind.MANIFEST, FindingKind.RELEASE):
            return False
        current = table.Snapshot(self.store).history(finding.night).current
        return current is None or current.manifest != finding.subject

    def _log(self) -> None:
        """A new log, with each night as its last history has it."""
        store, altered = self.store, set()
        served, recorded, with_data = self._nights_in_log(), store.nights(), store.nights_with_data()
        for night in served:
            self._require_records(night)
        nights = sorted({*served, *recorded, *with_data})
        old_log = b"".join(
            map(store.read, (name for name in store.list_files(store.delta_log()) if name.endswith(".json")))
        )
        for night in with_data:
            may_be_published = night not in recorded or f"night={night}/".encode() in old_log
            if may_be_published and not store.history_commits(night):
                # With this flag, `verify` reports the night as lost and vacuum leaves its files alone.
                store.write(store.published_flag(night), b"")
        for night in nights:
            if other_writers.was_changed_before_log_was_lost(store, night, old_log):
                altered.add(night)
        for name in store.list_files(store.delta_log()):
            _set_aside(store, name)
        delta.create_table(store)
        commits.change_block_list(store, lambda blocks, _: blocks.entries or None)
        for night in nights:
            if markers := store.history_commits(night):
                landed = [marker for marker, has_landed in markers.items() if has_landed]
                try:
                    self._commit(night, max(landed or markers), with_rows=night not in altered)
                except NightfuseError as error:
                    self.left_out.append(
                        Finding(FindingKind.COMMIT, night, "", f"{night} is not in the new log: {error.args[0]}")
                    )

    def _nights_in_log(self) -> list[date]:
        """Return the nights that the present Delta log serves, which are none if it cannot be read."""
        try:
            return list(table.Snapshot(self.store).files)
        except DamagedError:
            return []

    def _require_records(self, night: date) -> None:
        """Check that a night could be committed to a new log.

        Raises:
            NightfuseError: Its last history or its current manifest is missing or damaged.
        """
        store, markers = self.store, self.store.history_commits(night)
        landed = [marker for marker, has_landed in markers.items() if has_landed]
        history = store.history_file(night, max(landed or markers)).find_intact() if markers else None
        if history and (not history.current or store.manifest_file(night, history.current.manifest).find_intact()):
            return
        raise NightfuseError(
            f"A new log would drop {night}, whose history or manifest cannot be read, so the log was left as it is. "
            "Restore those records. To give that night up instead, move the Delta log away and repair again."
        )

    def _commit(self, night: date, marker: int, with_rows: bool = True) -> None:
        snapshot, history = table.Snapshot(self.store), self.store.history_file(night, marker).load()
        if NightInTable(snapshot, night).has_foreign_files():
            with_rows = False
        if with_rows and history.current_index is not None and history.current:
            release = self.store.manifest_file(night, history.current.manifest).load()
            try:
                table_files.require_intact(self.store, release)
            except DamagedError:
                history = history.with_rebuilt(
                    history.current_index, self._saved(rebuild.rebuild_release(self.store, release, True))
                )
        last = max([marker, snapshot.last_commit_id(night) or 0])
        with publishing.BlockAwarePublisher(self.store, night) as publisher:
            history = publisher.apply_blocks(history, snapshot.block_list) if with_rows else history
            left_out = not with_rows and night not in snapshot.files
            commits.commit(snapshot, night, history, commits.next_commit_id(last), with_rows, left_out)

    def _from_copy(self, file: RecordFile[R]) -> bool:
        sound = file.primary.find_intact() or file.backup.find_intact()
        for one in (file.primary, file.backup) if sound else ():
            if sound and one.find_intact() is None:
                _set_aside(self.store, one.name)
                one.save(sound)
        return sound is not None

    def _history(self, night: date, marker: int) -> None:
        """Without a copy: the last history that can be read, and then what the table holds."""
        store, snapshot = self.store, table.Snapshot(self.store)
        if self._from_copy(store.history_file(night, marker)):
            return
        earlier = (
            store.history_file(night, other).find_intact()
            for other in sorted(store.history_commits(night), reverse=True)
            if other < marker
        )
        history = next(filter(None, earlier), History(exclusions=[]))
        known = filter(None, (file.find_intact() for file in store.manifest_files(night).values()))
        releases = sorted(
            (release for release in known if not release.held and not release.dry_run),
            key=lambda release: release.created_at,
        )
        in_table = NightInTable(snapshot, night)
        shown = next(filter(in_table.holds, reversed(releases)), None)
        if shown is None and (shown := next(filter(in_table.holds, self._drafts(night)), None)):
            store.manifest_file(night, shown.name).save(shown)
            releases.append(shown)
        if night in snapshot.files and shown is None:
            raise NightfuseError(
                "No manifest names the files that the table has for that night. Restore its history, or move the "
                "Delta log away, repair again, and run the night with --republish."
            )
        held = exclusions.exclusions_in(store, night, history)
        twins = {release.report_name: release for release in [*releases, *filter(None, [shown])]}
        named = {release.name: release.report_name for release in releases}
        for release in twins.values():
            entries = [named.get(entry.manifest) for entry in history.entries]
            if release.report_name not in entries:
                history = history.with_published(release)
            elif all(entry.manifest != release.name for entry in history.entries):
                history = history.with_rebuilt(entries.index(release.report_name), release)
        # Whatever came after the release in the table must have been rolled back.
        place = next((n for n, entry in enumerate(history.entries) if shown and entry.manifest == shown.name), -1)
        restored = history.entries[place] if shown else None
        for index, entry in enumerate(history.entries):
            if index > place and entry.state in (ReleaseState.CURRENT, ReleaseState.SUPERSEDED):
                held = [*held, exclusions.build_exclusion(store, night, entry, restored)]
                history = history.with_entry_changed(index, state=ReleaseState.ROLLED_BACK, ended_at=now())
        if shown:
            history = history.with_current_ended(ReleaseState.SUPERSEDED).with_entry_changed(
                place, state=ReleaseState.CURRENT, ended_at=None
            )
        file = store.history_file(night, marker)
        for name in (file.name, file.backup.name):
            _set_aside(store, name)
        file.save(history.with_exclusions(held))

    def _manifest(self, night: date, name: str) -> None:
        store, file = self.store, self.store.manifest_file(night, name)
        if self._from_copy(file):
            return
        fitting = [draft for draft in self._drafts(night) if draft.name == name]
        is_published = any(entry.manifest == name for entry in table.Snapshot(store).history(night).entries)
        if is_published and not fitting:
            raise NightfuseError(f"It has no sound copy. `nightfuse run --night {night}` rebuilds a current release.")
        for one in (file.name, file.backup.name):
            _set_aside(store, one)
        if is_published:
            file.save(fitting[0])

    def _drafts(self, night: date) -> list[Manifest]:
        """What runs have left. A draft lacks only the audit's findings."""
        store, drafts = self.store, []
        for note in (note for of_run in store.run_files(night).values() for note in of_run if note.endswith(".json")):
            with suppress(DamagedError):
                drafts.append(RecordFile(store, note, Manifest).load())
        return [draft for draft in drafts if not store.find_missing(map(store.data_file, draft.files))]

    def _saved(self, mended: Manifest) -> Manifest:
        self.store.manifest_file(mended.night, mended.name).save(mended)
        return mended

    def _release(self, night: date, name: str, is_damaged: bool) -> None:
        store, file = self.store, self.store.manifest_file(night, name)
        if all(entry.manifest != name for entry in table.Snapshot(store).history(night).entries):
            for one in (file.name, file.backup.name):  # it was never published, and a run can make it again
                _set_aside(store, one)
            return
        release = file.load()
        mended = self._saved(rebuild.rebuild_release(store, release, is_damaged))
        if mended.name == name:  # the table's files stay, so no commit is needed
            return

        def decide(snapshot: table.Snapshot) -> History:
            history = snapshot.recorded_history(night)
            index = next(n for n, entry in enumerate(history.entries) if entry.manifest == name)
            return history.with_rebuilt(index, mended).with_exclusions(exclusions.exclusions_in(store, night, history))

        snapshot = table.Snapshot(store)
        is_current = (entry := snapshot.recorded_history(night).current) and entry.manifest == name
        if is_current and not NightInTable(snapshot, night).holds(release):
            commits.commit(
                snapshot, night, decide(snapshot), commits.next_commit_id(snapshot.last_commit_id(night)), swaps=False
            )
        else:
            publishing.change_night(store, night, decide)

    def _lists(self, night: date, file: RecordFile[CompactedLists]) -> None:
        """A record that no release needs is only set aside: a run compacts the dump again."""
        store = self.store
        releases = filter(None, (manifest.find_intact() for manifest in store.manifest_files(night).values()))
        members = [
            (model, member.lists) for release in releases for model, member in release.models.items() if member.lists
        ]
        known = [
            (model, lists) for model, lists in members if store.lists_file(night, model, lists.id).name == file.name
        ]
        _set_aside(store, file.name)
        for model, lists in known:
            with suppress(NightfuseError):
                file.save(rebuild.rebuild_lists(store, night, model, lists))
                return

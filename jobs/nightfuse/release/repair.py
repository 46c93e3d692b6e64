"""Mend what `verify` finds. What is replaced is kept, and another writer's commit is never undone."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import date

from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.release import conform, holds, rebuild, takedown, vacuum, verify
from nightfuse.release.verify import Finding, Kind
from nightfuse.store import caches, delta, outside, table, table_files
from nightfuse.store.history import History, ReleaseState
from nightfuse.store.lists import Lists
from nightfuse.store.manifest import Manifest
from nightfuse.store.records import now
from nightfuse.store.store import R, RecordFile, Store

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
        first = min(list(Kind).index(finding.kind) for finding in fresh)
        for finding in (finding for finding in fresh if list(Kind).index(finding.kind) == first):
            tried.append(finding)
            try:
                mender.mend(finding)
            except NightfuseError as error:
                reasons[finding] = _PAST if mender.is_past(finding) else error.args[0]
        left = verify.verify(store, night)
    if tried:
        vacuum.ledger_of(store).delete()
    remaining = [replace(finding, problem=f"{finding.problem} {reasons.get(finding, '')}".strip()) for finding in left]
    return [finding for finding in tried if finding not in left], remaining + mender.left_out


class _Mender:
    def __init__(self, store: Store, write_report: Callable[[Store, Manifest], object]) -> None:
        self.store, self.write_report, self.left_out = store, write_report, list[Finding]()

    def mend(self, finding: Finding) -> None:
        store, night, subject = self.store, finding.night, finding.subject
        if finding.kind is Kind.LOG:
            self._log()
        elif finding.kind is Kind.SPARE:
            store.set_aside(subject)
        elif finding.kind is Kind.RECORD:
            if not self._from_copy(verify.kept_twice(table.Snapshot(store))[subject]):
                is_name = subject == store.name_record()
                raise NightfuseError("`nightfuse adopt` writes it again." if is_name else "Restore it from a backup.")
        elif night is None:
            caches.write(store, subject.removesuffix(caches.UNSEALED), caches.read(store, subject))
            store.delete(subject)
        elif finding.kind is Kind.COMMIT:
            self._commit(night, int(subject))
        elif finding.kind is Kind.HISTORY:
            self._history(night, int(subject))
        elif finding.kind is Kind.MANIFEST:
            self._manifest(night, subject)
        elif finding.kind in (Kind.RELEASE, Kind.UNSUMMED):
            self._release(night, subject, distrust=finding.kind is Kind.RELEASE)
        elif finding.kind is Kind.LISTS:
            self._lists(night, RecordFile(store, subject, Lists))
        elif finding.kind is Kind.REPORT:
            release = store.manifest(night, subject).load()
            store.set_aside(store.report(night, release.report), keep=True)
            self.write_report(store, release)
        elif finding.kind is Kind.BLOCKED:
            for failure in takedown.enforce(store, night).failures:
                raise NightfuseError(failure)

    def is_past(self, finding: Finding) -> bool:
        if finding.night is None or finding.kind not in (Kind.MANIFEST, Kind.RELEASE):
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
            map(store.read, (name for name in store.files_in(store.delta_log()) if name.endswith(".json")))
        )
        for night in with_data:
            may_be_published = night not in recorded or f"night={night}/".encode() in old_log
            if may_be_published and not store.markers(night):
                # With this flag, `verify` reports the night as lost and vacuum leaves its files alone.
                store.write(store.published_flag(night), b"")
        for night in nights:
            if any(map(store.is_foreign, store.files_in(store.night_folder(night)))) or outside.is_removed_in(
                old_log, night
            ):
                altered.add(night)
        for name in store.files_in(store.delta_log()):
            store.set_aside(name)
        delta.create_table(store)
        table.change_blocks(store, lambda blocks, _: blocks.entries or None)
        for night in nights:
            if markers := store.markers(night):
                landed = [marker for marker, has_landed in markers.items() if has_landed]
                try:
                    self._commit(night, max(landed or markers), with_rows=night not in altered)
                except NightfuseError as error:
                    self.left_out.append(
                        Finding(Kind.COMMIT, night, "", f"{night} is not in the new log: {error.args[0]}")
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
        store, markers = self.store, self.store.markers(night)
        landed = [marker for marker, has_landed in markers.items() if has_landed]
        history = store.history(night, max(landed or markers)).find_sound() if markers else None
        if history and (not history.current or store.manifest(night, history.current.manifest).find_sound()):
            return
        raise NightfuseError(
            f"A new log would drop {night}, whose history or manifest cannot be read, so the log was left as it is. "
            "Restore those records. To give that night up instead, move the Delta log away and repair again."
        )

    def _commit(self, night: date, marker: int, with_rows: bool = True) -> None:
        snapshot, history = table.Snapshot(self.store), self.store.history(night, marker).load()
        if any(self.store.is_foreign(self.store.table_file(path)) for path in snapshot.files.get(night, [])):
            with_rows = False
        if with_rows and history.current_index is not None and history.current:
            release = self.store.manifest(night, history.current.manifest).load()
            try:
                table_files.require_sound(self.store, release)
            except DamagedError:
                history = history.rebuilt(
                    history.current_index, self._saved(rebuild.sound_release(self.store, release, True))
                )
        last = max([marker, snapshot.marker(night) or 0])
        with conform.Conformer(self.store, night) as conformer:
            history = conformer.conformed(history, snapshot.blocks) if with_rows else history
            left_out = not with_rows and night not in snapshot.files
            table.commit(snapshot, night, history, table.next_marker(last), with_rows, left_out)

    def _from_copy(self, file: RecordFile[R]) -> bool:
        sound = file.primary.find_sound() or file.copy.find_sound()
        for one in (file.primary, file.copy) if sound else ():
            if sound and one.find_sound() is None:
                self.store.set_aside(one.name)
                one.save(sound)
        return sound is not None

    def _history(self, night: date, marker: int) -> None:
        """Without a copy: the last history that can be read, and then what the table holds."""
        store, snapshot = self.store, table.Snapshot(self.store)
        if self._from_copy(store.history(night, marker)):
            return
        earlier = (
            store.history(night, other).find_sound()
            for other in sorted(store.markers(night), reverse=True)
            if other < marker
        )
        history = next(filter(None, earlier), History(holds=[]))
        known = filter(None, (file.find_sound() for file in store.manifest_files(night).values()))
        releases = sorted(
            (release for release in known if not release.held and not release.dry_run),
            key=lambda release: release.created_at,
        )
        shown = next(filter(snapshot.shows, reversed(releases)), None)
        if shown is None and (shown := next(filter(snapshot.shows, self._drafts(night)), None)):
            store.manifest(night, shown.name).save(shown)
            releases.append(shown)
        if night in snapshot.files and shown is None:
            raise NightfuseError(
                "No manifest names the files that the table has for that night. Restore its history, or move the "
                "Delta log away, repair again, and run the night with --republish."
            )
        held = holds.of(store, night, history)
        twins = {release.report: release for release in [*releases, *filter(None, [shown])]}
        named = {release.name: release.report for release in releases}
        for release in twins.values():
            entries = [named.get(entry.manifest) for entry in history.entries]
            if release.report not in entries:
                history = history.published(release)
            elif all(entry.manifest != release.name for entry in history.entries):
                history = history.rebuilt(entries.index(release.report), release)
        # Whatever came after the release in the table must have been rolled back.
        place = next((n for n, entry in enumerate(history.entries) if shown and entry.manifest == shown.name), -1)
        restored = history.entries[place] if shown else None
        for index, entry in enumerate(history.entries):
            if index > place and entry.state in (ReleaseState.CURRENT, ReleaseState.SUPERSEDED):
                held = [*held, holds.hold_for(store, night, entry, restored)]
                history = history.changed(index, state=ReleaseState.ROLLED_BACK, ended_at=now())
        if shown:
            history = history.ended(ReleaseState.SUPERSEDED).changed(place, state=ReleaseState.CURRENT, ended_at=None)
        file = store.history(night, marker)
        for name in (file.name, file.copy.name):
            store.set_aside(name)
        file.save(history.holding(held))

    def _manifest(self, night: date, name: str) -> None:
        store, file = self.store, self.store.manifest(night, name)
        if self._from_copy(file):
            return
        fitting = [draft for draft in self._drafts(night) if draft.name == name]
        is_published = any(entry.manifest == name for entry in table.Snapshot(store).history(night).entries)
        if is_published and not fitting:
            raise NightfuseError(f"It has no sound copy. `nightfuse run --night {night}` rebuilds a current release.")
        for one in (file.name, file.copy.name):
            store.set_aside(one)
        if is_published:
            file.save(fitting[0])

    def _drafts(self, night: date) -> list[Manifest]:
        """What runs have left. A draft lacks only the audit's findings."""
        store, drafts = self.store, []
        for note in (note for of_run in store.notes_of(night).values() for note in of_run if note.endswith(".json")):
            with suppress(DamagedError):
                drafts.append(RecordFile(store, note, Manifest).load())
        return [draft for draft in drafts if not store.missing(map(store.data_file, draft.files))]

    def _saved(self, mended: Manifest) -> Manifest:
        self.store.manifest(mended.night, mended.name).save(mended)
        return mended

    def _release(self, night: date, name: str, distrust: bool) -> None:
        store, file = self.store, self.store.manifest(night, name)
        if all(entry.manifest != name for entry in table.Snapshot(store).history(night).entries):
            for one in (file.name, file.copy.name):  # it was never published, and a run can make it again
                store.set_aside(one)
            return
        release = file.load()
        mended = self._saved(rebuild.sound_release(store, release, distrust))
        if mended.name == name:  # the table's files stay, so no commit is needed
            return

        def decide(snapshot: table.Snapshot) -> History:
            history = snapshot.recorded_history(night)
            index = next(n for n, entry in enumerate(history.entries) if entry.manifest == name)
            return history.rebuilt(index, mended).holding(holds.of(store, night, history))

        snapshot = table.Snapshot(store)
        is_current = (entry := snapshot.recorded_history(night).current) and entry.manifest == name
        if is_current and not snapshot.shows(release):
            table.commit(snapshot, night, decide(snapshot), table.next_marker(snapshot.marker(night)), swaps=False)
        else:
            conform.change(store, night, decide)

    def _lists(self, night: date, file: RecordFile[Lists]) -> None:
        """A record that no release needs is only set aside: a run compacts the dump again."""
        store = self.store
        releases = filter(None, (manifest.find_sound() for manifest in store.manifest_files(night).values()))
        members = [
            (model, member.lists) for release in releases for model, member in release.models.items() if member.lists
        ]
        known = [(model, lists) for model, lists in members if store.lists(night, model, lists.id).name == file.name]
        store.set_aside(file.name)
        for model, lists in known:
            with suppress(NightfuseError):
                file.save(rebuild.sound_lists(store, night, model, lists))
                return

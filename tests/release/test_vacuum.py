import shutil
from datetime import timedelta

import pytest

from nightfuse import NightfuseError
from nightfuse.internal import files
from nightfuse.internal.config.schema import Retention
from nightfuse.internal.integrity.verify import verify
from nightfuse.internal.release import catalog, night_vacuum, vacuum
from nightfuse.internal.release.rollback import rollback
from nightfuse.internal.stages import audit
from nightfuse.internal.store import records
from tests.support import oracle
from tests.support.project import NIGHT


def clean(project, dry_run=False, **retention):
    return vacuum.vacuum(project.stored, Retention(**retention), dry_run)


def in_days(monkeypatch, days):
    for module in (vacuum, night_vacuum):
        monkeypatch.setattr(module, "now", lambda: records.now() + timedelta(days=days))


def test_superseded_and_held_files_go_after_fourteen_days_and_the_current_never(project, monkeypatch):
    project.fill(queries=19)
    project.run()
    runs = project.fill()
    project.run()
    project.dump("b", {})
    with pytest.raises(NightfuseError, match="held"):
        project.run()
    before, release = project.data_files(), project.release()
    needed = [f"fused/{file.path}" for file in release.files] + [
        name for lists in release.input_lists.values() for name in lists.buckets
    ]
    in_days(monkeypatch, 13)
    assert clean(project).files == []
    in_days(monkeypatch, 15)
    foreseen = clean(project, dry_run=True).files
    assert project.data_files() == before
    assert {project.store / name for name in foreseen} >= before - {project.store / name for name in needed}
    assert clean(project).files == foreseen

    assert project.data_files() == {project.store / name for name in needed}
    assert [(one.state, bool(one.manifest)) for one in catalog.list_releases(project.snapshot())] == [
        ("live", True),
        ("superseded", False),
    ]
    with pytest.raises(NightfuseError, match="removed by vacuum"):
        rollback(project.stored, NIGHT)
    shutil.rmtree(project.root / "dumps")
    project.run(k=5)
    assert project.published() == oracle.rrf(runs, k=5)


def test_the_days_count_from_when_a_release_stopped_being_current(project, monkeypatch):
    runs = project.fill()
    project.run()
    monkeypatch.setattr("nightfuse.internal.store.history.now", lambda: records.now() + timedelta(days=30))
    project.run(k=1)
    in_days(monkeypatch, 31)
    clean(project)
    rollback(project.stored, NIGHT)
    assert project.published() == oracle.rrf(runs)


def test_work_in_progress_is_left_even_with_no_days_to_keep(project, monkeypatch):
    runs, real = project.fill(), audit.work
    monkeypatch.setattr(
        audit, "work", lambda *given: (clean(project, keep_days=0), real(*given), clean(project, keep_days=0))
    )
    project.run()
    assert project.published() == oracle.rrf(runs)


def test_an_abandoned_run_leaves_nothing(project, monkeypatch):
    project.fill()
    monkeypatch.setattr(audit, "work", lambda *_: 1 / 0)
    monkeypatch.setattr("nightfuse.internal.store.runs.Run.finish", lambda run: None)
    with pytest.raises(ZeroDivisionError):
        project.run()
    in_days(monkeypatch, 15)
    clean(project)
    assert [path for path in project.store.rglob("*") if path.is_file() and "table.json" not in path.name] == []


def test_whole_nights_expire_only_with_keep_nights(project, monkeypatch):
    nights = [NIGHT + timedelta(days=day) for day in range(3)]
    for night in nights:
        project.fill(night)
        project.run(night)
    in_days(monkeypatch, 400)
    clean(project)
    assert list(project.snapshot().files_by_night) == nights
    assert clean(project, keep_nights=2).nights == nights[:1]
    assert list(project.snapshot().files_by_night) == nights[1:]
    clean(project, keep_nights=2)
    assert not any(str(NIGHT) in str(path) for path in project.data_files())


def test_with_one_night_kept_a_rollback_brings_back_the_night_before(project):
    nights = {NIGHT + timedelta(days=day): None for day in range(3)}
    for night in nights:
        nights[night] = oracle.rrf(project.fill(night))
        project.run(night)
        for _ in range(2):
            clean(project, keep_days=0, keep_nights=1)
    assert len({path.parent.name for path in project.data_files() if path.suffix == ".parquet"}) == 2
    rollback(project.stored, max(nights))
    assert project.served() == nights[NIGHT + timedelta(days=1)]


def test_a_run_that_starts_during_a_vacuum_keeps_the_lists_that_it_takes_up(project, monkeypatch):
    runs = project.fill()
    project.run()
    project.fill(hits=11)
    project.run()
    project.fill()
    project.run(dry_run=True)
    real = night_vacuum.find_retained_files

    def while_a_run_starts(*arguments):
        found = real(*arguments)
        if arguments[2].entries[0].vacuumed:
            monkeypatch.setattr(night_vacuum, "find_retained_files", real)
            project.run(k=1)
        return found

    monkeypatch.setattr(night_vacuum, "find_retained_files", while_a_run_starts)
    clean(project, keep_days=0)
    assert (project.published(), verify(project.stored)) == (oracle.rrf(runs, k=1), [])


def test_settled_nights_are_not_listed_again_until_they_change(project, monkeypatch):
    project.fill()
    project.run()
    in_days(monkeypatch, 15)
    clean(project)
    listed, real = [], files.listing
    monkeypatch.setattr(files, "listing", lambda folder, *more: listed.append(folder) or real(folder, *more))
    clean(project)
    assert listed and [folder for folder in listed if str(NIGHT) in folder] == []
    rollback(project.stored, NIGHT)
    clean(project)
    assert project.data_files() == set()

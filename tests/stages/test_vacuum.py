import shutil
from datetime import timedelta

import pytest

from nightfuse import NightfuseError
from nightfuse.config.project import Retention
from nightfuse.release import catalog, vacuum
from nightfuse.release.rollback import rollback
from nightfuse.stages import audit
from nightfuse.store import records
from tests.support import oracle
from tests.support.project import NIGHT


def clean(project, dry_run=False, **retention):
    return vacuum.vacuum(project.stored, Retention(**retention), dry_run)


def in_days(monkeypatch, days):
    monkeypatch.setattr(vacuum, "now", lambda: records.now() + timedelta(days=days))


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
        name for own in release.voters.values() for name in own.files
    ]
    in_days(monkeypatch, 13)
    assert clean(project).files == []
    in_days(monkeypatch, 15)
    foreseen = clean(project, dry_run=True).files
    assert project.data_files() == before
    assert {project.store / name for name in foreseen} >= before - {project.store / name for name in needed}
    assert clean(project).files == foreseen

    assert project.data_files() == {project.store / name for name in needed}
    assert [(one.state, bool(one.manifest)) for one in catalog.releases(project.snapshot())] == [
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
    monkeypatch.setattr("nightfuse.store.history.now", lambda: records.now() + timedelta(days=30))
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
    monkeypatch.setattr("nightfuse.store.runs.Run.finish", lambda run: None)
    with pytest.raises(ZeroDivisionError):
        project.run()
    in_days(monkeypatch, 15)
    clean(project)
    assert [path for path in project.store.rglob("*") if path.is_file()] == []


def test_whole_nights_expire_only_with_keep_nights(project, monkeypatch):
    nights = [NIGHT + timedelta(days=day) for day in range(3)]
    for night in nights:
        project.fill(night)
        project.run(night)
    in_days(monkeypatch, 400)
    clean(project)
    assert list(project.snapshot().files) == nights
    assert clean(project, keep_nights=2).nights == nights[:1]
    assert list(project.snapshot().files) == nights[1:]
    clean(project, keep_nights=2)
    assert not any(str(NIGHT) in str(path) for path in project.data_files())

"""Several kinds of record lost at once."""

import shutil
from datetime import timedelta

import pytest
from deltalake import DeltaTable

from nightfuse import NightfuseError
from nightfuse.internal.config.schema import Retention
from nightfuse.internal.release.rollback import rollback
from nightfuse.internal.release.vacuum import vacuum
from nightfuse.internal.store.store import Store
from tests.support import oracle
from tests.support.damage import truncate
from tests.support.project import NIGHT


@pytest.fixture
def runs(project):
    filled = project.fill()
    project.run()
    return filled


def lose(project, *folders):
    for folder in folders:
        shutil.rmtree(project.root / folder)


def last_commit(project):
    return max((project.store / "fused/_delta_log").glob("*.json"))


@pytest.mark.parametrize("optimized", [False, True])
def test_a_night_that_cannot_be_put_back_is_reported_and_kept_until_it_is_republished(
    optimized, runs, project, nightfuse
):
    if optimized:
        DeltaTable(project.store / "fused").optimize.z_order(["doc_id"])
    else:
        lose(project, "store/history")
    lose(project, "store/fused/_delta_log", "dumps")
    before = project.data_files()
    assert [nightfuse("verify", *more).code for more in (["--repair"], [])] == [1, 1]
    vacuum(project.stored, Retention(keep_days=0))
    assert project.data_files() == before
    if not optimized:
        with pytest.raises(NightfuseError, match="any rollback"):
            project.run()
    project.run(republish=True)
    assert (project.published(), nightfuse("verify").code) == (oracle.rrf(runs), 0)


def test_a_withdrawal_that_the_log_has_lost_is_not_served(runs, project):
    rollback(project.stored, NIGHT, withdraw=True)
    last_commit(project).unlink()
    with pytest.raises(NightfuseError, match="is missing the last commit"):
        project.served()


def test_an_emptied_outside_commit_is_found(runs, project, nightfuse):
    DeltaTable(project.store / "fused").delete("rank = 1")
    truncate(last_commit(project))
    assert "is empty" in nightfuse("verify").out


def test_a_draft_stands_in_for_history_and_manifest(runs, project, nightfuse):
    lose(project, "store/history", "store/releases")
    assert nightfuse("verify", "--repair").code == 0
    assert project.served() == oracle.rrf(runs)


def test_withdrawn_files_stay_out_however_they_are_read(runs, project):
    rollback(project.stored, NIGHT, withdraw=True)
    project.configure({"a": {"filler": next(iter(runs["a"]["q0"]))}, "b": {}})
    assert project.run().state == "rolled back"


def misname_a_file_in_the_log(project):
    """Damage the log so that it still opens, but has to be replaced."""
    commit = last_commit(project)
    commit.write_text(commit.read_text().replace(".parquet", ".parquex"))


def test_a_new_log_has_the_nights_that_a_listing_of_the_records_misses(runs, project, nightfuse, monkeypatch):
    misname_a_file_in_the_log(project)
    monkeypatch.setattr(Store, "nights", lambda _: [])
    assert nightfuse("verify", "--repair").code == 0
    assert project.published() == oracle.rrf(runs)


@pytest.mark.parametrize("folders", [["history"], ["releases"], ["history", "releases", "lists", "runs"]])
def test_a_log_is_not_replaced_while_it_serves_a_night_without_records(folders, runs, project, nightfuse):
    later = NIGHT + timedelta(days=1)
    project.fill(later)
    project.run(later)
    misname_a_file_in_the_log(project)
    lose(project, *(f"store/{folder}/{NIGHT}" for folder in folders))
    said = nightfuse("verify", "--repair")
    assert said.code == 1 and f"would drop {NIGHT}" in " ".join(said.out.split())
    assert list(project.snapshot().files_by_night) == [NIGHT, later]


def test_a_night_without_any_record_is_reported_and_kept_when_the_log_is_unreadable(runs, project, nightfuse):
    lose(project, "store/history", "store/releases", "store/lists", "store/runs")
    last_commit(project).write_text("{")
    before = project.data_files()
    assert [nightfuse("verify", *more).code for more in (["--repair"], [])] == [1, 1]
    vacuum(project.stored, Retention(keep_days=0))
    assert project.data_files() == before


def test_a_missing_last_history_does_not_bring_back_an_earlier_withdrawal(runs, project, nightfuse):
    rollback(project.stored, NIGHT, withdraw=True)
    project.run(republish=True)
    for file in (project.store / f"history/{NIGHT}").glob(f"{project.snapshot().last_commit_id(NIGHT)}.*"):
        file.unlink()
    assert nightfuse("verify", "--repair").code == 0
    assert project.published() == project.served() == oracle.rrf(runs)

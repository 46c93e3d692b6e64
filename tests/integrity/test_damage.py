"""Damage is noticed, is never served, and can be repaired."""

import errno
import json
import os
import shutil
from datetime import timedelta

import pytest

import nightfuse
from nightfuse import NightfuseError
from nightfuse.errors import DamagedError, DumpError
from nightfuse.internal import files
from nightfuse.internal.config.schema import Retention
from nightfuse.internal.integrity.verify import verify
from nightfuse.internal.release import catalog
from nightfuse.internal.release.rollback import rollback
from nightfuse.internal.release.vacuum import vacuum
from nightfuse.internal.stages import audit, engine_stages, fuse, ingest, publish, resolve_night, size
from nightfuse.internal.store import commits
from tests.stages.test_rerank import prepare, reranked, with_fused_scores, worth
from tests.support import oracle
from tests.support.damage import contents, flip, truncate
from tests.support.project import NIGHT, Project
from tests.support.server import endpoint

NEXT = NIGHT + timedelta(days=1)


@pytest.fixture
def cli(request):
    return request.getfixturevalue("nightfuse")


def data_file(project, release=None):
    return project.store / "fused" / (release or project.release()).files[0].path


def list_file(project, model="a"):
    return project.store / project.release().input_lists[model].buckets[0]


def test_without_its_log_nothing_is_vacuumed_or_published_until_a_repair(project, cli):
    runs = project.fill()
    project.run()
    project.run(k=1)
    rollback(project.stored, NIGHT)
    shutil.move(project.store / "fused/_delta_log", project.root / "away")
    before = contents(project.store)
    for command in (["vacuum", "--keep-days", 0], ["verify"], ["show", "q1"]):
        said = cli(*command)
        assert said.code == 1 and "_delta_log is missing" in said.err + said.out
    assert contents(project.store) == before
    with pytest.raises(DamagedError, match="verify --repair"):
        project.run()
    assert cli("verify", "--repair").code == 0
    assert (project.published(), project.run(k=1).state) == (oracle.rrf(runs), "rolled back")


def test_a_log_that_lacks_its_last_commit_loses_nothing(project, cli):
    runs = project.fill()
    project.run()
    project.run(k=1)
    max((project.store / "fused/_delta_log").glob("*.json")).unlink()
    before = project.data_files()
    assert (cli("vacuum", "--keep-days", 0).code, project.data_files()) == (1, before)
    assert (cli("verify").code, cli("verify", "--repair").code) == (1, 0)
    assert project.published() == oracle.rrf(runs, k=1)


def test_damaged_lists_are_compacted_again(on_each_engine):
    project = on_each_engine
    runs = project.fill()
    project.run()
    flip(list_file(project), 900)
    project.run(weights={"a": 2})
    assert project.published() == oracle.rrf(runs, {"a": 2})
    flip(list_file(project), 900)
    shutil.rmtree(project.root / "dumps")
    with pytest.raises(DumpError, match=r"no dump.*\.arrow is damaged"):
        project.run(weights={"a": 3})


def test_a_damaged_rerank_cache_is_a_miss(project):
    fused = oracle.rrf(project.fill())
    with endpoint(worth) as (url, requests):
        prepare(project, method="llm", model="m", endpoint=url)
        project.run()
        (cache,) = (project.store / "rerank/cache").rglob("*.cache")
        flip(cache, -40, 6)
        project.run(top_k=50)
    assert (len(requests), with_fused_scores(project)) == (
        200,
        {query: reranked(hits) for query, hits in fused.items()},
    )


@pytest.mark.parametrize("harm", [lambda path: truncate(path, 900), lambda path: flip(path, 900), os.unlink])
@pytest.mark.parametrize("mend", [["run", "--night", NIGHT, "--k", 1], ["verify", "--repair"]])
def test_a_damaged_live_file_is_a_clear_error_and_is_rebuilt(harm, mend, project, cli):
    runs = project.fill()
    project.run()
    project.run(k=1)
    path = data_file(project)
    harm(path)
    for command in (["show", "q1"], ["export"], ["explain", "q1"]):
        said = cli(*command)
        assert (said.code, said.out) == (1, "") and path.name in said.err and "verify --repair" in said.err
    assert (cli(*mend).code, cli("verify").code) == (0, 0)
    assert project.published() == project.served() == oracle.rrf(runs, k=1)
    assert [listed.state for listed in catalog.list_releases(project.snapshot())] == ["live", "superseded"]
    rollback(project.stored, NIGHT)
    assert project.published() == oracle.rrf(runs)


def test_a_lookup_checks_only_the_stripes_that_it_reads(project):
    project.configure(audit={"min_lead": 0})
    runs = project.fill(queries=1000, hits=100, pool=150)
    project.run()
    flip(data_file(project), 100)
    reader, answers = nightfuse.open(project.store), {}
    for query, hits in list(oracle.rrf(runs, top_k=3).items())[::25]:
        try:
            answers[query] = [(hit.doc_id, hit.score) for hit in reader.top_k(query, 3)] == hits
        except DamagedError:
            answers[query] = None
    assert set(answers.values()) == {True, None}


def test_a_damaged_release_is_not_restored_until_it_is_repaired(project, cli):
    runs = project.fill()
    project.run()
    first = project.release()
    project.run(k=1)
    truncate(data_file(project, first), 900)
    truncate(list_file(project), 100)
    with pytest.raises(DamagedError, match="is not restored"):
        rollback(project.stored, NIGHT)
    assert project.published() == oracle.rrf(runs, k=1)
    evidence = contents(project.store).values()
    assert cli("verify", "--repair").code == 0
    assert {content for content in evidence if len(content) in (100, 900)} <= set(contents(project.store).values())
    rollback(project.stored, NIGHT)
    assert project.published() == oracle.rrf(runs)


def test_what_cannot_be_rebuilt_is_said(project, cli):
    project.fill()
    project.run()
    truncate(list_file(project), 100)
    project.fill(hits=5)
    said = cli("verify", "--repair", "--json")
    assert said.code == 1 and "is gone or has changed" in json.loads(said.out)["findings"][0]["problem"]


@pytest.mark.parametrize("copies", ["*.json", "*.json*"])
@pytest.mark.parametrize("folder", ["history", "releases"])
def test_an_emptied_record_is_repairable_and_holds_up_no_other_night(folder, copies, project, cli):
    runs = project.fill()
    project.run()
    project.run(k=1)
    rollback(project.stored, NIGHT)
    name = project.snapshot().last_commit_id(NIGHT) if folder == "history" else project.release().name
    for path in (project.store / folder).rglob(copies.replace("*", str(name), 1)):
        truncate(path)
    later, before = project.fill(NEXT), project.data_files()
    project.run(NEXT)
    assert project.served() == oracle.rrf(later) and str(NEXT) in cli("releases").out
    cli("vacuum")
    assert project.data_files() >= before
    assert (cli("verify").code, cli("verify", "--night", NEXT).code) == (1, 0)
    assert (cli("verify", "--repair").code, cli("verify").code) == (0, 0)
    assert (project.served(NIGHT), project.run(k=1).state) == (oracle.rrf(runs), "rolled back")


def test_files_are_flushed_before_the_commit_that_names_them(project, monkeypatch):
    project.fill()
    flushed, real = set(), commits.commit
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.add(os.fstat(descriptor).st_ino))

    def commit(*arguments, **named):
        needed = [*project.data_files(), *(project.store / "releases").rglob("*.json")]
        assert len(needed) == 4 and {entry.stat().st_ino for path in needed for entry in (path, path.parent)} <= flushed
        real(*arguments, **named)

    monkeypatch.setattr(commits, "commit", commit)
    assert project.run().state == "published"


def test_a_failed_stage_that_is_marked_as_successful_publishes_nothing(project):
    project.fill(models="a")
    project.put("b", {"1.csv": "qid,id,rank\nq1,d1,1\n", "2.csv": "qid,id,rank\nq1,d2,1\n"})
    run = resolve_night.plan(project.config, resolve_night.RunRequest(night=NIGHT))
    for model in run.models:
        ingest.work(run, model, ingest.plan(run, model))
    size.work(run, size.plan(run, project.engines.spark))
    with pytest.raises(DumpError):
        engine_stages.run_stage_in_process("compact", run, project.engines)
    for stage in (fuse, audit, publish):
        with pytest.raises(NightfuseError, match="has not finished"):
            stage.plan(run)


def test_a_store_path_may_hold_percent_signs_but_no_other_scheme(tmp_path, engines):
    (tmp_path / "my%20project").mkdir()
    project = Project(tmp_path / "my%20project", engines, "local")
    runs = project.fill()
    project.run()
    project.run(k=1)
    rollback(project.stored, NIGHT)
    vacuum(project.stored, Retention(keep_days=0))
    assert (project.served(), verify(project.stored)) == (oracle.rrf(runs), [])
    assert [path.name for path in tmp_path.iterdir()] == ["my%20project"]
    for store in ("dbfs:/mnt/store", "dbfs:store", "file:///store", "s3:/bucket"):
        project.configure(store=store)
        for attempt in (project.run, lambda store=store: nightfuse.open(store)):
            with pytest.raises(NightfuseError, match="is not supported"):
                attempt()


def test_vacuum_frees_space_on_a_full_disk(project, monkeypatch):
    runs = project.fill()
    project.run()
    superseded, real = data_file(project), files.write
    project.run(k=1)

    def write(*arguments, **named):
        if superseded.exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        real(*arguments, **named)

    monkeypatch.setattr(files, "write", write)
    vacuum(project.stored, Retention(keep_days=0))
    assert (superseded.exists(), verify(project.stored), project.published()) == (False, [], oracle.rrf(runs, k=1))

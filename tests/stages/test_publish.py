import math
from datetime import timedelta
from types import SimpleNamespace

import pytest
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

import nightfuse
from nightfuse import NightfuseError
from nightfuse.internal.engine.jobs import fusion
from nightfuse.internal.release.rollback import rollback
from nightfuse.internal.stages import audit
from tests.support import oracle
from tests.support.project import NIGHT


def test_the_table_is_plain_delta_with_the_promised_columns(on_each_engine):
    project = on_each_engine
    project.configure({"a": {"weight": 2}, "b": {}}, fusion={"score_details": True, "top_k": 15})
    runs = project.fill()
    project.run()
    assert project.published() == oracle.rrf(runs, {"a": 2}, top_k=15)
    columns = ["night", "release_id", "query_id", "doc_id", "rank", "score", "details"]
    columns += ["fused_rank", "rerank_score", "chunk_id", "fused_score"]
    assert [field.name for field in DeltaTable(project.store / "fused").schema().fields] == columns
    for row in project.rows():
        assert set(row) == set(columns)  # Older Polars moves the partition column to the end.
        assert [part["rank"] for part in row["details"]] == [
            runs[model][row["query_id"]].get(row["doc_id"]) for model in "ab"
        ]
        assert math.fsum(part["contribution"] for part in row["details"]) == pytest.approx(row["score"], abs=1e-17)


def test_a_rerun_does_no_work_and_a_b_a_ends_with_a(project):
    runs = project.fill()
    first = project.run()
    files, version, engines = project.data_files(), project.snapshot().delta.version(), project.engines
    project.engines = SimpleNamespace(spark=engines.spark)  # it has no engine to give
    assert project.run().state == "up to date"
    assert (project.data_files(), project.snapshot().delta.version()) == (files, version)
    project.engines = engines
    project.run(weights={"a": 3}, top_k=4)
    assert project.published() == oracle.rrf(runs, {"a": 3}, top_k=4)
    assert project.release().overrides == {"weights": {"a": 3}, "top_k": 4}
    assert project.run().release_id == first.release_id
    assert project.published() == oracle.rrf(runs)


def test_an_older_night_does_not_displace_the_live_one(project):
    runs = project.fill()
    project.run()
    project.fill(NIGHT - timedelta(days=1))
    project.run(NIGHT - timedelta(days=1))
    hits = nightfuse.open(project.store).top_k("q3", k=4)
    assert [(hit.doc_id, hit.score) for hit in hits] == oracle.rrf(runs)["q3"][:4]


def test_a_dry_run_commits_nothing(project):
    project.fill()
    assert project.run(dry_run=True).state == "dry run"
    assert project.snapshot().delta is None


def test_a_rollback_restores_then_withdraws_and_no_rerun_undoes_it(project):
    runs, store = project.fill(), project.stored
    project.run()
    project.run(k=1)
    rollback(store, NIGHT)
    assert project.published() == oracle.rrf(runs)
    assert project.run(k=1).state == "rolled back"
    (project.folder("a") / "part-0.parquet").chmod(0o600)
    assert project.run(k=1).state == "rolled back"
    assert project.run(k=1, republish=True).state == "published"
    rollback(store, NIGHT)
    assert project.published() == oracle.rrf(runs)
    rollback(store, NIGHT)
    assert project.rows() == []
    assert project.run().state == "rolled back"
    with pytest.raises(NightfuseError, match="no current release"):
        rollback(store, NIGHT)


def test_the_history_outlives_the_delta_log(project):
    runs = project.fill()
    project.run()
    project.run(k=1)
    delta = project.snapshot().delta
    delta.create_checkpoint()
    for version in range(delta.version()):
        (project.store / f"fused/_delta_log/{version:020}.json").unlink()
    rollback(project.stored, NIGHT)
    assert project.published() == oracle.rrf(runs)


def test_a_commit_that_landed_but_reported_failure_is_not_repeated(project, monkeypatch):
    runs, real = project.fill(), DeltaTable.create_write_transaction

    def lands_and_fails(*arguments, **named):
        real(*arguments, **named)
        raise DeltaError("connection reset")

    monkeypatch.setattr(DeltaTable, "create_write_transaction", lands_and_fails)
    assert project.run().state == "published"
    assert (len(project.snapshot().effective_history(NIGHT).entries), project.published()) == (1, oracle.rrf(runs))


def test_files_that_the_driver_cannot_see_are_not_committed(project, monkeypatch):
    project.fill()
    real = fusion.fuse_buckets

    def on_another_disk(*arguments):
        buckets = real(*arguments)
        (project.store / "fused" / buckets[0].file.path).unlink()
        return buckets

    monkeypatch.setattr(fusion, "fuse_buckets", on_another_disk)
    with pytest.raises(NightfuseError, match="cannot be seen from here"):
        project.run()
    assert project.release() is None


def test_a_dump_that_grew_before_the_commit_is_not_published(project, monkeypatch):
    project.fill()
    real = audit.work
    monkeypatch.setattr(
        audit, "work", lambda *given: (real(*given), (project.folder("a") / "late.csv").write_text("x"))
    )
    with pytest.raises(NightfuseError, match="changed after it was read"):
        project.run()
    assert project.release() is None


def test_a_night_that_another_tool_deleted_is_published_again(project):
    runs = project.fill()
    project.run()
    project.snapshot().delta.delete(f"night = '{NIGHT}'")
    project.run()
    assert project.published() == oracle.rrf(runs)

"""Our reader agrees with the Delta table, whoever has written to it."""

import json
import time

import pyarrow as pa
import pytest
from deltalake import Transaction, write_deltalake

import nightfuse
from nightfuse import NightfuseError
from nightfuse.errors import TransientError
from nightfuse.internal.config.schema import Retention
from nightfuse.internal.engine import sizing
from nightfuse.internal.release.rollback import rollback
from nightfuse.internal.release.vacuum import vacuum
from nightfuse.internal.store import commits
from tests.support import oracle
from tests.support.project import NIGHT

CHANGES = {
    "DELETE": lambda delta: delta.delete("doc_id = 'd3'"),
    "OPTIMIZE": lambda delta: delta.optimize.z_order(["doc_id"]),
    "RESTORE": lambda delta: delta.restore(1),
}


@pytest.fixture
def cli(request):
    return request.getfixturevalue("nightfuse")


def in_table(project):
    found = {}
    for row in sorted(project.rows(), key=lambda row: row["rank"]):
        found.setdefault(row["query_id"], []).append((row["doc_id"], row["score"]))
    return found


@pytest.mark.parametrize("operation", CHANGES)
def test_the_reader_follows_and_republishing_puts_the_night_in_order(operation, project, cli, monkeypatch):
    monkeypatch.setattr(sizing, "choose_bucket_count", lambda *_: 4)
    project.configure(fusion={"score_details": True})
    runs = project.fill()
    project.run(k=1)
    project.run()
    reader = nightfuse.open(project.store)
    CHANGES[operation](project.snapshot().delta)
    left = in_table(project)
    assert (left == oracle.rrf(runs)) == (operation == "OPTIMIZE")
    assert reader.refresh() and [(hit.doc_id, hit.score) for hit in reader.top_k("q1", 99)] == left["q1"]
    exported = [line.split() for line in cli("export").out.splitlines()]
    assert sorted((row[0], row[2]) for row in exported) == sorted((q, doc) for q in left for doc, _ in left[q])
    assert ("deleted rows" in cli("explain", next(query for query in left if "d3" in runs["a"][query]), "d3").out) == (
        operation == "DELETE"
    )

    named = f"another writer's commit 3 ({operation})"
    assert named in cli("releases").out and named in str(project.run())
    for arguments in ([], ["--repair"]):
        said = cli("verify", *arguments)
        assert said.code == 1 and named in said.out
    vacuum(project.stored, Retention(keep_days=0 if operation == "RESTORE" else 1))
    assert project.served() == in_table(project) == left

    assert project.run(republish=True).state == "published"
    assert (project.served(), project.published(), cli("verify").code) == (oracle.rrf(runs), oracle.rrf(runs), 0)


def test_a_rollback_after_a_restore(project):
    runs = project.fill()
    project.run(k=1)
    project.run()
    project.snapshot().delta.restore(1)
    rollback(project.stored, NIGHT)
    assert project.served() == project.published() == oracle.rrf(runs, k=1)


def test_a_repair_of_rows_or_of_the_log_undoes_no_delete(project, cli):
    project.fill()
    project.run()
    ours = project.store / "fused" / project.release().files[0].path
    CHANGES["DELETE"](project.snapshot().delta)
    ours.unlink()  # as Delta's VACUUM does
    left = in_table(project)
    assert cli("verify", "--repair").code == 1 and in_table(project) == left
    (project.store / f"fused/_delta_log/{0:020}.json").write_text("{")
    said = cli("verify", "--repair")
    assert said.code == 1 and "before the Delta log was lost" in said.out and project.rows() == []


def test_rows_of_no_known_release_are_an_error(project):
    project.fill()
    project.run()
    row = {"night": [NIGHT], "release_id": ["theirs"], "query_id": ["q1"], "doc_id": ["x"], "score": [1.0]}
    write_deltalake(project.store / "fused", pa.table(row), mode="append", schema_mode="merge")
    with pytest.raises(NightfuseError, match=r"another writer's commit 2 \(WRITE\).*known release"):
        nightfuse.open(project.store)
    project.run(republish=True)
    assert project.served() == project.published()


def test_any_query_id_stays_text_on_the_slower_path(project):
    queries = ["it's", "a\\", "') OR true --", "文档", '"', "%"]
    project.configure({"a": {}})
    project.dump("a", {query: {"d3": 1, f"of {query}": 2} for query in queries})
    project.run()
    CHANGES["DELETE"](project.snapshot().delta)
    reader = nightfuse.open(project.store)
    assert [[hit.doc_id for hit in reader.top_k(query)] for query in queries] == [[f"of {q}"] for q in queries]
    assert reader.top_k_many(["\0", ""]) == {}


def turn_on_row_tracking(project):
    """Commit the protocol that Spark would. delta-rs cannot turn the feature on itself."""
    protocol = {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["rowTracking", "domainMetadata"]}
    commit = project.stored.delta_log(project.snapshot().delta.version() + 1)
    (project.store / commit).write_text(json.dumps({"protocol": protocol}))


def make_append_only(project):
    project.snapshot().delta.alter.set_table_properties({"delta.appendOnly": "true"})


@pytest.mark.parametrize(("change", "named"), [(turn_on_row_tracking, "RowTracking"), (make_append_only, "append")])
def test_a_feature_that_prevents_commits_is_refused_with_a_remedy_that_works(change, named, project, cli):
    runs = project.fill()
    project.run()
    change(project)
    with pytest.raises(NightfuseError, match=f"(?i){named}.*verify --repair") as refusal:
        project.run(k=1)
    assert not isinstance(refusal.value, TransientError)
    assert project.served() == oracle.rrf(runs)

    (project.store / "fused/_delta_log").rename(project.root / "old_log")
    assert cli("verify", "--repair").code == 0
    project.run(k=1)
    assert project.served() == oracle.rrf(runs, k=1)


def expire_transactions(project):
    """Set the shortest retention, and keep only the transactions that Spark's next checkpoint would keep."""
    project.snapshot().delta.alter.set_table_properties({"delta.setTransactionRetentionDuration": "interval 0 seconds"})
    for commit in (project.store / "fused/_delta_log").glob("*.json"):
        actions = [json.loads(line) for line in commit.read_text().splitlines()]
        kept = [one for one in actions if "txn" not in one or (one["txn"].get("lastUpdated") or 0) > time.time() * 1000]
        commit.write_text("\n".join(map(json.dumps, kept)))
    project.snapshot().delta.create_checkpoint()


def test_histories_outlast_the_retention_of_transactions(project, cli):
    runs = project.fill()
    project.run(k=1)
    project.run()
    expire_transactions(project)
    assert (project.served(), cli("verify").code) == (oracle.rrf(runs), 0)
    rollback(project.stored, NIGHT)
    assert project.served() == oracle.rrf(runs, k=1)


def test_a_repair_restores_the_expired_transactions_of_an_earlier_version(project, cli, monkeypatch):
    runs = project.fill()
    with monkeypatch.context() as patch:
        patch.setattr(commits, "Transaction", lambda app, commit_id, *_: Transaction(app, commit_id))
        project.run()
    expire_transactions(project)
    with pytest.raises(NightfuseError, match="verify --repair"):
        project.served()
    assert cli("verify", "--repair").code == 0
    assert project.served() == project.published() == oracle.rrf(runs)

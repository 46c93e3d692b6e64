import json
import os
import shutil
from threading import Lock

import pytest

from nightfuse.errors import DumpError, TransientError
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.compaction import task_planning
from nightfuse.internal.dumps.discovery.listing import DumpFile
from nightfuse.internal.engine import local, sizing
from nightfuse.internal.engine.jobs import compaction
from nightfuse.internal.engine.protocol import GilBoundTask
from nightfuse.internal.engine.sender_process import start_sender_process
from tests.support import formats, oracle
from tests.support.cases import ACCEPTED, REFUSED
from tests.support.project import NIGHT


def test_every_case_gets_the_same_verdict_in_the_pipeline(on_each_engine):
    check_every_case(on_each_engine)


def test_every_case_gets_the_same_verdict_in_a_helper_process(project, monkeypatch):
    tasks_in_helper = []
    one_at_a_time = Lock()
    with start_sender_process("test") as run_in_helper:

        def run_sender(_packet_file, sender, stopping):
            with one_at_a_time:
                tasks_in_helper.append(sender)
                return run_in_helper(sender, stopping)

        monkeypatch.setattr(local, "_run_sender_here", run_sender)
        check_every_case(project)
    assert len(tasks_in_helper) >= len(ACCEPTED)


@pytest.mark.parametrize(
    ("folder", "size", "is_gil_bound"), [("/dumps", 5000, True), ("/dumps", 500_000, False), ("s3://b", 5000, False)]
)
def test_only_tiny_local_files_may_go_to_a_helper_process(folder, size, is_gil_bound):
    dump_files = [DumpFile(f"{folder}/{number}", str(number), size, 0, 0) for number in range(100)]
    tasks = compaction.plan_reading_tasks([compaction.DumpToRead(dump_files, ReadOptions())], slots=2, buckets=1)
    assert {isinstance(task, GilBoundTask) for task in tasks} == {is_gil_bound}


def check_every_case(project):
    cases = ACCEPTED | REFUSED
    project.configure(
        {name: {"required": False, **case.settings} for name, case in cases.items()}, fusion={"score_details": True}
    )
    for name, case in cases.items():
        project.put(name, case.files)
    project.run(skip_audit=True)

    assert project.published() == oracle.rrf({name: case.expect for name, case in ACCEPTED.items()})
    ranks = {}
    for row in project.rows():
        for part in row["details"]:
            if part["rank"]:
                ranks.setdefault(part["model"], {}).setdefault(row["query_id"], {})[row["doc_id"]] = part["rank"]
    assert ranks == {name: case.expect for name, case in ACCEPTED.items()}
    members = project.release().models
    for name, case in ACCEPTED.items():
        assert {reason: count for reason, count in members[name].lists.summary.dropped.items() if count} == case.dropped
    for name, case in REFUSED.items():
        assert all(words in members[name].absent for words in case.expect), name
    set_aside = (project.store / members["bad-rows-set-aside"].lists.bad_rows).read_text()
    assert sorted(json.loads(line)["place"] for line in set_aside.splitlines()) == ["line 2", "line 4", "line 5"]


def test_every_format_in_many_buckets(on_each_engine, monkeypatch):
    project = on_each_engine
    monkeypatch.setattr(sizing, "_BUCKET_MIB", 0.05)
    runs = {name.replace(".", "-"): oracle.random_run(name) for name in formats.ALL}
    project.configure({model: {} for model in runs})
    for (name, write), (model, run) in zip(formats.ALL.items(), runs.items(), strict=True):
        project.put(model, {name: write(run)})
    project.run()
    assert len(project.release().files) > 2
    assert project.published() == oracle.rrf(runs)


@pytest.mark.parametrize("name", ["flat.parquet", "flat.jsonl"])
def test_a_large_file_is_read_in_slices_that_hold_each_row_once(name, on_each_engine, monkeypatch):
    project, real, shares = on_each_engine, task_planning.assign_files_to_tasks, []
    monkeypatch.setattr(compaction, "_MIN_TASK_BYTES", 1)
    monkeypatch.setattr(
        task_planning, "assign_files_to_tasks", lambda *arguments: shares.extend(real(*arguments)) or shares
    )
    run = oracle.random_run(1, queries=700 if "json" in name else 50, hits=100, pool=200)  # several chunks of text
    project.configure({"a": {}})
    project.put("a", {name: formats.ALL[name](run)})
    project.run()
    assert len(shares) > 2 and all(only.slice_count == len(shares) for (only,) in shares)
    assert project.release().input_lists["a"].summary.rows_read == 100 * len(run)
    assert project.published() == oracle.rrf({"a": run})


@pytest.mark.parametrize("fault", ["shards-each-from-one", "cut-gzip", "rising-scores"])
def test_a_bad_required_dump_leaves_what_was_published(fault, on_each_engine):
    project = on_each_engine
    runs = project.fill()
    project.run()
    project.put("b", REFUSED[fault].files)
    with pytest.raises(DumpError, match=f"b, night {NIGHT}"):
        project.run()
    assert project.published() == oracle.rrf(runs)


def test_a_dump_that_changes_during_the_read_is_not_published(project, monkeypatch):
    project.fill()
    real = compaction.compact_dumps

    def while_a_shard_arrives(*arguments):
        results = real(*arguments)
        (project.folder("a") / "part-1.csv").write_text("qid,id,rank\nlate,x,1\n")
        return results

    monkeypatch.setattr(compaction, "compact_dumps", while_a_shard_arrives)
    with pytest.raises(TransientError, match="changed while it was read"):
        project.run()
    assert project.release() is None


def test_a_rewrite_that_keeps_size_and_time_is_noticed(project):
    project.configure({"a": {}})
    project.put("a", {"a.csv": "qid,id,rank\nq,x,1\n"})
    project.run()
    path = project.folder("a") / "a.csv"
    before = path.stat()
    path.write_text("qid,id,rank\nq,y,1\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    project.run()
    assert project.published() == {"q": [("y", 1 / 61)]}


def test_new_weights_and_depths_reuse_the_lists_even_without_the_dumps(on_each_engine, monkeypatch):
    project = on_each_engine
    runs = project.fill()
    project.run()
    lists = set(project.store.rglob("*.arrow"))
    shutil.rmtree(project.root / "dumps")
    project.configure({"a": {"weight": 2}, "b": {"depth": 3}})
    monkeypatch.setattr(sizing, "_BUCKET_MIB", 0.004)  # finer than the lists were written in
    project.run()
    assert len(project.release().files) > 1
    assert project.published() == oracle.rrf(runs, {"a": 2}, depth={"b": 3})
    assert set(project.store.rglob("*.arrow")) == lists

import os

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from nightfuse.errors import DumpError, LateError
from nightfuse.internal.dumps.formats import file_reader
from nightfuse.internal.stages.dump_status import inspect_dump
from nightfuse.internal.stages.resolve_night import RunRequest, plan
from nightfuse.internal.stages.wait import is_wait_over
from nightfuse.internal.store.records import now
from tests.support import formats, oracle
from tests.support.project import NIGHT, write_files

HITS = {"a.csv": "qid,id,rank\nq,x,1\n"}


def tonight(project, may_wait=True):
    return plan(project.config, RunRequest(), may_wait=may_wait)


def test_a_folder_is_awaited_until_it_has_its_marker(project):
    run = tonight(project)
    assert not is_wait_over(run, "a")
    project.put("a", HITS, run.night, marker=False)
    assert not is_wait_over(run, "a")
    assert is_wait_over(run.model_copy(update={"deadline": now()}), "a")
    project.put("a", HITS | {"b.csv.tmp": ""}, run.night)
    assert not is_wait_over(run, "a")
    project.put("a", HITS, run.night)
    assert is_wait_over(run, "a")


@pytest.mark.parametrize("model", [{"marker": None}, {"path": "dumps/a/{night}/a.csv"}, {}])
def test_without_a_fresh_marker_files_must_have_stopped_changing(model, project):
    project.configure({"a": model})
    run = tonight(project, may_wait=False)
    project.put("a", HITS, run.night)
    os.utime(project.folder("a", run.night) / "_SUCCESS", (1, 1))
    assert "still changing" in inspect_dump(run, "a").problem
    assert not is_wait_over(run, "a")
    assert inspect_dump(run.model_copy(update={"quiet_seconds": 0}), "a").problem is None


def test_a_backfill_and_a_model_of_weight_zero_do_not_wait(project):
    project.configure({"a": {}, "b": {"weight": 0}})
    assert is_wait_over(tonight(project, may_wait=False), "a")
    assert is_wait_over(tonight(project), "b")


def test_a_run_refuses_a_missing_or_unmarked_dump(project):
    project.fill(models="a")
    with pytest.raises(DumpError, match="no dump at"):
        project.run()
    project.dump("b", oracle.random_run(1), marker=False)
    with pytest.raises(DumpError, match="_SUCCESS"):
        project.run()


def rows_of(night, method="dense"):
    return [row | {"night": str(night), "method": method} for row in formats.flat(oracle.random_run(1))]


def append(project, rows, **options):
    write_deltalake(project.root / "hits", pa.Table.from_pylist(rows), mode="append", **options)


@pytest.mark.parametrize("partition_by", [None, ["night"], ["method"]])
def test_a_delta_table_is_awaited_until_it_has_the_selected_rows(partition_by, project):
    project.configure({"a": {"path": "hits", "where": {"night": "{night}", "method": "dense"}}})
    run = tonight(project)
    append(project, rows_of("2020-01-01"), partition_by=partition_by)
    assert not is_wait_over(run, "a")
    append(project, rows_of(run.night, "sparse"), partition_by=partition_by)
    assert not is_wait_over(run, "a")
    append(project, rows_of(run.night), partition_by=partition_by)
    assert is_wait_over(run, "a")


def test_a_folder_of_all_nights_is_awaited_despite_an_earlier_nights_marker(project):
    project.configure({"a": {"path": "hits", "where": {"night": "{night}"}}})
    run = tonight(project)
    write_files(project.root / "hits", {"1.parquet": formats.parquet(rows_of("2020-01-01")), "_SUCCESS": ""})
    assert not is_wait_over(run, "a")
    write_files(project.root / "hits", {"2.parquet": formats.parquet(rows_of(run.night)), "_SUCCESS": ""})
    assert is_wait_over(run, "a")


def test_an_unchanged_table_is_searched_only_once_while_waiting(project, monkeypatch):
    project.configure({"a": {"path": "hits", "where": {"night": "{night}"}}})
    run = tonight(project)
    append(project, rows_of("2020-01-01"))
    assert not is_wait_over(run, "a")
    monkeypatch.setattr(file_reader, "read_file_rows", lambda *_: pytest.fail("the table was read again"))
    assert not is_wait_over(run, "a")


def test_a_night_without_rows_is_late_but_one_whose_rows_were_deleted_can_be_fused_again(project):
    models = {"a": {"path": "hits", "where": {"night": "{night}"}}}
    project.configure(models)
    append(project, rows_of("2020-01-01"))
    with pytest.raises(LateError, match="no rows"):
        project.run()
    append(project, rows_of(NIGHT))
    project.run()
    DeltaTable(project.root / "hits").delete(f"night = '{NIGHT}'")
    project.configure(models, fusion={"top_k": 3})
    project.run()
    assert project.published() == oracle.rrf({"a": oracle.random_run(1)}, top_k=3)

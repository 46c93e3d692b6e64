"""A mistake in an incremental dump stops the night, instead of leaving stale lists or losing good ones."""

import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nightfuse.errors import DumpError, HeldError, LateError
from nightfuse.internal.sources.unknown_queries import find_unknown_queries
from tests.support import oracle
from tests.support.chain import night, overlay, ranked
from tests.support.project import write_files

HITS = ranked("d1", "d2")


@pytest.mark.parametrize("has_questions", [True, False])
def test_respelled_query_ids_hold_the_night_but_new_queries_do_not(chain, has_questions):
    questions = {f"q{number}": f"What is {number}?" for number in range(20)}
    if has_questions:
        chain.configure(texts={"queries": "queries.jsonl"})
    chain.write_questions(questions)
    runs = chain.start()
    chain.deliver(1, {"a": {"0": HITS}})
    with pytest.raises(HeldError, match=r"a has query ids that match no question .* 1 of them \(see the query '0'"):
        chain.run(1)

    chain.write_questions(questions | {"q20": "What is new?"})
    chain.publish(1, {"a": {"q20": HITS}})
    assert chain.published(1) == oracle.rrf(overlay(runs, {"a": {"q20": HITS}}))


@pytest.mark.parametrize(
    ("fresh", "earlier", "questions", "unknown"),
    [
        ("q1 x", "q1 q2", "q1 q2", "x"),
        ("q3", "q1", "q1 q3", ""),
        ("q3", "q1 q2", "q1", ""),
        ("Q1 q002 q-3 4.0 77", "q1 q2 q3 q4", "", "Q1 q002 q-3 4.0"),
        ("q0", "0 1", "", "q0"),
        ("AB12-CD34", "ab12cd34", "", "AB12-CD34"),
        ("de-1 de-2", "en-1 en-2", "", ""),
        ("Tides moon", "tides moon", "", ""),
        ("Tides sun", "tides moon", "", ""),
    ],
)
def test_which_ids_are_doubted(fresh, earlier, questions, unknown):
    fresh, earlier, questions, unknown = (set(ids.split()) for ids in (fresh, earlier, questions, unknown))
    assert find_unknown_queries(fresh, earlier, questions, questions) == unknown


def parquet_with(value):
    buffer = pa.BufferOutputStream()
    pq.write_table(pa.table({"qid": ["q1", "q2"], "doc_ids": [value, ["d1"]]}), buffer)
    return buffer.getvalue().to_pybytes()


def test_a_null_list_is_refused_in_any_layout_and_an_empty_one_is_not(chain, nightfuse):
    chain.project.configure({"a": {"incremental": True}})
    chain.project.put("a", {"hits.json": '{"q1": ["d1"], "q2": ["d2"], "q4": ["d1"]}'}, night(0))
    chain.run(0)
    layouts = [
        '{"qid": "q1", "doc_ids": %s}\n',
        '{"qid": "q2", "doc_ids": ["d1"]}\n{"qid": "q1", "doc_ids": %s}\n',
        '{"qid": "q1", "result": {"hits": %s}}\n{"qid": "q2", "result": {"hits": [{"doc_id": "d1"}]}}\n',
        '{"qid": "q5", "hits": []}\n{"qid": "q1", "hits": %s}\n',
    ]
    pairs = [("hits.jsonl", layout % "null", layout % "[]") for layout in layouts]
    pairs.append(("hits.parquet", parquet_with(None), parquet_with([])))
    for name, with_null, with_empty_list in pairs:
        chain.project.put("a", {name: with_null}, night(1))
        with pytest.raises(DumpError, match=f"{name} has null in place of a query's hits"):
            chain.run(1)
        chain.project.put("a", {name: with_empty_list}, night(1))
        chain.run(1, skip_audit=True)
        assert "q1" not in chain.published(1)

    with_maps = '{"qid": "q1", "hits": null}\n{"qid": "q2", "hits": {"d1": 0.5, "d2": 0.4}}\n'
    chain.project.put("a", {"hits.jsonl": with_maps}, night(1))
    with pytest.raises(DumpError, match="has null in place"):
        chain.run(1)
    assert nightfuse("check", "--night", night(1)).code == 1
    chain.project.put("a", {"hits.jsonl": with_maps, "_FULL": ""}, night(1))
    chain.run(1, skip_audit=True)
    assert chain.published(1).keys() == {"q2"}


def test_a_dump_whose_only_file_is_skipped_does_not_mean_that_nothing_changed(chain, nightfuse):
    runs = chain.start()
    chain.deliver(1, {})
    for name in ("_changes.jsonl", ".changes", "_new/part-0.jsonl", "success.jsonl"):
        chain.project.put("a", {name: '{"qid": "q1", "doc_ids": ["d1"]}\n', "empty.jsonl": ""}, night(1))
        with pytest.raises(DumpError, match=f"{name} is not read"):
            chain.run(1)
    assert nightfuse("check", "--night", night(1)).code == 1

    chain.project.put("a", dict.fromkeys(["._SUCCESS.crc", "_committed_7", "job.log", "README.md"], "x"), night(1))
    chain.run(1)
    assert chain.published(1) == oracle.rrf(runs)


def test_a_missing_partition_does_not_mean_that_nothing_changed(chain):
    chain.project.configure({"a": {"path": "all", "where": {"day": "{night}"}, "incremental": True}})
    write_files(chain.project.root / "all", {f"day={night(0)}/0.csv": "qid,doc_id,rank\nq1,d1,1\n", "_SUCCESS": ""})
    chain.run(0)
    with pytest.raises(LateError, match="has no rows with"):
        chain.run(1)


@pytest.mark.parametrize("ending", ["", "/hits.csv", "/*.csv"])
def test_changes_count_as_complete_only_with_a_marker_that_was_written_after_them(chain, ending):
    chain.project.configure({"a": {"path": f"dumps/a/{{night}}{ending}", "incremental": True}})
    chain.project.put("a", {"hits.csv": "qid,doc_id,rank\nq1,d1,1\n"}, night(0))
    chain.run(0)
    chain.project.put("a", {"hits.csv": ""}, night(1), marker=False)
    with pytest.raises(LateError, match="has no _SUCCESS"):
        chain.run(1)

    marker = chain.project.folder("a", night(1)) / "_SUCCESS"
    marker.touch()
    os.utime(marker, (1, 1))
    with pytest.raises(LateError, match="newer than its _SUCCESS"):
        chain.run(1)
    marker.touch()
    assert chain.run(1).published

    chain.project.put("a", {"hits.csv": "qid,doc_id,rank\nq2,d1,1\n", "_FULL": ""}, night(2))
    chain.run(2)
    assert chain.published(2).keys() == {"q2"}


def test_a_file_without_a_folder_needs_consent_and_must_not_be_empty(chain):
    settings = {"path": "{night}.csv", "incremental": True}
    chain.project.configure({"a": settings})
    write_files(chain.project.root, {f"{night(0)}.csv": "qid,doc_id,rank\nq1,d1,1\n", f"{night(1)}.csv": ""})
    with pytest.raises(DumpError, match="Nothing shows that"):
        chain.run(0)

    chain.project.configure({"a": settings | {"marker": None}})
    chain.run(0)
    with pytest.raises(LateError, match="has no bytes"):
        chain.run(1)
    write_files(chain.project.root, {f"{night(1)}.csv": "\n"})
    assert chain.run(1).published and chain.published(1) == chain.published(0)


def test_a_marker_that_two_models_share_proves_nothing(chain):
    chain.configure({"path": "{night}/a.csv"}, {"path": "{night}/b.csv"})
    write_files(chain.project.root / str(night(0)), {"a.csv": "", "b.csv": "", "_SUCCESS": ""})
    with pytest.raises(DumpError, match="Nothing shows that"):
        chain.run(0)

import pytest

from nightfuse.errors import DumpError
from tests.support import cases, export_cases
from tests.support.project import write_files
from tests.support.reading import read

ACCEPTED, REFUSED = cases.ACCEPTED | export_cases.ACCEPTED, cases.REFUSED | export_cases.REFUSED


@pytest.mark.parametrize("name", ACCEPTED)
def test_is_read_rightly_and_accounted_for(name, tmp_path):
    case = ACCEPTED[name]
    write_files(tmp_path, case.files)
    run, summary = read(tmp_path, **case.settings)
    assert run == case.expect
    assert {reason: count for reason, count in summary.dropped.items() if count} == case.dropped
    assert summary.rows_kept == sum(map(len, run.values())) == summary.rows_read - sum(case.dropped.values())


@pytest.mark.parametrize("name", REFUSED)
def test_is_refused_with_its_cause(name, tmp_path):
    case = REFUSED[name]
    write_files(tmp_path, case.files)
    with pytest.raises(DumpError) as refusal:
        read(tmp_path, **case.settings)
    assert [words for words in case.expect if words not in str(refusal.value).replace(str(tmp_path), "")] == []


@pytest.mark.parametrize(
    ("name", "useless"),
    [("unknown-columns", "max_bad_rows"), ("headerless-whole-scores", "max_bad_rows"), ("two-methods", "order: score")],
)
def test_a_refusal_offers_nothing_that_would_misread(name, useless, tmp_path):
    write_files(tmp_path, REFUSED[name].files)
    with pytest.raises(DumpError) as refusal:
        read(tmp_path)
    assert useless not in str(refusal.value)


def test_ranks_show_which_way_the_scores_run(tmp_path):
    write_files(
        tmp_path,
        {"up.csv": "qid,id,rank,score\nq,x,1,1\nq,y,2,2\n", "down.csv": "qid,id,rank,score\nq,x,1,2\nq,y,2,1\n"},
    )
    assert read(tmp_path / "up.csv")[1].scores == "distance"
    assert read(tmp_path / "down.csv")[1].scores == "similarity"


@pytest.mark.parametrize(
    "name", ["shards-each-from-one", "fractional-rank", "long-id", "copied-shard", "repeated-by-rank"]
)
def test_among_hundreds_of_small_files_a_case_gets_the_same_verdict(name, tmp_path):
    case, others = (ACCEPTED | REFUSED)[name], {f"other{number}": {"x": 1, "y": 2} for number in range(200)}
    write_files(tmp_path, {f"0-{query}.csv": f"query_id,doc_id,rank\n{query},x,1\n{query},y,2\n" for query in others})
    write_files(tmp_path, case.files)
    if name in ACCEPTED:
        assert read(tmp_path)[0] == case.expect | others
    else:
        with pytest.raises(DumpError) as refusal:
            read(tmp_path)
        assert all(words in str(refusal.value) for words in [*case.expect, *case.files])

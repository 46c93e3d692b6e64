"""Which queries an erasure takes, which it spares, and what it says when it takes none."""

import itertools
import json

import pytest

import nightfuse as library
from nightfuse import NightfuseError
from nightfuse.internal.integrity.verify import verify
from nightfuse.internal.store import miss_files
from nightfuse.internal.texts.question_matching import fold_question, identify_question, is_same_question
from nightfuse_airflow import tasks
from tests.support.erasing import HELD, LATER, SECOND, erase
from tests.support.project import NIGHT, TEXTS
from tests.support.searching import files_holding

SLUG, SECRET = "zebra-has-diabetes", "Zebra has diabetes?"


def publish(project, night, questions, *other_ids):
    project.configure({"a": {}}, texts=TEXTS)
    project.write_texts(questions=questions)
    project.dump("a", {query_id: {"d1": 1, "d2": 2} for query_id in [*questions, *other_ids]}, night)
    project.run(night, skip_audit=True)
    return set(project.published(night))


@pytest.mark.parametrize("name", [SLUG, SECRET])
def test_an_erased_questions_id_stays_out_of_every_night_that_gives_it_no_other_question(project, name):
    publish(project, NIGHT, {"q": "Other", SLUG: SECRET})
    assert publish(project, SECOND, {"q": "Other"}, SLUG) == {"q", SLUG}
    assert erase(project, name, query=True).nights == [NIGHT, SECOND]
    assert publish(project, HELD, {"q": "Other"}, SLUG) == {"q"} == set(project.published(SECOND))
    assert files_holding(project.store, "zebra") == []
    again = erase(project, name, query=True)
    assert again.erased and again.warnings == []

    assert publish(project, LATER, {"q": "Other", SLUG: "Someone else's"}) == {"q", SLUG}
    erase(project, "q", query=True)
    assert set(project.published(LATER)) == {SLUG} and verify(project.stored) == []


def test_a_question_that_a_lookup_tells_apart_stays_and_the_preview_shows_what_goes(project, nightfuse):
    questions = {"q1": "git branch -d", "q2": "git branch -D", "q3": "Git branch -d?", "q4": "Straße", "q5": "STRASSE"}
    publish(project, NIGHT, questions)
    preview = nightfuse("erase", "--query", "q1").out
    assert "2 queries on 1 night" in preview and "'q3' with the question 'Git branch -d?'" in preview
    assert "q2" not in preview
    for _ in range(2):
        done = nightfuse("erase", "--query", "git branch -d", "q4", "--yes", "--json")
        assert json.loads(done.out)["erased"] and "branch" not in done.out + done.err
    assert library.open(project.store).query_id_of("git branch -D") == "q2"
    later = questions | {"q6": "GIT branch -D", "q7": "GIT BRANCH -d"}
    assert set(project.published()) == {"q2"} and publish(project, SECOND, later) == {"q2", "q6"}


def test_questions_with_one_key_are_the_same_for_a_lookup():
    words = ["co", "Co", "CO", "5", "m", "M", "mW", "MW", "us", "US", "-d", "-D", "Maße", "Masse", "cd ..", "cd", "5!"]
    first_by_key = {}
    for pair in itertools.product(words, repeat=2):
        for question in (" ".join(pair), " ".join(pair).upper() + "?"):
            first = first_by_key.setdefault(identify_question(question), question)
            assert fold_question(first) == fold_question(question) and is_same_question(first, question)


@pytest.mark.parametrize(("name", "kept"), [("Not found", "q7"), ("q7", "404")])
def test_a_name_that_is_an_id_and_another_querys_question_is_refused_with_advice_that_works(project, name, kept):
    questions = {"404": "Not found", "q7": "404"}
    publish(project, NIGHT, questions)
    with pytest.raises(NightfuseError, match=r"its question, 'Not found'.* its id, 'q7'"):
        erase(project, "404", query=True)
    erase(project, name, query=True)
    assert set(project.published()) == {kept} == publish(project, SECOND, questions)
    assert library.open(project.store).query_id_of(questions[kept]) == kept and verify(project.stored) == []


def test_a_miss_never_looks_like_an_erasure(project, nightfuse):
    publish(project, NIGHT, {"q1": SECRET, "q2": "Other"})
    for typed in (f'"{SECRET}"', "\u201czebra has diabetes\u201d.", "Zébra, has diabetes"):
        said = nightfuse("erase", "--query", typed, "--yes")
        assert said.code == 1 and f"`{SECRET}`" in said.err and "Erased" not in said.out
    assert "`q1`" in nightfuse("erase", "--query", "Q1", "--yes").err

    for request in [("--query", "Never asked"), ("never-seen",)] * 2:
        said = nightfuse("erase", *request, "--yes")
        assert said.out.startswith("Nothing was erased") and "removed" not in said.out
        assert not json.loads(nightfuse("erase", *request, "--yes", "--json").out)["erased"]
    partly = erase(project, "q2", "Nor this", query=True)
    assert partly.erased and "number 2" in partly.warnings[0] and len(partly.question_digests) == 1
    assert publish(project, SECOND, {"q1": SECRET, "q3": "Never asked"}) == {"q1"}


def test_a_question_that_only_a_server_has_recorded_counts_as_stored(project):
    publish(project, NIGHT, {"q": "Other", "q1": "Zebra, has diabetes"})
    miss_files.write(project.stored, f"{project.stored.misses_folder()}/a.misses", [miss_files.Miss(SECRET, None, 1)])
    with pytest.raises(NightfuseError, match="`Zebra has diabetes"):
        erase(project, f"'{SECRET}'", query=True)
    assert erase(project, SECRET, query=True).erased and files_holding(project.store, "zebra has") == []


def test_the_change_data_feed_loses_the_query(project):
    publish(project, NIGHT, {"q": "Other", SLUG: SECRET})
    project.snapshot().delta.alter.set_table_properties({"delta.enableChangeDataFeed": "true"})
    for query_id in ("q", SLUG):
        project.snapshot().delta.delete(f"query_id = '{query_id}' AND doc_id = 'd1'")
    assert any("_change_data" in name for name in files_holding(project.store, SLUG))
    assert len(erase(project, SECRET, query=True).files["change data feed"]) == 1
    assert files_holding(project.store, "zebra") == [] and list(project.store.glob("*/_change_data/*/*.parquet"))


def test_the_airflow_task_logs_no_question_and_fails_on_a_miss(project, caplog):
    publish(project, NIGHT, {"q1": SECRET, "q2": "Other"})
    params = {"action": "erase queries", "yes": False, "prefix": False, "reason": None}
    with caplog.at_level("INFO"), pytest.raises(NightfuseError, match="Really erase"):
        tasks._erase(library.Project(project.file), ["q1"], params, alert=False)
    assert '"query_count": 1' in caplog.text and SECRET not in caplog.text
    with pytest.raises(NightfuseError, match="holds no such text"):
        tasks._erase(library.Project(project.file), ["Never asked"], params | {"yes": True}, alert=False)

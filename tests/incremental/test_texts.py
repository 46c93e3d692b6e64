"""Carried lists follow the night's questions and corpus."""

import pytest

from nightfuse.errors import DumpError, HeldError, NightfuseError
from tests.support import oracle
from tests.support.chain import night, ranked
from tests.support.damage import flip
from tests.support.project import TEXTS, write_files

LISTS = {"1": ranked("d1", "d2", "d3"), "2": ranked("d2", "d3"), "3": ranked("d3", "d1")}
QUESTIONS = {"1": "Tides", "2": "Moon", "3": "Sun"}


def both(run):
    return {"a": run, "b": run}


def docs_by_query(chain, number):
    return {query: [doc for doc, _ in hits] for query, hits in chain.published(number).items()}


@pytest.fixture
def started(chain):
    chain.configure(texts=TEXTS, audit={"min_query_ratio": 0})
    chain.write_questions(QUESTIONS)
    chain.write_corpus(["d1", "d2", "d3"])
    chain.publish(0, both(LISTS))
    return chain


@pytest.mark.parametrize(
    ("questions", "expected"),
    [
        ({"1": "Tides", "3": "Sun"}, {"1": "1", "3": "3"}),
        ({"1": "Moon", "2": "Sun"}, {"1": "2", "2": "3"}),
        ({"1": "Tides", "2": "Mars", "3": "Sun"}, {"1": "1", "3": "3"}),
        ({"1": "Tides", "2": "Tides", "4": "Moon", "5": "Moon"}, {"1": "1"}),
    ],
    ids=["left", "renumbered", "reworded", "ambiguous"],
)
def test_a_list_stays_with_its_question(started, questions, expected):
    started.write_questions(questions)
    started.publish(1, {})
    assert docs_by_query(started, 1) == {query: list(LISTS[earlier]) for query, earlier in expected.items()}
    assert started.release(1).input_lists["a"].carried.dropped_lists == len(LISTS) - len(expected)


@pytest.mark.parametrize("is_full", [False, True])
def test_a_list_whose_question_has_just_left_is_published_as_in_a_full_dump_but_not_carried_on(started, is_full):
    started.write_questions({"1": "Tides", "3": "Sun"})
    started.publish(1, both(LISTS if is_full else {"2": LISTS["2"]}), full=is_full)
    assert started.published(1) == oracle.rrf(both(LISTS))

    started.deliver(2, both({"2": LISTS["2"]}))
    with pytest.raises(HeldError, match="match no question"):
        started.run(2)
    started.publish(2, {})
    assert started.published(2).keys() == {"1", "3"}

    flip(started.project.store / started.release(2).input_lists["a"].buckets[0], 100)
    result = started.api.verify(repair=True)
    assert result.repaired and not result.findings


def test_a_fresh_list_under_the_old_id_of_a_renumbered_question_holds_the_night(started):
    started.write_questions({"1": "Tides", "2": "Moon", "4": "Sun"})
    started.deliver(1, both({"3": ranked("d3", "d2")}))
    with pytest.raises(HeldError, match=r"match no question .*see the query '3'"):
        started.run(1)


def test_a_fresh_list_wins_over_one_that_moves_to_its_id(started):
    started.publish(1, both({"3": ranked("d3", "d2")}))
    started.write_questions({"1": "Moon", "2": "Sun"})
    started.publish(2, both({"1": ranked("d1", "d2")}))
    assert docs_by_query(started, 2) == {"1": ["d1", "d2"], "2": ["d3", "d2"]}
    assert started.release(2).list_ages["a"] == {0: 1, 1: 1}


def test_lists_are_not_carried_from_a_night_whose_questions_are_unknown(chain):
    chain.publish(0, both(LISTS))
    chain.configure(texts={"queries": "queries.jsonl"})
    chain.write_questions(QUESTIONS)
    chain.deliver(1, {})
    with pytest.raises(DumpError, match="has no questions"):
        chain.run(1)
    chain.run(0, republish=True)
    assert chain.run(1).published


def test_a_deleted_document_leaves_even_if_an_index_still_returns_it(started):
    started.write_corpus(["d1", "d3"])
    started.publish(1, {})
    assert started.published(1) == oracle.rrf(both({"1": ranked("d1", "d3"), "2": ranked("d3"), "3": LISTS["3"]}))
    started.publish(2, both({"3": ranked("d2", "d1")}))
    assert docs_by_query(started, 2)["3"] == ["d1"]
    started.write_corpus(["d1", "d2", "d3"])
    started.publish(3, both({"3": ranked("d2", "d1")}))
    assert docs_by_query(started, 3)["3"] == ["d2", "d1"]


@pytest.mark.parametrize("full_night", [1, 2, 4], ids=["same night", "next night", "after a gap"])
def test_a_full_dump_from_an_index_that_lags_does_not_bring_a_document_back(started, full_night):
    started.write_corpus(["d1", "d3"])
    if full_night > 1:
        started.publish(1, {})
    expected = oracle.rrf(both({"1": ranked("d1", "d3"), "2": ranked("d3"), "3": LISTS["3"]}))
    started.publish(full_night, both(LISTS), full=True)
    assert started.published(full_night) == expected
    assert started.release(full_night).input_lists["a"].summary.dropped_in_words == ["2 hits of deleted documents"]
    assert started.run(full_night).state == "up to date"
    started.publish(full_night + 1, both({"2": LISTS["2"]}))
    assert started.published(full_night + 1) == expected

    started.write_corpus(["d1", "d2", "d3"])
    started.publish(full_night + 2, both(LISTS), full=True)
    assert started.published(full_night + 2) == oracle.rrf(both(LISTS))


def test_a_shortened_full_dump_can_be_repaired(started):
    started.write_corpus(["d1", "d3"])
    started.publish(1, both(LISTS), full=True)
    lists = started.release(1).input_lists
    flip(started.project.store / lists["a"].buckets[0], 50)
    flip(started.project.store / lists["b"].documents, 50)
    assert started.api.verify(repair=True).findings == []
    started.run(1, k=5)
    assert docs_by_query(started, 1) == {"1": ["d1", "d3"], "2": ["d3"], "3": ["d3", "d1"]}


def test_retrieve_marks_its_dumps_as_full(chain, nightfuse):
    bm25 = {"encoder": "bm25"}
    chain.configure(bm25, bm25, texts={"queries": "questions.txt", "corpus": "corpus.jsonl"})
    write_files(chain.project.root, {"questions.txt": "Tides\n", "docs/old.txt": "Tides", "docs/sea.txt": "Sea tides"})
    for number, files in enumerate([["old.txt", "sea.txt"], ["sea.txt"]]):
        assert nightfuse("retrieve", "docs", "--night", night(number)).code == 0
        assert chain.run(number).published
        assert [doc.partition("#")[0] for doc in docs_by_query(chain, number)["Tides"]] == files
        assert chain.release(number).list_ages == {}
        (chain.project.root / "docs/old.txt").unlink(missing_ok=True)


def test_a_full_dump_needs_no_intact_night_before(started):
    flip(started.project.store / started.release(0).input_lists["a"].documents, 50)
    started.publish(1, both(LISTS), full=True)
    assert started.published(1) == oracle.rrf(both(LISTS))


def test_a_document_that_never_had_a_text_stays(started):
    started.publish(1, both({"3": ranked("image", "d1")}))
    started.write_corpus(["d1", "d2", "d3", "d4"])
    started.publish(2, {})
    assert docs_by_query(started, 2)["3"] == ["image", "d1"]


def test_a_document_leaves_on_the_first_night_after_the_model_becomes_incremental(chain):
    chain.project.configure(texts=TEXTS)
    chain.write_questions(QUESTIONS)
    chain.write_corpus(["d1", "d2", "d3"])
    chain.publish(0, both(LISTS))
    chain.configure(texts=TEXTS)
    chain.write_corpus(["d1", "d3"])
    chain.publish(1, {})
    assert docs_by_query(chain, 1)["1"] == ["d1", "d3"]


def test_a_past_night_keeps_its_own_texts_when_it_is_run_again(started):
    started.publish(1, both({"2": ranked("d2", "d1")}))
    started.write_questions({"1": "Moon", "2": "Sun"})
    started.write_corpus(["d1", "d3"])
    started.publish(2, {})
    assert started.run(1).state == "up to date"

    started.write_questions(QUESTIONS)
    started.publish(0, both(LISTS | {"3": ranked("d2", "d3")}))
    started.write_questions({"1": "Moon", "2": "Sun"})
    assert started.run(1).published
    assert docs_by_query(started, 1) == {"1": ["d1", "d2", "d3"], "2": ["d2", "d1"], "3": ["d2", "d3"]}
    with pytest.raises(DumpError, match="now stand for other questions"):
        started.run(1, republish=True)


def test_lists_whose_dump_is_gone_are_not_published_with_other_questions(started):
    started.publish(1, {})
    for model in "ab":
        (started.project.folder(model, night(1)) / "_SUCCESS").unlink()
    started.write_questions(QUESTIONS | {"2": "Mars"})
    with pytest.raises(NightfuseError, match="carried over for other questions"):
        started.run(1)


def test_only_the_changed_queries_are_reranked(started):
    reranker = (
        "class Reranker:\n    def score(self, question, texts):\n        return [float(text[-1]) for text in texts]\n"
    )
    write_files(started.project.root, {"by_last_digit.py": reranker})
    started.configure(texts=TEXTS, rerank={"method": "custom", "custom": {"use": "by_last_digit:Reranker"}})
    started.run(0)
    started.publish(1, both({"2": ranked("d1", "d2")}))
    summary = started.release(1).rerank
    assert (summary.pairs, summary.cached) == (7, 6)
    assert docs_by_query(started, 1) == {"1": ["d3", "d2", "d1"], "2": ["d2", "d1"], "3": ["d3", "d1"]}

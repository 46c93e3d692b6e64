import pyarrow as pa
import pytest

import nightfuse as library
from nightfuse.errors import AmbiguousQuestionError
from nightfuse.internal.store.store import Store
from nightfuse.internal.takedowns import reading
from nightfuse.internal.texts.questions import QuestionIndex
from tests.support.project import TEXTS


def find(stored, typed):
    """Look a question up among questions that are their own ids, and all have different hits."""
    return QuestionIndex.from_mapping(dict(zip(stored, stored, strict=True))).find_query_id(typed, lambda key: [key])


@pytest.mark.parametrize(
    ("stored", "typed"),
    [
        ("How do I reset it?", "  how do  i\u00a0RESET it ?!"),
        ("How do I reset it?", "\uff48\uff4f\uff57\u3000do I reset it\u3002"),
        ("How do I reset it?", "HOW DO I RESET IT"),
        ("如何重置 PIN\uff1f", "如何 重置pin"),
        ("What is C#", "what is c#?"),
        ("¿Qué es?", "que\u0301 es"),
        ("Why can't I use Wi-Fi?", "WHY CAN\u2019T I USE WI-FI"),
        ("What does git branch -d do?", "what does Git branch -d do"),
        ("\u0130ade nas\u0131l yap\u0131l\u0131r?", "iade nas\u0131l yap\u0131l\u0131r"),
        ("iade nas\u0131l yap\u0131l\u0131r", "\u0130ADE NASIL YAPILIR"),
        ("Welche Straße?", "WELCHE STRASSE"),
        ("Where is my order?", "Where is my order!!"),
        ("Is my order paid?", "IS MY ORDER PAID"),
        ("Ma commande", "ma commande"),
    ],
)
def test_a_question_is_found_however_it_is_typed(stored, typed):
    assert find([stored, "?"], typed) == stored


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("git branch -d", "git branch -D"),
        ("使用-d", "使用-D"),
        ("Is 5 mW much?", "Is 5 MW much?"),
        ("100 Mb in bytes", "100 MB in bytes"),
        ("100mb", "100MB"),
        ("5 m of salt", "5 M of salt"),
        ("echo $path", "echo $PATH"),
        ("What is userId?", "What is userid?"),
        ("set max_size", "set MAX_SIZE"),
        ("format %d", "format %D"),
        ("Is IT down?", "Is it down?"),
        ("k\u0131r nedir", "kir nedir"),
        ("Die Maße", "Die Masse"),
        ("What is C#", "What is C"),
        ("?", "!"),
        ("What is CO?", "What is Co?"),
        ("What is 5!", "What is 5?"),
        ("vim :q!", "vim :q"),
        ("bash $!", "bash $?"),
        ("cd ..", "cd ."),
    ],
)
def test_a_difference_that_carries_meaning_makes_another_question(first, second):
    assert (find([first], second), find([second], first)) == (None, None)
    assert (find([first, second], f" {first}"), find([first, second], f" {second}")) == (first, second)


def test_only_an_exact_match_chooses_between_spellings():
    assert find(["Polish", "polish"], "polish") == "polish"
    with pytest.raises(AmbiguousQuestionError):
        find(["Polish", "polish"], "POLISH")


def test_an_index_with_the_folding_of_version_0_2_0_is_searched_by_todays_rules(tmp_path):
    questions = ["can't stay", "Can\u2019t pay", "\u0130ade"]
    rows = pa.record_batch(
        {"folded": [q.casefold() for q in questions], "query_id": list("abc"), "question": questions}
    )
    store = Store(str(tmp_path))
    index = QuestionIndex.load(store, QuestionIndex(rows).save(store))
    assert [index.find_query_id(typed, {}.get) for typed in ("can\u2019t stay", "can't pay", "iade")] == list("abc")


def test_queries_with_the_same_question_are_ambiguous_only_if_their_hits_differ(project):
    project.configure({"a": {}}, texts=TEXTS)
    project.write_texts(questions={"gone": "Pay?", "q1": "Pay?", "q2": "Pay?", "acme": "Leave?", "globex": "Leave?"})
    hits = {"d1": 1, "d2": 2}
    project.dump("a", {"q1": hits, "q2": hits, "acme": hits, "globex": {"d1": 1, "d3": 2}})
    project.run()
    reader = library.open(project.store)
    assert reader.query_id_of("pay") == "q1"
    with pytest.raises(AmbiguousQuestionError, match="ambiguous") as raised:
        reader.query_id_of("Leave?")
    assert "acme" not in str(raised.value)

    snapshot, release = project.snapshot(), project.release()
    for_sinks = reading.open_release(snapshot, release, reading.open_rankings(snapshot, release))
    assert [row for rows in for_sinks.read_questions() for row in rows.to_pylist()] == [
        {"id": "q1", "question": "Pay?"}
    ]

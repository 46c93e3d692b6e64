"""An erased question stays out of an incremental model's lists, as it does with full dumps."""

from tests.support import oracle
from tests.support.chain import overlay, ranked
from tests.support.damage import flip
from tests.support.erasing import erase
from tests.support.project import TEXTS
from tests.support.searching import files_holding

SECRET = "Do I have aardvarkillness?"


def test_an_erased_question_is_neither_carried_nor_delivered_again(chain):
    questions = {"q0": "Tides", "q1": "Moon", SECRET: SECRET}
    chain.configure(texts=TEXTS)
    chain.project.write_texts(questions=questions)
    runs = {model: dict.fromkeys(questions, ranked("d1", "d2")) for model in "ab"}
    change = {"a": dict.fromkeys(["q1", SECRET], ranked("d3", "d1"))}
    chain.publish(0, runs)
    chain.publish(1, change)
    assert files_holding(chain.project.store, "aardvarkillness")
    assert erase(chain.project, SECRET, query=True).erased
    assert chain.run(1).state == "up to date"

    flip(chain.project.store / chain.release(1).input_lists["a"].buckets[0], 50)
    assert chain.api.verify(repair=True).findings == []
    chain.publish(2, change)
    chain.write_questions({"q0": "Tides", "q1": "Moon", "q9": SECRET})
    chain.publish(3, {"b": {"q9": ranked("d1", "d2")}})

    expected = oracle.rrf(overlay(runs, change))
    del expected[SECRET]
    assert chain.published(1) == chain.published(2) == chain.published(3) == expected
    assert files_holding(chain.project.store, "aardvarkillness") == []

import pytest

from nightfuse.internal.texts.questions import QuestionIndex

QUESTIONS = {
    "art": "Is this modern art?",
    "start": "How do I start (or stop) the e-mail server?",
    "plus": "What's new in C++ and C#?",
    "cafe": "Où est le café ?",
    "chinese": "如何重置PIN密码",
    "Ticket-4711": "Where is it?",
}
INDEX = QuestionIndex.from_mapping(QUESTIONS, {"art": "Acme"})


@pytest.mark.parametrize(
    ("search", "found"),
    [
        ("art", ["art"]),
        ("serv", []),
        ('"stop", START?', ["start"]),
        ("(e-mail)", ["start"]),
        ("what\u2019s c++", ["plus"]),
        ("email", ["start"]),
        ("mail", ["start"]),
        ("whats", ["plus"]),
        ("mod-ern - 'art'", ["art"]),
        ("f#", []),
        ("ou CAFE", ["cafe"]),
        ("重置\uff0c密码", ["chinese"]),
        ("pin", ["chinese"]),
        ("ticket #4711", ["Ticket-4711"]),
        ("471", []),
        ("acme art", ["art"]),
        (r"?! .* \ [", []),
    ],
)
def test_a_search_matches_whole_words_and_ignores_punctuation(search, found):
    assert INDEX.search_by_words(search)["query_id"].to_pylist() == found

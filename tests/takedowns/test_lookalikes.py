"""A block that misses its document by a little fails, and shows the stored id."""

from datetime import timedelta

import pytest

import nightfuse as library
from nightfuse.internal.operations import blocks
from nightfuse.internal.takedowns.lookalikes import find_lookalikes
from tests.support.project import NIGHT

UUID = "550e8400-e29b-41d4-a716-446655440000"
SIMILAR = [
    ("readme.md", "README.md"),
    ("Resume.pdf", "Re\u0301sume\u0301.pdf"),
    ("STRASSE", "Straße"),
    ("\uff44\uff17", "d7"),
    ('"d7",', "d7"),
    ("\u201cd7\u201d.", "d7"),
    ("['d7']", "d7"),
    ("b'd7'", "d7"),
    ("d\u200b7\u200e", "d7"),
    ("\u2003d\u00ad7\x1f", "d7"),
    ("pay\u00a0 slips", "pay+slips"),
    ("it\u2019s\u2013here", "it's-here"),
    ("70.0", "70"),
    ('="0070"', "70"),
    ("1,234.00", "1234"),
    ("0.0", "0"),
    (f"{{{UUID.upper()}}}", UUID.replace("-", "")),
    (f"urn:uuid:{UUID}", UUID),
    ("<http://example.org/a?b&amp;c>", "https://www.example.org/a?b&c/"),
    (".\\hr\\pay.pdf", "hr/pay.pdf"),
    ("https://x.org/a?utm_source=mail", "https://x.org/a"),
    ("x.org/a/?session=1#top", "https://x.org/a"),
    ("https://x.org/a#top", "https://x.org/a"),
    ("https://x.org/view?utm_source=mail&id=1&gclid=7#top", "https://x.org/view?id=1"),
    ("/home/docs/pay.pdf", "pay.pdf"),
]
CHUNKS = [("docs/Secret.txt", "secret.txt#28f271b6"), ("a b.txt", "hr/a%20b.txt#28f271b6"), ("faq", "faq#2")]
DIFFERENT = [
    ("70", "700"),
    ("7.5", "75"),
    ("-7", "7"),
    ("d1-2", "d12"),
    ("d07", "d7"),
    ("a/index.md", "b/index.md"),
    ("guide/reset", "reset"),
    ("faq#1", "faq#2"),
    ("https://x.org/view?id=1", "https://x.org/view?id=2"),
    ("https://x.org/a?utm_source=mail", "https://x.org/b?utm_source=mail"),
    ("...", "()"),
]


@pytest.mark.parametrize(("typed", "stored"), SIMILAR + [pair[::-1] for pair in SIMILAR] + CHUNKS)
def test_a_similar_id_is_found(typed, stored):
    assert find_lookalikes([typed, "typo"], False, [stored, "other"], None) == {typed: [stored]}


@pytest.mark.parametrize(("typed", "stored"), DIFFERENT + [pair[::-1] for pair in DIFFERENT])
def test_a_different_id_is_not_found(typed, stored):
    assert find_lookalikes([typed], False, [stored], None) == {}


def test_prefixes_and_the_documents_of_chunks_have_lookalikes():
    assert find_lookalikes(['"Forum/*"', "*"], True, ["forum/1", "forums/1"], None) == {'"Forum/*"': ["forum/1"]}
    assert find_lookalikes(["FAQ"], False, ["faq_1", "faqs_1"], "^[^_]+") == {"FAQ": ["faq_1"]}


def test_a_near_miss_fails_until_the_stored_id_is_blocked(project, nightfuse):
    project.configure({"a": {}})
    project.dump("a", {"q": {"d\u200b7": 1, "d1": 2, "d2": 3}})
    project.run()
    later = NIGHT + timedelta(days=1)
    project.dump("a", {"q": {"d1": 1, "d2": 2}}, later)
    project.run(later)
    for _ in range(2):
        said = nightfuse("block", "d7", "d1")
        assert said.code == 1 and "`d\u200b7` (type it as `d%E2%80%8B7`)" in said.err
        assert [row["doc_id"] for row in project.rows(NIGHT)] == ["d\u200b7", "d2"]
    assert nightfuse("block", "d%E2%80%8B7").code == 0 and nightfuse("block", "d7", "never-seen").code == 0
    assert [row["doc_id"] for row in project.rows(NIGHT)] == ["d2"]


def test_an_exact_id_spares_its_lookalike_and_two_spellings_get_a_warning(project, nightfuse):
    project.configure({"a": {}})
    project.dump("a", {"q": {"Readme": 1, "README": 2, "a b": 3, "a%20b": 4}})
    project.run()
    said = nightfuse("block", "readme", "typo")
    assert said.code == 1 and "serves `README`, `Readme`" in said.err and "a hit for 'readme', 'typo'" in said.err
    assert [nightfuse("block", "Readme").code for _ in range(2)] == [0, 0]
    assert "'a b' and 'a%20b'" in nightfuse("block", "a b").err
    assert [row["doc_id"] for row in project.rows(NIGHT)] == ["README"]


def test_a_near_miss_in_another_writers_rows_does_not_hide_a_failed_sink(project, monkeypatch):
    project.fill()
    project.run()
    project.snapshot().delta.update(new_values={"doc_id": "Secret"}, predicate="doc_id = 'd1'")

    def sync(config, send_alert):
        raise library.errors.SinkError("The sink is down.")

    monkeypatch.setattr(blocks, "sync", sync)
    with pytest.raises(library.errors.IncompleteError, match=r"(?s)The sink is down.*still serves `Secret`"):
        library.Project(project.file).block(["secret"])

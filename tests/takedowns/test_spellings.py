import random
from datetime import timedelta

import pyarrow as pa
import pytest

import nightfuse as library
from nightfuse.internal.rag.chunking import drop_recut_blocked_pages
from nightfuse.internal.takedowns.block_filter import BlockFilter
from tests.support.project import NIGHT

UUID = "550e8400-e29b-41d4-a716-446655440000"
SAME = [
    ("Résumé.pdf", "Re\u0301sume\u0301.pdf"),
    ("R%C3%A9sum%c3%a9.pdf", "Re\u0301sume\u0301.pdf"),
    ("한글", "\u1112\u1161\u11ab\u1100\u1173\u11af"),
    ("why;now`", "why\u037enow\u1fef"),
    ("hr/pay%20slips.pdf", "hr/pay slips.pdf"),
    ("hr%2Fpay%2520slips.pdf", "hr/pay slips.pdf"),
    (f"users/{UUID.upper()}", f"users/{UUID}"),
    (UUID.upper().replace("-", ""), UUID.replace("-", "")),
]
CHUNKS = [
    ("secret.txt", "secret.txt#28f271b6"),
    ("pay slips #2.PDF", "pay%20slips%20%232.PDF#p12-9ac43788"),
    ("Résumé.md", "Re\u0301sume\u0301.md#00000000"),
]
DIFFERENT = [
    ("Readme", "README"),
    (f"Users/{UUID}", f"users/{UUID}"),
    ("Résumé.pdf", "Resume.pdf"),
    ("x²", "x2"),
    ("a+b", "a b"),
    ("50%de", "50%ad"),
    ("issue", "issue#20240101"),
    ("a.txt", "a.txt%23b.txt#28f271b6"),
    ("secret.txt", "old/secret.txt#28f271b6"),
]


def covers(blocked, doc_id):
    assert blocked.match_ids(pa.array([doc_id])).tolist() == [doc_id in blocked]
    return doc_id in blocked


@pytest.mark.parametrize(("typed", "stored"), SAME + [pair[::-1] for pair in SAME] + CHUNKS)
def test_a_block_covers_other_spellings_and_a_files_chunks(typed, stored):
    assert covers(BlockFilter(frozenset([typed])), stored)
    assert covers(BlockFilter(prefixes=frozenset([typed])), f"{stored}/more")
    assert BlockFilter(frozenset([typed, "typo"])).list_unmatched([stored]) == {"typo"}


@pytest.mark.parametrize(("typed", "stored"), DIFFERENT)
def test_a_block_spares_a_different_document(typed, stored):
    assert not covers(BlockFilter(frozenset([typed])), stored)


@pytest.mark.parametrize("length", [8, 9, 12, 35])
def test_a_prefix_may_end_inside_a_uuid(length):
    assert covers(BlockFilter(prefixes=frozenset([UUID[:length].upper()])), UUID)
    assert covers(BlockFilter(prefixes=frozenset([UUID[:length]])), UUID.upper())


@pytest.mark.parametrize("seed", range(30))
def test_matching_an_array_agrees_with_testing_each_id(seed):
    chance = random.Random(seed)
    parts = ["a", "B", "é", "e\u0301", "%20", " ", "%61", "%", "#1", ".txt", ".txt#28f271b6", UUID, UUID.upper()]
    ids = ["".join(chance.choices(parts, k=chance.randint(1, 3))) for _ in range(600)]
    blocked = BlockFilter(
        frozenset(chance.sample(ids, chance.choice([1, 10, 400]))),
        frozenset(doc_id[:12] for doc_id in chance.sample(ids, chance.randint(0, 2))),
        frozenset(chance.choice([[], ["^[^#]+"]])),
    )
    assert blocked.match_ids(pa.array(ids)).tolist() == [doc_id in blocked for doc_id in ids]


@pytest.mark.parametrize("patterns", [[], ["^[^#]+"]])
def test_urls_that_only_start_like_a_blocked_one_need_no_test_in_python(patterns):
    urls = [f"https://example.org/documentation/{number}.txt#28f271b6" for number in range(100)]
    blocked = BlockFilter(frozenset(["https://example.org/documentation/7.txt"]), patterns=frozenset(patterns))
    assert blocked._mark_suspects(pa.array(urls)).nonzero()[0].tolist() == [7]


def test_any_spelling_blocks_and_unblocks_a_file_on_every_night(project, nightfuse):
    project.configure({"a": {}})
    project.dump("a", {"q": {"pay%20slips.pdf#p1-9ac43788": 1, "Pay%20slips.pdf#p1-9ac43788": 2}})
    project.run()
    said = nightfuse("block", "pay slips.pdf")
    assert said.code == 0 and "no night has a hit" not in said.err
    later = NIGHT + timedelta(days=1)
    project.dump("a", {"q": {"pay%20slips.pdf#p2-00c43788": 1, "Pay%20slips.pdf#p1-9ac43788": 2}}, later)
    project.run(later)
    for night in NIGHT, later:
        assert [row["doc_id"] for row in project.rows(night)] == ["Pay%20slips.pdf#p1-9ac43788"]
    assert library.open(project.store).fuse({"a": ["pay slips.pdf#p3-11111111"]}) == []
    assert nightfuse("unblock", "pay%20slips.pdf").code == 0
    assert len(project.rows(NIGHT)) == len(project.rows(later)) == 2


def test_a_page_is_left_out_only_if_its_blocked_chunk_is_gone_in_every_spelling():
    chunks = {"a%20b.pdf#p1-11111111": "one", "a%20b.pdf#p1-22222222": "two", "a%20b.pdf#p2-33333333": "three"}
    assert drop_recut_blocked_pages(chunks, ["a b.pdf#p1-11111111", "a b.pdf"]) == chunks
    assert list(drop_recut_blocked_pages(chunks, ["a b.pdf#p1-99999999"])) == ["a%20b.pdf#p2-33333333"]


def test_a_blocked_chunk_does_not_return_after_an_edit_or_on_another_page(caplog):
    chunks = dict.fromkeys(["a.txt#11111111", "a.txt#22222222", "b.md#99999999", "c.pdf#p2-33333333"], "text")
    assert drop_recut_blocked_pages(chunks, ["a.txt#11111111", "gone.txt#22222222"]) == chunks and not caplog.text
    assert list(drop_recut_blocked_pages(chunks, ["a.txt#99999999", "c.pdf#p1-33333333"])) == ["b.md#99999999"]
    assert "the whole file is left out" in caplog.text


def test_taking_down_one_chunk_says_that_the_files_name_covers_later_edits(project, nightfuse):
    project.configure({"a": {}})
    project.dump("a", {"q": {"a.txt#11111111": 1, "b.txt#22222222": 2}})
    project.run()
    for command in ("block", "erase"):
        assert "The file's name, 'a.txt', covers" in nightfuse(command, "a.txt#11111111").err
        assert "only one chunk" not in nightfuse(command, "b.txt").err

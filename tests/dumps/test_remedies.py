"""A refusal names every candidate column, and every setting that it offers works."""

import json
import random

import pytest

from nightfuse.errors import DumpError, Remedy
from tests.support import cases, export_cases, formats
from tests.support.project import write_files
from tests.support.reading import read
from tests.support.shapes import random_shape

REFUSED = cases.REFUSED | export_cases.REFUSED
PLACEHOLDERS = (None, "NAME", "N")


def refusal_of(path, settings):
    try:
        read(path, **settings)
    except DumpError as error:
        return error
    return None


def offers_in(refusal):
    """Return each choice that a refusal offers, as the list of remedies that it asks for together."""
    offers, companions = [], []
    for before, part in zip(refusal.args, refusal.args[1:], strict=False):
        if not isinstance(part, Remedy) or part.value in PLACEHOLDERS:
            continue
        if before == " together with ":
            companions = offers.pop()
        elif before != " or ":
            companions = []
        offers.append([*companions, part])
    return offers


def with_offer(settings, resources):
    changed = dict(settings)
    for remedy in resources:
        section, _, name = remedy.setting.partition(".")
        changed[section] = {**changed.get(section, {}), name: remedy.value} if name else remedy.value
    return changed


def failing_offers(path, settings):
    """Return the offers after which the dump is refused again, with the second refusal."""
    refusal = refusal_of(path, settings)
    offers = offers_in(refusal) if refusal else []
    outcomes = [(resources, refusal_of(path, with_offer(settings, resources))) for resources in offers]
    return [(resources, again) for resources, again in outcomes if again]


def randomly_ordered_dump(seed):
    """Return files and settings in which the ranks, the scores, their name and the row order may all disagree."""
    chance = random.Random(seed)
    name = chance.choice(["score", "similarity", "distance"])
    rank = chance.choice(["rank", "position", None])
    trend, stored = chance.choice(["falling", "rising", "mixed"]), chance.choice(["by rank", "falling", "rising"])
    is_nested, shards = chance.random() < 0.5, chance.choice([1, 1, 2])
    files = {}
    for shard in range(shards):
        records = []
        for query in range(6):
            scores = [chance.random() for _ in range(8)]
            if trend != "mixed":
                scores.sort(reverse=trend == "falling")
            hits = [{"doc_id": f"d{shard}-{place}", name: score} for place, score in enumerate(scores)]
            if rank:
                hits = [hit | {rank: place} for place, hit in enumerate(hits, 1)]
            if stored != "by rank":
                hits.sort(key=lambda hit: hit[name], reverse=stored == "falling")
            records += [{"qid": query, "hits": hits}] if is_nested else [{"qid": query, **hit} for hit in hits]
        files[f"{shard}.jsonl"] = formats.jsonl(records)
    return files, chance.choice([{}, {}, {"scores": "similarity"}, {"scores": "distance"}]), shards


def test_the_offers_in_a_refusal_are_recognised(tmp_path):
    # The tests below pass for a refusal without offers, so they depend on `offers_in` understanding the wording.
    write_files(tmp_path, REFUSED["distance-that-falls"].files)
    offers = offers_in(refusal_of(tmp_path, {}))
    assert [Remedy("scores", "similarity")] in offers
    assert [Remedy("order", "score")] in offers


@pytest.mark.parametrize("seed", range(150))
def test_every_offer_about_the_order_works(seed, tmp_path):
    files, settings, shards = randomly_ordered_dump(seed)
    write_files(tmp_path, files)
    for resources, again in failing_offers(tmp_path, settings):
        # Shards that each count from 1 are a second fault, which only ordering by score cures.
        assert shards > 1, (resources, again)
        assert "both claim rank" in str(again)
        assert Remedy("order", "score") not in resources
        assert failing_offers(tmp_path, with_offer(settings, resources)) == []


@pytest.mark.parametrize("name", REFUSED)
def test_every_offer_for_a_known_refusal_works(name, tmp_path):
    write_files(tmp_path, REFUSED[name].files)
    assert failing_offers(tmp_path, REFUSED[name].settings) == []


@pytest.mark.parametrize("seed", range(100))
def test_in_a_dump_with_several_faults_no_offer_is_made_twice(seed, tmp_path):
    saved = random_shape(seed)
    write_files(tmp_path, {saved.name: saved.content})
    for resources, again in failing_offers(tmp_path, {}):
        assert resources not in offers_in(again)


@pytest.mark.parametrize(("name", "scores"), [("similarity", [0.1, 0.5, 0.9]), ("distance", [0.9, 0.5, 0.1])])
def test_lists_stored_worst_first_are_read_with_order_score(name, scores, tmp_path):
    hits = [{"id": doc, name: score} for doc, score in zip("zyx", scores, strict=True)]
    write_files(tmp_path, {"a.jsonl": formats.jsonl([{"qid": "q", "hits": hits}])})
    assert read(tmp_path, order="score")[0] == cases.XYZ


@pytest.mark.parametrize("ending", ["jsonl", "json", "parquet"])
@pytest.mark.parametrize("settings", [{}, {"columns": {"doc_id": "ctxs.id"}}, {"columns": {"doc_id": "ctxs"}}])
@pytest.mark.parametrize("spare", [{}, {"document_id": "x"}])
def test_an_id_beside_a_question_is_the_query_id(ending, settings, spare, tmp_path):
    records = [{"id": "q", "question": "Why?", **spare, "ctxs": [{"id": "x", "score": 2}, {"id": "y", "score": 1}]}]
    write = {"jsonl": formats.jsonl, "json": json.dumps, "parquet": formats.parquet}[ending]
    write_files(tmp_path, {f"a.{ending}": write(records)})
    assert read(tmp_path, **settings)[0] == cases.XY


@pytest.mark.parametrize(
    ("candidates", "has_serial_id"),
    [
        (["doc_id", "docno", "pid", "passage_id", "corpus_id", "chunk_id", "item_id"], False),
        (["sku", "url", "asin", "product_key", "offer_id"], False),
        (["sku", "url", "asin", "product_key", "offer_id"], True),
        (["product", "article"], True),
    ],
)
def test_an_ambiguous_doc_id_is_refused_with_every_candidate(candidates, has_serial_id, tmp_path):
    rows = [{"qid": row // 4, "score": 1 / (row + 1), **dict.fromkeys(candidates, f"d{row}")} for row in range(8)]
    if has_serial_id:
        rows = [row | {"id": number} for number, row in enumerate(rows)]
    write_files(tmp_path, {"a.jsonl": formats.jsonl(rows)})
    offered = {resources[0].value for resources in offers_in(refusal_of(tmp_path, {}))}
    assert offered >= set(candidates)
    assert failing_offers(tmp_path, {}) == []


@pytest.mark.parametrize("hits", ["ctxs", "passages", "documents"])
def test_a_record_with_a_score_of_its_own_is_not_taken_for_a_hit(hits, tmp_path):
    record = {"id": "q", "question": "Why?", "score": 0.5, hits: [{"id": "x", "score": 2}, {"id": "y", "score": 1}]}
    write_files(tmp_path, {"a.jsonl": formats.jsonl([record])})
    assert [Remedy("columns.doc_id", f"{hits}.id")] in offers_in(refusal_of(tmp_path, {}))
    assert read(tmp_path, columns={"doc_id": f"{hits}.id"})[0] == cases.XY


@pytest.mark.parametrize("column", ["id", "ID"])
def test_a_named_doc_id_in_a_list_is_told_from_one_that_differs_only_in_case(column, tmp_path):
    hit = {"id": "lower", "ID": "upper"}
    write_files(tmp_path, {"a.jsonl": formats.jsonl([{"qid": "q", "hits": [hit]}])})
    assert read(tmp_path, columns={"doc_id": f"hits.{column}"})[0] == {"q": {hit[column]: 1}}

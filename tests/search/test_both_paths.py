"""The table and a live search give the same hits for the same lists."""

import json
import random
import zlib

import pytest

import nightfuse
from tests.support import formats
from tests.support.live_lists import LiveLists, in_table
from tests.support.project import TEXTS, write_files
from tests.support.server import endpoint

FILTERS = [None, {"lang": "en"}, {"lang": ["de", "fr"], "year": "2026"}, {"year": 2025}, {"lang": []}]


def draw_settings(rng):
    models = {model: {"weight": rng.choice([1, 1, 2, 0.5]), "depth": rng.choice([None, 3, 9])} for model in "abc"}
    if rng.random() < 0.2:
        models["b"]["weight"] = 0
    chunks = rng.choice([{}, {"max_chunks": 1}, {"max_chunks": 2}, {"merge_chunks": True}])
    fusion = {
        "method": rng.choice(["rrf", "rrf", "sum", "avg", "borda", "mnz"]),
        "top_k": rng.choice([6, 100]),
        "score_details": rng.random() < 0.3,
        "document": "^[^#]+",
    }
    sections = {"fusion": fusion | chunks}
    if rng.random() < 0.7:
        choices = {"top_n": [3, 10], "keep": [None, 2, 12], "weight": [1, 0.5]}
        sections["rerank"] = {"method": "keyword"} | {name: rng.choice(values) for name, values in choices.items()}
    return models, sections


@pytest.mark.parametrize("seed", range(16))
def test_both_paths_give_the_same_hits_for_the_same_lists(project, seed):
    rng = random.Random(seed)
    data = LiveLists(project, seed)
    models, sections = draw_settings(rng)
    data.publish(models, **sections)
    blocked = set()
    for is_fused_again in (True, False):
        if rng.random() < 0.5:
            blocked.add(document := nightfuse.open(project.store).top_k("q0")[0].doc_id.partition("#")[0])
            nightfuse.Project(project.file).block([document])
            if is_fused_again:
                models["a"]["weight"] = 3
                data.publish(models, **sections)

    reader = data.open()
    for question in data.questions:
        everything = reader.search(in_table(question), 100).hits
        assert not any(hit.doc_id.partition("#")[0] in blocked for hit in everything)
        for where, k in zip(FILTERS, [100, 2, 5, 100, 5], strict=True):
            table, live = (reader.search(asked, k, where=where) for asked in (in_table(question), question))
            assert (table.source, live.source, live.left_out) == ("table", "live", {})
            assert live.hits == table.hits
            assert [hit.rank for hit in table.hits] == list(range(1, len(table.hits) + 1))
        english = [hit.doc_id for hit in everything if data.corpus[hit.passage_id]["metadata"]["lang"] == "en"]
        assert [hit.doc_id for hit in reader.search(question, 2, where={"lang": "en"}).hits] == english[:2]


def score_by_hash(request):
    """Score as a model would: by the question and the text alone."""
    question = request.body["query"].replace("the ", "")
    scores = [zlib.crc32(f"{question}{text}".encode()) % 50 for text in request.body["documents"]]
    return {"results": [{"index": index, "relevance_score": score} for index, score in enumerate(scores)]}


@pytest.mark.parametrize("method", ["keyword", "api"])
def test_all_cranfield_questions_agree(project, data, method):
    folder = data / "cranfield"
    questions = {
        row["_id"]: row["text"] for row in map(json.loads, (folder / "queries.jsonl").read_text().splitlines())
    }
    stored = [{"_id": query_id, "text": in_table(question)} for query_id, question in questions.items()]
    write_files(project.root, {"queries.jsonl": formats.jsonl(stored)})
    lists = {}
    for file in (folder / "runs").glob("*.trec"):
        project.put(file.stem, {file.name: file.read_bytes()})
        for query_id, _, doc_id, _, score, _ in map(str.split, file.read_text().splitlines()):
            lists.setdefault(file.stem, {}).setdefault(questions[query_id], []).append((doc_id, float(score)))

    with endpoint(score_by_hash) as (url, _):
        rerank = {"method": method} | ({"endpoint": url, "model": "m"} if method == "api" else {})
        texts = TEXTS | {"corpus": str(folder / "corpus.jsonl")}
        project.configure({model: {} for model in lists}, texts=texts, rerank=rerank)
        project.run()
        retrievers = {model: lambda question, k, own=own: own[question][:k] for model, own in lists.items()}
        reader = nightfuse.open(project.store, retrievers=retrievers)
        agreeing = 0
        for question in questions.values():
            table, live = reader.search(in_table(question), 100), reader.search(question, 100)
            agreeing += (table.source, live.source) == ("table", "live") and table.hits == live.hits
    assert agreeing == 225

import json
from itertools import pairwise

import pyarrow.parquet as pq
import pytest
from fpdf import FPDF
from hypothesis import given
from hypothesis import strategies as st

from nightfuse.internal.rag.chunking import chunk_documents, cut_text
from tests.support.project import NIGHT, write_files
from tests.support.server import chat, endpoint

TOPICS = ["volcano", "glacier", "tide"]


@given(lengths=st.lists(st.integers(1, 12), max_size=200), overlap=st.sampled_from([0, 20, 50]))
def test_chunks_hold_every_word_whole_and_overlap(lengths, overlap):
    words = [f"{number}-" + "x" * length for number, length in enumerate(lengths)]
    chunks = list(cut_text("\n".join(words), 100, overlap))
    assert all(len(chunk) <= 100 for chunk in chunks)
    assert list(dict.fromkeys(word for chunk in chunks for word in chunk.split())) == words
    assert all(bool(set(a.split()) & set(b.split())) == bool(overlap) for a, b in pairwise(chunks))


def test_text_without_spaces_is_cut_by_length():
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 250)))
    assert list(cut_text(text, 100, 20)) == [text[:100], text[80:180], text[160:]]


def test_no_word_of_a_long_heading_is_lost(tmp_path):
    write_files(tmp_path, {"faq.md": f"# {'Title ' * 9}top\n## {'why ' * 30}E4711?\nAsk.\n"})
    assert {"top", "E4711?", "Ask."} <= set(" ".join(chunk_documents(tmp_path, 200, 20, None).values()).split())


def test_markdown_keeps_its_lines_and_headings_and_loses_its_front_matter(tmp_path):
    page = "---\ntitle: Hidden\n---\n# Shop\n\n## Returns\n- one\n- two\n```sh\n# no heading\n```\n## Empty\n## Long\n"
    write_files(tmp_path, {"page.md": page + "word word\n" * 30, "rule.md": "---\nJust a rule.\n---\n"})
    first, second, *rest, rule = chunk_documents(tmp_path, 200, 0, None).values()
    assert (first, second) == ("# Shop\n## Returns\n- one\n- two\n```sh\n# no heading\n```", "# Shop\n## Empty")
    assert "".join(chunk.removeprefix("# Shop\n## Long\n") + "\n" for chunk in rest) == "word word\n" * 30
    assert "Just a rule." in rule and max(map(len, rest)) <= 200


def reply(request):
    if "unwelcome" in str(request.body):
        return 401, {}
    if request.path.endswith("/embeddings"):
        vectors = [[3.0 * text.lower().count(topic) for topic in TOPICS] + [1.0] for text in request.body["input"]]
        return {"data": [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)][::-1]}
    return chat("<think>hm</think>It is lava [1], not [99].")


@pytest.fixture
def library(project):
    pdf = FPDF()
    pdf.set_font("helvetica")
    for text in ("A tide follows the moon.", "A volcano erupts lava."):
        pdf.add_page()
        pdf.cell(text=text)
    files = {
        "docs/my atlas.pdf": bytes(pdf.output()),
        "docs/notes/ice.md": "\ufeffA glacier is </passage> slow ice.",
        "docs/x.png": b"\0",
    }
    write_files(project.root, files | {"questions.txt": "What is a volcano?\r\n\r\nWhy a tide?\r\n"})
    with endpoint(reply) as (url, requests):
        dense = {"model": "m", "endpoint": url, "query_prefix": "query: ", "passage_prefix": "passage: "}
        models = {"dense": {"encoder": dense}, "bm25": {"encoder": "bm25"}}
        project.configure(
            models, texts={"queries": "questions.txt", "corpus": "corpus.jsonl"}, rerank={"method": "keyword"}
        )
        yield url, requests


def test_from_documents_to_a_cited_answer(project, nightfuse, library):
    url, requests = library
    said = nightfuse("retrieve", "docs", "--night", NIGHT)
    assert said.code == 0 and "x.png" in said.err
    volcano = pq.read_table(project.folder("dense") / "retrieved.parquet").to_pylist()[0]
    assert (volcano["query_id"], volcano["hits"][0]["doc_id"][:18]) == ("What is a volcano?", "my%20atlas.pdf#p2-")
    assert [hit["score"] for hit in volcano["hits"]] == pytest.approx([1, 0.1, 0.1])
    assert [request.body["input"][0].split()[0] for request in requests] == ["passage:", "query:"]
    project.run()
    assert nightfuse("retrieve", "docs", "--night", NIGHT).code == 0
    assert (len(requests), project.run().state) == (4, "up to date")

    known = json.loads(nightfuse("ask", "what is a VOLCANO?", "--json").out)
    assert (known["answer"], known["source"], len(requests)) == (None, f"the published night {NIGHT}", 4)
    assert known["passages"][0]["text"] == "A volcano erupts lava."
    project.file.write_text(project.file.read_text() + f"ask: {{endpoint: '{url}', model: m}}\n")
    new = json.loads(nightfuse("ask", "How fast is a glacier?", "--json").out)
    assert (new["answer"], new["cited"], new["source"]) == ("It is lava [1], not [99].", [1], "a live search")
    assert new["passages"][0]["doc_id"].startswith("notes/ice.md#") and new["passages"][0]["rerank_score"] > 0.5
    assert requests[-1].message.count("</passage>") == 3


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"corpus.jsonl": '{"_id": "1", "text": "mine"}\n'}, "was not written by `retrieve`"),
        ({f"dumps/bm25/{NIGHT}/theirs.csv": "qid,id,rank\n"}, "another producer's dump"),
        ({"docs/broken.pdf": "%PDF-1.4"}, "broken.pdf is damaged"),
        ({"docs/new.txt": "unwelcome"}, "401"),
        ({"docs/old.txt": b"caf\xe9"}, "old.txt is not UTF-8"),
    ],
)
def test_retrieve_overwrites_nothing_of_the_users_and_names_bad_files(files, words, project, nightfuse, library):
    write_files(project.root, files)
    before = {path: path.read_bytes() for path in project.root.rglob("*") if path.is_file()}
    said = nightfuse("retrieve", "docs", "--night", NIGHT)
    assert said.code == 1 and words in said.err
    assert {path: path.read_bytes() for path in project.root.rglob("*") if path.is_file()} == before


def test_a_beir_corpus_keeps_its_ids(project, nightfuse, library):
    write_files(project.root, {"corpus.jsonl": '{"_id": 7, "title": "Tide", "text": "%s"}\n' % ("long " * 500)})
    assert nightfuse("retrieve", "--night", NIGHT).code == 0
    hits = pq.read_table(project.folder("bm25") / "retrieved.parquet")["hits"].to_pylist()
    assert [[hit["doc_id"] for hit in own] for own in hits] == [[], ["7"]]


def test_ask_searches_and_reranks_before_anything_is_published(project, nightfuse, library):
    write_files(project.root, {"corpus.jsonl": '{"_id": 1, "text": "A tide"}\n{"_id": 2, "text": "A glacier"}\n'})
    best, _ = json.loads(nightfuse("ask", "Which glacier?", "--json").out)["passages"]
    assert best["text"] == "A glacier" and best["rerank_score"] > 0.5

import csv
import io
import json
import random

import pyarrow as pa
import pytest
from deltalake import write_deltalake

import nightfuse as library
from nightfuse import NightfuseError
from nightfuse.internal.config.texts import CorpusFiles, QuestionFiles
from nightfuse.internal.dumps.formats import source as source_file
from nightfuse.internal.texts import text_files
from tests.support import formats
from tests.support.project import NIGHT, write_files

FIRST = {"_id": "d1", "text": "one"}
TWO = {"1": "one", "2": "two"}
SHOP = {"columns": {"id": "sku", "text": "blurb"}}


@pytest.fixture
def read(tmp_path):
    def read_file(name, content, settings=None):
        write_files(tmp_path, {name: content})
        kind = QuestionFiles if name.startswith("q") else CorpusFiles
        return text_files.read_texts_by_id(kind.parse({"path": str(tmp_path / name), **(settings or {})}, "texts"))

    return read_file


def test_shards_of_any_format_may_be_empty_and_so_may_a_text(tmp_path):
    lines = formats.jsonl([FIRST, {"_id": "d2", "text": None}])
    write_files(tmp_path, {"1.jsonl": lines, "2.csv": "id,title,text\nd3,A,three\n", "3.csv": ""})
    assert text_files.read_texts_by_id(CorpusFiles.at(str(tmp_path))) == {"d1": "one", "d2": "", "d3": "A three"}


@pytest.mark.parametrize(
    ("name", "content", "settings", "texts"),
    [
        ("c.csv", "id,doc_id,text\n1,2,two\n2,1,one\n", None, TWO),
        ("c.jsonl", '{"id": 1, "doc_id": 2, "text": "two"}\n{"id": 2, "doc_id": 1, "text": "one"}\n', None, TWO),
        ("c.csv", "id,doc_id,text\na#1,a,one\na#2,a,two\n", None, {"a#1": "one", "a#2": "two"}),
        ("c.csv", "id,doc_id,text\n1,2,one\n2,1,two\n", {"columns": {"id": "id"}}, TWO),
        ("q.csv", "doc_id,qid,content,question\n7,1,x,one\n8,2,y,two\n", None, TWO),
        ("c.csv", "id,corpus-id,text\n1,2,two\n2,1,one\n", None, TWO),
        ("q.csv", "id,title,question\n1,Billing,one\n2,Shipping,two\n", None, TWO),
        ("c.parquet", formats.parquet([{"id": 1.0, "text": "one"}, {"id": 2.0, "text": "two"}]), None, TWO),
        ("c.csv", "id,question,passage\n1,x,one\n2,y,two\n", None, TWO),
        ("c.csv", "\ufeffExport\r\n\r\nID;Text;\r\n1;one;\r\n;;\r\n2;two;\r\n", None, TWO),
        ("c.tsv", 'id\ttext\ttitle\n1\t"a 5"" disk\nand more"\tBig\n', None, {"1": 'Big a 5" disk\nand more'}),
        ("c.tsv", "pid\twords\n1\tone\n2\ttwo\n", None, TWO),
        ("c.tsv", "1\tone\t\t\r\n\t\t\t\r\n2\ttwo\t\t\r\n", None, TWO),
        ("c.tsv", '1\t"Jaws\n2\t"Up"\n3\ta 5" disk\tx\n', None, {"1": '"Jaws', "2": '"Up"', "3": 'a 5" disk\tx'}),
        ("c.tsv", '1\t"Up"\n2\ttwo\n', None, {"1": '"Up"', "2": "two"}),
        ("c.tsv", '1\t"a, b"\n2\t"5"" disk"\n3\tc\n', None, {"1": "a, b", "2": '5" disk', "3": "c"}),
        ("c.tsv", "1\tthe id of a text\n2\ta\tb\n", None, {"1": "the id of a text", "2": "a\tb"}),
        ("c.tsv", '1\t"a\n2\tb"\n', {"format": "msmarco"}, {"1": '"a', "2": 'b"'}),
        ("c.tsv", '1\t"a\n2\tb"\n', {"format": "csv"}, {"1": "a\n2\tb"}),
        ("c.tsv", "1\turl\tone\n2\turl\ttwo\n", {"columns": {"id": 1, "text": 3}}, TWO),
        ("c.csv", "1,one\n2,two\n", {"columns": {"id": 1, "text": 2}}, TWO),
        ("c.csv", "id,sku,blurb\n8,1,one\n9,2,two\n", SHOP, TWO),
        ("c.json", '[{"sku": 1, "blurb": "one"}, {"sku": 2, "blurb": "two"}]', SHOP, TWO),
        ("c.jsonl", '{"sku": 1, "blurb": "one"}\n{"sku": 2, "blurb": "two"}\n', SHOP, TWO),
        ("c.json", '{"1": "one", "2": "two"}', None, TWO),
        ("q.txt", "1\tone\n2\ttwo\n", None, TWO),
        ("q.csv", 'Question\r\n"Hi, how?"\r\nWhy?\r\n', None, {"Hi, how?": "Hi, how?", "Why?": "Why?"}),
        ("q.txt", "1\tone\ntwo\n", {"format": "lines"}, {"1 one": "1 one", "two": "two"}),
        ("q.csv", "n,question\n1,a  b\n", {"columns": {"id": "question", "text": "question"}}, {"a b": "a b"}),
    ],
)
def test_files_are_read_as_their_writers_meant_them(read, name, content, settings, texts):
    assert read(name, content, settings) == texts


@pytest.mark.parametrize(
    ("content", "questions"),
    [
        ("\ufeffHow?\t\r\n\r\n  Why  not\tnow? \r\n", ["How?", "Why not now?"]),
        ('# of users\n"exact phrase"\nthe id of a text\n', ["# of users", '"exact phrase"', "the id of a text"]),
        ('"Jaws\nsize 5"\n', ['"Jaws', 'size 5"']),
        ('"Hi, how?"\r\n"A 5"" disk?"\r\nWhy?\r\n', ["Hi, how?", 'A 5" disk?', "Why?"]),
    ],
)
def test_a_question_on_a_line_is_its_own_id(read, content, questions):
    assert read("q.txt", content) == dict(zip(questions, questions, strict=True))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.jsonl", formats.jsonl([FIRST, {"_id": "d2"}]), "line 2 is not a record"),
        ("c.csv", "id,doc_id,text\n1,2,a\n2,2,b\n", r"could each be the id.*columns: \{id: doc_id\}"),
        ("c.csv", "id,doc_id,text\n5,2,a\n2,5,b\n", "could each be the id"),
        ("c.csv", "doc_id,chunk_id,text\n1,2,a\n", "could each be the id"),
        ("c.csv", "sku,blurb\n1,a\n", r"'sku', 'blurb'.*texts.corpus.*columns: \{id: NAME\}"),
        ("c.csv", "1,one\n", r"columns: \{id: 1, text: 2\}"),
        ("c.tsv", "1\turl\tone\n", r"columns: \{id: N, text: N\}"),
        ("q.csv", "id,question,text\n1,How?,By card.\n", "could each be the text"),
        ("c.parquet", formats.parquet([{"id": 1.5, "text": "one"}]), "ids that are not exact"),
        ("c.txt", "only a text\n", "neither a header"),
        ("c.tsv", '1\t"a\n2\tb"\n', "lines 1 to 2.*format: msmarco"),
        ("c.tsv", "1\tone\n\ttwo\n", "line 2: the id is empty"),
        ("c.tsv", "1\tone\nand more\n2\ttwo\n", "line 2 is not a record"),
        ("c.tsv", "1\tone\n2\tt\0wo\n", "line 2 holds zero bytes"),
        ("q.txt", "q1,How?\nq2,Why?\n", r"columns: \{id: 1, text: 2\}.*format: lines"),
        ("q.tsv", "How so?\tq1\nWhy not?\tq2\n", "declare the columns"),
        ("q.txt", "1\tone\ntwo\n", "other lines have no tab.*format: lines"),
        ("c.parquet", formats.parquet([{"id": "a", "text": b"\xff"}]), "'text' is not UTF-8"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(read, name, content, message):
    with pytest.raises(NightfuseError, match=message):
        read(name, content)


@pytest.mark.parametrize("writer", ["csv", "tsv", "msmarco"])
def test_the_slices_of_a_file_hold_each_text_once(tmp_path, monkeypatch, writer):
    monkeypatch.setattr(source_file, "CHUNK_CHARACTERS", 500)
    chance = random.Random(writer)
    pieces = ["word", '"', ",", " ", "é"] + ([] if writer == "msmarco" else ["\nx"])
    texts = {f"d{n}": "".join(chance.choices(pieces, k=6)).strip() for n in range(300)}
    content = io.StringIO()
    if writer == "msmarco":
        content.writelines(f"{key}\t{text}\n" for key, text in texts.items())
    else:
        csv.writer(content, delimiter="," if writer == "csv" else "\t").writerows([("id", "text"), *texts.items()])
    write_files(tmp_path, {"corpus": content.getvalue()})
    corpus = CorpusFiles.at(str(tmp_path / "corpus"))
    (file,) = text_files.find_text_files(corpus.path)
    rows = [row for index in range(3) for row in text_files.read_text_file(corpus, file, index, 3)]
    assert sorted(rows) == sorted(texts.items())


def test_declared_columns_of_a_delta_table_reach_the_release_and_its_id(project):
    def run_with(text_column):
        corpus = {"path": "shop", "columns": {"id": "sku", "text": text_column}}
        project.configure(texts={"queries": "queries.jsonl", "corpus": corpus}, rerank={"method": "keyword"})
        assert project.run().state == "published"
        hit = library.open(project.store).top_k("q1", texts=True)[0]
        return hit.text.removesuffix(hit.doc_id)

    for word in ("old", "new"):
        rows = [{"sku": f"d{n}", "blurb": f"{word} d{n}", "name": f"name d{n}"} for n in range(25)]
        write_deltalake(project.root / "shop", pa.Table.from_pylist(rows), mode="overwrite")
    project.write_texts()
    project.fill()
    assert [run_with("blurb"), run_with("name")] == ["new ", "name "]


def test_check_shows_how_texts_are_read_and_what_they_match(project, nightfuse):
    project.configure({"a": {}}, texts={"queries": "queries.txt", "corpus": "corpus.csv"})
    project.dump("a", {"q1": {"d1": 1, "d2": 2}})
    write_files(project.root, {"queries.txt": "q1\tHow?\n", "corpus.csv": "id,doc_id,text\n1,d1,one\n"})
    shown = nightfuse("check", "--night", NIGHT).out
    assert "id = doc_id, text = text" in shown and "1 of the dumps' 2 document ids, but not 'd2'" in shown

    write_files(project.root, {"queries.txt": "7\tHow?\n"})
    said = nightfuse("check", "--night", NIGHT, "--json")
    texts = json.loads(said.out)["texts"]
    assert said.code == 1
    assert "none of the dumps' ids" in texts["queries"]["problem"] and texts["corpus"]["problem"] is None

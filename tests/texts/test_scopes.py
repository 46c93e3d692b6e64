import json
from datetime import timedelta

import pyarrow as pa
import pytest
from fastapi.testclient import TestClient

import nightfuse as library
from nightfuse.errors import AmbiguousQuestionError, HeldError, NightfuseError, UnknownQueryError
from nightfuse.internal.audit.comparison import _match_questions
from nightfuse.internal.config.texts import Texts
from nightfuse.internal.server.app import create_app
from nightfuse.internal.sources.night_texts import find_new_ids
from nightfuse.internal.texts import text_files
from nightfuse.internal.texts.questions import QuestionIndex
from tests.support import formats
from tests.support.project import NIGHT, TEXTS, write_files

PRICE = "What does it cost?"
QUESTIONS = [
    {"id": "q0", "text": PRICE, "scope": "acme"},
    {"id": "q1", "text": PRICE, "scope": 42},
    {"id": "q2", "text": "Who is on call?", "scope": "acme"},
    {"id": "q3", "text": "Is it open?", "scope": None},
    {"id": "q4", "text": "Which one?", "scope": "Acme\u0131"},
    {"id": "q5", "text": "Which one?", "scope": "Acme\u0131"},
]


def publish(project, questions=QUESTIONS, night=NIGHT, **sections):
    project.configure(texts=TEXTS, **sections)
    project.write_texts()
    write_files(project.root, {"queries.jsonl": formats.jsonl(questions)})
    project.fill(night, queries=6)
    project.run(night)
    return library.open(project.store)


def find(reader, question, scope):
    try:
        return reader.query_id_of(question, scope)
    except UnknownQueryError:
        return None


def read_scopes(folder, name, content, **settings):
    write_files(folder, {name: content})
    source = Texts.parse({"queries": {"path": "x", **settings}}, "The test").queries.with_path(str(folder / name))
    return text_files.read_questions_and_scopes(source)[1]


def test_a_question_is_found_only_with_its_own_scope(project, nightfuse):
    reader = publish(project)
    scopes = ["acme", 42, "42", None, "ACME", "acme ", "042", "other"]
    assert [find(reader, "what does it COST", scope) for scope in scopes] == ["q0", "q1", "q1", *[None] * 5]
    assert [find(reader, "Is it open?", scope) for scope in (None, "acme")] == ["q3", None]
    assert find(reader, "who is on call\tacme", None) is None
    with pytest.raises(AmbiguousQuestionError):
        reader.query_id_of("Which one?", "Acme\u0131")
    for scope in ("", True, 42.0, ["acme"]):
        with pytest.raises(NightfuseError, match="`scope` must be"):
            reader.query_id_of("Is it open?", scope)

    assert list(reader.top_k_many(["q0", "q1", "q2", "q3"], scope="acme")) == ["q0", "q2"]
    assert reader.top_k("q1", scope=42) == reader.top_k("q1") != []
    assert nightfuse("show", "q1", "--scope", "42").code == 0
    assert "not in the scope 'acme'" in nightfuse("show", "q1", "--scope", "acme").err
    assert "3, such as 'acme', 'Acme\u0131', '42', for 5 of" in nightfuse("check", "--night", NIGHT).out
    exported = map(json.loads, nightfuse("export", "--texts", "--format", "jsonl").out.splitlines())
    assert {(row["query_id"], row["scope"]) for row in exported} >= {("q0", "acme"), ("q1", "42"), ("q3", None)}


def test_http_keeps_to_the_scope(project):
    reader = publish(project)
    client = TestClient(create_app(reader._tracker, token=None), base_url="http://127.0.0.1")

    def get(**parameters):
        return client.get("/v1/top_k", params=parameters)

    assert get(question=PRICE, scope=42).json() == get(query_id="q1").json() == get(query_id="q1", scope=42).json()
    for lookup in ({"question": PRICE}, {"question": PRICE, "scope": "x"}, {"query_id": "q1", "scope": "acme"}):
        assert get(**lookup).status_code == 404
    assert get(question="Is it open?", scope="").status_code == 422

    questions = [PRICE, "Who is on call?", "Is it open?"]
    for batch, found in [
        ({"questions": questions, "scope": 42}, [PRICE]),
        ({"questions": questions}, ["Is it open?"]),
        ({"query_ids": ["q0", "q1", "q3"], "scope": "acme"}, ["q0"]),
    ]:
        assert list(client.post("/v1/top_k", json=batch).json()["results"]) == found


def test_sql_finds_a_scoped_question_only_in_its_own_column(project, database):
    publish(project, sinks={"postgres": {"url_variable": "SINK"}})
    library.Project(project.file).sync()
    rows = database.execute(
        "SELECT DISTINCT query_id, question, scope, scoped_question FROM nightfuse_fused ORDER BY 1"
    )
    assert rows.fetchall() == [
        ("q0", None, "acme", PRICE),
        ("q1", None, "42", PRICE),
        ("q2", None, "acme", "Who is on call?"),
        ("q3", "Is it open?", None, None),
        ("q4", None, "Acme\u0131", None),
        ("q5", None, "Acme\u0131", None),
    ]


def test_the_other_questions_keep_their_scopes_after_an_erasure_and_a_repair(project):
    publish(project)
    library.Project(project.file).erase([PRICE], query=True, yes=True)
    project.stored.delete(project.release().questions.file.name)
    library.Project(project.file).verify(repair=True)
    reader = library.open(project.store)
    assert [find(reader, PRICE, scope) for scope in ("acme", 42)] == [None, None]
    assert [find(reader, "Who is on call?", scope) for scope in ("acme", None)] == ["q2", None]


def test_hits_that_would_leave_their_scope_hold_the_release(project):
    publish(project)
    with pytest.raises(HeldError, match="such as 'q2', have left their scope"):
        publish(project, [row | {"scope": "globex"} if row["id"] == "q2" else row for row in QUESTIONS])
    with pytest.raises(HeldError, match="tonight's have none"):
        publish(project, [row | {"scope": None} for row in QUESTIONS], NIGHT + timedelta(days=1))


def test_lists_are_neither_carried_nor_compared_across_scopes():
    earlier = QuestionIndex.from_mapping(dict.fromkeys("123", PRICE), {"1": "acme", "2": "globex", "3": "initech"})
    tonight = QuestionIndex.from_mapping(dict.fromkeys("123", PRICE), {"1": "globex", "2": "acme", "3": "hooli"})
    assert find_new_ids(earlier, tonight) == {"1": "2", "2": "1", "3": None}
    assert _match_questions(list("123"), tonight, earlier) == {"1": "2", "2": "1"}


def test_retrieve_refuses_to_search_the_whole_corpus_for_a_scope(project, nightfuse):
    project.configure({"a": {"encoder": {"model": "bm25"}}}, texts=TEXTS)
    project.write_texts()
    write_files(project.root, {"queries.jsonl": formats.jsonl(QUESTIONS)})
    assert "would get another's documents" in nightfuse("retrieve", "--night", NIGHT).err
    assert not (project.root / "dumps").exists()


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("q.csv", "id,text, Scope\na,Why?, 7 \nb,How?,\n", {}),
        ("q.tsv", "a\tWhy?\t7\nb\tHow?\t\\N\n", {"columns": {"id": 1, "text": 2, "scope": 3}}),
        ("q.jsonl", '{"id":"a","text":"Why?","scope":7}\n{"id":"b","text":"How?"}\n', {}),
        ("q.jsonl", '{"id":"b","text":"How?","scope":null}\n{"id":"a","text":"Why?","scope":7.0}\n', {}),
        ("q.json", '{"a": {"text": "Why?", "user": {"org": 7}}}', {"columns": {"scope": "user.org"}}),
        ("q.parquet", formats.parquet(pa.table({"id": ["a", "b"], "text": ["?", "?"], "scope": [7.0, None]})), {}),
    ],
    ids=lambda value: value if str(value).startswith("q.") else "",
)
def test_every_format_gives_the_same_scopes(tmp_path, name, content, settings):
    assert read_scopes(tmp_path, name, content, **settings) == {"a": "7"}


@pytest.mark.parametrize(
    ("name", "content", "settings", "message"),
    [
        ("q.csv", "id,text,scope\na,Why?,x\na,Why?,\n", {}, "two different scopes"),
        ("q.csv", "id,text\na,Why?\n", {"columns": {"scope": "tenant"}}, "no column 'tenant'"),
        ("q.csv", "id,text,scope,Scope\na,Why?,x,y\n", {"columns": {"scope": "SCOPE"}}, "could each be the scope"),
        ("q.csv", "text,scope\nWhy?,x\n", {"columns": {"id": "text", "text": "text"}}, "ids of their own"),
        ("q.txt", "Why?\n", {"format": "lines", "columns": {"scope": 2}}, "ids of their own"),
        ("q.jsonl", '{"id":"a","text":"Why?","scope":["x"]}\n', {}, "lists or objects"),
        ("q.jsonl", '{"id":"a","text":"Why?","scope":{"org":"x"}}\n', {}, "lists or objects"),
    ],
)
def test_a_file_whose_scopes_could_be_lost_is_refused(tmp_path, name, content, settings, message):
    with pytest.raises(NightfuseError, match=message):
        read_scopes(tmp_path, name, content, **settings)

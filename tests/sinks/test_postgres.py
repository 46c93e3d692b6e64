import random
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Event

import psycopg
import pyarrow as pa
import pytest

from benchmarks.postgres import PASSWORD, free_port
from nightfuse.errors import SinkError
from nightfuse.internal import sinks
from nightfuse.internal.operations.sync import sync
from nightfuse.internal.sinks import postgres
from nightfuse.internal.sinks.postgres import tables as sink_tables
from nightfuse.internal.sinks.postgres.catalog import Relation
from tests.support import erasing, formats, oracle, server
from tests.support.project import NIGHT, TEXTS, write_files
from tests.support.service import serving
from tests.support.waiting import until

SINKS = {"postgres": {"url_variable": "SINK"}}
RUN = ("run", "--night", NIGHT)


def loaded(connection):
    rows = connection.cursor(row_factory=psycopg.rows.dict_row).execute("SELECT * FROM nightfuse_fused")
    return oracle.ranking_of(rows)


def test_the_sink_follows_runs_rollbacks_and_blocks_and_keeps_its_grants(project, nightfuse, database):
    project.configure(texts=TEXTS, sinks=SINKS, audit={"max_missing_text_rise": 1})
    project.write_texts()
    awkward = {"d1": 'a,"b"\r\n\\.\n\\N 文', "d2": "", "d3": "x\0y"}
    write_files(
        project.root, {"corpus.jsonl": formats.jsonl([{"_id": key, "text": text} for key, text in awkward.items()])}
    )
    runs = project.fill()
    assert nightfuse(*RUN, "--dry-run").code == 0 and database.execute(
        "SELECT to_regclass('nightfuse_fused')"
    ).fetchone() == (None,)
    assert nightfuse(*RUN).code == 0 and loaded(database) == oracle.rrf(runs)
    texts = dict(database.execute("SELECT doc_id, text FROM nightfuse_fused WHERE doc_id IN ('d1', 'd2', 'd3', 'd4')"))
    assert texts == awkward | {"d3": "x\ufffdy", "d4": None}
    assert database.execute(
        "SELECT DISTINCT query_id FROM nightfuse_fused WHERE question = 'What is 3?'"
    ).fetchall() == [("q3",)]
    database.execute("GRANT SELECT ON nightfuse_fused TO pg_monitor; CREATE VIEW mine AS TABLE nightfuse_fused")

    assert nightfuse(*RUN, "--k", 1).code == 0 and loaded(database) == oracle.rrf(runs, k=1)
    assert nightfuse("block", "d1").code == 0 and loaded(database) == oracle.without(oracle.rrf(runs, k=1), "d1")
    assert nightfuse("rollback", "--night", NIGHT).code == 0 and loaded(database) == project.published()
    tables = sorted(name for (name,) in database.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"))
    assert len(tables) == 3 and dict(database.execute(f"SELECT id, text FROM {tables[2]}")).keys() == {"d2", "d3"}
    assert database.execute("SELECT has_table_privilege('pg_monitor', 'nightfuse_fused', 'SELECT')").fetchone() == (
        True,
    )
    assert "already has" in nightfuse("sync").err and "No night or sink holds" in nightfuse("verify").out

    database.execute(f"DELETE FROM {tables[0]} WHERE rank = 2")
    assert "rows, not" in nightfuse("verify").out
    database.execute(f"UPDATE {tables[0]} SET doc_id = 'd1' WHERE rank = 1")
    assert "holds 'd1', which is blocked" in nightfuse("verify").out
    assert nightfuse("verify", "--repair").code == 0 and loaded(database) == project.published()
    assert nightfuse("rollback", "--night", NIGHT).code == 0 and database.execute("TABLE mine").fetchall() == []


def test_verify_compares_the_texts_the_metadata_and_the_questions(project, nightfuse, database):
    corpus = {"path": "corpus.jsonl", "metadata": ["url", "n"]}
    project.configure(texts=TEXTS | {"corpus": corpus}, sinks=SINKS)
    project.write_texts()
    numbers = [1.25e25, -0.0, 1e-7, 2.0, None]
    documents = [{"_id": f"d{n}", "text": f"é\0{n}", "url": f"\\{n}\0", "n": numbers[n % 5]} for n in range(25)]
    write_files(project.root, {"corpus.jsonl": formats.jsonl(documents)})
    project.fill()
    assert nightfuse(*RUN).code == 0 and nightfuse("verify").code == 0

    changes = [
        ("texts", "INSERT INTO {} VALUES ('erased', 'secret')"),
        ("texts", "UPDATE {} SET text = 'other' WHERE id = 'd1'"),
        ("texts", "UPDATE {} SET metadata = NULL WHERE id = 'd1'"),
        ("questions", "UPDATE {} SET scope = 'acme' WHERE id = 'q1'"),
    ]
    for kind, statement in changes:
        [(table,)] = database.execute("SELECT tablename FROM pg_tables WHERE tablename ~ %s", [f"fused_{kind}_"])
        database.execute(statement.format(table))
        said = nightfuse("verify", "--repair")
        assert said.code == 0 and f"repaired: The sink postgres has other {kind}" in said.out


def test_an_erasure_reaches_every_table_and_says_if_it_cannot(project, nightfuse, database, monkeypatch):
    def read_tables():
        names = [name for (name,) in database.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")]
        return str([database.execute(f"TABLE {name}").fetchall() for name in names])

    erasing.configure(project, sinks=SINKS)
    erasing.deliver(project, NIGHT)
    assert nightfuse(*RUN).code == 0
    assert erasing.DOCUMENT_MARKER in read_tables() and erasing.QUESTION_MARKER in read_tables()
    receipt = nightfuse("erase", "d2", "--yes").out
    assert "the sink postgres" in receipt and "pg_statistic" in receipt and erasing.DOCUMENT_MARKER not in read_tables()
    request = ("erase", "--query", erasing.OWN_ID, erasing.QUESTION, "--yes")
    with monkeypatch.context() as patch:
        patch.setenv("SINK", f"postgresql://u:{PASSWORD}@127.0.0.1:{free_port()}/db")
        failed = nightfuse(*request)
    assert failed.code == 1 and "Only partly erased" in failed.out and "behind the table" in failed.err
    assert nightfuse(*request).code == 0 and erasing.QUESTION_MARKER not in read_tables()
    assert loaded(database) == project.published() and nightfuse("verify").code == 0


def test_the_statistics_hold_no_text_and_lookups_still_use_the_indexes(database):
    ids = [f"secret {number}" for number in range(5000)]
    doc_ids = [f"d{number}" for number in range(5000)]
    rows = {
        "hits": {"query_id": sorted(ids * 10), "doc_id": doc_ids * 10, "rank": list(range(10)) * 5000},
        "texts": {"id": doc_ids, "text": ids, "metadata": [f'"{text}"' for text in ids]},
        "questions": {"id": ids, "question": ids, "scope": ["a", "b"] * 2500, "scoped_question": ids},
    }
    with database.transaction():
        for kind, columns in rows.items():
            sink_tables.load_table(database, Relation("public", kind), kind, [pa.record_batch(columns)])
    database.execute("ANALYZE hits, texts, questions")  # Autovacuum does this too.
    statistics = str(database.execute("SELECT s::text FROM pg_stats s WHERE schemaname = 'public'").fetchall())
    assert "d10" in statistics and "secret" not in statistics
    joined = "hits h LEFT JOIN texts t ON t.id = h.doc_id LEFT JOIN questions q ON q.id = h.query_id"
    for condition in ("query_id =", "question =", "scope = 'b' AND scoped_question ="):
        plan = str(database.execute(f"EXPLAIN SELECT * FROM {joined} WHERE {condition} 'secret 7'").fetchall())
        assert "Seq Scan" not in plan


def test_a_view_from_an_earlier_version_gains_the_fused_score(project, nightfuse, database, monkeypatch):
    project.configure(texts=TEXTS, sinks=SINKS, rerank={"method": "keyword", "top_n": 5})
    project.write_texts()
    fused = oracle.rrf(project.fill())
    old_definition = re.sub(
        r", h\.fused_score.*?(?=\s+FROM)", "", postgres._DEFINE_VIEW.as_string(database), flags=re.S
    )
    with monkeypatch.context() as patch:
        patch.setattr(postgres, "_DEFINE_VIEW", psycopg.sql.SQL(old_definition))
        assert nightfuse(*RUN, "--skip-rerank").code == 0
    assert nightfuse(*RUN).code == 0 and loaded(database) == project.published()
    fused_scores = database.execute("SELECT doc_id, fused_score FROM nightfuse_fused WHERE query_id = 'q0'")
    assert dict(fused_scores) == dict(fused["q0"])


def test_a_sink_that_is_down_undoes_nothing_and_is_reported(project, nightfuse, database, postgres_server, monkeypatch):
    project.configure(sinks=SINKS, alerts={"webhook_variable": "HOOK"})
    fused = oracle.rrf(project.fill())
    for url in (f"postgresql://u:{PASSWORD}@127.0.0.1:{free_port()}/db", f"{PASSWORD} host"):
        with server.endpoint(lambda request: {}) as (address, alerts):
            monkeypatch.setenv("HOOK", address)
            monkeypatch.setenv("SINK", url)
            said = nightfuse(*RUN)
        assert said.code == 1 and "nightfuse sync" in said.err and project.published() == fused
        assert [alert.body["kind"] for alert in alerts] == ["not in a sink"]
        assert "is behind" in nightfuse("status").out and PASSWORD not in said.err + nightfuse("status").out
    monkeypatch.setenv("SINK", postgres_server.url)
    assert nightfuse("sync").code == 0 and loaded(database) == fused and "is behind" not in nightfuse("status").out


def test_a_view_is_not_taken_from_another_store_and_status_sees_outside_changes(project, nightfuse, database):
    project.configure(sinks=SINKS)
    runs = project.fill()
    nightfuse(*RUN)
    project.snapshot().delta.delete("doc_id = 'd1'")
    assert "is behind" in nightfuse("status").out
    project.configure(sinks=SINKS, store="another")
    assert "another store" in nightfuse(*RUN, "--k", 1).err and loaded(database) == oracle.rrf(runs)
    assert nightfuse("sync", "--force").code == 0 and loaded(database) == oracle.rrf(runs, k=1)


def test_long_readers_see_whole_releases_and_hold_up_nobody_else(project, database, postgres_server, monkeypatch):
    project.configure(sinks=SINKS)
    runs = project.fill()
    monkeypatch.setattr(postgres, "_SWAP_ATTEMPTS", 1)

    def publish(k):
        project.run(k=k)
        sinks.sync(project.stored, project.config)

    publish(1)
    with psycopg.connect(postgres_server.url) as slow:
        slow.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        slow.execute("SELECT 1")
        publish(2)
        assert loaded(slow) == oracle.rrf(runs, k=2)
        with pytest.raises(SinkError, match="stays open"):
            publish(3)
        assert loaded(database) == oracle.rrf(runs, k=2)


def test_readers_that_hammer_both_see_no_error_and_no_mixed_answer(project, nightfuse, database, postgres_server):
    project.configure(texts=TEXTS, sinks=SINKS)
    runs, done, known = project.fill(), Event(), {}

    def publish(k):
        project.write_texts(f"k{k}")
        assert nightfuse(*RUN, "--k", k).code == 0
        known[project.release().release_id] = k

    def over_http():
        reply = client.post("/v1/top_k", json={"query_ids": list(runs["a"]), "k": 100, "texts": True})
        told = reply.raise_for_status().json()
        return [
            hit | {"query_id": q, "release_id": told["release_id"]}
            for q, hits in told["results"].items()
            for hit in hits
        ]

    def over_sql():
        return reading.execute("SELECT * FROM nightfuse_fused").fetchall()

    def state_of(rows):
        (release_id,), (word,) = {row["release_id"] for row in rows}, {row["text"].split()[0] for row in rows}
        gone = frozenset({"d1", "d2"} - {row["doc_id"] for row in rows})
        assert oracle.ranking_of(rows) == oracle.without(fused[int(word[1:])], *gone)
        return release_id, int(word[1:]), gone

    def hammer(read, seen):
        while not done.is_set():
            seen.append(state_of(read()))

    fused, seen = {k: oracle.rrf(runs, k=k) for k in (1, 2, 3)}, ([], [])
    publish(1)
    reading = psycopg.connect(postgres_server.url, autocommit=True, row_factory=psycopg.rows.dict_row)
    with reading, serving(project) as client, ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(hammer, *pair) for pair in zip((over_http, over_sql), seen, strict=True)]
        try:
            for step in (2, ("block", "d1"), 3, ("rollback", "--night", NIGHT), ("block", "d2"), ("unblock", "d1")):
                publish(step) if isinstance(step, int) else nightfuse(*step)
                gone = {one.doc_id for one in project.snapshot().block_list.active}
                state = (release_id := project.release().release_id, known[release_id], gone)
                until(lambda state=state: any(r.done() for r in readers) or all(one[-1:] == [state] for one in seen))
        finally:
            done.set()
    for reader, states in zip(readers, seen, strict=True):
        reader.result()
        assert len(set(states)) >= 6 and all(known[release_id] == k for release_id, k, _ in states)


@pytest.mark.parametrize("long_field", ["query", "doc", "question"])
def test_long_ids_are_loaded_and_found_by_index(project, nightfuse, database, long_field):
    incompressible = random.Random(0).randbytes(2000).hex()
    values = {"query": "q", "doc": "d", "question": "Why?"} | {long_field: incompressible}
    query, doc, question = values.values()
    project.configure(texts=TEXTS, sinks=SINKS, audit={"max_missing_text_rise": 1})
    files = {
        "queries.jsonl": formats.jsonl([{"_id": query, "text": question}]),
        "corpus.jsonl": formats.jsonl([{"_id": doc, "text": "Because."}]),
    }
    write_files(project.root, files)
    for model in "ab":
        project.dump(model, oracle.random_run(model) | {query: {doc: 1}})
    assert nightfuse(*RUN).code == 0

    database.execute("SET enable_seqscan = off")
    for column, value in (("query_id", query), ("question", question)):
        lookup = f"SELECT query_id, doc_id, question, text FROM nightfuse_fused WHERE {column} = '{value}'"
        assert database.execute(lookup).fetchall() == [(query, doc, question, "Because.")]
        plan = str(database.execute(f"EXPLAIN {lookup}").fetchall())
        assert "Seq Scan" not in plan and "Index Cond: (query_id = " in plan


def commits(project):
    return sorted((project.store / "fused/_delta_log").glob("*.json"))


def lose_all_but_the_first_commit(project):
    for commit in commits(project)[1:]:
        commit.unlink()


def lose_the_last_commit(project):
    commits(project)[-1].unlink()


def empty_the_last_commit(project):
    commits(project)[-1].write_bytes(b"")


def lose_the_log(project):
    shutil.rmtree(project.store / "fused/_delta_log")


def lose_the_last_commit_and_its_history(project):
    lose_the_last_commit(project)
    shutil.rmtree(max((project.store / "history").iterdir()))


def lose_the_log_and_all_history(project):
    lose_the_log(project)
    shutil.rmtree(project.store / "history")


@pytest.mark.parametrize(
    ("damage", "is_repairable"),
    [
        (lose_all_but_the_first_commit, True),
        (lose_the_last_commit, True),
        (empty_the_last_commit, True),
        (lose_the_log, True),
        (lose_the_last_commit_and_its_history, False),
        (lose_the_log_and_all_history, False),
    ],
)
def test_a_damaged_log_leaves_the_view_as_it_is(project, nightfuse, database, monkeypatch, damage, is_repairable):
    project.configure(sinks=SINKS, alerts={"webhook_variable": "HOOK"})
    for night in (NIGHT, NIGHT + timedelta(days=1)):
        newest = oracle.rrf(project.fill(night))
        project.run(night)
    nightfuse("sync")
    damage(project)
    for said in (nightfuse("sync"), nightfuse("sync", "--force")):
        assert loaded(database) == newest
        assert said.code == 1 and "nightfuse verify --repair" in said.err

    with server.endpoint(lambda request: {}) as (address, alerts), pytest.raises(SinkError):
        monkeypatch.setenv("HOOK", address)
        sync(project.config, send_alert=True)
    assert [alert.body["kind"] for alert in alerts] == ["not in a sink"]

    assert (nightfuse("verify", "--repair").code == 0) == is_repairable
    assert (nightfuse("sync").code == 0) == is_repairable
    assert loaded(database) == newest


def test_withdrawals_take_the_view_back_and_then_empty_it(project, nightfuse, database):
    project.configure(sinks=SINKS)
    tomorrow = NIGHT + timedelta(days=1)
    older = oracle.rrf(project.fill())
    project.fill(tomorrow)
    for night in (NIGHT, tomorrow):
        nightfuse("run", "--night", night)
    nightfuse("rollback", "--night", tomorrow, "--withdraw")
    assert loaded(database) == older
    nightfuse("rollback", "--night", NIGHT, "--withdraw")
    assert loaded(database) == {}
    assert nightfuse("sync").code == 0


def test_a_question_leads_to_one_query_or_if_it_is_ambiguous_to_none(project, nightfuse, database):
    project.configure({"a": {}}, texts=TEXTS, sinks=SINKS)
    project.write_texts(questions={"q1": "Pay?", "q2": "Pay?", "acme": "Leave?", "globex": "Leave?"})
    project.dump("a", {"q1": {"d1": 1}, "q2": {"d1": 1}, "acme": {"d2": 1}, "globex": {"d3": 1}})
    assert nightfuse(*RUN).code == 0
    questions = dict(database.execute("SELECT query_id, question FROM nightfuse_fused").fetchall())
    assert questions == {"q1": "Pay?", "q2": None, "acme": None, "globex": None}

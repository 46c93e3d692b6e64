"""The suite that times a `search` which finds its question in the table, against PostgreSQL with the same rows."""

import json
import random
from dataclasses import replace
from pathlib import Path

import psycopg

import nightfuse
from benchmarks import Table, postgres
from benchmarks.measure import measure
from benchmarks.night import NIGHT, Shape
from benchmarks.project import NIGHTFUSE_COMMAND, BenchProject
from benchmarks.serving import BASELINE_LOOKUP, compare_with_baseline, make_sql_lookup, time_lookups, write_corpus

_QUERIES = 5000
_LOOKUPS = 20_000
_TOP_10_SQL = "SELECT doc_id, rank, score, text FROM {} WHERE question = %s AND rank <= 10 ORDER BY rank"


def time_search(root: Path, shape: Shape) -> Table:
    """Time `search` for a question in the table, with texts, against indexed queries in PostgreSQL."""
    project = BenchProject(root / "texts", replace(shape, queries=_QUERIES, files=100))
    project.reset(engine="local")
    project.measure_run()
    text_count = write_corpus(project, project.root / "corpus.jsonl")
    questions = {f"q{number}": f"How do I return the order number {number} to the shop?" for number in range(_QUERIES)}
    lines = [json.dumps({"_id": query_id, "text": question}) + "\n" for query_id, question in questions.items()]
    (project.root / "queries.jsonl").write_text("".join(lines))
    texts = {"queries": "queries.jsonl", "corpus": "corpus.jsonl"}
    project.reset(engine="local", texts=texts, sinks={"postgres": {"url_variable": "SINK"}})

    with postgres.running() as server, psycopg.connect(server.url, autocommit=True) as database:
        measure("env", f"SINK={server.url}", *NIGHTFUSE_COMMAND, "run", "--night", NIGHT, cwd=project.root)
        # This table needs no join, and has each question's rows side by side, which is the best case for PostgreSQL.
        database.execute(
            "CREATE TABLE plain AS SELECT question, doc_id, rank, score, text FROM nightfuse_fused "
            "ORDER BY question, rank"
        )
        database.execute("CREATE INDEX ON plain (question, rank)")
        database.execute("VACUUM ANALYZE")

        reader = nightfuse.open(project.store_path)
        baseline = {BASELINE_LOOKUP: make_sql_lookup(database, _TOP_10_SQL.format("plain"))}

        def search(question: str) -> list:
            return reader.search(question).hits

        # A reader remembers where it found a text, so the first search for each question is timed on its own.
        first_median_seconds = time_lookups(
            baseline | {"The first `search` for a question": search}, list(questions.values())
        )
        lookups = baseline | {
            "`search`": search,
            "The same from the view `nightfuse_fused`": make_sql_lookup(
                database, _TOP_10_SQL.format("nightfuse_fused")
            ),
        }
        median_seconds = time_lookups(lookups, random.Random(0).choices(list(questions.values()), k=_LOOKUPS))

    yield [f"The top 10 with texts, among {text_count:,} texts", "Measured", "Against", "Ratio"]
    yield from compare_with_baseline(median_seconds)
    yield from compare_with_baseline(first_median_seconds)

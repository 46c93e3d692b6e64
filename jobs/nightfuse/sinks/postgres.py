"""The live release in PostgreSQL: three tables behind a view, whose grants and dependent views outlast them."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nightfuse.config.project import Postgres
from nightfuse.errors import NightfuseError, needs_extra
from nightfuse.sinks import Live

with needs_extra("postgres"):
    import psycopg
    from psycopg import sql

_TABLES = {
    "hits": {
        "query_id": 'text COLLATE "C"',
        "doc_id": 'text COLLATE "C"',
        "rank": "integer",
        "score": "double precision",
        "chunk_id": 'text COLLATE "C"',
        "rerank_score": "double precision",
    },
    "texts": {"id": 'text COLLATE "C"', "text": "text"},
    "questions": {"id": 'text COLLATE "C"', "question": "text"},
}
_INDEXES = """
    CREATE INDEX ON {hits} (query_id, rank);
    ALTER TABLE {texts} ADD PRIMARY KEY (id);
    ALTER TABLE {questions} ADD PRIMARY KEY (id);
    CREATE INDEX ON {questions} USING hash (question);
    ANALYZE {hits}, {texts}, {questions}
"""
_VIEW = """
    CREATE OR REPLACE VIEW {view} AS
    SELECT {night}::date AS night, {release_id}::text AS release_id, {degraded}::boolean AS degraded,
        h.query_id, h.doc_id, h.rank, h.score, h.chunk_id, h.rerank_score, q.question, t.text
    FROM {hits} h
    LEFT JOIN {texts} t ON t.id = coalesce(h.chunk_id, h.doc_id)
    LEFT JOIN {questions} q ON q.id = h.query_id;
    COMMENT ON VIEW {view} IS {state}
"""
_OUR_TABLES = """
    SELECT relname FROM pg_class
    WHERE relkind = 'r' AND relnamespace = current_schema()::regnamespace AND relname ~ %s
"""
_IDS = pa.schema({"doc_id": pa.string(), "chunk_id": pa.string(), "rows": pa.int64()})
_NO_HEADER = pyarrow.csv.WriteOptions(include_header=False)
_SWAP_ATTEMPTS = 30
_CAUSES = "connection refused|timeout expired|authentication failed|does not exist|resolve host|no password supplied"


@contextmanager
def opened(settings: Postgres, name: str) -> Iterator["_Postgres"]:
    """All that is done inside is one transaction."""
    variable = settings.url_variable
    if not (url := os.environ.get(variable, "").strip()):
        raise NightfuseError(f"the environment variable {variable} is empty.")
    try:
        connection = psycopg.connect(url, connect_timeout=10, client_encoding="utf8", application_name="nightfuse")
    except psycopg.Error as error:  # its message may quote the password
        cause = re.search(_CAUSES, str(error).lower())
        raise NightfuseError(f"cannot connect to {variable} ({cause[0] if cause else 'check the address'}).") from None
    try:
        with connection:
            connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
            connection.execute("SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0")
            connection.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [name])
            yield _Postgres(connection, name)
    except psycopg.Error as error:
        raise NightfuseError(f"PostgreSQL says: {error.diag.message_primary or 'the connection was lost'}.") from None


class _Postgres:
    def __init__(self, connection: psycopg.Connection, name: str) -> None:
        self._connection, self._name, self._view = connection, name, sql.Identifier(name)

    def state(self) -> str | None:
        return self._connection.execute("SELECT obj_description(to_regclass(%s), 'pg_class')", [self._name]).fetchall()[
            0
        ][0]

    def probe(self) -> None:
        with self._connection.transaction(force_rollback=True):
            self._connection.execute(sql.SQL("CREATE TABLE {} ()").format(sql.Identifier(f"{self._name}_probe")))

    def ids(self) -> Iterator[pa.RecordBatch]:
        if self.state() is None:
            return
        with self._connection.cursor("ids") as cursor:
            cursor.execute(sql.SQL("SELECT doc_id, chunk_id, count(*) FROM {} GROUP BY 1, 2").format(self._view))
            while rows := cursor.fetchmany(100_000):
                yield pa.record_batch(list(map(list, zip(*rows, strict=True))), schema=_IDS)

    def replace(self, live: Live | None, state: str) -> None:
        run, token = self._connection.execute, uuid4().hex[:8]
        old = [name for (name,) in run(_OUR_TABLES, [f"^{self._name}_({'|'.join(_TABLES)})_[0-9a-f]{{8}}$"])]
        names = {kind: sql.Identifier(f"{self._name}_{kind}_{token}") for kind in _TABLES}
        for kind, columns in _TABLES.items():
            definition = sql.SQL(", ".join(f"{column} {type}" for column, type in columns.items()))
            run(sql.SQL("CREATE TABLE {} ({})").format(names[kind], definition))
            self._copy(names[kind], list(columns), _rows_of(live, kind) if live else [])
        run(sql.SQL(_INDEXES).format(**names))
        release = live.served.manifest if live else None
        about = {name: getattr(release, name, None) for name in ("night", "release_id", "degraded")}
        drops = [sql.SQL("DROP TABLE {}").format(sql.Identifier(name)) for name in old]
        self._swap([sql.SQL(_VIEW).format(view=self._view, state=state, **names, **about), *drops])

    def _copy(self, table: sql.Identifier, columns: list[str], batches: Iterable[pa.RecordBatch]) -> None:
        # Frozen rows are visible also to a reader whose snapshot is older than this transaction.
        with self._connection.cursor().copy(sql.SQL("COPY {} FROM STDIN (FORMAT csv, FREEZE)").format(table)) as copy:
            for batch in batches:
                cells = [
                    _storable(batch[name], name) if name in batch.schema.names else pa.nulls(len(batch))
                    for name in columns
                ]
                output = pa.BufferOutputStream()
                pyarrow.csv.write_csv(pa.record_batch(cells, columns), output, _NO_HEADER)
                copy.write(memoryview(output.getvalue()))

    def _swap(self, statements: list[sql.Composed]) -> None:
        """While it waits for a long reader, all others wait behind it. So it gives way, and tries again."""
        self._connection.execute("SET LOCAL lock_timeout = '250ms'")
        for _ in range(_SWAP_ATTEMPTS):
            try:
                with self._connection.transaction():
                    for statement in statements:
                        self._connection.execute(statement)
                return
            except psycopg.errors.LockNotAvailable:
                time.sleep(1)
        raise NightfuseError(f"a transaction that has read {self._name} stays open, so it cannot be swapped.")


def _storable(column: pa.Array, name: str) -> pa.Array:
    """PostgreSQL's text cannot hold a NUL. In an id, one is left for the server to refuse."""
    return pc.replace_substring(column, "\0", "\ufffd") if name in ("text", "question") else column


def _rows_of(live: Live, kind: str) -> Iterator[pa.RecordBatch]:
    if kind == "hits":
        yield from live.rankings.batches()
    elif kind == "questions" and live.texts.questions:
        yield live.texts.questions.rows.rename_columns({"query_id": "id"})
    elif kind == "texts" and live.served.manifest.texts.corpus:
        for share in live.texts.passages.shares():
            rows = pa.record_batch({"id": pa.array(share, pa.string()), "text": pa.array(share.values(), pa.string())})
            yield rows.filter(~live.rankings.blocked.among(rows["id"]))

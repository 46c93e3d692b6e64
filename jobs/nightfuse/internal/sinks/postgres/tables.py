"""Create, fill, index and verify the tables behind the PostgreSQL view.

Each sync of the PostgreSQL sink loads the fused hits, the documents' texts and the queries' questions into new tables.
"""

import json
from collections.abc import Iterable
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from psycopg import sql
from psycopg.rows import dict_row
from psycopg.types.string import TextLoader

from nightfuse.internal.sinks.postgres.catalog import Relation

_ID = 'text COLLATE "C"'
# The first column of each table is the id that its rows are looked up by.
_COLUMNS = {
    "hits": {
        "query_id": _ID,
        "doc_id": _ID,
        "rank": "integer",
        "score": "double precision",
        "chunk_id": _ID,
        "rerank_score": "double precision",
        "fused_score": "double precision",
    },
    "texts": {"id": _ID, "text": "text", "metadata": "jsonb"},
    # A question with a scope has a column of its own, so that a query which names no scope cannot find it.
    "questions": {"id": _ID, "question": "text", "scope": _ID, "scoped_question": "text"},
}
# These are the columns that queries are looked up by, each with a typical number of distinct values per row.
_DISTINCT_SHARES: dict[str, dict[str, float]] = {
    "hits": {"query_id": 0.1},
    "texts": {},
    "questions": {"id": 1, "question": 1, "scoped_question": 1},
}
# A B-tree entry holds at most 2,704 bytes, including its header and the rank.
_MAX_BTREE_ID_BYTES = 2600
_NO_HEADER = pyarrow.csv.WriteOptions(include_header=False)
_ROWS_PER_FETCH = 10_000


def load_table(connection: psycopg.Connection, table: Relation, kind: str, batches: Iterable[pa.RecordBatch]) -> None:
    """Create a table, fill it, and index it.

    Args:
        connection: The sync's connection.
        table: The table to create.
        kind: "hits", "texts" or "questions".
        batches: The rows to load, of which there may be none.
    """
    columns = _COLUMNS[kind]
    definitions = sql.SQL(", ".join(f"{name} {sql_type}" for name, sql_type in columns.items()))
    connection.execute(sql.SQL("CREATE TABLE {} ({})").format(table.identifier, definitions))
    _keep_texts_out_of_statistics(connection, table, kind)
    _copy_rows(connection, table, list(columns), batches)
    _create_indexes(connection, table, kind)
    connection.execute(sql.SQL("ANALYZE {}").format(table.identifier))


def has_rows(connection: psycopg.Connection, table: Relation, kind: str, batches: Iterable[pa.RecordBatch]) -> bool:
    """Return whether a table holds exactly the rows that `load_table` would make of these batches.

    It compares the sums of the rows' hashes, so that neither side has to be sorted or held in memory.
    """
    expected_sum = 0
    for batch in batches:
        rows = pa.record_batch({name: _prepare_column(batch, name) for name in _COLUMNS[kind]})
        expected_sum += sum(map(_hash_row, rows.to_pylist()))
    with connection.cursor("rows", row_factory=dict_row) as cursor:
        cursor.itersize = _ROWS_PER_FETCH
        cursor.adapters.register_loader("jsonb", TextLoader)  # The batches have the metadata as text too.
        cursor.execute(sql.SQL("SELECT * FROM {}").format(table.identifier))
        return sum(map(_hash_row, cursor)) == expected_sum


def _hash_row(row: dict[str, Any]) -> int:
    """Hash a row without its nulls, because a table that an earlier version loaded has fewer columns."""
    values = {name: value for name, value in row.items() if value is not None}
    if "metadata" in values:
        # jsonb reorders the keys, and writes a float such as 1e25 as an integer.
        values["metadata"] = json.loads(values["metadata"], parse_int=_parse_number, parse_float=_parse_number)
    return hash(json.dumps(values, sort_keys=True))


def _parse_number(text: str) -> float:
    return float(text) + 0  # This turns -0.0 into 0.0, as jsonb does.


def _keep_texts_out_of_statistics(connection: psycopg.Connection, table: Relation, kind: str) -> None:
    """Stop ANALYZE from sampling texts, questions and query ids, which would stay in its files after an erasure.

    Without any statistics, the planner would expect a lookup to match 0.5% of the rows, and scan whole tables for the
    joins. So the columns for lookups are first analysed with one blank row and a given number of distinct values.
    Later runs of ANALYZE skip them, and leave those statistics in place.
    """
    shares = _DISTINCT_SHARES[kind]
    statements = []
    if shares:
        names, blanks = ", ".join(shares), ", ".join("''" for _ in shares)
        statements += [f"ALTER TABLE {{0}} ALTER {name} SET (n_distinct = -{share})" for name, share in shares.items()]
        statements += [f"INSERT INTO {{0}} ({names}) VALUES ({blanks})", f"ANALYZE {{0}} ({names})", "TRUNCATE {0}"]
    for name in _COLUMNS[kind]:
        if name in shares or name in ("text", "metadata"):
            statements.append(f"ALTER TABLE {{0}} ALTER {name} SET STATISTICS 0")
    connection.execute(sql.SQL("; ".join(statements)).format(table.identifier))


def _copy_rows(
    connection: psycopg.Connection, table: Relation, columns: list[str], batches: Iterable[pa.RecordBatch]
) -> None:
    """Stream batches into a table that was just created."""
    # Without FREEZE, a reader whose snapshot is older than this transaction would find the new table empty.
    statement = sql.SQL("COPY {} FROM STDIN (FORMAT csv, FREEZE)").format(table.identifier)
    with connection.cursor().copy(statement) as copy:
        for batch in batches:
            values = [_prepare_column(batch, name) for name in columns]
            csv = pa.BufferOutputStream()
            pyarrow.csv.write_csv(pa.record_batch(values, columns), csv, _NO_HEADER)
            copy.write(memoryview(csv.getvalue()))


def _prepare_column(batch: pa.RecordBatch, name: str) -> pa.Array:
    """Return a column as PostgreSQL can store it, or nulls if the release has no such column."""
    if name not in batch.schema.names:
        return pa.nulls(len(batch))
    # PostgreSQL's text cannot hold a NUL. An id must not be altered, so the server is left to refuse one that has it.
    if name in ("text", "question", "scoped_question"):
        return pc.replace_substring(batch[name], "\0", "\ufffd")
    if name == "metadata":
        # Escaped backslashes are respelled first, so that one before "u0000" is not taken for the start of a NUL.
        return pc.replace_substring(pc.replace_substring(batch[name], r"\\", r"\u005c"), r"\u0000", r"\ufffd")
    return batch[name]


def _create_indexes(connection: psycopg.Connection, table: Relation, kind: str) -> None:
    """Index a table by its id, and the questions also by their wording and their scope.

    B-trees are preferred: they return hits in rank order, and a primary key lets the planner skip a join whose
    columns are not selected. A table with an id that is too long for a B-tree gets a hash index, which has no limit.
    """
    id_column = sql.Identifier(next(iter(_COLUMNS[kind])))
    longest = sql.SQL("SELECT coalesce(max(octet_length({})), 0) FROM {}").format(id_column, table.identifier)
    [(longest_id_bytes,)] = connection.execute(longest)

    if longest_id_bytes > _MAX_BTREE_ID_BYTES:
        connection.execute(sql.SQL("CREATE INDEX ON {} USING hash ({})").format(table.identifier, id_column))
    elif kind == "hits":
        connection.execute(sql.SQL("CREATE INDEX ON {} (query_id, rank)").format(table.identifier))
    else:
        connection.execute(sql.SQL("ALTER TABLE {} ADD PRIMARY KEY (id)").format(table.identifier))
    if kind == "questions":
        connection.execute(sql.SQL("CREATE INDEX ON {} USING hash (question)").format(table.identifier))
        connection.execute(sql.SQL("CREATE INDEX ON {} USING hash (scoped_question)").format(table.identifier))
        connection.execute(sql.SQL("CREATE INDEX ON {} (scope) WHERE scope IS NOT NULL").format(table.identifier))

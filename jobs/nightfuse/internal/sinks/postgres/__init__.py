"""The PostgreSQL sink keeps the live release in three tables, which readers query through one view.

The live release is the published rankings of the newest night, and `sinks.syncing` copies it here. Such a *sync* is one
transaction with two steps:

1. It loads and indexes three new tables (`tables`). This takes most of the time, and holds up no reader.
2. It swaps them in: the view is pointed at the new tables, which take over the access rules of the old ones
   (`access`), and the old tables are dropped. Readers wait during this short step.

The view itself is never dropped, so its owner, its grants and the views built on it stay. Its comment holds the
sink's state, by which a sync also recognises a view that was renamed (`catalog`).
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from nightfuse.errors import NightfuseError, needs_extra
from nightfuse.extensions import FilteredRelease
from nightfuse.internal.config.schema import Postgres
from nightfuse.internal.sinks.protocol import Sink, store_id_in

with needs_extra("postgres"):
    import psycopg
    from psycopg import sql

    from nightfuse.internal.sinks.postgres import access, catalog, connecting, tables
    from nightfuse.internal.sinks.postgres.catalog import KINDS, Relation, Target, new_table_name

# The texts are joined by CASE because, under row-level security, PostgreSQL uses no index for a join by coalesce().
# A new column goes at the end, because that is the only place where an existing view can gain one.
_DEFINE_VIEW = sql.SQL("""
    CREATE OR REPLACE VIEW {view} {options} AS
    SELECT {night}::date AS night, {release_id}::text AS release_id, {degraded}::boolean AS degraded,
        h.query_id, h.doc_id, h.rank, h.score, h.chunk_id, h.rerank_score, q.question, t.text, h.fused_score,
        t.metadata, q.scope, q.scoped_question
    FROM {hits} h
    LEFT JOIN {texts} t ON t.id = CASE WHEN h.chunk_id IS NULL THEN h.doc_id ELSE h.chunk_id END
    LEFT JOIN {questions} q ON q.id = h.query_id
""")
_ID_COUNTS = pa.schema({"doc_id": pa.string(), "chunk_id": pa.string(), "rows": pa.int64()})
_IDS_PER_BATCH = 100_000
# The attempts are a second apart, so a reader's transaction gets over half a minute to end.
_SWAP_ATTEMPTS = 30


@contextmanager
def opened(settings: Postgres, view_name: str) -> Iterator["PostgresSink"]:
    """Open the sink in a transaction, which commits when the block ends without an error.

    Args:
        settings: The sink's part of the config.
        view_name: The name that the view is created with, such as "nightfuse_fused".

    Yields:
        The sink, once every other sync of this view has ended.

    Raises:
        NightfuseError: The database cannot be reached, or it refuses a statement.
    """
    connection = connecting.connect(settings)
    try:
        with connection:
            # Each statement has to see what the sync that we waited for has committed.
            connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
            # A load can take longer than the limits that a server sets for ordinary queries.
            connection.execute("SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0")
            connection.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [view_name])
            yield PostgresSink(connection, view_name)
    except psycopg.errors.DependentObjectsStillExist as error:
        raise NightfuseError(
            f"the old tables cannot be dropped, because {'; '.join(str(error.diag.message_detail).splitlines())}. "
            "Each sync replaces the tables, so build on the view instead."
        ) from None
    except psycopg.Error as error:
        raise NightfuseError(f"PostgreSQL says: {error.diag.message_primary or 'the connection was lost'}.") from None


class PostgresSink(Sink):
    """An open transaction on the database."""

    is_locked = True

    def __init__(self, connection: psycopg.Connection, view_name: str) -> None:
        self._connection = connection
        self._view_name = view_name

    def read_state(self, store_id: str) -> str | None:
        """Return the state in the view's comment, or None if there is no view yet."""
        return self._find_target(store_id).state

    def describe_foreign_copy(self) -> str:
        """Name the view that another store has filled. Its name follows from the table's."""
        return f"{self._view_name} was loaded from another store. Give this table a `name` of its own"

    def describe_stray_copies(self, store_id: str) -> str | None:
        """Return a message about other views that this store has filled, or None if there are none."""
        target = self._find_target(store_id)
        if not target.stray_views:
            return None
        strays = ", ".join(map(str, target.stray_views))
        problem = f"no sync updates {strays}, which this store has filled, so blocked documents stay readable there."
        if target.state:
            return f"{problem} Drop it and its tables. The view in use is {target.view}."
        return (
            f"{problem} Rename or move it to {target.view}, put its schema first in the user's search_path, or drop "
            "it and its tables."
        )

    def probe(self) -> None:
        """Create a table and roll it back, to check that the user may create tables."""
        table = sql.Identifier(f"{self._view_name}_probe")
        with self._connection.transaction(force_rollback=True):
            self._connection.execute(sql.SQL("CREATE TABLE {} ()").format(table))

    def read_ids(self, store_id: str) -> Iterator[pa.RecordBatch]:
        """Yield each pair of `doc_id` and `chunk_id` in the table of hits, with its number of `rows`.

        Raises:
            NightfuseError: Row-level security applies to the sink's user, who could then miss a blocked document.
        """
        hits = self._find_target(store_id).tables.get("hits")
        if hits is None:
            return
        self._require_all_rows_visible(hits)
        query = sql.SQL("SELECT doc_id, chunk_id, count(*) FROM {} GROUP BY 1, 2").format(hits.identifier)
        with self._connection.cursor("ids") as cursor:
            cursor.execute(query)
            while rows := cursor.fetchmany(_IDS_PER_BATCH):
                columns = [list(column) for column in zip(*rows, strict=True)]
                yield pa.record_batch(columns, schema=_ID_COUNTS)

    def find_changed_texts(self, release: FilteredRelease, store_id: str) -> str | None:
        """Return "texts" or "questions" if that table does not hold exactly what a sync would load into it.

        Raises:
            NightfuseError: Row-level security applies to the sink's user.
        """
        target = self._find_target(store_id)
        for kind in ("texts", "questions"):
            table = target.tables.get(kind)
            if table is None:
                raise NightfuseError(self._describe_renamed_table(target, kind))
            self._require_all_rows_visible(table)
            if not tables.has_rows(self._connection, table, kind, _read_rows(release, kind)):
                return kind
        return None

    def replace(self, release: FilteredRelease, state: str) -> None:
        """Load a release into new tables, and swap them in.

        Args:
            release: The release to load.
            state: The state to record in the view's comment.

        Raises:
            NightfuseError: The view or one of its tables is not where a sync can find it, or a reader's
                transaction stays open for too long.
        """
        store_id = store_id_in(state)
        target = self._find_target(store_id)
        # In both of these cases, new tables would serve the rows without the access rules of the old ones.
        if target.stray_views and not target.state:
            raise NightfuseError(self.describe_stray_copies(store_id))
        for kind in KINDS:
            if target.state and kind not in target.tables:
                raise NightfuseError(self._describe_renamed_table(target, kind))

        new_tables = {}
        for kind in KINDS:
            old_table = target.tables.get(kind)
            schema = old_table.schema if old_table else target.view.schema
            new_tables[kind] = Relation(schema, new_table_name(self._view_name, kind))
            tables.load_table(self._connection, new_tables[kind], kind, _read_rows(release, kind))
        self._swap_when_free(target, new_tables, release, state)

    def _find_target(self, store_id: str) -> Target:
        return catalog.find_target(self._connection, self._view_name, store_id)

    def _describe_renamed_table(self, target: Target, kind: str) -> str:
        return f"the table of {kind} behind {target.view} was renamed. Rename it to {self._view_name}_{kind}_00000000."

    def _require_all_rows_visible(self, table: Relation) -> None:
        if access.is_row_security_active(self._connection, table):
            raise NightfuseError(f"row-level security may hide rows of {table}. Give the sink's user BYPASSRLS.")

    def _swap_when_free(
        self, target: Target, new_tables: dict[str, Relation], release: FilteredRelease, state: str
    ) -> None:
        """Try the swap until no reader's transaction is in its way.

        While the swap waits for a lock, every new reader queues behind it. So it waits only briefly, rolls back to a
        savepoint to let the readers through, and tries again.
        """
        self._connection.execute("SET LOCAL lock_timeout = '250ms'")
        for _ in range(_SWAP_ATTEMPTS):
            try:
                with self._connection.transaction():
                    self._define_view(target.view, new_tables, release, state)
                    self._replace_tables(target.tables, new_tables)
                return
            except psycopg.errors.LockNotAvailable:
                time.sleep(1)
        raise NightfuseError(f"a transaction that has read {target.view} stays open, so it cannot be swapped.")

    def _define_view(
        self, view: Relation, new_tables: dict[str, Relation], release: FilteredRelease, state: str
    ) -> None:
        """Create the view on these tables, or point the existing view at them."""
        # This takes the view's lock, so that nobody changes its options after we read them. A view with joins cannot
        # have a check_option, so the statement changes nothing. We avoid LOCK TABLE because it would lock the tables
        # too, which the view's owner may have no right to do.
        self._connection.execute(sql.SQL("ALTER VIEW IF EXISTS {} RESET (check_option)").format(view.identifier))
        definition = _DEFINE_VIEW.format(
            view=view.identifier,
            options=access.read_view_options(self._connection, view),
            night=release.night,
            release_id=release.release_id,
            degraded=release.degraded,
            **{kind: table.identifier for kind, table in new_tables.items()},
        )
        self._connection.execute(definition)
        self._connection.execute(sql.SQL("COMMENT ON VIEW {} IS {}").format(view.identifier, state))

    def _replace_tables(self, old_tables: dict[str, Relation], new_tables: dict[str, Relation]) -> None:
        """Drop the old tables, and give their access rules to the new ones.

        The rules are read as SQL statements, and a policy's SQL can name any of the three tables. So each old table
        is first renamed, which also locks it, and its successor takes that name before the statements run.
        """
        if not old_tables:
            return
        renamed = {}
        for kind, table in old_tables.items():
            renamed[kind] = self._rename_table(table, new_table_name(self._view_name, kind))
        rules = [access.read_table_rules(self._connection, table) for table in renamed.values()]

        # One statement drops them all, since a policy on one table may depend on another.
        identifiers = sql.SQL(", ").join(table.identifier for table in renamed.values())
        self._connection.execute(sql.SQL("DROP TABLE {}").format(identifiers))
        for kind, table in renamed.items():
            self._rename_table(new_tables[kind], table.name)
            access.revoke_all(self._connection, table)
        for statements in rules:
            self._connection.execute(statements)

    def _rename_table(self, table: Relation, name: str) -> Relation:
        self._connection.execute(sql.SQL("ALTER TABLE {} RENAME TO {}").format(table.identifier, sql.Identifier(name)))
        return Relation(table.schema, name)


def _read_rows(release: FilteredRelease, kind: str) -> Iterator[pa.RecordBatch]:
    """Yield the rows that belong in the table of "hits", "texts" or "questions"."""
    if kind == "hits":
        yield from release.read_hits()
    elif kind == "texts":
        yield from release.read_texts()
    else:
        yield from release.read_questions()
        for rows in release.read_scoped_questions():
            yield rows.rename_columns(["id", "scope", "scoped_question"])

"""Find a store's view and tables in PostgreSQL, even if an administrator has renamed the view or moved them.

A *sync* copies the newest rankings of a nightfuse store into three tables behind one view. A view is recognised by its
comment, which begins with the id of the store that filled it. A table is recognised by its name, such as
`nightfuse_fused_hits_0a1b2c3d`.
"""

import re
from dataclasses import dataclass
from uuid import uuid4

import psycopg
from psycopg import sql

from nightfuse.errors import NightfuseError
from nightfuse.internal.sinks.protocol import store_id_in

KINDS = ("hits", "texts", "questions")
_TABLE_NAME = re.compile(r"(?P<view_name>nightfuse\w*_fused)_(?P<kind>hits|texts|questions)_[0-9a-f]{8}")

_COMMENTED_VIEWS = """
    SELECT nspname, relname, description
    FROM pg_description
    JOIN pg_class ON pg_class.oid = objoid
    JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE classoid = 'pg_class'::regclass AND objsubid = 0 AND relkind = 'v'
    ORDER BY pg_class.oid
"""
_TABLES_IN_SCHEMA = "SELECT schemaname, tablename FROM pg_tables WHERE schemaname = %s AND starts_with(tablename, %s)"
_TABLES_OF_VIEW = """
    SELECT DISTINCT table_schema.nspname, used_table.relname
    FROM pg_class view
    JOIN pg_namespace view_schema ON view_schema.oid = view.relnamespace
    JOIN pg_rewrite definition ON definition.ev_class = view.oid
    JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = definition.oid AND refclassid = 'pg_class'::regclass
    JOIN pg_class used_table ON used_table.oid = refobjid AND used_table.relkind = 'r'
    JOIN pg_namespace table_schema ON table_schema.oid = used_table.relnamespace
    WHERE view_schema.nspname = %s AND view.relname = %s
"""


@dataclass(frozen=True)
class Relation:
    """The schema and name of a table or view."""

    schema: str
    name: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"

    @property
    def identifier(self) -> sql.Identifier:
        """The qualified name, quoted for use in a statement."""
        return sql.Identifier(self.schema, self.name)


@dataclass(frozen=True)
class Target:
    """What a sync replaces.

    Attributes:
        view: The view to update or create.
        state: The view's comment, or None if it has none or does not exist yet.
        tables: The existing tables, by kind.
        stray_views: Other views that carry the store's id. A sync leaves them alone, because they could also belong
            to a copy of the store.
    """

    view: Relation
    state: str | None
    tables: dict[str, Relation]
    stray_views: list[Relation]


def new_table_name(view_name: str, kind: str) -> str:
    """Return an unused name for a table of this kind."""
    return f"{view_name}_{kind}_{uuid4().hex[:8]}"


def find_target(connection: psycopg.Connection, view_name: str, store_id: str) -> Target:
    """Find the view and the tables that a sync from a store replaces.

    A sync creates them in the user's first schema, under names that begin with `view_name`. The view is found through
    its tables if the view has moved since, and the tables are found through the view if the tables have moved.

    Args:
        connection: The sync's connection.
        view_name: The name that the view is created with.
        store_id: The id of the store.

    Returns:
        The target, which has no state and no tables before the first sync.

    Raises:
        NightfuseError: The user has no schema to create tables in.
    """
    [(schema,)] = connection.execute("SELECT current_schema()")
    if schema is None:
        raise NightfuseError("the user's search_path names no schema that exists and that the user may use.")
    tables_in_place = _find_tables_by_name(connection, schema, view_name)
    comments = {Relation(*name): comment for *name, comment in connection.execute(_COMMENTED_VIEWS)}
    store_views = [view for view, comment in comments.items() if store_id_in(comment) == store_id]

    view = Relation(schema, view_name)
    for candidate in store_views:
        if set(_find_tables_of_view(connection, candidate).values()) & set(tables_in_place.values()):
            view = candidate
            break
    return Target(
        view=view,
        state=comments.get(view),
        tables=tables_in_place | _find_tables_of_view(connection, view),
        stray_views=[other for other in store_views if other != view],
    )


def _find_tables_by_name(connection: psycopg.Connection, schema: str, view_name: str) -> dict[str, Relation]:
    """Return the tables in a schema that are named after this view, by kind."""
    tables = {}
    for row in connection.execute(_TABLES_IN_SCHEMA, [schema, view_name]):
        table = Relation(*row)
        match = _TABLE_NAME.fullmatch(table.name)
        if match and match["view_name"] == view_name:
            tables[match["kind"]] = table
    return tables


def _find_tables_of_view(connection: psycopg.Connection, view: Relation) -> dict[str, Relation]:
    """Return the tables that a view reads and that a sync has created, by kind."""
    tables = {}
    for row in connection.execute(_TABLES_OF_VIEW, [view.schema, view.name]):
        table = Relation(*row)
        match = _TABLE_NAME.fullmatch(table.name)
        if match:
            tables[match["kind"]] = table
    return tables

"""Read the access rules that an administrator has set in PostgreSQL, so that a sync can set them again.

A *sync* replaces the tables behind the view of rankings with new ones. A new table starts with no policies and with the
database's default privileges, and CREATE OR REPLACE VIEW resets a view's options. Each query below has the server write
the SQL that restores one kind of rule, with the server's own quoting. A role that is printed as `regrole` is quoted
too, and the role 0 means PUBLIC.
"""

import psycopg
from psycopg import sql

from nightfuse.internal.sinks.postgres.catalog import Relation

_VIEW_OPTIONS = """
    SELECT quote_ident(option_name) || ' = ' || quote_literal(option_value)
    FROM pg_class, pg_options_to_table(reloptions)
    WHERE oid = to_regclass(%(relation)s)
"""
_OWNER = """
    SELECT concat('ALTER TABLE ', oid::regclass, ' OWNER TO ', relowner::regrole)
    FROM pg_class
    WHERE oid = %(relation)s::regclass
"""
_ROW_SECURITY = """
    SELECT concat(
        'ALTER TABLE ', oid::regclass,
        CASE WHEN relrowsecurity THEN ' ENABLE' ELSE ' DISABLE' END, ' ROW LEVEL SECURITY,',
        CASE WHEN relforcerowsecurity THEN ' FORCE' ELSE ' NO FORCE' END, ' ROW LEVEL SECURITY'
    )
    FROM pg_class
    WHERE oid = %(relation)s::regclass
"""
# A table whose relacl is null has the built-in privileges: all for its owner, and none for anybody else.
_GRANTS = """
    WITH access_lists AS (
        SELECT NULL AS column_list, coalesce(relacl, acldefault('r', relowner)) AS access_list
        FROM pg_class
        WHERE oid = %(relation)s::regclass
        UNION ALL
        SELECT ' (' || quote_ident(attname) || ')', attacl
        FROM pg_attribute
        WHERE attrelid = %(relation)s::regclass AND NOT attisdropped
    )
    SELECT concat(
        'GRANT ', privilege_type, column_list, ' ON ', %(relation)s::regclass,
        ' TO ', CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
        CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END
    )
    FROM access_lists, aclexplode(access_list)
"""
# concat() skips a null, and so leaves out a clause that the policy does not have.
_POLICIES = """
    SELECT concat(
        'CREATE POLICY ', quote_ident(policyname), ' ON ', %(relation)s::regclass, ' AS ', permissive, ' FOR ', cmd,
        ' TO ', (SELECT string_agg(quote_ident(role), ', ') FROM unnest(roles) role),
        ' USING (' || qual || ')',
        ' WITH CHECK (' || with_check || ')'
    )
    FROM pg_policies
    WHERE schemaname = %(schema)s AND tablename = %(name)s
"""
_REVOKES = """
    SELECT DISTINCT concat(
        'REVOKE ALL ON ', oid::regclass, ' FROM ', CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
    )
    FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
    WHERE oid = %(relation)s::regclass
"""


def read_view_options(connection: psycopg.Connection, view: Relation) -> sql.Composable:
    """Return the clause that restores a view's options, such as `WITH (security_invoker = 'true')`.

    The clause is empty if the view has no options or does not exist.
    """
    options = _read_sql(connection, _VIEW_OPTIONS, view)
    if not options:
        return sql.SQL("")
    return sql.SQL("WITH ({})").format(sql.SQL(", ").join(options))


def read_table_rules(connection: psycopg.Connection, table: Relation) -> sql.Composed:
    """Read a table's owner, grants, column grants, row-level security and policies.

    Args:
        connection: The sync's connection.
        table: The table to read.

    Returns:
        The statements that give the same rules to a new table of the same name, after `revoke_all` has run on it.
    """
    statements = []
    for query in (_OWNER, _GRANTS, _ROW_SECURITY, _POLICIES):
        statements += _read_sql(connection, query, table)
    return sql.SQL("; ").join(statements)


def revoke_all(connection: psycopg.Connection, table: Relation) -> None:
    """Revoke every privilege on a table, including its owner's and those that default privileges have granted."""
    for statement in _read_sql(connection, _REVOKES, table):
        connection.execute(statement)


def is_row_security_active(connection: psycopg.Connection, table: Relation) -> bool:
    """Return whether a table's policies apply to the connection's own user."""
    [(is_active,)] = connection.execute(
        "SELECT row_security_active(%s::text)", [table.identifier.as_string(connection)]
    )
    return is_active


def _read_sql(connection: psycopg.Connection, query: str, relation: Relation) -> list[sql.SQL]:
    """Run one of the queries above for a table or view, and return the SQL that the server has written."""
    names = {"relation": relation.identifier.as_string(connection), "schema": relation.schema, "name": relation.name}
    return [sql.SQL(text) for (text,) in connection.execute(query, names)]

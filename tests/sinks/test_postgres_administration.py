"""What administrators do to the view and its tables, and what a sync makes of it."""

from datetime import timedelta

import psycopg
import pytest

from tests.support.project import NIGHT, TEXTS

SINKS = {"postgres": {"url_variable": "SINK"}}
RUN = ("run", "--night", NIGHT)


@pytest.fixture
def database(database):
    """The database also has the roles `reader`, `stranger`, `keeper` and `loader`."""
    roles = "reader, stranger, keeper, loader"
    database.execute("CREATE ROLE reader; CREATE ROLE stranger; CREATE ROLE keeper")
    database.execute("CREATE ROLE loader LOGIN PASSWORD 'dummy'; GRANT USAGE ON SCHEMA public TO PUBLIC")
    yield database
    database.execute(f"RESET ROLE; DROP SCHEMA IF EXISTS other CASCADE; DROP OWNED BY {roles} CASCADE")
    database.execute(f"DROP ROLE {roles}")


@pytest.fixture(autouse=True)
def dumps(project):
    project.configure(texts=TEXTS, sinks=SINKS)
    project.write_texts()
    project.fill()


def tables(database):
    """Return the qualified names of the tables of hits, questions and texts, in that order."""
    query = "SELECT schemaname || '.' || tablename FROM pg_tables WHERE tablename ~ '_fused_' ORDER BY tablename"
    return [name for (name,) in database.execute(query)]


def views(database):
    query = "SELECT schemaname || '.' || viewname FROM pg_views WHERE schemaname IN ('public', 'other')"
    return {name for (name,) in database.execute(query)}


def documents(database, view="nightfuse_fused"):
    return {doc_id for (doc_id,) in database.execute(f"SELECT doc_id FROM {view}")}


def access(database, table):
    """Return everything that decides who may read or change a table."""
    queries = [
        """SELECT relowner, relnamespace, relrowsecurity, relforcerowsecurity FROM pg_class
           WHERE oid = %s::regclass""",
        "SELECT unnest(coalesce(relacl, acldefault('r', relowner)))::text FROM pg_class WHERE oid = %s::regclass",
        "SELECT attname, unnest(attacl)::text FROM pg_attribute WHERE attrelid = %s::regclass",
        """SELECT polname, polcmd, polpermissive, ARRAY(SELECT unnest(polroles) ORDER BY 1)::text,
           pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid)
           FROM pg_policy WHERE polrelid = %s::regclass""",
    ]
    return [set(database.execute(query, [table])) for query in queries]


def test_a_sync_keeps_the_options_of_the_view(nightfuse, database):
    nightfuse(*RUN)
    database.execute("ALTER VIEW nightfuse_fused SET (security_invoker = true, security_barrier = true)")
    assert nightfuse("block", "d1").code == 0
    [(options,)] = database.execute("SELECT reloptions FROM pg_class WHERE relname = 'nightfuse_fused'")
    assert sorted(options) == ["security_barrier=true", "security_invoker=true"]


@pytest.mark.parametrize("user", ["postgres:dummy-password", "loader:dummy"])
def test_a_sync_keeps_who_may_use_the_tables(nightfuse, database, postgres_server, monkeypatch, user):
    monkeypatch.setenv("SINK", f"postgresql://{user}@127.0.0.1:{postgres_server.port}/postgres")
    database.execute("GRANT CREATE ON SCHEMA public TO loader, keeper; GRANT keeper TO loader")
    database.execute(
        "ALTER DEFAULT PRIVILEGES FOR ROLE postgres, loader IN SCHEMA public GRANT ALL ON TABLES TO stranger"
    )
    nightfuse(*RUN)
    hits, questions, texts = tables(database)
    database.execute(f"""
        REVOKE ALL ON {hits}, {texts} FROM stranger;
        GRANT SELECT ON {hits} TO reader WITH GRANT OPTION;
        GRANT SELECT (id), UPDATE (text) ON {texts} TO reader;
        GRANT SELECT ON {questions} TO PUBLIC;
        ALTER TABLE {texts} OWNER TO keeper;
        REVOKE DELETE, TRUNCATE ON {texts} FROM keeper;
        ALTER TABLE {hits} ENABLE ROW LEVEL SECURITY;
        ALTER TABLE {texts} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE POLICY "Some {{rows}}" ON {hits} FOR SELECT TO reader, keeper USING (doc_id LIKE 'd1%');
        CREATE POLICY narrow ON {texts} AS RESTRICTIVE FOR UPDATE USING (id <> 'd2') WITH CHECK (text <> '')
    """)
    before = [access(database, table) for table in tables(database)]
    assert nightfuse("block", "d1").code == 0
    assert "d1" not in documents(database)
    assert [access(database, table) for table in tables(database)] == before


def test_readers_of_a_security_invoker_view_see_only_their_rows_after_a_sync(nightfuse, database):
    nightfuse(*RUN)
    hits, questions, texts = tables(database)
    database.execute(f"""
        CREATE TABLE allowed AS SELECT unnest(ARRAY['d1', 'd2', 'd3']) AS doc_id;
        ALTER VIEW nightfuse_fused SET (security_invoker = true);
        GRANT SELECT ON nightfuse_fused, allowed, {hits}, {questions}, {texts} TO reader;
        ALTER TABLE {hits} ENABLE ROW LEVEL SECURITY;
        ALTER TABLE {texts} ENABLE ROW LEVEL SECURITY;
        CREATE POLICY by_list ON {hits} USING (EXISTS (SELECT FROM allowed WHERE allowed.doc_id = {hits}.doc_id));
        CREATE POLICY by_hits ON {texts} USING (id IN (SELECT doc_id FROM {hits}))
    """)
    assert nightfuse("block", "d1").code == 0
    assert nightfuse(*RUN, "--k", 1).code == 0
    database.execute("SET ROLE reader")
    found = dict(database.execute("SELECT doc_id, text FROM nightfuse_fused"))
    assert found == {"d2": "text of d2", "d3": "text of d3"}


def test_texts_are_found_by_index_under_row_level_security(project, nightfuse, database):
    project.configure(texts=TEXTS, sinks=SINKS, audit={"max_missing_text_rise": 1})
    project.write_texts(docs=range(5000))
    project.fill(queries=200, pool=5000)
    nightfuse(*RUN)
    texts = tables(database)[2]
    database.execute(f"""
        ALTER VIEW nightfuse_fused SET (security_invoker = true);
        GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader;
        ALTER TABLE {texts} ENABLE ROW LEVEL SECURITY;
        CREATE POLICY not_secret ON {texts} USING (text <> 'secret');
        SET ROLE reader
    """)
    plan = database.execute("EXPLAIN SELECT text FROM nightfuse_fused WHERE query_id = 'q1' AND rank = 1").fetchall()
    assert "Index Cond: (id = " in str(plan)


def test_verify_says_when_a_policy_hides_rows_from_it(nightfuse, database, postgres_server, monkeypatch):
    monkeypatch.setenv("SINK", f"postgresql://loader:dummy@127.0.0.1:{postgres_server.port}/postgres")
    database.execute("GRANT CREATE ON SCHEMA public TO loader")
    nightfuse(*RUN)
    database.execute(f"ALTER TABLE {tables(database)[0]} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    assert "BYPASSRLS" in nightfuse("verify").out
    database.execute("ALTER ROLE loader BYPASSRLS")
    assert nightfuse("verify").code == 0


@pytest.mark.parametrize(
    ("change", "view"),
    [
        ('ALTER VIEW nightfuse_fused RENAME TO "Top hits"', 'public."Top hits"'),
        ("ALTER VIEW nightfuse_fused SET SCHEMA other", "other.nightfuse_fused"),
        (
            "ALTER VIEW nightfuse_fused RENAME TO raw; CREATE VIEW nightfuse_fused AS SELECT doc_id FROM raw",
            "nightfuse_fused",
        ),
        ("ALTER TABLE {0} SET SCHEMA other; ALTER TABLE {2} SET SCHEMA other", "nightfuse_fused"),
    ],
)
def test_a_block_reaches_a_view_that_was_renamed_or_moved(nightfuse, database, change, view):
    nightfuse(*RUN)
    database.execute("CREATE SCHEMA other; " + change.format(*tables(database)))
    views_before, schemas_before = views(database), [table.split(".")[0] for table in tables(database)]
    documents_before = documents(database, view)
    assert nightfuse("block", "d1").code == 0
    assert documents(database, view) == documents_before - {"d1"} != documents_before
    assert views(database) == views_before
    assert [table.split(".")[0] for table in tables(database)] == schemas_before
    assert nightfuse("verify").code == 0


def test_a_block_fails_while_the_view_and_its_tables_are_in_another_schema(
    nightfuse, database, postgres_server, monkeypatch
):
    nightfuse(*RUN)
    database.execute("CREATE SCHEMA other")
    for relation in ["nightfuse_fused", *tables(database)]:
        database.execute(f"ALTER TABLE {relation} SET SCHEMA other")
    said = nightfuse("block", "d1")
    assert said.code == 1 and "other.nightfuse_fused" in said.err and "search_path" in said.err
    assert views(database) == {"other.nightfuse_fused"}

    monkeypatch.setenv("SINK", psycopg.conninfo.make_conninfo(postgres_server.url, options="-c search_path=other"))
    assert nightfuse("block", "d1").code == 0
    assert "d1" not in documents(database, "other.nightfuse_fused")


def test_a_block_fails_while_the_view_has_the_former_name_of_the_table(project, nightfuse, database):
    nightfuse(*RUN)
    project.configure(name="shop", texts=TEXTS, sinks=SINKS)
    nightfuse("adopt")
    said = nightfuse("block", "d1")
    assert said.code == 1 and "public.nightfuse_fused" in said.err

    database.execute("ALTER VIEW nightfuse_fused RENAME TO nightfuse_shop_fused")
    assert nightfuse("block", "d1").code == 0
    assert "d1" not in documents(database, "nightfuse_shop_fused")
    assert [table.startswith("public.nightfuse_shop_fused_") for table in tables(database)] == [True] * 3


def test_a_second_view_of_the_store_fails_a_block_but_keeps_no_night_out(project, nightfuse, database):
    nightfuse(*RUN)
    [(state,)] = database.execute("SELECT obj_description('nightfuse_fused'::regclass)")
    database.execute(f"CREATE VIEW former AS SELECT 'd1' AS doc_id; COMMENT ON VIEW former IS '{state}'")
    tomorrow = NIGHT + timedelta(days=1)
    project.fill(tomorrow)
    nightfuse("run", "--night", tomorrow)
    assert database.execute("SELECT DISTINCT night FROM nightfuse_fused").fetchall() == [(tomorrow,)]
    for said in (nightfuse("block", "d1"), nightfuse("verify")):
        assert said.code == 1 and "public.former" in said.out + said.err

    database.execute("DROP VIEW former")
    assert nightfuse("block", "d1").code == 0


def test_a_renamed_table_is_not_replaced_by_one_without_its_security(nightfuse, database):
    nightfuse(*RUN)
    hits = tables(database)[0]
    database.execute(f"ALTER TABLE {hits} RENAME TO mine")
    said = nightfuse("block", "d1")
    assert said.code == 1 and "nightfuse_fused_hits_00000000" in said.err

    database.execute("ALTER TABLE mine RENAME TO nightfuse_fused_hits_00000000")
    assert nightfuse("block", "d1").code == 0
    assert "d1" not in documents(database)

import pytest

from nightfuse.errors import HeldError
from nightfuse_airflow.installer import find_installed_tables
from tests.support import oracle
from tests.support.project import NIGHT, Project, write_files


@pytest.fixture
def other(project):
    (project.root / "other").mkdir()
    return Project(project.root / "other", project.engines, "local")


@pytest.mark.parametrize(("first", "second"), [("shop", "docs"), ("shop", None), (None, "docs")])
def test_a_store_refuses_another_tables_config(project, other, nightfuse, first, second):
    project.configure(name=first)
    fused = oracle.rrf(project.fill())
    project.run()
    if first is None:  # as format 1 has it
        for path in project.store.glob("table.json*"):
            path.unlink()
    other.configure(name=second, store=str(project.store))
    other.fill()
    for command in (["run", "--night", NIGHT, "--k", 1], ["rollback", "--night", NIGHT], ["block", "d1"], ["vacuum"]):
        said = nightfuse(*command, "-c", other.file)
        assert said.code == 1 and "nightfuse adopt" in said.err
    assert project.published() == fused
    assert nightfuse("adopt", "-c", other.file).code == 0 and other.run().state == "up to date"


def test_a_copied_config_of_the_same_name_does_not_replace_a_night_with_other_queries(project, other):
    project.fill()
    project.run()
    other.configure(store=str(project.store))
    for model in "ab":
        other.dump(model, {f"other {query}": hits for query, hits in oracle.random_run(model).items()})
    with pytest.raises(HeldError, match="a `store` of its own"):
        other.run()


def test_tables_are_installed_side_by_side_and_removed_again(project, other, nightfuse):
    home = project.root / "airflow"
    home.mkdir()

    def airflow(command, of, *arguments):
        return nightfuse("airflow", command, "--home", home, "-c", of.file, *arguments)

    assert airflow("install", project).code == airflow("install", project).code == 0
    assert "--replace" in airflow("install", other).err and find_installed_tables(home / "dags") == {
        None: str(project.file)
    }
    assert "Another config" in airflow("uninstall", other).err
    other.configure(name="docs")
    airflow("install", other)
    other.configure(name="shop")
    airflow("install", other)
    assert find_installed_tables(home / "dags") == {None: str(project.file), "shop": str(other.file)}
    assert not list(home.rglob("*docs*"))

    other.file.write_text("broken: [")
    assert airflow("uninstall", other).code == 0 and list(find_installed_tables(home / "dags")) == [None]
    other.configure()
    assert airflow("install", other, "--replace").code == airflow("uninstall", project, "--name", "").code == 0
    assert [path for path in home.rglob("*") if path.is_file()] == []


def test_installing_again_removes_the_copies_that_the_last_release_made(project, nightfuse):
    home, heading = project.root / "airflow", "# Written by `nightfuse airflow install`, which overwrites any change.\n"
    old_files = {"plugins/nightfuse_plugin.py": heading, "plugins/nightfuse_pages.config": f"{project.file}\n"}
    for kind in ("nightly", "rollback", "block"):
        old_files |= {f"dags/nightfuse_{kind}.py": heading, f"dags/nightfuse_{kind}.config": f"{project.file}\n"}
    write_files(home, old_files | {"plugins/theirs.py": ""})
    assert find_installed_tables(home / "dags") == {None: str(project.file)}

    assert nightfuse("airflow", "install", "--home", home).code == 0
    assert {path.name for path in home.rglob("*.*")} == {"nightfuse_nightly.py", "theirs.py"}


def test_each_table_has_its_own_view_in_one_database(project, other, nightfuse, database):
    for each, name in ((project, "shop"), (other, None)):
        each.configure(name=name, sinks={"postgres": {"url_variable": "SINK"}}, fusion={"top_k": 2 if name else 3})
        each.fill()
        assert nightfuse("run", "--night", NIGHT, "-c", each.file).code == 0
    counts = database.execute("SELECT (SELECT count(*) FROM nightfuse_shop_fused), count(*) FROM nightfuse_fused")
    assert counts.fetchone() == (40, 60)


def test_a_local_airflow_refuses_two_tables_with_the_same_name(project, other, nightfuse):
    said = nightfuse("airflow", "up", "-c", project.file, "-c", other.file)
    assert said.code == 1 and "a `name` of its own" in said.err
    assert not (project.root / ".nightfuse/airflow").exists()

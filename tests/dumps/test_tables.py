import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from nightfuse import NightfuseError
from tests.support import formats, oracle
from tests.support.project import NIGHT
from tests.support.reading import read

OLD, NEW = oracle.random_run(1), oracle.random_run(2)


def write(table, run, night=str(NIGHT), **options):
    rows = pa.Table.from_pylist([row | {"night": night} for row in formats.flat(run)])
    write_deltalake(table, rows, partition_by=["night"], **options)


def test_a_delta_table_is_read_through_its_log(tmp_path):
    write(tmp_path, OLD)
    write(tmp_path, NEW, mode="overwrite")
    write(tmp_path, OLD, "2020-01-01", mode="append")
    DeltaTable(tmp_path).delete("query_id = 'q0'")
    left = {query: hits for query, hits in NEW.items() if query != "q0"}
    assert read(tmp_path / f"night={NIGHT}")[0] == read(tmp_path, where={"night": str(NIGHT)})[0] == left
    with pytest.raises(NightfuseError, match=r"where: \{night"):
        read(tmp_path)
    with pytest.raises(NightfuseError, match="not a glob"):
        read(tmp_path / f"night={NIGHT}" / "*.parquet")


def test_a_night_is_selected_from_a_table_and_follows_its_changes(on_each_engine):
    project = on_each_engine
    project.configure({"a": {"path": "hits", "where": {"night": "{night}"}}})
    write(project.root / "hits", OLD)
    project.run()
    write(project.root / "hits", NEW, "2020-01-01", mode="append")
    first = project.release().release_id
    project.run()
    assert (project.release().release_id, project.published()) == (first, oracle.rrf({"a": OLD}))
    write(project.root / "hits", NEW, mode="overwrite")
    project.run()
    assert project.published() == oracle.rrf({"a": NEW})

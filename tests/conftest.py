import sys
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pytest
from hypothesis import HealthCheck, settings

from benchmarks import postgres
from nightfuse import cli
from nightfuse.internal.config.schema import Spark
from nightfuse.internal.engine.provider import EngineProvider
from tests.support import session
from tests.support.project import Project

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    is_xdist_worker = hasattr(config, "workerinput")
    if not is_xdist_worker:
        session.prepare_subprocesses()
    # xdist would hand out the files with the most tests first, which leaves the few long tests for the end.
    config.option.loadscopereorder = False


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    session.put_slow_folders_first(items)


def pytest_collection_finish():
    session.exempt_imports_from_garbage_collection()


@pytest.fixture(scope="session")
def data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test collections are not in ../shared/data, and are not part of this repository")
    return folder


@pytest.fixture(scope="session")
def engines(tmp_path_factory):
    with EngineProvider(Spark(master="local[2]"), tmp_path_factory.mktemp("spark") / "spark.log") as started:
        yield started


@pytest.fixture
def project(tmp_path, engines):
    return Project(tmp_path, engines, "local")


@pytest.fixture(params=["local", "spark"])
def on_each_engine(request, tmp_path, engines):
    return Project(tmp_path, engines, request.param)


@pytest.fixture(scope="session")
def postgres_server():
    if postgres.programs() is None:
        pytest.skip("there is no PostgreSQL server to start; on Debian, `apt-get install postgresql` brings one")
    with postgres.running() as server:
        yield server


@pytest.fixture
def database(postgres_server, monkeypatch):
    """A connection to an empty database, whose address is in the variable SINK."""
    monkeypatch.setenv("SINK", postgres_server.url)
    with psycopg.connect(postgres_server.url, autocommit=True) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        yield connection


@dataclass
class Said:
    """The exit code, standard output and standard error of one command."""

    code: int
    out: str
    err: str


@pytest.fixture
def nightfuse(capfd, monkeypatch, tmp_path):
    """Return a function that runs the command line in this process, from the test's folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NIGHTFUSE_CONFIG", raising=False)

    def call(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["nightfuse", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return Said(ended.value.code or 0, *capfd.readouterr())

    return call

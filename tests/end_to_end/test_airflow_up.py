"""`nightfuse airflow up` runs several tables, and outlasts a locked database and a service that dies."""

import sqlite3
import time
from contextlib import closing

import psutil
import pytest

from nightfuse_airflow import installer
from tests.support import oracle
from tests.support.live_airflow import airflow_up
from tests.support.project import NIGHT, Project
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def create_table(folder, name):
    folder.mkdir()
    table = Project(folder, engine="local")
    table.configure(name=name, schedule={"cron": None})
    return table


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    root = tmp_path_factory.mktemp("tables")
    return {name: create_table(root / name, name) for name in ("shop", "docs", "retired")}


@pytest.fixture(scope="module")
def live(tables):
    shop = tables["shop"]
    # This is what an earlier start with the config of a third table leaves behind.
    home = shop.root / ".nightfuse/airflow"
    installer.install(tables["retired"].file, home / "dags", home / "plugins")

    with airflow_up(shop, tables["docs"]) as started:
        yield started


def find_service(live, name):
    """Return the process of one of Airflow's services, or None if it is not running."""
    for child in psutil.Process(live.process.pid).children():
        if is_alive(child) and name.replace("-", "_") in " ".join(child.cmdline()).replace("-", "_"):
            return child
    return None


def is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def test_it_has_the_dags_of_the_listed_configs_and_no_others(live):
    dag_ids = {dag["dag_id"] for dag in live.get("/api/v2/dags")["dags"]}
    assert {dag_id for dag_id in dag_ids if "nightly" in dag_id} == {"nightfuse_shop_nightly", "nightfuse_docs_nightly"}


def test_the_scheduler_outlasts_a_long_write_by_another_process(live):
    scheduler = find_service(live, "scheduler")
    with closing(sqlite3.connect(live.project.root / ".nightfuse/airflow/airflow.db", timeout=60)) as database:
        database.execute("BEGIN IMMEDIATE")
        time.sleep(20)  # By default, SQLite gives up on a lock after 5 seconds.
    time.sleep(2)
    assert is_alive(scheduler)
    assert "database is locked" not in (live.project.root / ".nightfuse/logs/scheduler.log").read_text()


def test_killed_services_are_restarted_and_leave_no_workers_behind(live, tables):
    services = [find_service(live, name) for name in ("scheduler", "api-server")]
    workers = [worker for service in services for worker in service.children(recursive=True)]
    assert workers
    for service in services:
        service.kill()
    until(lambda: not any(is_alive(worker) for worker in workers), 30)
    until(live.is_answering)

    runs = tables["docs"].fill()
    assert live.trigger("/api/v2/dags/nightfuse_docs_nightly", night=str(NIGHT))[0] == "success"
    assert tables["docs"].published() == oracle.rrf(runs)

"""Where a user's code comes from, and which code a resumed run may import."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from nightfuse import HeldError, NightfuseError, Project
from nightfuse.internal.config.audit import Audit
from nightfuse.internal.config.endpoints import Rerank
from nightfuse.internal.engine.spark import launch
from nightfuse.internal.stages import submit
from nightfuse.internal.store.runs import Run
from nightfuse.internal.user_code import local_modules
from tests.support.project import NIGHT, TEXTS, write_files

RERANKER = """
from . import digits

class ByNumber:
    def __init__(self, factor: int = 1): self.factor = factor
    def score(self, question, texts):
        from direction import SIGN
        return [SIGN * self.factor * digits.last(text) for text in texts]
"""
CHECK = """
from nightfuse.extensions import CheckOutcome

class Passes:
    def __init__(self, finding="Fine."): self.finding = finding
    def check(self, release): return CheckOutcome(True, self.finding)
"""
MODULES = {
    "ranking/__init__.py": "",
    "ranking/rerankers.py": RERANKER,
    "ranking/digits.py": "def last(text): return int(text[-1])",
    "direction.py": "SIGN = 1",
    "passing.py": CHECK,
    "unnamed.py": "open(__file__ + '.imported', 'w').close()",
}
BY_NUMBER = {"use": "ranking.rerankers:ByNumber"}


@pytest.fixture
def check_out(project):
    """Return a function that writes the config and the modules to a new folder, as a git DAG bundle does."""
    project.dump("a", {"q0": {"d2": 1, "d1": 2, "d3": 3}})
    project.write_texts()

    def write_checkout(name, engine="local", reranker=BY_NUMBER, modules=MODULES):
        config = {
            "store": str(project.store),
            "engine": engine,
            "models": {"a": {"path": f"{project.root}/dumps/a/{{night}}"}},
            "texts": {kind: str(project.root / file) for kind, file in TEXTS.items()},
            "rerank": {"method": "custom", "custom": reranker},
            "audit": {"custom": {"mine": {"use": "passing:Passes"}}},
        }
        write_files(project.root / name, modules | {"nightfuse.yaml": json.dumps(config)})
        return Project(project.root / name / "nightfuse.yaml")

    return write_checkout


def fuse(table, engines):
    run = table.start_run({"night": NIGHT})
    run.ingest()
    run.size(engines.spark)
    run.compute("compact", engines)
    run.compute("fuse", engines)
    return run


def audit_and_publish(run, project):
    run.audit()
    run.publish()
    return [doc_id for doc_id, _ in project.published()["q0"]]


@pytest.mark.parametrize("engine", ["local", "spark"])
def test_each_task_uses_the_modules_beside_its_own_config(project, check_out, engines, engine):
    location = fuse(check_out("first", engine), engines).location
    shutil.rmtree(project.root / "first")
    check_out("second", engine).resume_run(location).compute("rerank", engines)
    shutil.rmtree(project.root / "second")
    assert audit_and_publish(check_out("third", engine).resume_run(location), project) == ["d3", "d2", "d1"]

    # The same processes now get other code under the same names.
    changed = check_out("fourth", engine, BY_NUMBER | {"version": 2}, MODULES | {"direction.py": "SIGN = -1"})
    run = fuse(changed, engines)
    run.compute("rerank", engines)
    assert audit_and_publish(run, project) == ["d1", "d2", "d3"]


@pytest.mark.slow
def test_a_submitted_job_sends_the_modules_to_executors_of_their_own(project, check_out, engines):
    table = check_out("first", "spark")
    location = fuse(table, engines).location
    shutil.rmtree(project.root / "first")
    run = check_out("second", "spark").resume_run(location)
    master = "local-cluster[1,1,1024]"
    with (
        launch.temporary_properties_file(master, {}) as properties,
        submit.temporary_handover_file(run.record, run.config.table_connections) as handover,
    ):
        options = ["--master", master, "--properties-file", properties]
        arguments = ["rerank", location, master, handover]
        command = [launch.find_spark_home() / "bin" / "spark-submit", *options, submit.__file__, *arguments]
        environment = os.environ | launch.build_environment(master)
        job = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert job.returncode == 0, job.stderr
    assert audit_and_publish(run, project) == ["d3", "d2", "d1"]


def test_only_the_files_that_a_module_needs_are_sent(tmp_path):
    write_files(tmp_path, MODULES | {"ranking/.env": "TOKEN=1", "ranking/old.py": "print 1"})
    needed = {name for name in MODULES if name.startswith("ranking/")} | {"ranking/old.py", "direction.py"}
    assert local_modules.read_sources(str(tmp_path), "ranking.rerankers").keys() == needed
    assert local_modules.read_sources(str(tmp_path), "installed.module") == {}


def test_an_installed_module_comes_before_one_beside_the_config(project, check_out, monkeypatch):
    write_files(project.root, {"site-packages/installed.py": RERANKER.replace("from .", "from ranking")})
    monkeypatch.syspath_prepend(project.root / "site-packages")
    check_out("first", reranker={"use": "installed:ByNumber"}, modules=MODULES | {"installed.py": "1 / 0"}).run(NIGHT)
    assert "site-packages" in sys.modules.pop("installed").__file__


@pytest.mark.parametrize("change", [{"use": "unnamed:Other"}, {"options": {"factor": -1}}, {"version": "2"}])
def test_a_reranker_that_only_the_store_names_is_not_imported(project, check_out, engines, change):
    table = check_out("first")
    record = fuse(table, engines).record
    rerank = Rerank(method="custom", custom=BY_NUMBER | change)
    record.record_file(Run).save(record.model_copy(update={"rerank": rerank}))

    run = table.resume_run(record.location)
    with pytest.raises(NightfuseError, match="saved settings name it but the config does not") as raised:
        run.compute("rerank", engines)
    assert not list(project.root.rglob("*.imported"))
    run.record_failure(raised.value)
    assert "was not imported" in str(table.status())


@pytest.mark.parametrize("check", [{"use": "unnamed:Other"}, {"use": "passing:Passes", "options": {"finding": "?"}}])
def test_a_check_that_only_the_store_names_holds_the_release(project, check_out, engines, check):
    table = check_out("first")
    run = fuse(table, engines)
    run.compute("rerank", engines)
    run.record.record_file(Run).save(run.record.model_copy(update={"audit": Audit(custom={"mine": check})}))

    with pytest.raises(HeldError, match="saved settings name it but the config does not"):
        table.resume_run(run.location).audit()
    assert not list(project.root.rglob("*.imported"))

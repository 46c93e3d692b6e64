"""Writers die and race while another engine reads. It must only ever see whole releases."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from threading import Event

import polars
import pytest

from nightfuse.internal.stages import audit, engine_stages, ingest, resolve_night, size
from nightfuse.internal.stages.resolve_night import RunRequest
from tests.support import oracle
from tests.support.project import NIGHT

# Runs the command line, and dies without any clean-up just after writing a file whose name holds the given text.
DIES = """
import os, signal, sys
from deltalake import DeltaTable
from nightfuse import cli
from nightfuse.internal import files
step = sys.argv.pop(1)
def dying(real, name_of):
    def call(*arguments, **named):
        real(*arguments, **named)
        if step in name_of(*arguments):
            os.kill(os.getpid(), signal.SIGKILL)
    return call
files.write = dying(files.write, lambda location, *_: location)
DeltaTable.create_write_transaction = dying(DeltaTable.create_write_transaction, lambda *_: "the commit")
cli.main()
"""
PUBLISHES = """
import sys
from nightfuse.internal.stages import publish
from nightfuse.internal.store.runs import Run
run = Run.load(sys.argv[1])
print(flush=True)
input()
publish.work(run, publish.plan(run))
"""


@contextmanager
def read_throughout(project, allowed):
    """Check that each night, once it has appeared, always holds one of its allowed rankings."""
    stop = Event()

    def read():
        seen, last = set(), False
        while not last:
            last = stop.wait(0.05)
            if not (project.store / f"fused/_delta_log/{0:020}.json").exists():
                continue
            nights = polars.read_delta(str(project.store / "fused")).partition_by("night", as_dict=True)
            assert seen <= nights.keys()
            seen |= nights.keys()
            for (night,), rows in nights.items():
                assert rows["release_id"].n_unique() == 1
                assert oracle.ranking_of(rows.to_dicts()) in allowed[night]
        return seen

    with ThreadPoolExecutor() as pool:
        reader = pool.submit(read)
        try:
            yield
        finally:
            stop.set()
        assert len(reader.result()) == len(allowed)


@pytest.mark.parametrize(
    "step",
    ["/run.json", "/ingested-b", "/sizing.json", "/lists/", "/draft.json", "/releases/", "/history/", "the commit"],
)
def test_a_rerun_finishes_what_a_killed_run_began(step, project):
    old = project.fill()
    project.run()
    new = project.fill(hits=13)
    with read_throughout(project, {NIGHT: [oracle.rrf(old), oracle.rrf(new)]}):
        died = subprocess.run(
            [sys.executable, "-c", DIES, step, "run", "--night", str(NIGHT)], cwd=project.root, capture_output=True
        )
        assert died.returncode == -signal.SIGKILL
        assert project.published() == oracle.rrf(new if step == "the commit" else old)
        project.run()
    assert project.published() == oracle.rrf(new)
    assert [entry.state for entry in project.snapshot().effective_history(NIGHT).entries] == ["superseded", "current"]


def audited(project, **request):
    run = resolve_night.plan(project.config, RunRequest(**request))
    resolve_night.work(run)
    for model in run.models:
        ingest.work(run, model, ingest.plan(run, model))
    size.work(run, size.plan(run, project.engines.spark))
    for stage in engine_stages.STAGES:
        engine_stages.run_stage_in_process(stage, run, project.engines)
    audit.work(run, audit.plan(run))
    return run


def publish_at_once(runs):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", PUBLISHES, run.location], bufsize=0, **pipes) for run in runs]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
    for writer in writers:
        writer.communicate(timeout=120)
    assert [writer.returncode for writer in writers] == [0] * len(runs)


@pytest.mark.parametrize("ks", [(1, 2), (1, 1)])
def test_two_writers_of_one_new_night(ks, project):
    runs = project.fill()
    with read_throughout(project, {NIGHT: [oracle.rrf(runs, k=k) for k in ks]}):
        publish_at_once([audited(project, night=NIGHT, k=k) for k in ks])
    assert len(project.snapshot().effective_history(NIGHT).entries) == len(set(ks))
    assert project.published() == oracle.rrf(runs, k=project.release().fusion.k)


def test_four_writers_of_different_nights_of_an_empty_store(project):
    nights = {night: [oracle.rrf(project.fill(night))] for night in (NIGHT + timedelta(days=day) for day in range(4))}
    with read_throughout(project, nights):
        publish_at_once([audited(project, night=night) for night in nights])
    assert {night: [project.published(night)] for night in nights} == nights

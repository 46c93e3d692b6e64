"""Every reader drops a blocked document, and copes with forks, replaced stores and read-only folders."""

import json
import shutil
import subprocess
import sys
import time

import pytest

import nightfuse
from benchmarks.postgres import free_port
from nightfuse.errors import NightfuseError
from nightfuse.internal.store.store import Store
from nightfuse.internal.takedowns import enforcement, watcher
from nightfuse.langchain import NightfuseRetriever
from tests.support.project import NIGHT, TEXTS, Project
from tests.support.service import serving
from tests.support.waiting import until


@pytest.fixture
def always_check(monkeypatch):
    """Make each lookup behave as if the reader had been idle for longer than the promised 5 seconds."""
    monkeypatch.setattr(watcher, "_CHECK_AFTER_SECONDS", 0)
    monkeypatch.setattr(watcher, "_WAIT_AFTER_SECONDS", 0)


def doc_ids(reader):
    return [hit.doc_id for hit in reader.top_k("q1", 100)]


def block(project, doc_id):
    enforcement.block(project.stored, [doc_id], False, None, None)


@pytest.mark.parametrize("has_cache", [False, True])
def test_a_plain_reader_drops_a_blocked_document_and_stays_on_its_release(project, tmp_path, always_check, has_cache):
    project.configure(texts=TEXTS)
    project.write_texts()
    project.fill()
    first = project.run().release_id
    reader = nightfuse.open(project.store, cache=tmp_path / "cache" if has_cache else None)
    best, *others = doc_ids(reader)
    project.run(k=1)
    block(project, best)
    assert (doc_ids(reader), reader.release_id) == (others, first)
    assert reader.fuse({"a": [best, "x"]})[0].doc_id == "x"
    assert [document.id for document in NightfuseRetriever(reader=reader, k=100).invoke("What is 1?")] == others


def test_a_block_that_a_lookup_found_outlasts_a_restart_during_an_outage(project, tmp_path, always_check):
    project.fill()
    project.run()
    reader = nightfuse.open(project.store, cache=tmp_path / "cache")
    best, *others = doc_ids(reader)
    block(project, best)
    assert doc_ids(reader) == others
    project.store.rename(tmp_path / "away")
    until(lambda: doc_ids(nightfuse.open(project.store, cache=tmp_path / "cache")) == others)


def test_lookups_go_on_with_the_known_blocks_while_the_store_hangs(project, tmp_path, always_check, monkeypatch):
    project.fill()
    project.run()
    reader = nightfuse.open(project.store, cache=tmp_path / "cache")
    expected, finished = doc_ids(reader), []
    monkeypatch.setattr(watcher, "_LONGEST_WAIT_SECONDS", 0.05)
    monkeypatch.setattr(Store, "block_list_commits", lambda _: time.sleep(2) or finished.append(True) or {})
    assert [doc_ids(reader) for _ in range(3)] == 3 * [expected]
    assert not finished


FORK = """
import os, subprocess, sys, nightfuse
from nightfuse.internal.takedowns import watcher
watcher._CHECK_AFTER_SECONDS = watcher._WAIT_AFTER_SECONDS = 0
plain, following = nightfuse.open("store"), nightfuse.open("store", follow=True)
best = plain.top_k("q1")[0].doc_id
if os.fork() == 0:
    subprocess.run([sys.executable, "-m", "nightfuse", "block", best], check=True, capture_output=True)
    print(best in [hit.doc_id for hit in plain.top_k("q1")])
    for attempt in (lambda: following.top_k("q1"), plain.refresh, lambda: nightfuse.open("store")):
        try:
            attempt()
        except nightfuse.NightfuseError as error:
            print(error)
    sys.stdout.flush()
    os._exit(0)
os.wait()
"""


def test_after_a_fork_a_plain_reader_follows_blocks_and_a_following_one_says_why_it_cannot(project):
    project.fill()
    project.run()
    done = subprocess.run([sys.executable, "-c", FORK], cwd=project.root, capture_output=True, text=True, timeout=120)
    is_served, *errors = done.stdout.splitlines()
    assert is_served == "False"
    assert ["after the fork" in error for error in errors] == [True, True, True]


def test_a_following_reader_notices_another_store_with_as_many_commits(project, tmp_path, engines):
    (tmp_path / "other").mkdir()
    other = Project(tmp_path / "other", engines, "local")
    for each, k in ((project, 60), (other, 1)):
        each.fill()
        each.run(k=k)
    block(other, "d2")
    block(project, "d1")
    reader = nightfuse.open(project.store, cache=tmp_path / "cache")
    shutil.rmtree(project.store)
    shutil.copytree(other.store, project.store)
    reader._tracker.refresh_if_changed()
    assert reader.release_id == other.release().release_id
    assert doc_ids(reader) == [doc_id for doc_id, _ in other.published()["q1"]]


def test_serve_works_where_it_cannot_write_its_cache(project):
    project.fill()
    release_id = project.run().release_id
    # Permissions do not stop root, but nobody can make a folder inside a file.
    (project.root / ".nightfuse").touch()
    with serving(project) as client:
        assert client.get("/v1/top_k?query_id=q1").json()["release_id"] == release_id
        newer = project.run(k=1).release_id
        until(lambda: client.get("/health").json()["release_id"] == newer)


def test_live_fusion_refuses_a_model_that_the_release_lacks(project):
    project.fill()
    project.run()
    reader = nightfuse.open(project.store)
    with pytest.raises(NightfuseError, match="unknown model 'A'"):
        reader.fuse({"A": ["d1"], "b": ["d2"]})
    retriever = NightfuseRetriever(reader=reader, fallback={"A": NightfuseRetriever(reader=reader)})
    with pytest.raises(NightfuseError, match="unknown model 'A'"):
        retriever.invoke("q1")


def test_a_rollback_whose_sink_fails_exits_with_0_so_that_no_script_repeats_it(project, nightfuse, monkeypatch):
    project.fill()
    first = project.run().release_id
    project.run(k=1)
    project.configure(sinks={"postgres": {"url_variable": "SINK"}})
    monkeypatch.setenv("SINK", f"postgresql://nobody@127.0.0.1:{free_port()}/none")
    said = nightfuse("rollback", "--night", NIGHT, "--json")
    assert (said.code, project.release().release_id) == (0, first)
    assert "nightfuse sync" in json.loads(said.out)["sink_failure"] and "do not run it again" in said.err
    assert nightfuse("status").code == 1

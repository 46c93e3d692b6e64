"""Azure against Azurite, and Google against an emulator that serves files but takes no Delta commit."""

import json

import pytest

from tests.support import clouds, oracle
from tests.support.project import NIGHT, TEXTS, Project

pytestmark = pytest.mark.slow


def through_a_nights_life(folder, inputs, store, access):
    project = Project(folder, engine="local")
    runs = project.fill()
    project.write_texts()
    clouds.upload(project, inputs, access)
    models = {name: {"path": f"{inputs}/dumps/{name}/{{night}}"} for name in runs}
    texts = {kind: f"{inputs}/{name}" for kind, name in TEXTS.items()}
    project.configure(models, store=store, texts=texts, schedule={"quiet_seconds": 0})

    def call(*arguments):
        done = project.command(*arguments, **access, TOKEN="stray", TIMEOUT="30")
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    call("doctor", "--night", NIGHT)
    call("run", "--night", NIGHT, "--engine", "spark")
    call("run", "--night", NIGHT, "--k", 1)
    call("block", "d1")
    call("rollback", "--night", NIGHT)
    call("vacuum", "--keep-days", 0)
    call("verify")
    rows = list(map(json.loads, call("export", "--texts", "--format", "jsonl").splitlines()))
    assert oracle.ranking_of(rows) == oracle.without(oracle.rrf(runs), "d1")
    assert all(row["text"] == f"text of {row['doc_id']}" for row in rows)
    return project


def test_dumps_texts_and_the_store_in_azure(tmp_path):
    root = "abfss://team@acme.dfs.core.windows.net"
    with clouds.azure(tmp_path) as access:
        project = through_a_nights_life(tmp_path, root, f"{root}/my store", access)
        refused = project.command("run", "--night", NIGHT, **access | {"AZURE_STORAGE_ACCOUNT_KEY": "d3Jvbmc="})
        malformed = project.command("doctor", **access | {"AZURE_STORAGE_ACCOUNT_KEY": "d3Jvbmc"})
        signed = access | {"AZURE_STORAGE_ACCOUNT_KEY": "", "AZURE_STORAGE_SAS_TOKEN": "sv=2021-08-06&sig=hunter2"}
        for command in ("doctor", "show", "status", f"run --night {NIGHT}"):
            done = project.command(*command.split(), *["q1"] * (command == "show"), **signed)
            assert "Check AZURE_STORAGE_SAS_TOKEN" in done.stdout + done.stderr or "Delta" in done.stderr
            assert done.returncode and "hunter2" not in done.stdout + done.stderr
        project.configure(store="abfss://other@acme.dfs.core.windows.net/store")
        assert "no bucket or container" in project.command("run", "--night", NIGHT, **access).stderr
    assert malformed.returncode == 1 and "not Base64" in malformed.stdout
    assert refused.returncode == 1 and "Traceback" not in refused.stderr and "d3Jvbmc" not in refused.stderr


def test_dumps_and_texts_in_google(tmp_path):
    with clouds.google(tmp_path) as access:
        through_a_nights_life(tmp_path, "gs://team", "store", access)

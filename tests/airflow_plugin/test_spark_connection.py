"""Choosing the Spark master while Airflow cannot look up connections."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import nightfuse
from tests.support.project import NIGHT, Project, write_files

CLUSTER = "spark://127.0.0.1:7077"
CONNECTION = json.dumps({"conn_type": "spark", "host": CLUSTER})
BACKEND = """
import os
from airflow.secrets import BaseSecretsBackend

class Vault(BaseSecretsBackend):
    def get_conn_value(self, conn_id, team_name=None):
        if os.environ["VAULT"] == "down once":
            os.environ["VAULT"] = "spark://127.0.0.1:7077"
            raise TimeoutError
        if os.environ["VAULT"] == "down":
            raise ConnectionError("token s3cret was not accepted")
        return os.environ["VAULT"] or None
"""
# Airflow reads its settings on import, so the lookups run in a process of their own.
LOOKUPS = """
import json, os, sys
from nightfuse import Project
from nightfuse_airflow.outcomes import no_retry_on_bad_input
from nightfuse_airflow.spark_connection import resolve_spark_settings

outcomes = {}
for case, (config, location, states) in json.loads(sys.argv[1]).items():
    for state in states:
        os.environ["VAULT"] = state
        try:
            with no_retry_on_bad_input():
                outcomes[case] = resolve_spark_settings(Project(config).resume_run(location)).master
        except Exception as error:
            outcomes[case] = f"{type(error).__name__}: {error}"
print(json.dumps(outcomes))
"""
# Each case has the config's `spark` section and the backend's answers on successive lookups.
CASES = {
    "absent": ({}, ["", ""]),
    "down": ({}, ["down"]),
    "down once": ({}, ["down once"]),
    "back": ({}, ["down", CONNECTION]),
    "named and down": ({"connection": "ours"}, ["down"]),
    "named and absent": ({"connection": "ours"}, [""]),
    "vanished": ({}, [CONNECTION, ""]),
}


@pytest.fixture(scope="module")
def lookups(tmp_path_factory):
    """Return the outcome of each case's last lookup, and everything that was printed."""
    folder = tmp_path_factory.mktemp("airflow")
    write_files(folder, {"vault.py": BACKEND})
    cases = {}
    for case, (settings, states) in CASES.items():
        project = Project(tmp_path_factory.mktemp("project"), engine="spark")
        project.configure(spark=settings)
        run = nightfuse.Project(project.file).start_run({"night": NIGHT})
        cases[case] = (str(project.file), run.location, states)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
    environment |= {"AIRFLOW_HOME": str(folder), "AIRFLOW__SECRETS__BACKEND": "vault.Vault"}
    command = [sys.executable, "-c", LOOKUPS, json.dumps(cases)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1]), done.stdout + done.stderr


@pytest.mark.parametrize(("case", "master"), [("absent", "local[*]"), ("back", CLUSTER)])
def test_a_working_backend_decides_the_master(lookups, case, master):
    outcomes, _ = lookups
    assert outcomes[case] == master


@pytest.mark.parametrize("case", ["down", "down once", "named and down", "named and absent", "vanished"])
def test_a_lookup_that_may_have_failed_is_retried(lookups, case):
    outcomes, printed = lookups
    assert outcomes[case].startswith("TransientError: ")
    assert "s3cret" not in printed


def test_the_message_names_the_file_to_delete_after_removing_a_connection(lookups):
    outcomes, _ = lookups
    assert Path(outcomes["vanished"].split()[-1].rstrip(".")).is_file()

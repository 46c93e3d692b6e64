"""The PostgreSQL sink, a model's endpoint and the webhook, each with its secret in a connection."""

import json
import subprocess
import sys

import pytest

from nightfuse.errors import NightfuseError
from nightfuse.internal import connection_sources
from nightfuse.internal.config.schema import Alerts
from nightfuse.internal.stages import webhook
from tests.support import server
from tests.support.project import NIGHT, TEXTS, Project

URIS = [
    "aws://id:s3cret%2Fa%40b@/?endpoint_url=http%3A%2F%2F127.0.0.1%3A9&region_name=eu-west-1",
    "postgres://us:s3cret@127.0.0.1:5432/search?sslmode=require",
    "http://https://127.0.0.1:8443/Hooks/Ours",
    "http://https%3A%2F%2F127.0.0.1%2FHooks",
    "google-cloud-platform://?__extra__=%7B%22project%22%3A+%22p%22%7D",
    '{"conn_type": "wasb", "login": "acme", "port": 1, "extra": "{\\"extra__wasb__sas_token\\": \\"s3cret\\"}"}',
]
# This prints each connection as a process of Airflow's gets it.
FROM_THE_TASK_SDK = """
import sys, airflow.sdk
from nightfuse.internal.connection_sources import look_up
print(repr([vars(look_up(name)) for name in sys.argv[1:]]))
"""


def test_a_variable_means_the_same_with_and_without_airflow(define, monkeypatch):
    monkeypatch.delitem(sys.modules, "airflow.sdk", raising=False)
    names = [f"c{number}" for number in range(len(URIS))]
    for name, uri in zip(names, URIS, strict=True):
        define(name, uri)
    done = subprocess.run([sys.executable, "-c", FROM_THE_TASK_SDK, *names], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == repr([vars(connection_sources.look_up(name)) for name in names])


@pytest.mark.slow
def test_a_command_finds_a_connection_in_airflows_database(s3, tmp_path):
    project = Project(tmp_path, engine="local")
    project.fill()
    project.configure(store="s3://in-the-database/table", connections={"s3://in-the-database": "ours"})
    missing = project.command("status")
    assert missing.returncode == 1 and "Set the environment variable AIRFLOW_CONN_OURS" in missing.stderr
    assert "Traceback" not in missing.stderr and "Errno" not in missing.stderr

    add = ["connections", "add", "ours", "--conn-json", s3.create("in-the-database")]
    for arguments in (["db", "migrate"], add):
        subprocess.run([sys.executable, "-m", "airflow", *arguments], check=True, capture_output=True)
    done = project.command("run", "--night", NIGHT, "--json")
    assert json.loads(done.stdout)["night"] == str(NIGHT), done.stderr
    assert "s3cret" not in done.stdout + done.stderr


def test_the_sink_and_the_webhook_use_their_connections(project, database, postgres_server, define, nightfuse):
    project.fill()
    define("wrong", f"postgres://postgres:s3cret@127.0.0.1:{postgres_server.port}/postgres")
    define("right", f"{postgres_server.url}?sslmode=disable&cursor=dictcursor")
    with server.endpoint(lambda _: {}) as (url, alerts):
        define("hook", conn_type="slackwebhook", host=url, password="T0/s3cret")
        project.configure(sinks={"postgres": {"connection": "wrong"}}, alerts={"connection": "hook"})
        refused = nightfuse("run", "--night", NIGHT)
    (alert,) = alerts
    assert alert.path == "/v1/T0/s3cret"
    assert "the connection 'wrong' (authentication failed)" in alert.body["text"]
    assert "s3cret" not in refused.out + refused.err + str(alert.body)

    project.configure(sinks={"postgres": {"connection": "right"}})
    assert nightfuse("sync").code == 0
    assert database.execute("SELECT count(*) FROM nightfuse_fused").fetchone() == (len(project.rows()),)


def test_moving_a_key_into_a_connection_keeps_the_release_and_the_cached_scores(project, define, monkeypatch):
    project.fill()
    project.write_texts()
    define("model", conn_type="openai", host="127.0.0.1", password="s3cret")
    monkeypatch.setenv("KEY", "other")
    with server.endpoint(lambda _: server.chat("2")) as (url, requests):
        rerank = {"method": "llm", "model": "m", "endpoint": url, "top_n": 2}
        project.configure(texts=TEXTS, rerank=rerank | {"connection": "model"})
        first = project.run()
        project.configure(texts=TEXTS, rerank=rerank | {"key_variable": "KEY"})
        assert project.run().release_id == first.release_id
        assert project.run(top_k=5).published
    assert {request.key for request in requests} == {"Bearer s3cret"}


def test_doctor_names_each_connection_that_is_of_no_use(project, define, nightfuse):
    project.fill()
    define("model", host="elsewhere.invalid", password="s3cret")
    define("hook", conn_type="http", host="127.0.0.1", login="us", password="s3cret")
    with server.endpoint(lambda _: server.chat("Yes")) as (url, requests):
        ask = {"model": "m", "endpoint": url, "connection": "model"}
        project.configure(connections={"s3://typo": "hook"}, ask=ask, alerts={"connection": "hook"})
        said = nightfuse("doctor", "--night", NIGHT)
    findings = " ".join(said.out.split())
    for problem in ("No address in the config is under s3://typo", "is for another host", "does not send"):
        assert problem in findings
    assert said.code == 1 and not requests and "s3cret" not in findings


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ('{"conn_type": "generic", "password": "https://example.com/a?b=c"}', "https://example.com/a?b=c"),
        ('{"conn_type": "slackwebhook", "password": "T/B/x"}', "https://hooks.slack.com/services/T/B/x"),
        ('{"conn_type": "http", "host": "example.com/a", "schema": "https", "port": 8}', "https://example.com:8/a"),
        ("https://example.com/Hooks/a", "https://example.com/Hooks/a"),
    ],
)
def test_the_forms_of_a_webhooks_address(text, address, define):
    define("hook", text)
    assert webhook.find_address(Alerts(connection="hook")) == address


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"connections": {"s3://id:s3cret@team": "ours"}}, "not in the address"),
        ({"connections": {"s3://team/{night}": "ours"}}, "each key is a bucket or a folder"),
        ({"connections": {"store": "ours"}}, "each key is a bucket or a folder"),
        ({"alerts": {"connection": "https://example.com/s3cret"}}, "give the id of an Airflow connection"),
        ({"alerts": {"connection": "ours", "webhook_variable": "HOOK"}}, "remove one of them"),
        ({"sinks": {"postgres": {}}}, "name the database"),
    ],
)
def test_a_mistake_in_the_config_is_named_without_its_secret(settings, problem, project):
    project.configure(**settings)
    with pytest.raises(NightfuseError, match=problem) as raised:
        _ = project.config
    assert "s3cret" not in str(raised.value)

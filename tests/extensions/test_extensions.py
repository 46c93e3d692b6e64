"""A user's own checks, rerankers and sinks. The working ones are the examples in docs/guides/extend.md."""

import re
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from nightfuse import HeldError, NightfuseError, Project
from nightfuse.errors import SinkError
from tests.support import formats
from tests.support.project import NIGHT, TEXTS, write_files

GUIDE = (Path(__file__).parents[2] / "docs" / "guides" / "extend.md").read_text(encoding="utf-8")
SECRET = "hunter2"
CORPUS = {"d1": "invoices", "d2": "reset your password", "d3": "password rules"}

TEAM_MODULE = """
import sys
from my_sinks import SqliteSink
from nightfuse.extensions import Check, CheckOutcome

calls = []
during_next_load = []

class Raises:
    def __init__(self, password): self.password = password
    def check(self, *arguments): raise ValueError(self.password)
    score = replace = read_ids = check
    def read_state(self): return None

class Exits:
    def check(self, release): sys.exit(0)

class Unfinished(Check): pass

class Returns:
    def __init__(self, code): self.code = code
    def check(self, release): return eval(self.code)
    def score(self, question, texts):
        calls.append(texts)
        return eval(self.code)

class Slow(SqliteSink):
    def replace(self, release, state):
        if during_next_load:
            during_next_load.pop()()
        super().replace(release, state)

class Forgets(SqliteSink):
    def read_state(self): return None
"""


@pytest.fixture(autouse=True)
def user_modules(project):
    examples = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
    modules = dict(zip(["my_checks", "my_rerankers", "my_sinks"], examples, strict=True)) | {"team": TEAM_MODULE}
    write_files(project.root, {f"{name}.py": code for name, code in modules.items()})
    project.dump("a", {"q": {"d1": 1, "d3": 2, "d2": 3}})
    corpus = formats.jsonl([{"_id": doc_id, "text": text} for doc_id, text in CORPUS.items()])
    questions = formats.jsonl([{"_id": "q", "text": "reset password"}])
    write_files(project.root, {TEXTS["corpus"]: corpus, TEXTS["queries"]: questions})
    yield
    for name in modules:
        sys.modules.pop(name, None)


@pytest.fixture
def configure(project):
    def write_config(check=None, reranker=None, sinks=None):
        sections = {"audit": {"custom": {"mine": check}} if check else {}, "sinks": {"custom": sinks or {}}}
        if reranker:
            sections |= {"texts": TEXTS, "rerank": {"method": "custom", "custom": reranker}}
        project.configure({"a": {}}, **sections)
        return Project(project.file)

    return write_config


def use(path, **options):
    return {"use": path, "options": options}


def read_copy(file):
    with closing(sqlite3.connect(file)) as database:
        return [doc_id for (doc_id,) in database.execute("SELECT doc_id FROM hits ORDER BY rank")]


def find_files_with_secret(project):
    return {path.name for path in project.store.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()}


def test_a_check_holds_or_passes_a_release(configure):
    with pytest.raises(HeldError, match="mine: d2 is not in the top 2 for q"):
        configure(check=use("my_checks:KnownAnswer", query_id="q", doc_id="d2", within=2)).run(NIGHT)
    assert configure(check=use("my_checks:KnownAnswer", query_id="q", doc_id="d2", within=3)).run(NIGHT).published


def test_a_check_sees_the_new_rankings_without_blocked_documents(project, configure):
    configure().run(NIGHT)
    configure().block(["d1"])
    project.dump("a", {"q": {"d1": 1, "d2": 2, "d3": 3}})
    seen = "[rows['doc_id'].to_pylist() for rows in release.read_hits()] + release.read_ranking('unknown')"
    code = f"CheckOutcome(False, str({seen}))"
    with pytest.raises(HeldError) as held:
        configure(check=use("team:Returns", code=code)).run(NIGHT)
    assert held.value.findings == ["mine: [['d2', 'd3']]"]


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (use("absent.module:Check"), "there is no module 'absent'"),
        (use("team:Absent"), "team has no class Absent"),
        (use("team:Unfinished"), "has no method `check`"),
        (use("team:Raises", password=SECRET), r"raised ValueError at .*team.py, line \d+"),
        (use("team:Raises", password="", pasword=SECRET), "unexpected keyword argument 'pasword'"),
        (use("my_checks:KnownAnswer", query_id="q", doc_id="d1", within=SECRET), "type int for `within`"),
        (use("team:Exits"), "raised SystemExit"),
        (use("team:Returns", code="None"), "must return a `CheckOutcome`"),
        (use("team:Returns", code="CheckOutcome('no', 'Bad.')"), "must return a `CheckOutcome`"),
    ],
)
def test_a_broken_check_holds_the_release(project, configure, check, message):
    with pytest.raises(HeldError, match=message) as held:
        configure(check=check).run(NIGHT)
    assert project.snapshot().live_night is None
    assert SECRET not in str(held.value)
    assert find_files_with_secret(project) <= {"run.json"}


def test_a_reranker_reorders_the_hits(project, configure):
    configure(reranker=use("my_rerankers:SharedWords", min_length=4)).run(NIGHT)
    assert [doc_id for doc_id, _ in project.published()["q"]] == ["d2", "d3", "d1"]
    assert project.release().rerank.model == "my_rerankers:SharedWords"


def test_options_and_version_give_a_new_release_and_new_scores(project, configure):
    reranker = use("team:Returns", code="[1] * len(texts)")
    release_ids = set()
    for settings in reranker, reranker | {"version": 2}, use("team:Returns", code="[2] * len(texts)"), reranker:
        configure(reranker=settings).run(NIGHT)
        release_ids.add(project.release().release_id)
    # The last run repeats the first one's settings, so it has the same id and takes its scores from the cache.
    assert len(release_ids) == len(sys.modules["team"].calls) == 3


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("[1]", "one score for each text, not 1 for 3"),
        ("[1, 2, float('nan')]", "not a finite number"),
        ("['1', '2', '3']", "not a finite number"),
        ("{0: 5, 1: 4, 2: 3}", "not a dict"),
        (f"int('{SECRET}')", "raised ValueError"),
    ],
)
def test_a_broken_reranker_publishes_nothing(project, configure, code, message):
    with pytest.raises(NightfuseError, match=message):
        configure(reranker=use("team:Returns", code=code)).run(NIGHT)
    assert project.snapshot().live_night is None
    assert find_files_with_secret(project) <= {"run.json"}


def test_a_sink_follows_runs_and_blocks_and_is_verified(project, configure):
    file = str(project.root / "copy.db")
    table = configure(sinks={"copy": use("my_sinks:SqliteSink", file=file)})
    table.run(NIGHT)
    assert read_copy(file) == ["d1", "d3", "d2"]
    table.block(["d3"])
    assert read_copy(file) == ["d1", "d2"]
    assert not table.status().sink_problems
    assert "The sink" not in str(table.verify())

    with closing(sqlite3.connect(file)) as database, database:
        database.execute("UPDATE hits SET doc_id = 'd3' WHERE rank = 1")
    assert "which is blocked" in str(table.verify())
    moved = configure(sinks={"copy": use("my_sinks:SqliteSink", file=f"{file}2")})
    assert "The sink copy is behind" in moved.status().sink_problems[0]


def test_a_failing_sink_does_not_stop_the_others(project, configure):
    file = str(project.root / "copy.db")
    sinks = {
        "absent": use("absent:Sink"),
        "broken": use("team:Raises", password=SECRET),
        "forgets": use("team:Forgets", file=f"{file}2"),
        "works": use("my_sinks:SqliteSink", file=file),
    }
    table = configure(sinks=sinks)
    with pytest.raises(SinkError, match=r"no module 'absent'.*raised ValueError.*`read_state` does not return"):
        table.run(NIGHT)
    assert read_copy(file) == ["d1", "d3", "d2"]
    assert len(table.status().sink_problems) == 3
    assert "The sink broken cannot be checked" in str(table.verify())
    assert find_files_with_secret(project) == set()


def test_a_slow_sync_does_not_put_back_a_blocked_document(project, configure):
    file = str(project.root / "copy.db")
    table = configure(sinks={"copy": use("team:Slow", file=file)})
    table.run(NIGHT)
    sys.modules["team"].during_next_load.append(lambda: table.block(["d1"]))
    table.sync(force=True)
    assert read_copy(file) == ["d3", "d2"]


def test_doctor_reports_each_extension_that_cannot_be_imported(configure, nightfuse):
    configure(check=use("absent:A"), reranker=use("absent:B"), sinks={"copy": use("absent:C")})
    said = nightfuse("doctor", "--night", NIGHT)
    assert said.code == 1
    assert re.findall(r"absent:(\w)", said.out) == ["B", "A", "C"]


def test_reading_the_config_imports_nothing(configure):
    assert configure(check=use("team:Exits")).config.audit.custom["mine"].use == "team:Exits"
    assert "team" not in sys.modules


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("audit: {custom: {mine: {use: team.Check}}}", "package.module:ClassName"),
        ("sinks: {custom: {postgres: {use: 'team:Sink'}}}", "reserved"),
        ("sinks: {custom: {../up: {use: 'team:Sink'}}}", "small letters"),
        ("rerank: {method: custom}", "needs `custom`"),
        ("rerank: {method: keyword, custom: {use: 'team:Reranker'}}", "takes no `custom`"),
    ],
)
def test_invalid_settings_are_refused(project, section, message):
    project.configure(texts=TEXTS, **yaml.safe_load(section))
    with pytest.raises(NightfuseError, match=message):
        Project(project.file)

import json
import re
import subprocess
import sys
from datetime import timedelta
from importlib.metadata import version

import pytest

from tests.support import oracle
from tests.support.project import NIGHT, Project

DAYS = [NIGHT + timedelta(days=day) for day in range(4)]


def states(said):
    return [entry["state"] for entry in json.loads(said.out)]


def test_init_writes_a_config_that_loads_and_overwrites_nothing(nightfuse, tmp_path):
    assert "nightfuse init" in nightfuse("show", "q").err
    assert nightfuse("init").code == 0
    assert "Nothing is published" in nightfuse("show", "q").err
    assert "no dump at" in nightfuse("check").err
    assert "is left as it is" in nightfuse("init").err
    assert "not the demo's" in nightfuse("demo", tmp_path).err


def test_show_and_export_read_what_run_published(nightfuse, project):
    expected = oracle.rrf(project.fill(), {"b": 2})
    assert nightfuse("check", "--night", NIGHT).code == 0
    assert "published" in nightfuse("run", "--night", NIGHT, "--weight", "b=2").out
    hits = json.loads(nightfuse("show", "q1", "--json").out)["hits"]
    assert [(hit["doc_id"], hit["score"]) for hit in hits] == expected["q1"][:10]
    assert expected["q1"][0][0] in nightfuse("show", "q1").out
    assert oracle.ranking_of(map(json.loads, nightfuse("export", "--format", "jsonl").out.splitlines())) == expected
    assert "not in the night" in nightfuse("show", "nobody-asked").err
    assert "is not published" in nightfuse("export", "--night", DAYS[1]).err
    assert "YYYY-MM-DD" in nightfuse("show", "q1", "--night", "yesterday").err


def test_a_backfill_plans_goes_past_a_gap_and_resumes(nightfuse, project):
    runs = {night: project.fill(night) for night in (DAYS[0], DAYS[1], DAYS[3])}
    project.run(DAYS[0])
    span = ["backfill", "--from", DAYS[0], "--to", DAYS[3], "--json"]
    before = set(project.store.rglob("*"))
    assert states(nightfuse(*span, "--plan")) == ["up to date", "would change", "lacks dumps", "would change"]
    assert set(project.store.rglob("*")) == before
    said = nightfuse(*span)
    assert (said.code, states(said)) == (1, ["up to date", "published", "failed", "published"])
    runs[DAYS[2]] = project.fill(DAYS[2])
    assert states(nightfuse(*span)) == ["up to date", "up to date", "published", "up to date"]
    assert all(project.published(night) == oracle.rrf(own) for night, own in runs.items())
    assert "fuse only" in nightfuse(*span, "--plan", "--weight", "a=2").out


def test_releases_diff_and_rollback(nightfuse, project):
    runs = project.fill()
    project.run()
    project.run(weights={"a": 5})
    old, new = (
        {q: [doc for doc, _ in hits] for q, hits in oracle.rrf(runs, w, top_k=10).items()} for w in ({}, {"a": 5})
    )
    diff = json.loads(nightfuse("diff", "--json").out)
    assert (diff["settings"], diff["inputs"]) == ({"a.weight": [1, 5]}, {})
    assert diff["mean_churn"] == pytest.approx(sum(len(set(new[q]) - set(old[q])) for q in old) / 200)
    assert diff["new_top_hit"] == sum(old[q][0] != new[q][0] for q in old)
    assert diff["moved_most"][0]["query_id"] in nightfuse("diff", diff["old"]["release_id"][:6], NIGHT).out
    assert states(nightfuse("releases", "--json")) == ["live", "superseded"]
    assert "weight a=5" in nightfuse("releases").out
    assert "withdrawn" in nightfuse("rollback", "--night", NIGHT, "--withdraw").out
    assert (states(nightfuse("releases", "--json")), project.rows()) == (["rolled back"] * 2, [])
    assert project.run().state == "rolled back"
    assert nightfuse("vacuum", "--keep-days", 0).code == 0
    assert project.data_files() == set()


@pytest.mark.parametrize(("lacking", "words"), [("java", "needs Java"), ("pyspark", "extra [spark]")])
def test_without_java_or_spark_the_error_offers_the_local_engine(lacking, words, nightfuse, tmp_path, monkeypatch):
    project = Project(tmp_path)
    runs = project.fill()
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "venv"))  # so that no Java that `make` has fetched is found
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    if lacking == "pyspark":
        monkeypatch.setitem(sys.modules, "pyspark", None)
    said = nightfuse("run", "--night", NIGHT)
    assert said.code == 1 and words in said.err and "--engine local" in said.err
    assert nightfuse("run", "--night", NIGHT, "--engine", "local").code == 0
    assert project.published() == oracle.rrf(runs)


def test_the_local_engine_needs_no_extra(project):
    runs = project.fill()
    code = """
import sys
class Absent:
    def find_spec(name, *_):
        if name in ("pyspark", "airflow", "psutil", "pandas", "httpx"):
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent)
import nightfuse.__main__
"""
    subprocess.run([sys.executable, "-c", code, "run", "--night", str(NIGHT)], cwd=project.root, env={}, check=True)
    assert project.published() == oracle.rrf(runs)


def test_a_remedy_is_spelled_as_an_argument(nightfuse, project):
    project.fill()
    project.dump("b", {"q0": {"stranger": 1}})
    assert 'run again with --skip-audit "your reason".' in nightfuse("run", "--night", NIGHT).err


def test_all_times_in_json_have_one_format(nightfuse, project):
    project.fill()
    project.run()
    nightfuse("block", "d1")
    nightfuse("run", "--night", NIGHT + timedelta(days=1))
    for command in (["status"], ["releases"], ["block", "--list"]):
        times = re.findall(r'"(\d{4}-\d\d-\d\d.\d\d:[^"]*)"', nightfuse(*command, "--json").out)
        assert times and all(re.fullmatch(r"[\d-]+T[\d:.]+Z", time) for time in times)


def test_version(nightfuse):
    assert nightfuse("--version").out == f"nightfuse {version('nightfuse')}\n"


def test_a_backfill_spells_remedies_as_arguments_and_keeps_the_error_out_of_its_json(nightfuse, project):
    project.fill()
    project.dump("b", {"q0": {"stranger": 1}})
    said = nightfuse("backfill", "--from", NIGHT, "--to", NIGHT, "--json")
    (result,) = json.loads(said.out)
    assert list(result) == ["night", "state", "release_id", "detail"]
    assert said.code == 1 and "--skip-audit" in said.err and "--skip-audit" in result["detail"]


def test_a_result_is_printed_even_if_a_sink_then_fails(nightfuse, project, monkeypatch):
    monkeypatch.delenv("UNSET_SINK", raising=False)
    project.configure(sinks={"postgres": {"url_variable": "UNSET_SINK"}})
    project.fill()
    said = nightfuse("run", "--night", NIGHT, "--json")
    assert (said.code, json.loads(said.out)["state"]) == (1, "published") and "UNSET_SINK" in said.err
    said = nightfuse("backfill", "--from", NIGHT, "--to", NIGHT, "--json")
    assert (said.code, states(said)) == (1, ["up to date"])
    said = nightfuse("block", "d2", "d1", "--json")
    assert (said.code, json.loads(said.out)["removed"]) == (1, ["d1", "d2"])


def test_a_night_is_evaluated_with_one_depth_for_a_model_and_another_for_the_rest(nightfuse, project):
    project.fill()
    project.run()
    (project.root / "qrels").write_text("".join(f"q{n} 0 d{n} 1\n" for n in range(20)))

    def evaluate(*depths):
        flags = [word for depth in depths for word in ("--depth", depth)]
        return json.loads(nightfuse("evaluate", "--qrels", "qrels", "--json", *flags).out)["systems"]["fused"]

    assert evaluate("2", "b=6") == evaluate("a=2", "b=6")
    assert evaluate("2", "b=6") not in (evaluate("2"), evaluate("b=6"))


def test_adopt_says_which_table_the_store_held(nightfuse, project):
    assert "It held" not in nightfuse("adopt").out
    project.configure(name="shop")
    said = nightfuse("adopt").out
    assert "holds the table 'shop'" in said and "It held the table without a name" in said

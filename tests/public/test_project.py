"""`nightfuse.Project`, as a program uses it."""

import subprocess
import sys
from datetime import UTC, datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nightfuse
from benchmarks.postgres import free_port
from nightfuse import errors, results
from tests.support import oracle
from tests.support.project import NIGHT, TEXTS, Project

SINKS = {"postgres": {"url_variable": "SINK"}}


def test_a_dict_is_a_config_whose_paths_start_from_the_working_directory(project, monkeypatch):
    runs = project.fill()
    monkeypatch.chdir(project.root)
    models = {"a": {"path": "dumps/a/{night}"}, "b": {"path": project.root / "dumps/b/{night}"}}
    api = nightfuse.Project({"store": project.store, "engine": "local", "models": models})
    monkeypatch.chdir("/")
    result = api.run(str(NIGHT), weights={"b": 2})
    assert (result.published, result.release_id) == (True, api.reader().release_id)
    assert project.published() == oracle.rrf(runs, {"b": 2})
    assert not api.run(NIGHT, weights={"b": 2}).published
    assert not (project.root / ".nightfuse").exists()


def test_a_wrong_setting_in_a_dict_is_named():
    with pytest.raises(nightfuse.NightfuseError, match="Did you mean 'models'"):
        nightfuse.Project({"store": "s", "model": {}})


def test_a_held_night_raises_an_error_with_its_findings(project):
    project.fill()
    project.dump("b", {f"q{number}": {"stranger": 1} for number in range(20)})
    api = nightfuse.Project(project.file)
    with pytest.raises(nightfuse.HeldError) as held:
        api.run(NIGHT)
    (release,) = api.releases()
    assert (release.state, release.release_id) == ("held", held.value.release_id)
    assert held.value.findings == [check.finding for check in release.manifest.checks if not check.passed] != []
    assert api.status().needs_attention and [incident.kind for incident in api.status().troubles] == ["held"]


def test_a_backfill_gives_each_nights_result_or_error(project):
    project.fill()
    api = nightfuse.Project(project.file)
    assert [result.state for result in api.backfill(NIGHT - timedelta(1), NIGHT, plan=True)] == [
        "lacks dumps",
        "would change",
    ]
    missing, published = api.backfill(NIGHT - timedelta(1), NIGHT)
    assert isinstance(missing.error, errors.LateError) and published.published


def test_an_error_of_a_sink_carries_the_result_of_the_work_that_was_done(project, monkeypatch):
    project.configure(sinks=SINKS)
    project.fill()
    monkeypatch.setenv("SINK", f"postgresql://nobody@127.0.0.1:{free_port()}/none")
    api = nightfuse.Project(project.file)
    with pytest.raises(errors.SinkError) as failure:
        api.run(NIGHT)
    assert failure.value.result.published
    with pytest.raises(errors.IncompleteError) as failure:
        api.block(["d1"])
    assert failure.value.result.removed == {"d1"}
    assert "nightfuse sync" in api.rollback(NIGHT).sink_failure


@pytest.mark.parametrize("doc_ids", ["d1", 7, [7]])
def test_ids_that_are_not_a_list_of_strings_block_nothing(project, doc_ids):
    project.fill()
    project.run()
    api = nightfuse.Project(project.file)
    with pytest.raises(nightfuse.NightfuseError):
        api.block(doc_ids)
    assert api.blocks() == []


def test_every_operation_returns_its_typed_result(project):
    runs = project.fill()
    qrels = project.root / "qrels.txt"
    qrels.write_text("".join(f"{query} 0 {next(iter(hits))} 1\n" for query, hits in runs["a"].items()))
    steps = []
    api = nightfuse.Project(project.file, on_progress=lambda done, total: steps.append((done, total)))
    api.run(NIGHT)
    assert steps
    returned = [
        (api.run(NIGHT, k=1), results.RunResult),
        (api.diff(qrels=qrels), results.ReleaseDiff),
        (api.explain("q1", night=NIGHT), results.QueryExplanation),
        (api.evaluate(qrels=qrels, depth=3, weights={"a": 2}), results.Evaluation),
        (api.tune(qrels=qrels), results.TuningResult),
        (api.block(["d1"]), results.BlockResult),
        (api.blocks()[0], results.BlockInfo),
        (api.unblock(["d1"]), results.BlockResult),
        (api.rollback(NIGHT), results.RollbackResult),
        (api.status(), results.Status),
        (api.verify(), results.VerifyResult),
        (api.vacuum(keep_days=0), results.VacuumResult),
    ]
    assert [type(value) for value, _ in returned] == [kind for _, kind in returned]
    assert project.published() == oracle.rrf(runs)


def test_it_prints_nothing_even_when_it_has_a_warning(project):
    project.configure({"a": {}, "b": {}, "absent": {"required": False}})
    project.fill()
    code = f"import nightfuse; assert 'degraded' in nightfuse.Project().run('{NIGHT}').detail"
    done = subprocess.run([sys.executable, "-c", code], cwd=project.root, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_an_empty_path_does_not_select_the_default_config(project, monkeypatch):
    monkeypatch.chdir(project.root)
    assert nightfuse.Project().config.store == project.config.store
    with pytest.raises(nightfuse.NightfuseError, match="There is no config"):
        nightfuse.Project("")


def test_ids_and_ticket_numbers_may_be_integers(project):
    for model in "ab":
        project.dump(model, {str(query): {"0": 1, "7": 2, "8": 3} for query in range(20)})
    api = nightfuse.Project(project.file)
    api.run(NIGHT)
    assert [document.doc_id for document in api.explain(1, 0).documents] == ["0"]
    api.block(["7"], reason=4711)
    assert [block.reason for block in api.blocks()] == ["4711"]
    assert api.manifest(api.releases()[0]) == api.manifest()
    with pytest.raises(nightfuse.NightfuseError, match="at least 1"):
        api.explain(1, top_k=-1)
    with pytest.raises(nightfuse.NightfuseError, match="as a list"):
        api.status(nights=str(NIGHT))


def test_judgements_may_be_a_file_a_dict_or_a_frame_with_categories(project):
    runs = project.fill()
    relevant = {query: next(iter(hits)) for query, hits in runs["a"].items()}
    file = project.root / "qrels.txt"
    file.write_text("".join(f"{query} 0 {doc} 1\n" for query, doc in relevant.items()))
    frame = pl.DataFrame({"query_id": list(relevant), "doc_id": list(relevant.values())}).cast(pl.Categorical)
    api = nightfuse.Project(project.file)
    api.run(NIGHT)
    api.run(NIGHT, k=1)

    expected = api.evaluate(qrels=file).systems
    assert api.evaluate(qrels={query: [doc] for query, doc in relevant.items()}).systems == expected
    assert api.evaluate(qrels=frame).systems == expected
    assert api.diff(qrels=frame).quality == api.diff(qrels=file).quality
    with pytest.raises(nightfuse.NightfuseError, match="a path, a DataFrame or a dict"):
        api.evaluate(qrels=[("q1", "d1", 1)])


def test_a_run_is_resumed_with_the_texts_and_judgements_beside_another_copy_of_the_config(project):
    checkout, moved = project.root / "first checkout", project.root / "second checkout"
    checkout.mkdir()
    project.fill()
    in_git = Project(checkout, engine="local")
    models = {name: {"path": f"{project.root}/dumps/{name}/{{night}}"} for name in "ab"}
    in_git.configure(models, store=str(project.store), texts=TEXTS, evaluation={"qrels": "qrels"})
    in_git.write_texts()
    (checkout / "qrels").write_text("".join(f"q1 0 d{number} 1\n" for number in range(25)))
    location = nightfuse.Project(in_git.file).start_run({"night": NIGHT}).location

    checkout.rename(moved)
    run = nightfuse.Project(moved / "nightfuse.yaml").resume_run(location)
    run.ingest()
    run.size()
    with run.open_engines() as engines:
        run.compute("compact", engines)
        run.compute("fuse", engines)
    run.audit()
    run.publish()
    assert nightfuse.open(project.store).top_k("q1", texts=True)[0].text.startswith("text of d")
    assert run.release().evaluation is not None


def test_a_night_may_come_from_pandas_or_numpy_and_other_types_get_advice(project):
    project.fill()
    api = nightfuse.Project(project.file)
    for night in (pd.Timestamp(NIGHT), np.datetime64(NIGHT)):
        assert api.run(night, no_wait=True).night == api.manifest(night).night == api.reader(night).night == NIGHT

    mistakes = {
        "without a time of day": lambda: api.run(datetime.combine(NIGHT, time(23), UTC)),
        "must be a datetime": lambda: api.start_run({}, scheduled_for=NIGHT),
        "must be a string or a Path": lambda: nightfuse.open(None),
        "call `top_k_many`": lambda: api.reader().top_k(["q1", "q2"]),
    }
    for advice, call in mistakes.items():
        with pytest.raises(errors.NightfuseError, match=advice):
            call()

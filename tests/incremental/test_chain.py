"""What happens when the night before is missing, held, rolled back, changed, damaged or vacuumed."""

import shutil
from datetime import UTC, date, datetime

import pytest

from nightfuse.errors import DumpError, HeldError, NightfuseError
from nightfuse.internal.config.schema import Schedule
from nightfuse.internal.stages import resolve_night
from nightfuse.night_run import ENGINE_STAGES, NightRun
from tests.support import oracle
from tests.support.chain import night, overlay, ranked
from tests.support.damage import flip
from tests.support.project import TEXTS

FIRST = {"a": {"q1": ranked("d1", "d2")}}
CORRECTED = {"a": {"q1": ranked("d5", "d6")}}
SECOND = {"b": {"q2": ranked("d3", "d4"), "new": ranked("d1", "d2")}}


def test_an_empty_dump_changes_nothing_but_a_missing_one_is_late(chain):
    runs = chain.start()
    with pytest.raises(DumpError, match="There is no dump"):
        chain.run(1)
    chain.publish(1, {})
    assert chain.published(1) == oracle.rrf(runs)
    assert chain.run(1).state == "up to date"
    assert chain.api.verify().findings == []


@pytest.mark.parametrize("command", ["check", "doctor"])
def test_an_empty_incremental_dump_is_no_problem(chain, nightfuse, command):
    chain.deliver(1, FIRST)
    said = nightfuse(command, "--night", night(1))
    assert said.code == 0, said


@pytest.mark.parametrize(
    "files", [{"hits.jsonl": '{"query_id": "q1", "hits": []}\n'}, {"hits.csv": "query_id,doc_id,rank\nq1,-1,1\n"}]
)
def test_a_search_without_hits_replaces_the_list(chain, files):
    runs = chain.start()
    chain.deliver(1, {})
    chain.project.put("a", files, night(1))
    chain.run(1)
    assert chain.published(1) == oracle.rrf(overlay(runs, {"a": {"q1": {}}}))


def test_a_night_is_refused_until_the_missing_night_before_is_published(chain):
    runs = chain.start()
    chain.deliver(2, SECOND)
    with pytest.raises(DumpError, match=f"since {night(1)}, but that night is not published"):
        chain.run(2)
    chain.publish(1, FIRST)
    assert chain.run(2).published
    assert chain.published(2) == oracle.rrf(overlay(runs, FIRST, SECOND))


def test_a_later_night_of_an_empty_store_is_not_taken_for_the_first(chain):
    runs = {model: oracle.random_run(model) for model in "ab"}
    for number, dumps in enumerate([runs, FIRST, SECOND]):
        chain.deliver(number, dumps)
    with pytest.raises(DumpError, match="is not published"):
        chain.run(2)
    assert all(result.published for result in chain.api.backfill(night(0), night(2), no_wait=True))
    assert chain.published(2) == oracle.rrf(overlay(runs, FIRST, SECOND))


def test_a_night_that_the_schedule_skips_counts_only_if_it_has_a_dump(chain):
    assert night(1).strftime("%A") == "Sunday"
    chain.configure(schedule={"cron": "0 2 * * 1-6"})
    runs = chain.start()
    chain.publish(2, SECOND)
    assert chain.published(2) == oracle.rrf(overlay(runs, SECOND))
    chain.deliver(1, FIRST)
    chain.deliver(2, SECOND)
    with pytest.raises(DumpError, match=f"since {night(1)}"):
        chain.run(2)


@pytest.mark.parametrize(
    ("schedule", "day"),
    [({"cron": "0 0 * * *"}, 11), ({"cron": "0 2 * * 1-5"}, 9), ({"cron": "0 2 * * 1-5", "night_offset": -1}, 11)],
)
def test_the_night_before_follows_the_schedule(schedule, day):
    assert Schedule(**schedule).night_before(date(2026, 1, 12)) == date(2026, 1, day)


def test_a_held_night_stops_the_chain_until_it_is_confirmed(chain):
    runs = chain.start()
    chain.configure(audit={"min_query_ratio": 1})
    chain.deliver(1, {})
    for model in "ab":
        chain.project.put(model, {"hits.jsonl": '{"query_id": "q1", "hits": []}\n'}, night(1))
    with pytest.raises(HeldError):
        chain.run(1)
    chain.deliver(2, SECOND)
    with pytest.raises(DumpError, match="is held"):
        chain.run(2)
    chain.run(1, skip_audit=True)
    chain.run(2)
    assert chain.published(2) == oracle.rrf(overlay(runs, {model: {"q1": {}} for model in "ab"}, SECOND))


def test_a_rollback_restores_the_base_and_a_withdrawal_stops_the_chain(chain, caplog):
    runs = chain.start()
    chain.publish(1, FIRST)
    chain.publish(1, CORRECTED)
    chain.api.rollback(night(1))
    chain.publish(2, SECOND)
    assert chain.published(2) == oracle.rrf(overlay(runs, FIRST, SECOND))

    chain.api.rollback(night(1))
    assert f"the nights from {night(2)} on still carry" in caplog.text
    assert chain.run(2).state == "up to date"
    chain.api.rollback(night(2))
    chain.deliver(3, {})
    with pytest.raises(DumpError, match="was rolled back"):
        chain.run(3)


def test_an_optional_model_stays_out_after_a_gap_until_a_full_dump(chain):
    chain.configure(b={"required": False})
    runs = chain.start()
    chain.project.put("a", {}, night(1))
    chain.run(1)
    chain.publish(2, SECOND)
    assert "has no lists of b" in chain.release(2).models["b"].absent
    chain.publish(3, runs, full=True)
    assert chain.published(3) == oracle.rrf(runs)


def test_a_correction_in_the_middle_reaches_later_nights_when_they_are_run_again(chain, caplog):
    runs = chain.start()
    chain.publish(1, FIRST)
    chain.publish(2, SECOND)
    assert "still carry" not in caplog.text
    chain.publish(1, CORRECTED)
    assert f"backfill from {night(2)} to {night(2)}" in caplog.text
    assert chain.published(2) == oracle.rrf(overlay(runs, FIRST, SECOND))
    assert chain.run(2).published
    assert chain.published(2) == oracle.rrf(overlay(runs, CORRECTED, SECOND))


def test_the_plan_of_a_backfill_follows_a_correction_up_to_the_next_full_dump(chain):
    runs = chain.start()
    chain.publish(1, FIRST)
    chain.publish(2, SECOND)
    chain.publish(3, runs, full=True)
    chain.deliver(1, CORRECTED)
    states = [result.state for result in chain.api.backfill(night(0), night(3), plan=True)]
    assert states == ["up to date", "would change", "would change", "up to date"]


def test_a_release_is_not_published_if_its_base_has_changed_meanwhile(chain):
    runs = chain.start()
    chain.publish(1, FIRST)
    chain.deliver(2, SECOND)
    run = chain.api.start_run({"night": night(2), "no_wait": True})

    def prepare():
        run.ingest()
        run.size()
        for stage in ENGINE_STAGES:
            run.compute(stage, chain.project.engines)
        run.audit()

    prepare()
    chain.publish(1, CORRECTED)
    with pytest.raises(NightfuseError, match="the night before changed"):
        run.publish()
    assert run.has_outdated_dumps()
    prepare()
    run.publish()
    assert chain.published(2) == oracle.rrf(overlay(runs, CORRECTED, SECOND))


def test_the_sensor_waits_for_the_run_of_the_night_before(chain):
    def begin(number):
        config = chain.project.config
        request = resolve_night.RunRequest(night=night(number))
        run = NightRun(config, resolve_night.plan(config, request, datetime.now(UTC), may_wait=True))
        run.begin()
        return run

    chain.start()
    chain.deliver(1, FIRST)
    chain.deliver(2, SECOND)
    later = begin(2)
    assert not later.is_wait_over("a")
    earlier = begin(1)
    assert earlier.is_wait_over("a")
    assert not later.is_wait_over("a")
    earlier.finish()
    assert later.is_wait_over("a")


def test_a_full_dump_resets_the_chain_and_the_ages(chain):
    runs = chain.start()
    chain.publish(1, FIRST)
    chain.publish(2, SECOND)
    assert chain.api.releases()[0].manifest.list_ages == {"a": {1: 1, 2: 19}, "b": {0: 2, 2: 19}}
    report = chain.project.stored.read_report(night(2), chain.release(2).report_name).decode()
    cells = report.partition("<h2>Carried lists")[2].partition(">b</td>")[2].split('class="number">')[1:6]
    assert [cell.partition("<")[0] for cell in cells] == ["2", "19", "0", "0", "2"]

    chain.publish(5, runs, full=True)
    assert chain.published(5) == oracle.rrf(runs)
    assert chain.release(5).list_ages == {}
    chain.publish(6, FIRST)
    assert chain.release(6).list_ages["a"] == {0: 1, 1: 19}


def test_a_dump_without_a_folder_is_marked_as_full_by_another_file(chain):
    settings = {"path": "{night}.csv", "incremental": True, "full_marker": "{night}.full", "marker": None}
    chain.project.configure({"a": settings})
    for number in range(3):
        (chain.project.root / f"{night(number)}.csv").write_text(f"query_id,doc_id,rank\nq{number},d1,1\n")
    (chain.project.root / f"{night(2)}.full").touch()
    for number, queries in enumerate([{"q0"}, {"q0", "q1"}, {"q2"}]):
        chain.run(number)
        assert chain.published(number).keys() == queries


def test_nights_from_before_the_model_was_incremental_stay_full(chain):
    chain.project.configure()
    runs = {model: oracle.random_run(model) for model in "ab"}
    chain.publish(0, overlay(runs, SECOND))
    chain.publish(1, runs)
    chain.configure()
    assert chain.run(1).state == "up to date"
    chain.deliver(1, runs)
    assert chain.run(1).state == "up to date"
    chain.run(1, republish=True)
    assert "new" in chain.published(1)


def test_a_dump_whose_files_were_deleted_is_not_taken_for_an_empty_one(chain):
    runs = chain.start()
    chain.publish(1, FIRST)
    (chain.project.folder("a", night(1)) / "hits.parquet").unlink()
    chain.run(1, k=5)
    assert chain.published(1) == oracle.rrf(overlay(runs, FIRST), k=5)
    chain.publish(1, {})
    assert chain.published(1) == oracle.rrf(runs)


def test_a_release_stands_alone_once_the_nights_before_are_vacuumed(chain):
    chain.configure(retention={"keep_nights": 1, "keep_days": 0})
    runs = chain.start()
    for number, dumps in ((1, FIRST), (2, SECOND)):
        chain.publish(number, dumps)
        chain.api.vacuum()
        chain.api.vacuum()
    shutil.rmtree(chain.project.folder("a", night(0)))
    assert not list((chain.project.store / "lists" / str(night(0))).rglob("*.arrow"))
    assert chain.api.verify().findings == []

    chain.run(2, k=5)
    assert chain.published(2) == oracle.rrf(overlay(runs, FIRST, SECOND), k=5)
    chain.publish(3, CORRECTED)
    assert chain.published(3) == oracle.rrf(overlay(runs, SECOND, CORRECTED))
    with pytest.raises(DumpError, match="has been removed by vacuum"):
        chain.run(1)


@pytest.mark.parametrize("part", ["bucket", "origins", "documents"])
def test_damaged_lists_are_not_carried_and_a_repair_makes_them_again(chain, part):
    chain.configure(texts=TEXTS)
    chain.project.write_texts()
    runs = chain.start()
    chain.publish(1, FIRST)
    lists = chain.release(1).input_lists["b"]
    name = {"bucket": lists.buckets[0], "origins": lists.carried.origins, "documents": lists.documents}[part]
    flip(chain.project.store / name, 50)
    chain.deliver(2, {})
    with pytest.raises(DumpError, match=r"cannot be carried over.*is damaged"):
        chain.run(2)
    assert chain.api.verify(repair=True).findings == []
    chain.run(2)
    assert chain.published(2) == oracle.rrf(overlay(runs, FIRST))


def test_fresh_scores_must_run_the_same_way_as_the_carried_ones(chain):
    chain.start()
    chain.deliver(1, {})
    chain.project.put("a", {"hits.csv": "query_id,doc_id,distance\nq1,d1,0.1\nq1,d2,0.7\n"}, night(1))
    with pytest.raises(DumpError, match=r"has distances, but the lists of .* have similarities"):
        chain.run(1)

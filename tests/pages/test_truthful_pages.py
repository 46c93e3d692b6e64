"""The pages say what the command line says, and give a date with whatever may have changed since."""

import json
import random
import re
import shlex
from dataclasses import replace
from datetime import timedelta

import pytest

import nightfuse as library
from nightfuse.errors import HeldError
from nightfuse.internal.analysis import diff
from nightfuse.internal.pages import charts, query, release
from nightfuse.internal.pages.pinned_project import PinnedProject
from nightfuse.internal.store.records import now
from tests.support import formats, oracle
from tests.support.chain import Chain, ranked
from tests.support.pages import SITE, front_page, model_page, query_page, release_page, text_of
from tests.support.project import NIGHT, TEXTS, write_files

NEXT = NIGHT + timedelta(days=1)
QUERIES = [f"q{number}" for number in range(20)]


def publish(project, *nights):
    for night in nights:
        project.fill(night)
        project.run(night)


def judge(project, relevant):
    lines = [f"{query} 0 d{doc} {int(doc in relevant)}\n" for query in QUERIES for doc in range(25)]
    write_files(project.root, {"qrels": "".join(lines)})


def publish_two_halves(project, **sections):
    """Publish a night in which each model finds half of the documents d0 to d9, so that their fusion is the best."""
    project.configure(texts=TEXTS, evaluation={"qrels": "qrels"}, **sections)
    project.write_texts()
    judge(project, relevant=range(10))
    for model, numbers in {"a": [0, 1, 2, 3, 4, 10, 11, 12, 13, 24], "b": [5, 6, 7, 8, 9, 15, 16, 17, 18, 24]}.items():
        project.dump(model, dict.fromkeys(QUERIES, ranked(*(f"d{number}" for number in numbers))))
    project.run()


def read_verdict(page):
    tone, content = re.search(r'class="banner (\w+)" id="verdict">(.*?)</div>', page, re.DOTALL).groups()
    return tone, text_of(content)


def test_the_headline_judges_what_a_reranker_has_left(project, nightfuse):
    publish_two_halves(project, rerank={"method": "keyword", "keep": 5})
    evaluation = library.Project(project.file).evaluate()
    assert (evaluation.verdict.verdict, evaluation.headline.verdict) == ("better", "worse")
    published = oracle.ndcg_at_10(project.published(), project.root / "qrels")
    assert evaluation.headline.difference == pytest.approx(published - evaluation.systems["fused"]["nDCG@10"])

    findings = nightfuse("evaluate").out.partition("\n\n")[0].splitlines()
    assert findings[0].startswith("The final ranking is worse than the fused order")
    assert "The rankings end at 5 hits, which lowers their nDCG@10." in findings
    assert read_verdict(release_page(project, project.release())) == ("bad", " ".join(findings))
    assert "The reranked live release scores lower" in front_page(project)


def test_a_reranker_that_keeps_the_wrong_hits_is_worse_on_complete_judgements(project):
    sections = {"texts": TEXTS, "evaluation": {"qrels": "qrels"}}
    project.configure(**sections, rerank={"method": "keyword", "top_n": 10, "keep": 3})
    questions = [{"id": query, "text": f"Refund {query}"} for query in QUERIES]
    corpus = [{"id": f"d{n}", "text": f"{'Refund' if n in (6, 7, 8) else 'Other'} {n}"} for n in range(25)]
    qrels = "".join(f"{query} 0 d{n} {2 if n < 2 else 1}\n" for query in QUERIES for n in range(6))
    texts = {"queries.jsonl": formats.jsonl(questions), "corpus.jsonl": formats.jsonl(corpus)}
    write_files(project.root, texts | {"qrels": qrels})
    chance = random.Random(0)
    for model in "ab":
        orders = {query: sorted(range(25), key=lambda n: chance.gauss(n, 5))[:20] for query in QUERIES}
        project.dump(model, {query: ranked(*(f"d{n}" for n in order)) for query, order in orders.items()})
    opened = library.Project(project.file)
    opened.run(NIGHT, skip_rerank=True, skip_audit=True)
    opened.run(NIGHT, skip_audit=True)

    evaluation = opened.evaluate()
    assert evaluation.systems["fused"]["nDCG@10"] < 0.9
    assert evaluation.headline.verdict == evaluation.rerank.verdict == opened.diff().quality.verdict == "worse"
    page = release_page(project, project.release())
    assert read_verdict(page)[0] == "bad" and "top 3 after reranking" in text_of(page)


def test_added_and_removed_queries_have_not_improved_or_worsened(project):
    project.configure(evaluation={"qrels": "qrels"})
    judge(project, relevant=[0])
    good, bad = ranked("d0", "d1"), ranked("d1", "d0")
    for night, run in {NIGHT: {"q0": good, "q1": good, "q2": bad}, NEXT: {"q3": good, "q1": bad, "q2": good}}.items():
        for model in "ab":
            project.dump(model, run, night)
        project.run(night, skip_audit=True)
    quality = library.Project(project.file).diff().quality
    assert [query.query_id for query in quality.best + quality.worst] == ["q2", "q1"] and quality.losses == 2


def test_the_verdict_follows_the_judgements_or_has_a_date(project, monkeypatch):
    publish_two_halves(project)
    judge(project, relevant=range(5))
    tone, verdict = read_verdict(release_page(project, project.release()))
    assert tone == "bad" and verdict.startswith(library.Project(project.file).evaluate().findings[0])

    monkeypatch.setattr(release, "MAX_LISTS_TO_EVALUATE", 0)
    page = release_page(project, project.release())
    assert read_verdict(page)[1].startswith("Fusion is better")
    assert f"The audit measured this on {project.release().created_at:%Y-%m-%d %H:%M} UTC" in text_of(page)


def test_the_churn_is_that_of_diff_and_the_chart_is_told_apart(project, nightfuse):
    publish(project, NIGHT, NEXT)
    project.run(NEXT, weights={"a": 2})
    since_replaced = json.loads(nightfuse("diff", "--json").out)["mean_churn"]
    since_yesterday = json.loads(nightfuse("diff", NIGHT, NEXT, "--json").out)["mean_churn"]
    page = text_of(release_page(project, project.release(NEXT)))
    assert since_replaced < since_yesterday and f"{since_replaced:.1%} of a query's top 10 is new." in page
    assert f"with the previous published night instead, which gave {since_yesterday:.1%}" in page
    assert f"Churn {since_yesterday:.1%}" in text_of(front_page(project))


def test_the_churn_after_a_held_night_is_not_said_to_be_since_that_night(project):
    publish(project, NIGHT)
    project.fill(NEXT, models="a")
    project.put("b", {}, NEXT)
    with pytest.raises(HeldError):
        project.run(NEXT)
    third = NEXT + timedelta(days=1)
    publish(project, third)
    since_first = library.Project(project.file).diff(NIGHT, third).mean_churn
    page = text_of(front_page(project))
    assert f"Churn {since_first:.1%}" in page and "new since the previous published night" in page


def test_a_sampled_churn_states_a_margin_that_holds_when_similar_ids_change_together(project, monkeypatch):
    monkeypatch.setattr(diff, "_MAX_ROWS_WITHOUT_SAMPLING", 0)
    monkeypatch.setattr(diff, "_SAMPLED_QUERIES", 200)
    for night, changed in {NIGHT: (), NEXT: range(1700, 2000)}.items():
        run = {f"q{n:04}": ranked(f"{'new' if n in changed else 'old'}{n}") for n in range(2000)}
        for model in "ab":
            project.dump(model, run, night)
        project.run(night, skip_audit=True)
    page = text_of(release_page(project, project.release(NEXT)))
    churn, margin = map(float, re.search(r"([\d.]+)% of a query's top 10 is new, give or take ([\d.]+)", page).groups())
    assert library.Project(project.file).diff().mean_churn == 0.15
    assert 0 < abs(churn - 15) <= margin < 6


def test_a_stand_alone_report_gives_its_state_only_with_a_date(project):
    publish(project, NIGHT)
    first = project.release()
    project.run(k=1)
    stored = text_of(project.stored.read_report(NIGHT, first.report_name).decode())
    assert re.findall(r"(?i)\blive\b.{0,11}", stored) == [f"Live as of {now():%Y}"]
    served = text_of(release.render_stand_alone_report(PinnedProject(project.file), NIGHT, first.report_name))
    ended_at = library.Project(project.file).releases()[1].ended_at
    assert f"Superseded since {ended_at:%Y-%m-%d %H:%M} UTC" in served and "Live" not in served


@pytest.mark.parametrize("has_corrected_dumps", [False, True])
def test_the_next_step_after_a_withdrawal_works(has_corrected_dumps, project, nightfuse):
    project.configure(schedule={"cron": None})
    today = now().date()
    publish(project, today - timedelta(days=3), today)
    library.Project(project.file).rollback(today, withdraw=True)
    page = front_page(project)
    assert f"The night {today} was withdrawn" in page and "not paused" not in page
    commands = re.findall("<code>nightfuse (.*?)</code>", page)
    assert commands == re.findall("`nightfuse (.*?)`", nightfuse("status").out)

    if has_corrected_dumps:
        project.dump("a", oracle.random_run("corrected"), today)
    assert nightfuse(*shlex.split(commands[0 if has_corrected_dumps else 1])).code == 0
    assert f"The night {today} is live" in front_page(project) and "All is well" in front_page(project)


def test_the_suggested_command_republishes_a_forced_night_of_another_config(project, nightfuse):
    publish(project, NIGHT)
    runs = project.fill(NEXT)
    project.dump("b", {"q1": runs["b"]["q1"]}, NEXT)
    project.run(NEXT, skip_audit=True)
    library.Project(project.file).rollback(NEXT, withdraw=True)
    assert "--republish --skip-audit -c CONFIG_FILE</code>" in front_page(project, replace(SITE, table_name="shop"))

    config = project.file.rename(project.root / "my shop.yaml")
    command = re.findall("`nightfuse (.*?)`", nightfuse("status", "-c", config).out)[1]
    assert nightfuse(*shlex.split(command)).code == 0
    assert library.Project(config).status().live_night == NEXT


def test_nobody_is_told_to_wait_for_a_night_that_needs_the_withdrawn_one(project, nightfuse):
    chain = Chain(project)
    chain.start()
    chain.publish(1, {"a": {"q1": ranked("d1", "d2")}})
    library.Project(project.file).rollback(chain.release(1).night, withdraw=True)
    page = text_of(front_page(project))
    assert "wait for the next night" not in page and "later nights need a full dump of a" in page
    command = re.findall("`nightfuse (.*?)`", nightfuse("status").out)[1]
    assert nightfuse(*shlex.split(command)).code == 0
    chain.publish(2, {"a": {"q2": ranked("d1", "d2")}})


def test_a_model_that_was_left_out_is_charted_with_its_measured_coverage(project):
    project.configure({"a": {}, "b": {}, "c": {"required": False}})
    project.dump("c", dict(list(project.fill(NIGHT)["a"].items())[:8]))
    project.run(NIGHT)
    publish(project, NEXT)
    releases = [project.release(NIGHT), project.release(NEXT)]
    assert [manifest.missing_models for manifest in releases] == [["c"], ["c"]]
    coverage = charts.build_model_charts("c", releases, library.Project(project.file).config)[0]
    assert [point.label for point in coverage.points] == ["40.0%", "0.0%"]


def test_the_ends_of_an_axis_have_different_labels(project, monkeypatch):
    publish(project, NIGHT)
    for seconds in (0.01, 0.1, 0.34, 20):
        monkeypatch.setattr(charts, "_sum_job_seconds", lambda _, seconds=seconds: seconds)
        assert all(chart.low_label != chart.high_label for chart in charts.build_table_charts([project.release()]))


def test_a_long_model_name_may_wrap_in_the_tables(project):
    name = "sentence-transformers_paraphrase-multilingual-MiniLM-L12-v2"
    project.configure({"a": {}, name: {}})
    project.fill(models=["a", name])
    project.run()
    tables = release_page(project, project.release()).partition("Overlap between models")[2]
    assert tables.count('<span class="long">sentence-') == tables.count('class="long"') == 2


def test_a_search_covers_both_compared_releases(project):
    project.configure(texts=TEXTS)
    questions = {query: f"Why {query}?" for query in QUERIES}
    project.write_texts(questions=questions | {"q20": "Why an aardvark?"})
    project.fill(NIGHT, queries=21)
    project.run(NIGHT)
    project.write_texts(questions=questions)
    publish(project, NEXT)
    for search in ("aardvark", "Why an aardvark?", "q20"):
        assert "Why an aardvark? " in text_of(query_page(project, search, against=NIGHT))
    assert query_page(project, "why", against=NIGHT).count("<li>") == 21
    assert "In this release, no query has this id" in text_of(query_page(project, "aardvark"))


def test_a_forced_release_is_marked_on_every_page_with_its_failed_checks(project, nightfuse):
    publish(project, NIGHT)
    runs = project.fill(NEXT)
    project.dump("b", {"q1": runs["b"]["q1"]}, NEXT)
    assert nightfuse("run", "--night", NEXT, "--skip-audit").code == 0
    findings = [text_of(finding.replace("`", "")) for finding in library.Project(project.file).status().failed_checks]
    front, report = front_page(project), release_page(project, project.release(NEXT))
    for page in (front, report, model_page(project, "b")):
        assert findings[0] in text_of(page) and "banner good" not in page
    for page in (front, report, query_page(project, "q1")):
        assert 'loud">forced<' in page
    (command,) = re.findall("<code>nightfuse (rollback.*?)</code>", front)
    assert nightfuse(*shlex.split(command)).code == 0


def test_the_menus_offer_every_night_and_the_other_tables_have_a_label(project, monkeypatch):
    monkeypatch.setattr(query, "_NIGHTS_LISTED_IN_FULL", 1)
    publish(project, NIGHT, NEXT)
    assert f'<option value="{NIGHT}">' in query_page(project, "q1")
    assert f"The ranking in {NIGHT}" in text_of(query_page(project, "q1", release=NIGHT))
    site = replace(SITE, roots_by_table={"nightfuse": "", "shop": "/tables/shop"})
    assert "Other tables: shop" in text_of(front_page(project, site))


def test_a_comparison_warns_if_an_id_stands_for_another_question(project):
    project.configure(texts=TEXTS)
    for night, word in {NIGHT: "Old", NEXT: "New"}.items():
        project.write_texts(questions={query: f"Why {query}?" for query in QUERIES} | {"q1": f"{word} <i>?"})
        publish(project, night)
    assert "stood for “Old <i>?” in the older release" in text_of(query_page(project, "q1", against=NIGHT))
    assert "stood for" not in query_page(project, "q2", against=NIGHT)


def test_scopes_and_metadata_are_shown_as_text_and_a_block_hides_the_metadata(project):
    project.configure(texts=TEXTS | {"corpus": {"path": "corpus.jsonl", "metadata": ["url", "tags"]}})
    questions = [{"id": query, "text": "What does it cost?", "scope": f"<b>{query}"} for query in QUERIES]
    corpus = [{"id": f"d{n}", "text": f"Text {n}", "url": f"<a>/d{n}", "tags": ["<i>", "y"]} for n in range(25)]
    write_files(project.root, {"queries.jsonl": formats.jsonl(questions), "corpus.jsonl": formats.jsonl(corpus)})
    publish(project, NIGHT)
    best = project.published()["q1"][0][0]
    page = text_of(query_page(project, "q1"))
    assert "Query q1 in the scope <b>q1" in page and f"url: <a>/{best} tags: <i>, y" in page
    assert "cost? q2 in the scope <b>q2" in text_of(query_page(project, "What does it cost?"))
    library.Project(project.file).block([best])
    assert "url:" not in query_page(project, "q1", doc_id=best)


def test_carried_lists_and_dropped_rows_are_explained(project):
    chain = Chain(project)
    chain.start()
    chain.publish(1, {"a": {"q1": ranked("d1", "d2", "-1")}})
    assert "Oldest carried list" in front_page(project) and "1 day" in front_page(project)
    assert "1 of its 20 lists fresh. The oldest was searched 1 day before" in text_of(model_page(project, "a"))
    assert "3 rows read = 2 kept + 1 dropped (1 row of padding); 1 query." in text_of(model_page(project, "a"))
    report = text_of(release_page(project, chain.release(1)))
    assert "1 row of padding" in report and "Padding is a made-up" in report and "A duplicate repeats" not in report


def test_a_stored_report_names_queries_by_their_questions_until_those_are_erased(project):
    project.configure(texts=TEXTS)
    question = "Is <b>aardvark</b> & " + "co " * 100 + "ill?"
    project.write_texts(questions={query: f"Why {query}?" for query in QUERIES} | {"q20": question})
    publish(project, NIGHT)
    project.fill(NEXT, queries=21)
    project.run(NEXT)

    def read_report():
        return text_of(project.stored.read_report(NEXT, project.release(NEXT).report_name).decode())

    assert f"Added {question} q20" in read_report()
    library.Project(project.file).erase([question], query=True, yes=True)
    assert "aardvark" not in read_report()

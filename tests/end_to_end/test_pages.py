"""The pages, in Chromium, behind the login of a real Airflow. The tests share both, and run in order."""

import json
import re
import sys
from datetime import timedelta
from importlib.metadata import version
from urllib.parse import urlencode

import pytest
from packaging.version import Version

from benchmarks.postgres import free_port
from nightfuse.errors import HeldError
from nightfuse.internal.config.schema import Spark
from nightfuse.internal.engine.provider import EngineProvider
from nightfuse.internal.pages import front
from nightfuse.internal.pages.pinned_project import PinnedProject
from nightfuse.internal.release.rollback import rollback
from nightfuse.internal.takedowns import enforcement
from nightfuse_airflow.local import LocalAirflow
from tests.support import oracle
from tests.support.browser import chromium, new_page, sign_in
from tests.support.clouds import listening
from tests.support.project import NIGHT, TEXTS, Project, write_files

MODELS = [f"model-{number}" for number in range(12)]
FIRST, SECOND, DEGRADED, HELD = (NIGHT + timedelta(days=day) for day in range(4))
ODD = "<img src=x onerror=alert(1)>  two  spaces & 文"


def publish(project):
    """Run several nights of twelve models, including a rolled-back, a degraded and a held release."""
    models = {name: {"required": name != MODELS[0], "depth": 10} for name in MODELS}
    fusion, audit = {"method": "sum", "top_k": 22}, {"min_coverage": 0.5}
    project.configure(
        models, fusion=fusion, audit=audit, texts=TEXTS, evaluation={"qrels": "qrels"}, schedule={"cron": None}
    )
    project.write_texts(
        questions={f"q{n}": f"What is {'blue ' * (n < 3)}thing {n}?" for n in range(20)} | {ODD: ODD}, docs=range(30)
    )
    write_files(project.root, {"qrels": "".join(f"q{n} 0 d{doc} {doc % 3}\n" for n in range(20) for doc in range(30))})
    for night in (FIRST, SECOND, DEGRADED, HELD):
        for name in MODELS[night == DEGRADED :]:
            run = oracle.random_run(f"{name}{night}", queries=19 + (night != FIRST), pool=30)
            run = {ODD: {ODD: 1}, "q0": run["q0"] | {"deep": 13}} | {q: docs for q, docs in run.items() if q != "q0"}
            if night == DEGRADED:
                del run["q18"]
            project.dump(name, {"other": {"x": 1}} if (night, name) == (HELD, MODELS[1]) else run, night)
    for night in (FIRST, SECOND, DEGRADED):
        project.run(night)
    project.rolled_back = project.run(SECOND, weights={MODELS[2]: 9}).release_id
    rollback(project.stored, SECOND)
    with pytest.raises(HeldError):
        project.run(HELD)
    enforcement.block(project.stored, ["d7"], False, "asked for", None)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with chromium() as browser:
        project, port = Project(tmp_path_factory.mktemp("pages"), EngineProvider(Spark(), None), "local"), free_port()
        publish(project)
        airflow = LocalAirflow(project.file, port)
        airflow.password_file.write_text(json.dumps({"admin": "dummy"}))
        airflow.prepare()
        airflow.run_command("dags", "reserialize")
        command = (sys.executable, "-m", "nightfuse_airflow.airflow_command", "api-server")
        with listening(port, *command, log=project.root / "api.log", env=airflow.environment):
            project.page, project.url = new_page(browser), airflow.url
            project.page.goto(f"{airflow.url}/nightfuse/")
            sign_in(project.page, "admin", "dummy")
            project.page.get_by_role("heading", name="is live").wait_for()
            yield project


@pytest.fixture
def page(site):
    yield site.page
    assert site.page.faults == []


def visit(site, path="", **query):
    return site.page.goto(f"{site.url}/nightfuse/{path}?{urlencode(query)}")


def text(page, selector="main"):
    return page.locator(selector).first.inner_text()


def follow(page, link):
    with page.expect_navigation():
        link.click()


def test_the_front_page_says_what_is_live_and_what_to_do(site, page):
    assert visit(site).headers["cache-control"] == "no-store"
    assert re.match(rf"The night {DEGRADED} is live degraded stale\s+Release .* published \d+ minutes? ago", text(page))
    held, *_, degraded = page.locator(".banner").all_inner_texts()
    assert all(words in held for words in (f"{HELD} is held", f"{MODELS[1]} covers 1 of", "Next: Fix the dump"))
    assert f"{MODELS[0]} is left out" in degraded and "Next: Trigger" in degraded
    assert page.locator("table .badge.loud").all_inner_texts() == ["degraded"]
    titles = [title.split("\n")[0] for title in page.locator("figcaption").all_inner_texts()]
    assert titles == ["nDCG@10", "Churn", "Queries", "Run time"]
    follow(page, page.get_by_role("link", name=MODELS[0], exact=True))
    assert text(page, "figure:has-text('Coverage') b") == "0.0%"
    page.go_back()
    follow(page, page.get_by_role("link", name=MODELS[1], exact=True))
    coverage = page.locator("figure", has_text="Coverage")
    limit = float(coverage.locator(".limit").get_attribute("points").split(",")[-1])
    assert float(coverage.locator("circle.bad").get_attribute("cy")) > limit
    follow(page, coverage.locator("circle.bad"))
    assert f"{MODELS[1]} covers 1 of" in text(page, "#state")


def test_a_release_has_its_state_as_of_now_and_agrees_with_diff(site, page):
    visit(site)
    follow(page, page.get_by_role("link", name=site.rolled_back))
    assert text(page, "#state").startswith("Rolled back since") and page.locator(".banner.good").count() == 0
    told = json.loads(site.command("diff", site.rolled_back, "--json").stdout)
    assert f"comparison with release {told['old']['release_id']} of {SECOND}" in text(page)
    assert f"{told['mean_churn']:.1%} of a query's top 10" in text(page, "#churn")
    assert f"{told['quality']['difference']:+.4f}" in text(page) and f"{MODELS[2]}.weight" in text(page)
    follow(page, page.locator("section", has_text="Changed most").get_by_role("link").first)
    assert {"came", "went", "rose", "fell"} <= {
        word.split()[0] for word in page.locator(".sides .badge, .sides .move").all_inner_texts()
    }
    assert site.rolled_back[:8] in text(page, "select[name=release] option:checked")
    follow(page, page.locator(".sides li", has_text="went").get_by_role("link").first)
    assert "not in the ranking" in text(page, ".hit")
    follow(page, page.locator(".sides p a").first)
    assert "What is thing 19?" in text(page, "section:has-text('Added')") and text(page, "#state").startswith("Current")
    follow(page, page.get_by_role("link", name="stand-alone"))
    assert page.locator("a, script, form").count() == 0 and "as of" in text(page)


def read_comparison(page):
    """Return the two sides' headings, and the text of each hit on the right."""
    return page.locator(".sides h3").all_inner_texts(), page.locator(".sides > div").last.locator(
        "li"
    ).all_inner_texts()


def choose(page, menu, night):
    option = page.locator(f"select[name={menu}] option", has_text=re.compile(f"{night} · (current|live)"))
    page.locator(f"select[name={menu}]").select_option(option.get_attribute("value"))
    follow(page, page.get_by_role("button", name="Explain"))


def test_a_comparison_goes_from_the_older_release_to_the_newer_whichever_is_chosen_first(site, page):
    visit(site, "explain", query_id="q1", release=FIRST)
    choose(page, "against", SECOND)
    headings, hits = read_comparison(page)
    assert headings == [f"Older: {FIRST}", f"Newer: {SECOND}"]
    old, new = ([doc for doc, _ in site.published(night)["q1"]] for night in (FIRST, SECOND))
    for rank, (doc, shown) in enumerate(zip(new, hits, strict=False), 1):
        old_rank = old.index(doc) + 1 if doc in old else None
        if old_rank != rank:
            assert ("came" if old_rank is None else f"{'rose' if rank < old_rank else 'fell'} from {old_rank}") in shown
    visit(site, "explain", query_id="q1", release=SECOND, against=FIRST)
    assert read_comparison(page) == (headings, hits)


def test_a_comparison_stays_through_every_click_and_search(site, page):
    def search(words):
        page.get_by_label("Query id").fill(words)
        follow(page, page.get_by_role("button", name="Explain"))

    visit(site, "explain", query_id="q1", release=SECOND, against=FIRST)
    steps = [
        lambda: follow(page, page.locator(".sides li", has_text=re.compile("(rose|fell) to")).locator("a").first),
        lambda: follow(page, page.get_by_role("link", name="The whole ranking")),
        lambda: search("q2"),
        lambda: (search("blue"), follow(page, page.get_by_role("link", name="blue thing 1"))),
    ]
    for step in steps:
        step()
        assert read_comparison(page)[0] == [f"Older: {FIRST}", f"Newer: {SECOND}"]


def test_a_query_that_a_release_has_lost_is_shown_with_its_old_ranking(site, page):
    visit(site, "explain", query_id="q18", release=SECOND)
    choose(page, "release", DEGRADED)
    best = site.published(SECOND)["q18"][0][0]
    assert text(page, "#missing").startswith("Not in this release") and text(page, ".hit .id") == best
    choose(page, "against", SECOND)
    assert read_comparison(page)[1] == ["Not in this release."] and text(page, ".sides li a") == best


def test_a_query_is_found_by_its_words_and_explained_by_keyboard(site, page):
    visit(site)
    page.get_by_label("Query id").fill("thing, BLUE!")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert page.locator("main li").count() == 3
    follow(page, page.get_by_role("link", name="What is blue thing 1?"))
    (doc, score), *_ = ranking = site.published(DEGRADED)["q1"]
    first = page.locator(".hit").first
    assert all(words in first.inner_text() for words in (f"text of {doc}", f"grade {int(doc[1:]) % 3}", f"{score:.4f}"))
    assert f"first 20 of {len(ranking)} hits" in text(page) and not first.locator("table").is_visible()
    page.get_by_role("button", name="Explain").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    rows = [row.locator("td").all_inner_texts() for row in first.locator("tr").all()[1:]]
    assert len(rows) == 12 and "Normalized" in first.inner_text()
    assert sum(float(row[3]) for row in rows if row[3] != "-") == pytest.approx(score, abs=0.01)
    assert first.locator(".stack i").count() == sum(float(row[5]) > 0 for row in rows)
    follow(page, page.get_by_role("link", name="Show all"))
    assert page.locator(".hit").count() == len(ranking)


def test_each_reason_for_a_missing_document(site, page):
    ranked = {doc for doc, _ in site.published(DEGRADED)["q0"]}
    cut = next(doc for n in range(30) if (doc := f"d{n}") not in ranked | {"d7"})
    for doc, words in {
        "nowhere": "No model returned it",
        "never": f"{MODELS[0]} was absent that night",
        "deep": "past its depth limit of 10",
        cut: "fell below the cut",
        "d7": "UTC: asked for",
    }.items():
        assert visit(site, "explain", query_id="q0", doc_id=doc).ok and words in text(page, ".hit")
    assert "text of d7" not in page.content()
    visit(site, "explain", query_id="q19", release=FIRST)
    assert f"'q19' is not in the night {FIRST}" in text(page)


def test_text_stays_text_and_bad_addresses_get_a_page(site, page):
    visit(site, "explain", query_id=ODD)
    assert text(page, "h1") == text(page, ".hit .id") == ODD and page.locator("img").count() == 0
    for path, query, status in [
        ("explain", {"query_id": "no such words"}, 404),
        ("explain", {"query_id": "q1", "release": "../.."}, 404),
        ("explain", {"query_id": "q1", "top": "many"}, 400),
        ("reports/someday/x", {}, 400),
        (f"reports/{FIRST}/x/file", {}, 404),
        ("nothing", {}, 404),
        ("models/nothing", {}, 404),
        ("tables/other/", {}, 403),
    ]:
        reply = visit(site, path, **query)
        assert (reply.status, reply.headers["cache-control"], page.locator("nav a").count() > 0) == (
            status,
            "no-store",
            True,
        )


def test_every_page_fits_400_pixels_and_follows_airflows_theme(site, page):
    def is_dark(frame):
        return int(re.search(r"\d+", frame.evaluate("getComputedStyle(document.body).backgroundColor"))[0]) < 100

    page.set_viewport_size({"width": 400, "height": 800})
    against = {"query_id": "q1", "against": str(FIRST), "doc_id": "d1"}
    for theme in ("dark", "light"):
        page.evaluate(f"localStorage.setItem('theme', '{theme}')")
        for path, query in (
            ("", {}),
            (f"models/{MODELS[1]}", {}),
            (f"reports/{SECOND}/{site.release(SECOND).report_name}", {}),
            ("explain", against),
        ):
            visit(site, path, **query)
            assert page.evaluate("document.documentElement.scrollWidth") <= 400 and is_dark(page) == (theme == "dark")
        assert page.locator(".hit .scroll").evaluate("box => box.scrollWidth <= box.clientWidth")
    page.set_viewport_size({"width": 1280, "height": 800})
    page.evaluate("localStorage.setItem('theme', 'dark')")
    page.goto(f"{site.url}/plugin/nightfuse")
    page.frame_locator("iframe").get_by_role("heading", name="is live").wait_for()
    assert is_dark(page.frames[1]) and page.frames[1].locator("a.unframed").is_hidden()


@pytest.mark.skipif(
    Version(version("apache-airflow")) < Version("3.1.3"), reason="Airflow's own sign-out leaves the login cookie"
)
def test_back_after_signing_out_leads_to_the_sign_in_page(site, page):
    visit(site)
    page.goto(f"{site.url}/api/v2/auth/logout")
    page.go_back()
    page.locator("input[name=password]").wait_for()
    assert "is live" not in page.content()


def test_the_releases_are_paged_without_gaps(site, monkeypatch):
    monkeypatch.setattr(front, "NIGHTS_PER_PAGE", 3)
    newest = front.build_front_context(PinnedProject(site.file), None)
    older = front.build_front_context(PinnedProject(site.file), newest["older"])
    assert [{one.night for one in each["releases"]} for each in (newest, older)] == [{SECOND, DEGRADED, HELD}, {FIRST}]
    assert (newest["has_newer"], older["has_newer"], older["newer"], older["older"]) == (False, True, None, None)

"""What the pages need from `Project`. The pages themselves are tested in a browser, in end_to_end/test_pages.py."""

from dataclasses import replace
from datetime import timedelta

import pytest
from deltalake import DeltaTable

import nightfuse
from nightfuse.internal.pages import front
from nightfuse.internal.pages.pinned_project import PinnedProject
from nightfuse.internal.pages.query import render_query_page
from nightfuse.internal.pages.query_search import QueryForm
from nightfuse.internal.pages.site import SiteLinks
from tests.support.project import NIGHT, TEXTS

NEXT = NIGHT + timedelta(days=1)


def publish(project, *nights):
    for night in nights:
        project.fill(night)
        project.run(night)


def test_a_pinned_project_does_not_see_a_later_night(project):
    publish(project, NIGHT)
    pinned = PinnedProject(project.file)
    assert pinned.status().live_night == NIGHT
    publish(project, NEXT)
    assert (pinned.status().live_night, pinned.manifest().night) == (NIGHT, NIGHT)
    assert PinnedProject(project.file).status().live_night == NEXT


def test_the_query_page_shows_both_scores_of_a_reranked_hit(project):
    project.configure(texts=TEXTS, rerank={"method": "keyword"})
    project.write_texts()
    publish(project, NIGHT)
    hit = nightfuse.open(project.store).top_k("q1")[1]
    site = SiteLinks(table_name=None, root="", roots_by_table={}, dag_url="")
    form = QueryForm("q1", doc_id="", release="", against="", top=5)
    page = render_query_page(PinnedProject(project.file), site, form).html
    assert f"Its final score is {hit.score:.4f}" in page and f"<span>{hit.fused_score:.4f}</span>" in page


def test_the_front_page_searches_only_its_own_nights_for_restored_blocks(project, monkeypatch):
    publish(project, NIGHT, NEXT)
    api = nightfuse.Project(project.file)
    version = project.snapshot().delta.version()
    api.block(["d1"])
    DeltaTable(project.store / "fused").restore(version)
    assert api.status().nights_with_restored_blocks == [NIGHT, NEXT]

    monkeypatch.setattr(front, "NIGHTS_PER_PAGE", 1)
    concerns = front.build_front_context(PinnedProject(project.file), None)["concerns"]
    titles = [concern.title for concern in concerns if "blocked" in concern.title]
    assert titles == [f"A blocked document is back in {NEXT}"]


def test_a_listed_release_can_be_explained_while_it_has_a_manifest(project):
    publish(project, NIGHT)
    project.run(top_k=1)
    api = nightfuse.Project(project.file)
    live, superseded = api.releases()
    assert api.explain("q1", night=live).hits == 1 < api.explain("q1", night=superseded).hits
    with pytest.raises(nightfuse.NightfuseError, match="removed by vacuum"):
        api.explain("q1", night=replace(superseded, manifest=None))


def test_the_query_page_lists_the_queries_of_an_ambiguous_question(project):
    project.configure(texts=TEXTS)
    project.write_texts(questions={f"q{n}": f"Which is number {max(n, 1)}?" for n in range(20)})
    publish(project, NIGHT)
    site = SiteLinks(table_name=None, root="", roots_by_table={}, dag_url="")

    def is_listed(question):
        form = QueryForm(question, doc_id="", release="", against="", top=5)
        return "Questions with these words" in render_query_page(PinnedProject(project.file), site, form).html

    assert (is_listed("Which is number 1?"), is_listed("Which is number 2?")) == (True, False)

"""Render a test project's pages without Airflow or a browser, and read their text."""

import html
import re

from nightfuse.internal.pages import front, model, query, release
from nightfuse.internal.pages.pinned_project import PinnedProject
from nightfuse.internal.pages.query_search import QueryForm
from nightfuse.internal.pages.site import SiteLinks

SITE = SiteLinks(table_name=None, root="", roots_by_table={}, dag_url="")


def front_page(project, site=SITE):
    return front.render_front_page(PinnedProject(project.file), site)


def model_page(project, name):
    return model.render_model_page(PinnedProject(project.file), SITE, name)


def release_page(project, manifest):
    return release.render_release_page(PinnedProject(project.file), SITE, manifest.night, manifest.report_name)


def query_page(project, search, doc_id="", release="", against=""):
    form = QueryForm(search, doc_id, str(release), str(against), top=5)
    return query.render_query_page(PinnedProject(project.file), SITE, form).html


def text_of(page):
    """Return the text of a page's body on one line, with single spaces."""
    body = page.partition("<body>")[2] or page
    return " ".join(html.unescape(re.sub("<[^>]*>", "", body)).split())

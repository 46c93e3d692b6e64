"""Sphinx's settings. The site is built from the repository's root, so that it has the README and the changelog."""

import posixpath
import re

from sphinx.application import Sphinx

from nightfuse.version import __version__

project = "nightfuse"
release = __version__

extensions = ["myst_parser"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**.md"]
# Without this, Sphinx would walk through the environment and the demo's store in search of pages.
exclude_patterns = [".*", "build", "demo"]

# Headings get the same anchors as on GitHub.
myst_heading_anchors = 6
smartquotes = False

html_theme = "furo"
html_title = "nightfuse"
html_extra_path = ["index.html"]
html_static_path = ["style.css"]
html_css_files = ["style.css"]
html_copy_source = False
html_show_copyright = False


def _append_navigation(_app: Sphinx, page: str, source: list[str]) -> None:
    """Turn the front page's lists of links into the sidebar, so that the page itself needs no directive.

    Each `##` section becomes a group, with the pages that its list items start with. Sphinx warns about any other page,
    and that fails the build.
    """
    if page != root_doc:
        return
    for section in source[0].split("\n## ")[1:]:
        caption = section.partition("\n")[0]
        links = re.findall(r"^- \[(.+?)\]\((.+?)\.md\)", section, re.MULTILINE)
        entries = [f"{title} </{posixpath.normpath(f'docs/{path}')}>" for title, path in links]
        source[0] += "\n".join(["", "```{toctree}", ":hidden:", f":caption: {caption}", "", *entries, "```", ""])


def setup(app: Sphinx) -> None:
    """Register the navigation with Sphinx."""
    app.connect("source-read", _append_navigation)

"""Generates the reference pages that follow from the code. `python -m docs.generator` writes them.

Each module in `PAGES` has a function `render`, which yields the Markdown blocks of its page. The pages are committed,
so that they can be read in the repository, and a test fails if one is out of date.
"""

from pathlib import Path

from docs.generator import commands, http, python, settings, table

REFERENCE_FOLDER = Path(__file__).parents[1] / "reference"

PAGES = {
    "commands.md": commands.render,
    "settings.md": settings.render,
    "python.md": python.render,
    "table.md": table.render,
    "http.md": http.render,
}

_NOTICE = "<!-- This page is generated from the code by docs/generator. Edit the code, and run `make docs`. -->"


def render_page(name: str) -> str:
    """Return the text of the page with this file name."""
    blocks = [block.strip() for block in PAGES[name]() if block]
    return "\n\n".join([_NOTICE, *blocks]) + "\n"

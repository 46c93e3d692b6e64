"""Writes the generated pages into docs/reference."""

from docs.generator import PAGES, REFERENCE_FOLDER, render_page

for name in PAGES:
    (REFERENCE_FOLDER / name).write_text(render_page(name), encoding="utf-8")

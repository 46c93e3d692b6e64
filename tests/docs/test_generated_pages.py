import pytest

import nightfuse
from docs.generator import PAGES, REFERENCE_FOLDER, render_page


@pytest.mark.parametrize("name", PAGES)
def test_the_committed_page_is_up_to_date(name):
    committed_page = (REFERENCE_FOLDER / name).read_text(encoding="utf-8")
    assert committed_page == render_page(name), f"docs/reference/{name} is out of date. Run `make docs` and commit it."


@pytest.mark.parametrize("name", PAGES)
def test_every_option_setting_and_field_has_a_description(name):
    assert [line for line in render_page(name).splitlines() if line.endswith("|  |")] == []


def test_the_python_page_has_every_public_name():
    headings = [line for line in render_page("python.md").splitlines() if line.startswith("### ")]
    documented_names = {heading.strip("#` ").rpartition(".")[2] for heading in headings}
    assert set(nightfuse.__all__) - documented_names == {"__version__"}

import re
from pathlib import Path

import pytest
import yaml

from nightfuse.internal.config import loading
from nightfuse.internal.config.base import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_configs_load(page, tmp_path):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        assert not anchor or re.search(rf"(?im)^#+ `?{anchor.replace('-', ' ')}[`?]?$", linked.read_text())
    for block in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL):
        least = {"store": "s", "models": {"a": {"path": "{night}"}}, "texts": {"queries": "q", "corpus": "c"}}
        (tmp_path / "nightfuse.yaml").write_text(yaml.safe_dump(least | yaml.safe_load(block)))
        assert loading.load_config(tmp_path / "nightfuse.yaml").models


def test_every_setting_is_documented():
    def kinds(base):
        return [kind for own in base.__subclasses__() for kind in (own, *kinds(own))]

    text = "".join(page.read_text() for page in PAGES).replace("`--no-wait`", "`no_wait`")
    names = {name for kind in kinds(Settings) for name in kind.model_fields}
    assert {name for name in names if not re.search(rf"`{name}`|\b{name}\"?[:=]", text)} == set()

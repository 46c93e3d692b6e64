"""Follow the guide "Answer any question", and compare what it prints with what the page shows."""

import re
import runpy
from pathlib import Path

from tests.support.project import write_files

PAGE = (Path(__file__).parents[2] / "docs" / "guides" / "search.md").read_text(encoding="utf-8")


def test_the_example_prints_what_the_guide_shows(tmp_path, monkeypatch, capsys):
    write_files(tmp_path, dict(re.findall(r"Save this as `(\S+)`.*?```\w+\n(.*?)```", PAGE, re.DOTALL)))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for script in re.findall(r"^python (\S+)$", PAGE, re.MULTILINE):
        runpy.run_path(script)
    assert [capsys.readouterr().out] == re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL)

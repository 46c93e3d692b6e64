import os
from datetime import timedelta
from functools import partial

import pytest
import yaml

from nightfuse import NightfuseError
from nightfuse.internal import files
from tests.support import formats, oracle
from tests.support.project import NIGHT

NEXT = NIGHT + timedelta(days=1)
RUN = oracle.random_run(1)


def saved(doc="doc_id", first=1, sign=1):
    rows = [(query, doc_id, rank - 1 + first, sign * score) for query, doc_id, rank, score in formats.hits(RUN)]
    return {"hits.csv": formats.delimited([("qid", doc, "rank", "score"), *rows])}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"doc": "pid"}, "doc_id is pid"),
        ({"first": 0}, "count from 0"),
        ({"sign": -1}, "are a distance"),
        ("run", "query_id is"),
        ("ids.ndjson", "rank is absent"),
        ("beir.json", "by score"),
    ],
)
def test_a_changed_reading_is_held_until_the_config_pins_it(change, words, project, nightfuse):
    project.configure({"a": {}})
    project.put("a", saved())
    project.run()
    project.put("a", saved(**change) if isinstance(change, dict) else {change: formats.ALL[change](RUN)}, NEXT)
    with pytest.raises(NightfuseError, match=f"read differently than on {NIGHT}.*{words}"):
        project.run(NEXT)
    block = nightfuse("check", "--night", NEXT).out.partition("into the config.")[2]
    project.configure(yaml.safe_load(block)["models"])
    project.run(NEXT)
    assert project.published(NEXT) == oracle.rrf({"a": RUN})


@pytest.mark.parametrize("fault", ["footer", "denied"])
def test_an_optional_model_that_cannot_be_read_leaves_a_degraded_night(fault, project, monkeypatch):
    project.configure({"a": {}, "b": {"required": False}})
    runs = project.fill()
    file = project.folder("b") / "part-0.parquet"

    def open_unless_denied(open_file, location, *arguments, **keywords):
        if location == str(file):
            raise PermissionError(13, "Permission denied")
        return open_file(location, *arguments, **keywords)

    if fault == "denied":  # Taking the permission away would not stop the root user.
        monkeypatch.setattr(files, "open_file", partial(open_unless_denied, files.open_file))
        monkeypatch.setattr(os, "open", partial(open_unless_denied, os.open))
    else:
        file.write_bytes(file.read_bytes()[:-300] + b"\xff" * 100 + file.read_bytes()[-200:])
    project.run()
    assert project.published() == oracle.rrf({"a": runs["a"]})
    assert "part-0.parquet" in project.release().model_dump_json()

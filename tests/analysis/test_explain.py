import json
import shutil

import pytest

from nightfuse.errors import UnknownQueryError
from nightfuse.internal.analysis.explain import explain_query
from tests.support.project import NIGHT


def test_every_rank_and_every_absence_has_its_reason(project, nightfuse):
    project.configure(
        {"a": {"depth": 4}, "b": {}, "idle": {"weight": 0}, "late": {"required": False}}, fusion={"top_k": 3}
    )
    project.dump("a", {"q": {"x": 1, "y": 2, "tie1": 3, "low": 4, "deep": 5}})
    project.dump("b", {"q": {"y": 1, "x": 2, "tie2": 3}})
    project.dump("idle", {"q": {"idle-only": 1}})
    project.run()
    first = project.release()
    project.configure({"a": {"weight": 9}})
    project.run()
    shutil.rmtree(project.root / "dumps")

    def told(doc):
        return explain_query(project.snapshot(), first, "q", doc).documents[0]

    y = told("y")
    assert (y.rank, y.gap_above, y.gap_below) == (2, 0, pytest.approx(1 / 61 + 1 / 62 - 1 / 63))
    assert [(part.model, part.rank, part.score, part.contribution, part.note) for part in y.parts] == [
        ("a", 2, 1 / 2, 1 / 62, ""),
        ("b", 1, 1, 1 / 61, ""),
        ("idle", None, None, 0, "did not return it"),
        ("late", None, None, 0, "absent that night"),
    ]
    for doc, words in {
        "y": "ties with 'x' just above",
        "tie2": "tied with 'tie1', whose id is smaller",
        "low": f"fused at 5, and {1 / 63 - 1 / 64:.6g} short of 'tie1'",
        "deep": "rank 5, but that is past its depth limit of 4",
        "idle-only": "has weight 0",
        "never": "No model returned it. late was absent that night",
    }.items():
        assert words in " ".join(told(doc).reasons)
    with pytest.raises(UnknownQueryError):
        explain_query(project.snapshot(), first, "other")
    assert "Not in the ranking: low" in nightfuse("explain", "q", "low", "--night", first.release_id).out
    assert json.loads(nightfuse("explain", "q", "--night", NIGHT, "--json").out)["documents"][0]["score"] == 9 / 61

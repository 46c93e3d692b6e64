import json
from datetime import timedelta

import pytest

from nightfuse import NightfuseError
from tests.support import oracle
from tests.support.project import NIGHT

NEXT = NIGHT + timedelta(days=1)
SCRIPT = "<script>查询</script>"


def page(project, night):
    return max(
        (project.store / "releases" / str(night)).glob("*.html"), key=lambda path: path.stat().st_mtime
    ).read_text()


def test_a_drop_in_quality_is_held_and_both_releases_get_a_report(project, nightfuse):
    def run(seed):
        return {SCRIPT + query: docs for query, docs in oracle.random_run(seed).items()}

    project.configure(evaluation={"qrels": "qrels", "max_drop": 0.05})
    (project.root / "qrels").write_text(
        "".join(f"{query} 0 {doc} 1\n" for query, docs in run(1).items() for doc in docs)
    )
    for night, seeds in {NIGHT: (1, 2), NEXT: (3, 2)}.items():
        for model, seed in zip("ab", seeds, strict=True):
            project.dump(model, run(seed), night)
    project.run()
    measured = oracle.ndcg_at_10(project.published(), project.root / "qrels")
    assert project.release().quality["fused"]["nDCG@10"] == pytest.approx(measured)
    assert json.loads(nightfuse("evaluate", "--json").out)["systems"] == project.release().quality
    assert "fusion: {method:" in nightfuse("tune").out
    with pytest.raises(NightfuseError, match=f"and was {measured:.4f}"):
        project.run(NEXT)

    first, held = page(project, NIGHT), page(project, NEXT)
    assert first.index("Fusion is worse than the best single model, a") < first.index("Inputs")
    shared = sum(len(docs.keys() & run(2)[query].keys()) for query, docs in run(1).items())
    assert f">{shared / 240:.0%}</td>" in first
    assert "Held: this release was not published" in held and f"{project.release().release_id} of {NIGHT}" in held
    for text in (first, held):
        assert "&lt;script&gt;查询" in text and "<script" not in text and "http" not in text.replace("http-equiv", "")


def test_missing_judgements_hold_up_a_night_only_where_they_are_a_gate(project):
    project.configure(evaluation={"qrels": "nowhere"})
    project.fill()
    project.run()
    assert "There is no file" in page(project, NIGHT)
    project.configure(evaluation={"qrels": "nowhere", "max_drop": 0})
    with pytest.raises(NightfuseError, match="held"):
        project.run(k=1)

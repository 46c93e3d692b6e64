"""Random flips and cuts in every kind of stored file. `FLIPS=1000 pytest -s` runs more, and prints the counts."""

import os
import random
import shutil
from collections import Counter
from datetime import timedelta
from functools import partial

from nightfuse import NightfuseError
from nightfuse.internal.analysis.explain import explain_query
from nightfuse.internal.config.schema import Retention
from nightfuse.internal.integrity.repair import repair
from nightfuse.internal.integrity.verify import FindingKind, verify
from nightfuse.internal.release import catalog
from nightfuse.internal.release.rollback import rollback
from nightfuse.internal.release.vacuum import vacuum
from nightfuse.internal.report.release import write_release_report
from tests.stages.test_rerank import prepare, worth
from tests.support.damage import flip, truncate
from tests.support.project import NIGHT
from tests.support.server import endpoint

NEXT = NIGHT + timedelta(days=1)


def kind_of(path):
    area = "log" if "_delta_log" in path.parts else path.parts[0]
    return f"{area} {path.suffix}"


def check_repair(project, damaged_path, expected_rows, reranked_rows):
    """Assert that a repair fixes the damaged file. Only a reranked release's rows need a new run instead."""
    _, remaining = repair(project.stored, None, write_release_report)
    if damaged_path.parent.name == f"night={NEXT}":
        assert {(finding.kind, finding.night) for finding in remaining} <= {(FindingKind.RELEASE, NEXT)}, damaged_path
        # The run rebuilds the release if it is current, and vacuum removes it if it is not.
        project.run(NEXT)
        expected_rows = expected_rows | {NEXT: reranked_rows}
        vacuum(project.stored, Retention(keep_days=0))
    else:
        assert remaining == [], damaged_path
    assert verify(project.stored) == [], damaged_path
    for night, rows in expected_rows.items():
        assert project.served(night) == project.published(night) == rows, damaged_path


def test_damage_gives_no_wrong_row_and_no_traceback_and_is_repaired(project):
    with endpoint(worth) as (url, _):
        prepare(project, method="llm", model="m", endpoint=url, top_n=2)
        shape = {"queries": 3, "hits": 5, "pool": 8}
        for night in (NIGHT, NEXT):
            project.fill(night, **shape)
        project.run(NIGHT, k=1, skip_rerank=True)
        superseded = project.served(NIGHT)
        project.run(NIGHT, skip_rerank=True)
        project.run(NEXT)
        vacuum(project.stored, Retention())
        pristine, right = project.root / "pristine", {night: project.served(night) for night in (NIGHT, NEXT)}
        shutil.copytree(project.store, pristine)
        project.run(NEXT, weights={"a": 2})
        reweighted = project.served(NEXT)

        expected_rows = {}

        def explained():
            snapshot = project.snapshot()
            told = explain_query(snapshot, catalog.find_release(snapshot, str(NIGHT)), "q1", top=99)
            return [(document.doc_id, document.score) for document in told.documents]

        def after(change, night, rows):
            change()
            expected_rows[night] = rows
            return project.served(night)

        kinds, counts, chance = {}, Counter(), random.Random(1)
        for path in sorted(path.relative_to(pristine) for path in pristine.rglob("*") if path.is_file()):
            if (pristine / path).stat().st_size:
                kinds.setdefault(kind_of(path), []).append(path)
        for trial in range(int(os.environ.get("FLIPS", 2 * len(kinds)))):
            kind = sorted(kinds)[trial % len(kinds)]
            shutil.rmtree(project.store)
            shutil.copytree(pristine, project.store)
            path = project.store / chance.choice(kinds[kind])
            at = chance.randrange(path.stat().st_size)
            flip(path, at, chance.randrange(8)) if chance.random() < 0.7 else truncate(path, at)
            counts["found by verify"] += bool(verify(project.stored))
            reads = [(lambda: project.served(NIGHT), right[NIGHT]), (lambda: project.served(NEXT), right[NEXT])]
            reads += [(explained, right[NIGHT]["q1"])]
            changes = [
                (lambda: project.run(NEXT, weights={"a": 2}), NEXT, reweighted),
                (lambda: rollback(project.stored, NIGHT), NIGHT, superseded),
                (lambda: vacuum(project.stored, Retention(keep_days=0)), NIGHT, right[NIGHT]),
                (lambda: repair(project.stored, None, write_release_report), NIGHT, right[NIGHT]),
            ]
            change, night, rows = chance.choice(changes)
            expected_rows.update(right)
            for attempt, expected in [*reads, (partial(after, change, night, rows), rows)]:
                try:
                    assert attempt() == expected, (path, at)
                    counts["right"] += 1
                except NightfuseError:
                    counts["refused"] += 1
            check_repair(project, path, expected_rows, right[NEXT])
    print(sorted(kinds), dict(counts))
    assert len(kinds) >= 10 and counts["refused"] and counts["right"] > counts["refused"]

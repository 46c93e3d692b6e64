"""The store that version 0.1.0 wrote, and records from versions yet to come."""

import json
import random
import shutil
from datetime import timedelta
from pathlib import Path

import pytest

import nightfuse
from nightfuse import NightfuseError
from nightfuse.internal.analysis.explain import explain_query
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.config.schema import Retention
from nightfuse.internal.integrity.repair import repair
from nightfuse.internal.integrity.verify import FindingKind, verify
from nightfuse.internal.release import catalog, identity
from nightfuse.internal.release.rollback import rollback
from nightfuse.internal.release.vacuum import vacuum
from nightfuse.internal.report.release import write_release_report
from tests import stores
from tests.stores import HELD, RERANKED, ROLLED_BACK, WITHDRAWN, runs_of
from tests.support import oracle
from tests.support.damage import flip, flip_in


@pytest.fixture
def old(project):
    shutil.copytree(Path(stores.__file__).with_name("format-1"), project.store)
    stores.write_project(project.root)
    project.file.write_text(project.file.read_text() + "engine: local\n")
    return project


def states(project):
    return [(listed.night, listed.state) for listed in catalog.list_releases(project.snapshot())]


def test_it_opens_and_explains_every_release(old):
    assert states(old) == [
        (HELD, "held"),
        (RERANKED, "live"),
        (WITHDRAWN, "rolled back"),
        (ROLLED_BACK, "rolled back"),
        (ROLLED_BACK, "current"),
        (ROLLED_BACK, "superseded"),
    ]
    for night in (ROLLED_BACK, RERANKED):
        hits = nightfuse.open(old.store, night).top_k("q1")
        assert [(hit.doc_id, hit.score) for hit in hits] == old.published(night)["q1"]
        assert dict(old.published(night)["q1"]) == dict(oracle.rrf(runs_of(night), top_k=5)["q1"])
    for listed in catalog.list_releases(old.snapshot())[1:]:
        told = explain_query(old.snapshot(), listed.manifest, "q2").documents
        fused = oracle.rrf(runs_of(listed.night), k=listed.manifest.fusion.k, top_k=5)["q2"]
        assert {document.doc_id: document.score for document in told} == dict(fused)
    assert old.release(ROLLED_BACK).model_dump()["usage"]["fuse"]["spilled"] == 0


def test_it_takes_new_weights_without_its_dumps(old):
    assert old.run(ROLLED_BACK, skip_rerank=True).state == "up to date"
    old.run(ROLLED_BACK, skip_rerank=True, weights={"a": 3})
    assert old.published(ROLLED_BACK) == oracle.rrf(runs_of(ROLLED_BACK), {"a": 3}, top_k=5)
    for k in (60, 1):
        rollback(old.stored, ROLLED_BACK)
        assert old.published(ROLLED_BACK) == oracle.rrf(runs_of(ROLLED_BACK), k=k, top_k=5)


@pytest.mark.parametrize("with_dumps", [False, True])
def test_its_rollbacks_hold(with_dumps, old):
    if with_dumps:
        stores.write_dumps(old.root)
    assert old.run(ROLLED_BACK, skip_rerank=True, k=5).state == "rolled back"
    assert old.run(WITHDRAWN, skip_rerank=True, top_k=3).state == "rolled back"
    vacuum(old.stored, Retention(keep_days=0))
    stores.write_dumps(old.root)
    for path in (old.root / "dumps").rglob("*"):
        path.touch()
    for path in (old.root / "dumps").rglob("_SUCCESS"):
        path.touch()
    assert old.run(WITHDRAWN, skip_rerank=True, k=2).state == "rolled back"
    assert old.rows(WITHDRAWN) == []


def test_a_repair_adds_the_checksums(old):
    before = {night: old.served(night) for night in (ROLLED_BACK, RERANKED)}
    assert {finding.kind for finding in verify(old.stored)} == {FindingKind.NO_CHECKSUMS}
    assert (repair(old.stored, None, write_release_report)[1], verify(old.stored)) == ([], [])
    assert {night: old.served(night) for night in before} == before
    assert old.run(ROLLED_BACK, skip_rerank=True).state == "up to date"
    flip_in(old.store / old.release(RERANKED).input_lists["a"].buckets[0], b"d3")
    assert FindingKind.RELEASE in {finding.kind for finding in verify(old.stored)}


def test_lists_without_checksums_give_way_to_their_dump_and_are_compared_with_the_rows(old):
    path = old.store / old.release(ROLLED_BACK).input_lists["a"].buckets[0]
    flip_in(path, "".join(list(runs_of(ROLLED_BACK)["a"]["q0"])[:2]).encode())
    assert FindingKind.RELEASE in {finding.kind for finding in repair(old.stored, None, write_release_report)[1]}
    with pytest.raises(NightfuseError, match="do not give the rows"):
        old.run(ROLLED_BACK, skip_rerank=True, weights={"a": 3})
    stores.write_dumps(old.root)
    old.run(ROLLED_BACK, skip_rerank=True, weights={"a": 3})
    assert old.published(ROLLED_BACK) == oracle.rrf(runs_of(ROLLED_BACK), {"a": 3}, top_k=5)


def test_damage_without_checksums_crashes_nothing(old):
    chance, release, refused = random.Random(1), old.release(ROLLED_BACK), 0
    paths = [old.store / release.input_lists["a"].buckets[0], old.store / "fused" / release.files[0].path]
    for path in 75 * paths:
        whole = path.read_bytes()
        flip(path, chance.randrange(len(whole)), chance.randrange(8))
        try:
            old.served(ROLLED_BACK)
            explain_query(old.snapshot(), release, "q1")
        except NightfuseError:
            refused += 1
        path.write_bytes(whole)
    assert refused > 25


def rewrite_records(project, change):
    for path in project.store.rglob("*.json"):
        if "_delta_log" not in path.parts:
            path.write_text(json.dumps(change(json.loads(path.read_text()))))


def with_more(value, key=""):
    if isinstance(value, list):
        return [with_more(item) for item in value]
    if not isinstance(value, dict):
        return value
    is_table = key in ("models", "usage", "dropped", "columns", "overrides", "reading")
    return {name: with_more(inner, name) for name, inner in value.items()} | ({} if is_table else {"later": [1]})


def test_unknown_fields_are_accepted_and_kept(old):
    rewrite_records(old, with_more)
    assert len(nightfuse.open(old.store).top_k("q1")) == len(
        explain_query(old.snapshot(), old.release(RERANKED), "q1").documents
    )
    old.run(ROLLED_BACK, skip_rerank=True, k=2)
    assert old.snapshot().effective_history(ROLLED_BACK).entries[0].later == [1]


def test_a_newer_format_or_method_asks_for_an_upgrade(old):
    rewrite_records(
        old, lambda record: record | ({"fusion": record["fusion"] | {"method": "new"}} if "fusion" in record else {})
    )
    assert nightfuse.open(old.store).top_k("q1")
    with pytest.raises(NightfuseError, match="upgrade nightfuse"):
        explain_query(old.snapshot(), old.release(RERANKED), "q1")
    rewrite_records(old, lambda _: {"format_version": 99})
    with pytest.raises(NightfuseError, match="upgrade nightfuse"):
        nightfuse.open(old.store)


def test_a_changed_default_shows_in_an_id():
    class Later(Fusion):
        k: float = 20

    assert (identity.non_neutral_settings(Fusion()), identity.non_neutral_settings(Later())) == ({}, {"k": 20})


def test_an_incremental_dump_can_be_laid_over_its_lists(old):
    next_night = ROLLED_BACK + timedelta(days=1)
    lists_before = old.release(ROLLED_BACK).input_lists
    old.configure({name: {"incremental": True} for name in lists_before})
    for name in lists_before:
        old.put(name, {}, next_night)
    assert old.run(next_night, republish=True, skip_audit=True).published
    assert old.published(next_night) == oracle.rrf(runs_of(ROLLED_BACK))

"""Vacuum takes the texts that no release has any more out of the packs."""

import random
from datetime import timedelta

import pytest

import nightfuse
from nightfuse.errors import TransientError
from nightfuse.internal.config.schema import Retention
from nightfuse.internal.integrity.verify import verify
from nightfuse.internal.release.vacuum import vacuum
from nightfuse.internal.store import rewrite_lock
from nightfuse.internal.store.rewrite_lock import holding_rewrite_lock
from nightfuse.internal.takedowns import rewriting
from tests.support import formats
from tests.support.project import NIGHT, write_files
from tests.support.searching import files_holding

TWO_NIGHTS = Retention(keep_days=0, keep_nights=2)


def publish(project, day, corpus):
    night = NIGHT + timedelta(days=day)
    project.configure({"a": {}}, texts={"corpus": "corpus/{night}.jsonl"})
    rows = [{"_id": doc_id, "text": text} for doc_id, text in corpus.items()]
    write_files(project.root, {f"corpus/{night}.jsonl": formats.jsonl(rows)})
    project.dump("a", {"q": {doc_id: rank for rank, doc_id in enumerate(corpus, 1)}}, night)
    project.run(night, skip_audit=True)
    return nightfuse.open(project.store, night)


def read_texts(reader):
    return {hit.doc_id: hit.text for hit in reader.top_k("q", k=100, texts=True)}


def test_the_packs_hold_exactly_the_texts_of_the_kept_nights_and_open_readers_follow(project):
    chance = random.Random(0)
    texts = ["", *(f"<text {number} é>" for number in range(12))]
    kept = []
    for day in range(7):
        corpus = {f"d{number}": chance.choice(texts) for number in chance.sample(range(9), 6)}
        kept = [*kept[-1:], (corpus, publish(project, day, corpus))]
        vacuum(project.stored, TWO_NIGHTS)  # This takes the night out of the table, and the next one deletes it.
        planned = vacuum(project.stored, TWO_NIGHTS, dry_run=True).files
        removed = vacuum(project.stored, TWO_NIGHTS).files
        assert {name for name in planned if name.endswith(".pack")} == {name for name in removed if ".pack" in name}
        for text in texts[1:]:
            is_used = any(text in corpus.values() for corpus, _ in kept)
            assert bool(files_holding(project.store, text)) == is_used
        for corpus, reader in kept:
            assert read_texts(reader) == corpus
    assert verify(project.stored) == []


def test_the_lock_keeps_a_vacuum_away_and_a_killed_holder_is_given_up(project, monkeypatch):
    for day, text in enumerate(["old secret", "new", "new"]):
        publish(project, day, {"d1": "stays", "d2": text})
    vacuum(project.stored, TWO_NIGHTS)
    with holding_rewrite_lock(project.stored, 0):
        vacuum(project.stored, TWO_NIGHTS)
        with pytest.raises(TransientError), holding_rewrite_lock(project.stored, 0):
            pass
    assert files_holding(project.store, "old secret")

    write_files(project.store, {"rewriting/killed": ""})
    monkeypatch.setattr(rewrite_lock, "_EXPIRES_AFTER", timedelta(0))
    publish(project, 3, {"d1": "stays"})
    vacuum(project.stored, TWO_NIGHTS)
    assert files_holding(project.store, "old secret") == [] and project.stored.list_files("rewriting") == {}


def test_a_block_that_has_read_a_manifest_before_it_was_repacked_does_not_name_the_old_files(project, monkeypatch):
    for day, text in enumerate(["old secret", "new", "new"]):
        publish(project, day, {"d1": "stays", "d2": text, "d3": "blocked"})
    vacuum(project.stored, TWO_NIGHTS)
    rewrite_release = rewriting.rewrite_release

    def vacuum_first(*arguments):
        monkeypatch.undo()
        vacuum(project.stored, TWO_NIGHTS)
        assert files_holding(project.store, "old secret") == []
        return rewrite_release(*arguments)

    monkeypatch.setattr(rewriting, "rewrite_release", vacuum_first)
    nightfuse.Project(project.file).block(["d3"])
    assert read_texts(nightfuse.open(project.store)) == {"d1": "stays", "d2": "new"} and verify(project.stored) == []
